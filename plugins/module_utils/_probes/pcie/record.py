"""What the PCIe probe saves of each GPU, and its panels on the report's page.

A *hop* is one PCIe link on the path from a GPU to its root port. h2d is host to device, and d2h is device to host.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, TypedDict

from ..._core.entries import total_of
from ..._core.finding import Finding, affects_verdict, worst
from ..._core.info import is_amd
from ..._core.panel import Panel, PathHop, PathPanel
from ..._core.record import LoadedGpu, View
from ..._core.telemetry import Clocks, Sampled
from ..._hardware.pci.links import Hop, hop_name
from ..._rules.expectations import MaxPcieLink
from ..._rules.peaks import chart_panel


class PcieParameters(TypedDict):
    size_bytes: int
    window_ms: int
    interval_ms: int
    memory_mode: str
    backend: str  # auto or opencl. An AMD card always copies through OpenCL.
    beside_jobs: bool


class PcieMeasurements(Sampled, total=False):
    h2d_gbs: float | None  # the median rate from host to device, while this GPU copies alone
    h2d_first_gbs: float | None  # the first reading, if it was low and was measured again
    h2d_spread_percent: float | None  # the interquartile range, as a share of the median
    h2d_efficiency_percent: float | None  # as a share of `line_rate_gbs`
    h2d_bulk_us: float | None  # the time for one copy of the option `size`
    h2d_latency_us: float | None  # the time for one copy of 64 KiB
    d2h_gbs: float | None  # from device to host; each d2h key is like its h2d key
    d2h_first_gbs: float | None
    d2h_spread_percent: float | None
    d2h_efficiency_percent: float | None
    d2h_bulk_us: float | None
    d2h_latency_us: float | None
    bidirectional_gbs: float | None  # the total, while copying both ways at once
    bidirectional_h2d_gbs: float | None
    bidirectional_d2h_gbs: float | None
    concurrent_h2d_gbs: float | None  # this GPU's rate while all GPUs copy
    concurrent_d2h_gbs: float | None
    gpus_on_uplink: int | None  # the most GPUs that share one of its hops
    fair_share_gbs: float | None  # the rate that this sharing leaves it
    corrupt_bytes: int | None  # Every copy is verified, so one that never happens counts too.
    transport: str | None  # "pcie", "c2c" or "integrated"
    hops: list[Hop] | None  # in order from the GPU to the root port
    path_hidden: bool | None  # True in a virtual machine, which cannot see the real PCIe path
    slowest_hop: str | None
    line_rate_gbs: float | None  # what the slowest hop can carry, as it trained
    counters: dict[str, int | None] | None  # how much NVML's PCIe error counters grew during `watched_s`
    counter_totals: dict[str, int] | None  # the error counters' values before the load
    watched_s: float | None
    bus_rx_gbs: float | None  # NVML's mean traffic to the GPU while all GPUs copy
    bus_tx_gbs: float | None
    bus_combined_gbs: float | None
    clocks_before: Clocks | None
    clocks_after: Clocks | None
    mps_bytes: int | None  # Max Payload Size; None without root
    mrrs_bytes: int | None  # Max Read Request Size; None without root
    aspm: str | None
    aspm_policy: str | None
    iommu_mode: str | None
    persistence_mode: bool | None
    numa_node: int | None
    numa_bound: bool | None  # whether the worker could bind to that NUMA node's CPUs


class PcieGpu(LoadedGpu, MaxPcieLink, PcieMeasurements):
    # "HEALTHY"; "DEGRADED" if sound but slow; "LINK_DEGRADED" for a downgraded link, errors or wrong data.
    state: str | None
    expected_rate_gbs: float | None  # what the path should carry, by its hardware or by the link that the user stated


PcieView = View[PcieParameters, PcieGpu]


def of_the_parent(instances: list[Any]) -> dict[str, object]:
    """Move the link's measurements from the MIG instance that took them to the parent. Each keeps its own copies'."""
    of_each = ("corrupt_bytes", "concurrent_h2d_gbs", "concurrent_d2h_gbs")
    parent = {key: total_of(instances, key) for key in of_each}
    for instance in reversed(instances):
        of_the_link = [key for key in instance if key in PcieMeasurements.__annotations__ and key not in of_each]
        parent |= {key: instance.pop(key) for key in of_the_link}
    return parent


def uses_opencl(gpu: Mapping[str, object], parameters: PcieParameters) -> bool:
    return is_amd(gpu) or parameters["backend"] == "opencl"


def pcie_hops(gpu: PcieGpu) -> list[Hop]:
    """Return the PCIe links from the GPU to its root port, or an empty list if its copies do not cross PCIe.

    An integrated GPU, or one on NVLink-C2C, may report a meaningless Gen1 x1 link.
    """
    return (gpu["hops"] or []) if gpu["transport"] == "pcie" else []


def _shown_hop(hop: Hop, findings: list[Finding]) -> PathHop:
    aer = hop["aer"]
    return PathHop(
        hop["upstream"],
        hop["downstream"],
        hop["gen"],
        hop["width"],
        hop["capable_gen"],
        hop["capable_width"],
        errors=(aer["correctable"] or 0) + (aer["nonfatal"] or 0) + (aer["fatal"] or 0),
        status=worst(finding["status"] for finding in findings if finding.get("hop") == hop_name(hop))
        if findings
        else "pass",
    )


def panels(gpu: PcieGpu, view: PcieView) -> Iterator[Panel]:
    if hops := pcie_hops(gpu):
        findings = [
            finding
            for finding in view.record["findings"]
            if finding["gpu"] == gpu["pci_address"] and affects_verdict(finding)
        ]
        shown = tuple([_shown_hop(hop, findings) for hop in reversed(hops)])
        yield PathPanel(gpu["path_hidden"], (gpu["counters"] or {}).get("replays"), shown)
    yield from chart_panel(gpu)
