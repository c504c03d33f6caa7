"""The health probe: judges GPUs at rest."""

from __future__ import annotations

from typing import cast

from ..._core.info import GpuInfo
from ..._core.probe import EVERY_LEVEL, Probe, Scope
from ..._core.probe_context import Measurements, ProbeContext, gpu_entry
from ..._core.record import GpuEntry
from ..._core.settings import LOOKBACK_ARGUMENT, parse_lookback
from ..._core.task import WorkerOutcome
from ..._core.untyped import Json
from ..._hardware.fabric_manager import fabric_manager_pids, nvswitch_addresses
from ..._hardware.pci.sysfs import RESERVING_DRIVERS, pci_device
from ..._rules.expectations import EXPECTED
from . import nvlink_rules, record, rules
from .nvlink_rules import state_of
from .record import FromGpuInfo, HealthGpu, HealthParameters, panels
from .worker import read_health


def parse(options: Json) -> HealthParameters:
    return {"xid_lookback_s": parse_lookback(options["xid_lookback"])}


def _switches(host_root: str, gpus: list[GpuEntry]) -> Json:
    """Listing the processes takes time, so only a node with a fabric does it."""
    ours = [at for at in nvswitch_addresses(host_root) if pci_device(host_root, at).driver not in RESERVING_DRIVERS]
    has_fabric = ours or any(gpu["tested"] and state_of(cast(HealthGpu, gpu)) for gpu in gpus)
    pids = fabric_manager_pids(host_root) if has_fabric else None
    return {"nvswitch_count": len(ours), "fabric_manager_running": None if pids is None else bool(pids)}


def measure(context: ProbeContext[HealthParameters]) -> Measurements:
    """The survey has already read each GPU, with read_health."""

    def entry(gpu: GpuInfo) -> GpuEntry:
        reading = context.survey.readings.get(gpu["pci_address"], {}).get(HEALTH.name)
        settings = {key: value for key, value in gpu.items() if key in FromGpuInfo.__annotations__}
        return gpu_entry(gpu, WorkerOutcome(settings | reading) if reading else None, gpu["problem"])

    machine = context.survey.machine
    log = context.kernel_log(context.parameters["xid_lookback_s"])
    node = {"kernel_log": log, "pci_count": machine["pci_count"], "reserved": machine["reserved"]}
    gpus = [entry(gpu) for gpu in context.gpus]
    return Measurements({"gpu": gpus}, node | _switches(context.settings.host_root, gpus))


HEALTH: Probe[HealthParameters] = Probe(
    name="health",
    module="gpu_health",
    levels=EVERY_LEVEL,
    loads=False,
    libraries=("nvml",),
    arguments={"xid_lookback": LOOKBACK_ARGUMENT},
    parse=parse,
    work_s=lambda _parameters: 0.5,
    covers=lambda newer, older: newer["xid_lookback_s"] >= older["xid_lookback_s"],
    read_gpu=read_health,
    measure=measure,
    thresholds=(*rules.THRESHOLDS, *nvlink_rules.THRESHOLDS, *rules._ACCESS_THRESHOLDS),
    counters=rules.COUNTERS,
    traits=(nvlink_rules.LINKS_UP,),
    scopes=(Scope("gpu", HealthGpu, rules.judge, record.METRICS, panels),),
    judge_info=rules.judge_info,
    info_thresholds=EXPECTED.thresholds,
    needs_kernel_log=True,
)
