"""The PCIe probe: times and verifies copies, and judges every link between a GPU and its root port."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import cast

from ..._core.input import BadInput, parse_boolean, parse_bytes, parse_choice, parse_integer
from ..._core.probe import ON_AN_IDLE_NODE, Execution, FleetRules, Judging, MigRules, Options, Probe, Retest, Scope
from ..._core.probe_context import Measurements, ProbeContext
from ..._core.record import GpuEntry
from ..._core.units import GIB, KIB, format_bytes
from ..._core.untyped import Json
from ..._hardware.opencl.devices import temporary_caches
from ..._hardware.pci.links import Hop, hop_name, line_rate_gbs
from ..._rules.expectations import EXPECTED_PCIE_GEN, EXPECTED_PCIE_WIDTH, unexpected_link
from . import metrics, record, rules
from .record import PcieGpu, PcieParameters, pcie_hops, uses_opencl
from .worker import measure_link

_MEMORY_MODES = ["pinned", "pageable", "unpinned"]
_BACKENDS = ["auto", "opencl"]
_SLOW_COPY_GBS, _COPIES = 10, 24  # for the estimate of the probe's time


def parse(options: Json) -> PcieParameters:
    mode = parse_choice(options["memory_mode"], "memory_mode", _MEMORY_MODES)
    window_ms = parse_integer(options["window_ms"], "window_ms", 50, 3_600_000)
    return {
        "size_bytes": parse_bytes(options["size"], "size", 64 * KIB, 16 * GIB),
        "window_ms": window_ms,
        # Sample the link at least four times during the load, as the first sample may still show its idle speed.
        "interval_ms": min(parse_integer(options["interval_ms"], "interval_ms", 10, 60_000), window_ms // 4),
        "memory_mode": "pinned" if mode == "pinned" else "pageable",
        "backend": parse_choice(options["backend"], "backend", _BACKENDS),
        "beside_jobs": parse_boolean(options["beside_jobs"], "beside_jobs"),
    }


def describe(parameters: PcieParameters) -> str:
    return f"{format_bytes(parameters['size_bytes'])}, {parameters['memory_mode']}"


def covers(newer: PcieParameters, older: PcieParameters) -> bool:
    # The memory modes must match, because only pinned copies are judged against the line rate.
    return (
        newer["size_bytes"] >= older["size_bytes"]
        and newer["window_ms"] >= older["window_ms"]
        and newer["memory_mode"] == older["memory_mode"]
        and newer["beside_jobs"] <= older["beside_jobs"]
    )


def _add_path_summary(gpu: PcieGpu, hops: list[Hop], gpus_behind: Counter[str]) -> None:
    """Add figures about the GPU's path to its root port, such as its slowest link and its fair share of bandwidth.

    `gpus_behind` says how many of the node's GPUs use each link, keyed by the link's downstream address.
    """
    gpu_config = hops[0]["config"][hops[0]["downstream"]]
    gpu.update(
        {"mps_bytes": gpu_config["mps_bytes"], "mrrs_bytes": gpu_config["mrrs_bytes"], "aspm": gpu_config["aspm"]}
    )
    rated = [(rate, hop) for hop in pcie_hops(gpu) if (rate := line_rate_gbs(hop["gen"], hop["width"]))]
    if not rated:
        return
    line_rate, slowest = min(rated, key=lambda pair: pair[0])
    gpu["slowest_hop"], gpu["line_rate_gbs"] = hop_name(slowest), line_rate
    gpu["h2d_efficiency_percent"] = round((gpu["h2d_gbs"] or 0) / line_rate * 100, 1)
    gpu["d2h_efficiency_percent"] = round((gpu["d2h_gbs"] or 0) / line_rate * 100, 1)
    if not gpu["path_hidden"]:
        gpu["gpus_on_uplink"] = max(gpus_behind[hop["downstream"]] for hop in hops)
        gpu["fair_share_gbs"] = round(min(rate / gpus_behind[hop["downstream"]] for rate, hop in rated), 2)


def _load(context: ProbeContext[PcieParameters]) -> list[GpuEntry]:
    if not any(uses_opencl(gpu, context.parameters) for gpu in context.gpus):
        return context.load(measure_link, record.of_the_parent)
    with temporary_caches() as environment:
        return context.load_whole_gpus(
            lambda gpu: replace(context.task(measure_link, gpu), environment=environment, worker_kind="new")
        )


def measure(context: ProbeContext[PcieParameters]) -> Measurements:
    size = context.parameters["size_bytes"]
    for gpu in context.gpus:
        if gpu["memory_total_bytes"] and 2 * size > gpu["memory_total_bytes"]:
            has = format_bytes(gpu["memory_total_bytes"])
            raise BadInput(f"size is {format_bytes(size)} and is needed twice, but GPU {gpu['pci_address']} has {has}.")
    entries = cast("list[PcieGpu]", _load(context))
    gpus_behind = Counter(hop["downstream"] for entry in entries for hop in entry.get("hops") or ())
    for gpu, entry in zip(context.gpus, entries):
        entry.update({"max_pcie_gen": gpu["max_pcie_gen"], "max_pcie_width": gpu["max_pcie_width"], "c2c": gpu["c2c"]})
        if context.parameters["beside_jobs"]:
            entry["shared"] = True
        if hops := entry.get("hops"):
            _add_path_summary(entry, hops, gpus_behind)
    return Measurements({"gpu": entries})


PCIE: Probe[PcieParameters] = Probe(
    name="pcie",
    module="gpu_pcie_validate",
    loads=True,
    required_by_gate=True,
    options=Options(
        arguments={
            "size": {"type": "str", "default": "128MiB"},
            "window_ms": {"type": "int", "default": 1000},
            "interval_ms": {"type": "int", "default": 100},
            "memory_mode": {"type": "str", "choices": _MEMORY_MODES, "default": "pinned"},
            "backend": {"type": "str", "choices": _BACKENDS, "default": "auto"},
            "beside_jobs": {"type": "bool", "default": False},
        },
        parse=parse,
        levels={"prolog": {"size": "32MiB", "window_ms": 100, "beside_jobs": True}, **ON_AN_IDLE_NODE},
        describe=describe,
    ),
    execution=Execution(
        measure=measure,
        work_s=lambda given: 1 + given["window_ms"] / 1000 + _COPIES * given["size_bytes"] / _SLOW_COPY_GBS / 1e9,
        libraries=("nvml", "cupy", "nvrtc", "opencl"),
        worker_kind="kept",
    ),
    judging=Judging(
        scopes=(
            Scope(
                "gpu",
                PcieGpu,
                rules.judge,
                metrics.METRICS,
                record.panels,
                rules.annotate,
                mig=MigRules(rules.judge_data, rules.judge_link, depends_on_the_layout=False),
            ),
        ),
        thresholds=metrics.THRESHOLDS,
        judge_info=lambda gpu, _info, limits, tested: () if tested else unexpected_link(gpu, limits),
        info_thresholds=(EXPECTED_PCIE_GEN, EXPECTED_PCIE_WIDTH),
    ),
    fleet_rules=FleetRules(counters=rules.COUNTERS),
    retest=Retest(covers=covers, needs_the_same_gpus=lambda _parameters, check: check == rules.STARVED.name),
)
