"""The peer probe: times and verifies copies between every two GPUs that can reach each other."""

from __future__ import annotations

from ..._core.input import BadInput, parse_bytes, parse_integer
from ..._core.probe import Probe, Scope
from ..._core.probe_context import Measurements, ProbeContext
from ..._core.units import GIB, KIB, MIB, format_bytes
from ..._core.untyped import Json
from ..._hardware.nvml.nvlinks import read_bundles
from . import gpu_rules, link_rules, metrics, thresholds
from .campaign import Campaign
from .entries import as_measured
from .record import P2pGpu, P2pLink, P2pParameters
from .schedule import routes_among

_START_UP_S = 3
_COPIES_IN_TURN = 64  # For each of the option's copies: eight GPUs on PCIe take about 20 rounds of three.
_SLOW_COPY_GBS = 80  # of the option's size; PCIe copies an eighth of it


def parse(options: Json) -> P2pParameters:
    size = parse_bytes(options["size"], "size", MIB, 16 * GIB)
    return {
        "size_bytes": size - size % KIB,  # The kernels move 16 bytes at a time, also of an eighth of it.
        "copies": parse_integer(options["copies"], "copies", 2, 10_000),  # The first may pay for the driver's set-up.
    }


def covers(newer: P2pParameters, older: P2pParameters) -> bool:
    return newer["size_bytes"] >= older["size_bytes"] and newer["copies"] >= older["copies"]


def measure(context: ProbeContext[P2pParameters]) -> Measurements:
    gpus = {gpu["pci_address"] or "": gpu for gpu in context.gpus if context.loadable(gpu)}
    size = context.parameters["size_bytes"]
    for address, gpu in gpus.items():
        if gpu["memory_total_bytes"] and 2 * size > gpu["memory_total_bytes"]:
            has = format_bytes(gpu["memory_total_bytes"])
            raise BadInput(f"size is {format_bytes(size)} and is needed twice, but GPU {address} has {has}.")
    bundles = {address: context.survey.readings[address][P2P.name] for address in gpus}
    campaign = Campaign(context, gpus, routes_among(context.settings.host_root, list(gpus.values()), bundles))
    campaign.run()
    return as_measured(context, campaign)


P2P: Probe[P2pParameters] = Probe(
    name="p2p",
    module="gpu_p2p",
    levels={"quick": {}, "standard": {"copies": 15}, "soak": {"copies": 200}},
    loads=True,
    process="spare",
    joins_gpus=True,
    libraries=("nvml", "cupy", "nvrtc"),
    arguments={"size": {"type": "str", "default": "512MiB"}, "copies": {"type": "int", "default": 3}},
    parse=parse,
    describe=lambda given: f"{given['copies']} x {format_bytes(given['size_bytes'])}",
    work_s=lambda given: _START_UP_S + _COPIES_IN_TURN * given["copies"] * given["size_bytes"] / _SLOW_COPY_GBS / 1e9,
    covers=covers,
    read_gpu=read_bundles,
    measure=measure,
    thresholds=thresholds.THRESHOLDS,
    scopes=(
        Scope("gpu", P2pGpu, gpu_rules.judge_gpu, metrics.GPU_METRICS),
        Scope("link", P2pLink, link_rules.judge_link, metrics.LINK_METRICS, columns=metrics.LINK_COLUMNS),
    ),
    judge_together=link_rules.judge_together,
)
