"""The health probe: reads and judges each GPU at rest, without loading it."""

from __future__ import annotations

from typing import cast

from ..._core.entries import gpu_entry
from ..._core.info import GpuInfo
from ..._core.probe import EVERY_LEVEL, Execution, FleetRules, Judging, Options, Probe, Retest, Scope
from ..._core.probe_context import Measurements, ProbeContext
from ..._core.record import GpuEntry
from ..._core.settings import LOOKBACK_ARGUMENT, parse_lookback
from ..._core.task import WorkerOutcome
from ..._core.tray import tray_of
from ..._core.untyped import Json
from ..._hardware.fabric_manager import fabric_manager_pids, nvswitch_addresses
from ..._hardware.imex import read_imex
from ..._hardware.pci.sysfs import RESERVING_DRIVERS, pci_device
from ..._rules import domain_checks
from ..._rules.expectations import EXPECTED
from . import amd_rules, nvlink_rules, record, rules
from .nvlink_rules import fabric_state
from .record import FromGpuInfo, HealthGpu, HealthParameters
from .tray_rules import judge_tray
from .worker import read_health


def parse(options: Json) -> HealthParameters:
    return {"xid_lookback_s": parse_lookback(options["xid_lookback"])}


def _nvswitch_state(host_root: str, gpus: list[GpuEntry]) -> Json:
    """Return the number of NVSwitches that are not set aside for a guest, and whether Fabric Manager is running."""
    drivers = [pci_device(host_root, address).driver for address in nvswitch_addresses(host_root)]
    count = sum(driver not in RESERVING_DRIVERS for driver in drivers)
    has_fabric = count > 0 or any(gpu["tested"] and fabric_state(cast(HealthGpu, gpu)) for gpu in gpus)
    # Listing the processes takes time, so a node without a fabric skips it.
    pids = fabric_manager_pids(host_root) if has_fabric else None
    return {"nvswitch_count": count, "fabric_manager_running": None if pids is None else bool(pids)}


def measure(context: ProbeContext[HealthParameters]) -> Measurements:
    """Build each GPU's entry from the survey, the first reading of all GPUs, which has already called `read_health`."""

    def entry(gpu: GpuInfo) -> GpuEntry:
        reading = context.survey.readings.get(gpu["pci_address"], {}).get(HEALTH.name)
        settings = {key: value for key, value in gpu.items() if key in FromGpuInfo.__annotations__}
        return gpu_entry(gpu, WorkerOutcome(settings | reading) if reading else None, gpu["problem"])

    machine = context.survey.machine
    log = context.kernel_log(context.parameters["xid_lookback_s"])
    node: Json = {"kernel_log": log, "pci_count": machine["pci_count"], "reserved": machine["reserved"]}
    gpus = [entry(gpu) for gpu in context.gpus]
    node["imex"] = read_imex(context.settings.host_root) if tray_of(context.gpus) else None
    return Measurements({"gpu": gpus}, node | _nvswitch_state(context.settings.host_root, gpus))


HEALTH: Probe[HealthParameters] = Probe(
    name="health",
    module="gpu_health",
    loads=False,
    options=Options(
        arguments={"xid_lookback": LOOKBACK_ARGUMENT},
        parse=parse,
        levels=EVERY_LEVEL,
    ),
    execution=Execution(
        measure=measure,
        work_s=lambda _parameters: 0.5,
        libraries=("nvml",),
        read_gpu=read_health,
    ),
    judging=Judging(
        scopes=(Scope("gpu", HealthGpu, rules.judge, record.METRICS, record.panels),),
        thresholds=(*rules.THRESHOLDS, *domain_checks.THRESHOLDS),
        judge_together=lambda judged: (
            *judge_tray(judged),
            *amd_rules.missing_from_the_board(judged),
            *amd_rules.dead_links(judged),
        ),
        judge_info=rules.judge_info,
        info_thresholds=EXPECTED.thresholds,
        needs_kernel_log=True,
    ),
    fleet_rules=FleetRules(
        traits=(nvlink_rules.LINKS_UP, amd_rules.LINK_COUNT),
        counters=rules.COUNTERS,
        compares_trays=True,
    ),
    retest=Retest(covers=lambda newer, older: newer["xid_lookback_s"] >= older["xid_lookback_s"]),
)
