"""Judges whether the host's memory copied the data correctly, and whether each NUMA node is as fast as the others."""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.finding import Check, Finding
from ..._core.metric import Method, Metric, Platform, Series
from ..._core.repair import NO_REPAIR, SERVICE
from ..._core.threshold import Limits, Threshold, floor_percentage
from ..._core.units import plural
from .record import HostMemoryNode, HostMemoryParameters, HostMemoryView, NumaCopy

_FAIL_BELOW_PERCENT = 50

MIN_BALANCE: Threshold[float] = Threshold(
    "min_host_memory_balance_percent",
    floor_percentage,
    85,
    "A NUMA node's memory bandwidth, as a share of the host's fastest NUMA node's.",
)

ERRORS = Check(
    "host_memory.errors",
    "fail: a copy within the host's memory changed the data",
    "A DIMM or a processor corrupts data, and ECC does not notice.",
    "Take the node out of service, run the vendor's diagnostics, and replace the DIMM or the processor.",
    repair=SERVICE,
    stops_jobs=True,
)
BANDWIDTH = Check(
    "host_memory.bandwidth",
    f"warn: a NUMA node's memory is slower than another's; fail: on bare metal, below {_FAIL_BELOW_PERCENT}% of it; "
    "skip: other processes disturbed the test",
    "A DIMM that is missing, slowed down or too hot slows every copy to the GPUs of its socket.",
    "Compare the DIMMs' places and speeds (`dmidecode -t memory`) with the other socket's, and read the BMC's log.",
    repair=SERVICE,
    thresholds=(MIN_BALANCE,),
)
UNMEASURED = Check(
    "host_memory.unmeasured",
    "skip: a NUMA node has too little free memory, or none of its CPUs may be used",
    "Its memory was not tested.",
    "Retest on an idle node, outside any limit on CPUs or memory.",
    repair=NO_REPAIR,
    leaves_nothing_to_judge=True,
    in_place_of=(ERRORS.name, BANDWIDTH.name),
)


def _lowest_rate(node: HostMemoryNode, _view: HostMemoryView) -> float | None:
    """Return the slowest NUMA node's rate, or None if any was not measured, as that node may be the slowest."""
    rates = [numa["copy_gbs"] for numa in node["numa_nodes"] or []]
    return None if None in rates else min(filter(None, rates), default=None)


def _comparison_key(node: HostMemoryNode, _view: HostMemoryView, platform: Platform) -> tuple[object, ...] | None:
    """Return what two hosts must share for their rates to be compared, or None to leave this host out."""
    numa_nodes = node["numa_nodes"] or []
    # A guest with one NUMA node may share its socket's memory bandwidth with other guests.
    if node["virtual"] and len(numa_nodes) < 2:
        return None
    cores = sum(numa["threads"] for numa in numa_nodes)
    layout = f"{plural(len(numa_nodes), 'NUMA node')} with {plural(cores, 'core')}"
    return platform.server, node["virtual"] and "guest", node["cpu_model"], layout, Method(node["libc"] or "")


LOWEST_RATE: Metric[HostMemoryParameters, HostMemoryNode] = Metric(
    "host_memory_gbs",
    "Host memory bandwidth",
    "GB/s",
    comparable_when=_comparison_key,
    value=_lowest_rate,
    series=Series("node_host_memory_bytes_per_second", "The copy rate of the host's slowest NUMA node."),
    noise_percent=10,
    guest_noise_percent=15,
)


def _numa_name(numa: NumaCopy) -> str:
    return f"NUMA node {numa['id']}" + ("" if numa["socket"] is None else f" (socket {numa['socket']})")


def _rate_to_expect(numa: NumaCopy, other: NumaCopy) -> float:
    """Return the rate that `numa` should reach: that of `other`, scaled down if `numa` has fewer cores."""
    return (other["copy_gbs"] or 0) * min(numa["threads"] / other["threads"], 1)


def slower_than_another(numa: NumaCopy, others: list[NumaCopy], is_virtual: bool, limits: Limits) -> Finding | None:
    fastest = max(others, key=lambda other: _rate_to_expect(numa, other))
    rate, expected = numa["copy_gbs"] or 0, _rate_to_expect(numa, fastest)
    least = round(expected * limits[MIN_BALANCE] / 100, 1)
    if rate >= least:
        return None
    message = (
        f"{_numa_name(numa)} copies memory at {rate:,.1f} GB/s; {_numa_name(fastest)} at {fastest['copy_gbs']:,.1f}."
    )
    # In a guest this is only a warning, as its NUMA nodes need not match the hardware's.
    if not is_virtual and 100 * rate < _FAIL_BELOW_PERCENT * expected:
        return BANDWIDTH.fail(message, measured=rate, limit=least)
    return BANDWIDTH.warn(message, measured=rate, limit=least)


def _one_skip_for(check: Check, opening: str, reasons: dict[int, str | None]) -> Finding | None:
    """Return one "skip" finding that lists why NUMA nodes were skipped. `reasons` is keyed by NUMA node number."""
    listed = [f"NUMA node {number}: {why}" for number, why in reasons.items() if why]
    return check.skip(f"{opening} {'; '.join(listed)}.", action=UNMEASURED.action) if listed else None


def judge(node: HostMemoryNode, _view: HostMemoryView, limits: Limits) -> Iterator[Finding | None]:
    numa_nodes = node["numa_nodes"] or []
    for numa in numa_nodes:
        if count := numa["wrong_blocks"]:
            message = (
                f"Copies in the memory of {_numa_name(numa)} left wrong data in {plural(count, 'block')} of 1 MiB."
            )
            yield ERRORS.fail(message, measured=count, limit=0)
    measured = [numa for numa in numa_nodes if numa["copy_gbs"] is not None]
    for numa in measured:
        # Do not judge a rate that other processes disturbed. It still serves as a reference for the other NUMA nodes:
        # it can only be too low, so it cannot fail them unfairly.
        if not numa["disturbed"]:
            yield slower_than_another(numa, measured, node["virtual"], limits)
    yield _one_skip_for(
        BANDWIDTH, "The rate was not judged for", {numa["id"]: numa["disturbed"] for numa in numa_nodes}
    )
    if not node["problem"]:
        yield _one_skip_for(
            UNMEASURED, "Nothing was tested of", {numa["id"]: numa["unmeasured"] for numa in numa_nodes}
        )
