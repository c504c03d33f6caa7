"""What the page shows of a GPU's PCIe path."""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.finding import Finding, affects_verdict, worst
from ..._core.panel import Panel, PathHop, PathPanel
from ..._core.units import format_bytes
from ..._hardware.pci.hops import Hop, hop_name
from ..._judging.peaks import course_panel
from .record import PcieGpu, PcieParameters, PcieView, pcie_hops


def describe(parameters: PcieParameters) -> str:
    return f"{format_bytes(parameters['size_bytes'])}, {parameters['memory_mode']}"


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
        status=worst(found["status"] for found in findings if found.get("hop") == hop_name(hop))
        if findings
        else "pass",
    )


def panels(gpu: PcieGpu, view: PcieView) -> Iterator[Panel]:
    if hops := pcie_hops(gpu):
        own = [
            found for found in view.record["findings"] if found["gpu"] == gpu["pci_address"] and affects_verdict(found)
        ]
        shown = tuple([_shown_hop(hop, own) for hop in reversed(hops)])
        yield PathPanel(gpu["path_hidden"], (gpu["counters"] or {}).get("replays"), shown)
    yield from course_panel(gpu)
