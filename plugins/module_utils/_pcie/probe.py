"""The PCIe probe."""

from __future__ import annotations

from collections import Counter

from .._findings import Json
from .._input import GIB, KIB, BadInput, format_bytes, parse_bytes, parse_choice, parse_integer
from .._probe import Bench, Measured, Probe
from .._worker.pool import Task
from . import link, rules
from .worker import measure_link

_MEMORY_MODES = ["pinned", "pageable", "unpinned"]
_SLOW_COPY_GBS, _COPIES = 10, 24


def parse(options: Json) -> Json:
    mode = parse_choice(options["memory_mode"], "memory_mode", _MEMORY_MODES)
    window_ms = parse_integer(options["window_ms"], "window_ms", 50, 3_600_000)
    return {
        "size_bytes": parse_bytes(options["size"], "size", 64 * KIB, 16 * GIB),
        "window_ms": window_ms,
        # Several samples must fall within the window, as the first ones may find the link still asleep.
        "interval_ms": min(parse_integer(options["interval_ms"], "interval_ms", 10, 60_000), window_ms // 4),
        "memory_mode": "pinned" if mode == "pinned" else "pageable",
    }


def _describe_paths(gpus: list[Json]) -> None:
    """Add what follows from the hops, some of it only with all of the node's GPUs in view."""
    users = Counter(hop["downstream"] for gpu in gpus for hop in gpu["hops"])
    for gpu in gpus:
        own = gpu["hops"][0]["config"][gpu["pci_address"]]
        gpu |= {"mps_bytes": own["mps_bytes"], "mrrs_bytes": own["mrrs_bytes"], "aspm": own["aspm"]}
        rated = [(rate, hop) for hop in gpu["hops"] if (rate := link.line_rate_gbs(hop["gen"], hop["width"]))]
        if gpu["transport"] != "pcie" or not rated:
            continue
        line_rate, slowest = min(rated, key=lambda pair: pair[0])
        gpu |= {"slowest_hop": link.hop_name(slowest), "line_rate_gbs": line_rate}
        gpu |= {f"{way}_efficiency_percent": round(gpu[f"{way}_gbs"] / line_rate * 100, 1) for way in ("h2d", "d2h")}
        if not gpu["path_hidden"]:
            gpu["gpus_on_uplink"] = max(users[hop["downstream"]] for hop in gpu["hops"])
            gpu["fair_share_gbs"] = round(min(rate / users[hop["downstream"]] for rate, hop in rated), 2)


def measure(bench: Bench) -> Measured:
    size = bench.parameters["size_bytes"]
    for gpu in bench.gpus:
        if 2 * size > (gpu["memory_total_bytes"] or 2 * size):
            has = format_bytes(gpu["memory_total_bytes"])
            raise BadInput(f"size is {format_bytes(size)} and is needed twice, but GPU {gpu['pci_address']} has {has}.")

    def task_for(gpu: Json) -> Task:
        return bench.task(measure_link, gpu, limits=bench.settings.limits(gpu["name"]), sharers=len(bench.gpus))

    gpus = bench.load(task_for)
    _describe_paths([gpu for gpu in gpus if "hops" in gpu])
    return Measured(gpus)


_PER_DIRECTION = ("gbs", "first_gbs", "spread_percent", "efficiency_percent", "bulk_us", "latency_us")

PCIE = Probe(
    name="pcie",
    arguments={
        "size": {"type": "str", "default": "128MiB"},
        "window_ms": {"type": "int", "default": 1000},
        "interval_ms": {"type": "int", "default": 100},
        "memory_mode": {"type": "str", "choices": _MEMORY_MODES, "default": "pinned"},
    },
    parse=parse,
    work_s=lambda given: 1 + given["window_ms"] / 1000 + _COPIES * given["size_bytes"] / _SLOW_COPY_GBS / 1e9,
    measure=measure,
    rules=rules.judge,
    annotate=rules.annotate,
    needs_kernel_log=False,
    measurements=(
        *(f"{direction}_{what}" for direction in ("h2d", "d2h") for what in _PER_DIRECTION),
        "state", "transport", "bidirectional_gbs", "bidirectional_h2d_gbs", "bidirectional_d2h_gbs",
        "concurrent_h2d_gbs", "concurrent_d2h_gbs", "gpus_on_uplink", "fair_share_gbs", "corrupt_bytes", "hops",
        "path_hidden", "slowest_hop", "line_rate_gbs", "expected_rate_gbs", "counters", "watched_s", "bus_rx_gbs",
        "bus_tx_gbs", "bus_combined_gbs", "power_w", "temperature_c", "series", "clocks_before", "clocks_after",
        "mps_bytes", "mrrs_bytes", "aspm", "aspm_policy", "iommu_mode", "persistence_mode", "numa_node", "numa_bound",
    ),
)  # fmt: skip
