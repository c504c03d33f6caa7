"""The peer-to-peer probe: times and verifies copies between every two GPUs that can reach each other."""

from __future__ import annotations

from ..._core.input import BadInput, parse_bytes, parse_integer
from ..._core.probe import Execution, Judging, Options, Probe, Retest, Scope
from ..._core.probe_context import Measurements, ProbeContext
from ..._core.units import GIB, KIB, MIB, format_bytes
from ..._core.untyped import Json
from ..._hardware.device import Bundles, Device
from . import metrics, rules
from .copy_plan import CopyPlan
from .entries import measurements_from
from .record import P2pGpu, P2pLink, P2pParameters
from .schedule import routes_among

# These three figures only serve to estimate the probe's time.
_START_UP_S = 3
# Eight GPUs on PCIe need about 20 rounds of pairs. Each round copies one way, back, and then both ways.
_TRANSFERS_PER_COPY = 64
# The slow case is PCIe, at about 10 GB/s. Only an eighth of `size` is copied over PCIe, so it counts as 80.
_SLOW_COPY_GBS = 80


def parse(options: Json) -> P2pParameters:
    size = parse_bytes(options["size"], "size", MIB, 16 * GIB)
    return {
        # Round down to whole KiB. Copies over PCIe use an eighth of the size, which must be a multiple of 16 bytes.
        "size_bytes": size - size % KIB,
        # At least two copies are needed, because the driver's set-up may slow the first copy down.
        "copies": parse_integer(options["copies"], "copies", 2, 10_000),
    }


def covers(newer: P2pParameters, older: P2pParameters) -> bool:
    return newer["size_bytes"] >= older["size_bytes"] and newer["copies"] >= older["copies"]


def read_bundles(device: Device) -> Bundles:
    return device.nvlink_bundles()


def measure(context: ProbeContext[P2pParameters]) -> Measurements:
    gpus = {gpu["pci_address"] or "": gpu for gpu in context.gpus if context.loadable(gpu)}
    size = context.parameters["size_bytes"]
    for address, gpu in gpus.items():
        if gpu["memory_total_bytes"] and 2 * size > gpu["memory_total_bytes"]:
            has = format_bytes(gpu["memory_total_bytes"])
            raise BadInput(f"size is {format_bytes(size)} and is needed twice, but GPU {address} has {has}.")
    bundles = {address: context.survey.readings[address][P2P.name] for address in gpus}
    plan = CopyPlan(context, gpus, routes_among(context.settings.host_root, list(gpus.values()), bundles))
    plan.run()
    return measurements_from(context, plan)


P2P: Probe[P2pParameters] = Probe(
    name="p2p",
    module="gpu_p2p",
    loads=True,
    options=Options(
        arguments={"size": {"type": "str", "default": "512MiB"}, "copies": {"type": "int", "default": 3}},
        parse=parse,
        levels={"quick": {}, "standard": {"copies": 15}, "soak": {"copies": 200}},
        describe=lambda given: f"{given['copies']} x {format_bytes(given['size_bytes'])}",
    ),
    execution=Execution(
        measure=measure,
        work_s=lambda given: (
            _START_UP_S + _TRANSFERS_PER_COPY * given["copies"] * given["size_bytes"] / _SLOW_COPY_GBS / 1e9
        ),
        libraries=("nvml", "cupy", "nvrtc"),
        worker_kind="spare",
        read_gpu=read_bundles,
        needs_two_gpus=True,
    ),
    judging=Judging(
        scopes=(
            Scope("gpu", P2pGpu, rules.judge_gpu, metrics.GPU_METRICS),
            Scope("link", P2pLink, rules.judge_link, metrics.LINK_METRICS, columns=metrics.LINK_COLUMNS),
        ),
        thresholds=metrics.THRESHOLDS,
        judge_together=rules.judge_together,
    ),
    retest=Retest(covers=covers),
)
