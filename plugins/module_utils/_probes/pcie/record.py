"""What the PCIe probe saves of each GPU, and its panels on the report's page.

A *hop* is one PCIe link on the path from a GPU to its root port. h2d is host to device, and d2h is device to host.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict

from ..._core.finding import Finding, affects_verdict, worst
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
    beside_jobs: bool


class PcieMeasurements(Sampled, total=False):
    h2d_gbs: float | None
    h2d_first_gbs: float | None
    h2d_spread_percent: float | None
    h2d_efficiency_percent: float | None
    h2d_bulk_us: float | None
    h2d_latency_us: float | None
    d2h_gbs: float | None
    d2h_first_gbs: float | None
    d2h_spread_percent: float | None
    d2h_efficiency_percent: float | None
    d2h_bulk_us: float | None
    d2h_latency_us: float | None
    bidirectional_gbs: float | None
    bidirectional_h2d_gbs: float | None
    bidirectional_d2h_gbs: float | None
    concurrent_h2d_gbs: float | None
    concurrent_d2h_gbs: float | None
    gpus_on_uplink: int | None
    fair_share_gbs: float | None
    corrupt_bytes: int | None
    transport: str | None
    hops: list[Hop] | None  # in order from the GPU to the root port
    path_hidden: bool | None  # True in a virtual machine, which cannot see the real PCIe path
    slowest_hop: str | None
    line_rate_gbs: float | None
    counters: dict[str, int | None] | None
    counter_totals: dict[str, int] | None  # the error counters' values before the load
    watched_s: float | None
    bus_rx_gbs: float | None
    bus_tx_gbs: float | None
    bus_combined_gbs: float | None
    clocks_before: Clocks | None
    clocks_after: Clocks | None
    mps_bytes: int | None
    mrrs_bytes: int | None
    aspm: str | None
    aspm_policy: str | None
    iommu_mode: str | None
    persistence_mode: bool | None
    numa_node: int | None
    numa_bound: bool | None


class PcieGpu(LoadedGpu, MaxPcieLink, PcieMeasurements):
    state: str | None
    expected_rate_gbs: float | None


PcieView = View[PcieParameters, PcieGpu]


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
