"""The PCIe probe's thresholds and metrics, and the floors that a copy rate is held to."""

from __future__ import annotations

import functools
from typing import NamedTuple

from ..._core.info import GUEST_MODES, is_amd
from ..._core.metric import Method, Metric, Platform, Series, floors
from ..._core.record import Bounds
from ..._core.threshold import Limits, Threshold, floor_percentage, gigabytes_a_second
from ..._core.units import MIB
from ..._hardware.pci.links import Hop, line_rate_gbs
from ..._loads.record import Direction
from ..._rules.expectations import EXPECTED_PCIE_GEN, EXPECTED_PCIE_WIDTH
from ..._rules.pcie_errors import ERRORS_FAIL, ERRORS_WARN, MAX_UNCORRECTABLE
from ..._rules.peaks import PEAK_POWER, PEAK_TEMPERATURE
from .record import PcieGpu, PcieParameters, PcieView, pcie_hops, uses_opencl

MIN_H2D: Threshold[float | None] = Threshold("min_h2d_gbs", gigabytes_a_second, None, "Host-to-device copy rate.")
MIN_D2H: Threshold[float | None] = Threshold("min_d2h_gbs", gigabytes_a_second, None, "Device-to-host copy rate.")
WARN_PERCENT: Threshold[float] = Threshold(
    "pcie_warn_percent", floor_percentage, 60, "Copy rate that warns, as a share of the expected line rate."
)
FAIL_PERCENT: Threshold[float] = Threshold(
    "pcie_fail_percent", floor_percentage, 50, "Copy rate that fails, as a share of the expected line rate."
)
CONCURRENT_WARN_PERCENT: Threshold[float] = Threshold(
    "pcie_concurrent_warn_percent",
    floor_percentage,
    50,
    "Copy rate with all GPUs copying that warns, as a share of the best-served GPU's.",
)

THRESHOLDS = (
    MIN_H2D, MIN_D2H, WARN_PERCENT, FAIL_PERCENT, CONCURRENT_WARN_PERCENT, ERRORS_WARN, ERRORS_FAIL, MAX_UNCORRECTABLE
)  # fmt: skip


def expected_rate_gbs(hops: list[Hop], path_hidden: bool | None, limits: Limits) -> float | None:
    """Return the line rate that the path's slowest hop should have."""

    def expected(stated: int | None, trained: int | None, capable: int | None) -> int | None:
        """Return the PCIe generation or width to expect: the user's value, or else what both ends can do.

        A virtual machine cannot see the slot, so there the link's present value is used.
        """
        if stated:
            return stated
        return trained if path_hidden and trained else capable

    rates = [
        line_rate_gbs(
            expected(limits[EXPECTED_PCIE_GEN], hop["gen"], hop["capable_gen"]),
            expected(limits[EXPECTED_PCIE_WIDTH], hop["width"], hop["capable_width"]),
        )
        for hop in hops
    ]
    return min(filter(None, rates), default=None)


class CopyFloors(NamedTuple):
    """The lowest accepted copy rates in GB/s, where 0 means no limit.

    `stated` is the user's min_h2d_gbs or min_d2h_gbs. `warn` and `fail` are shares of the expected line rate, raised to
    `stated` if that is higher.
    """

    warn: float
    fail: float
    stated: float


def copy_floors(direction: Direction, expected_gbs: float | None, limits: Limits) -> CopyFloors:
    stated = limits[MIN_H2D if direction == "h2d" else MIN_D2H] or 0.0
    warn, fail = (max((expected_gbs or 0) * limits[share] / 100, stated) for share in (WARN_PERCENT, FAIL_PERCENT))
    return CopyFloors(warn, fail, stated)


_FULL_RATE_FROM_BYTES = 4 * MIB


def _why_no_floor_applies(gpu: PcieGpu, view: PcieView) -> str | None:
    """Return why the copies cannot be held to any floor, even one that the user stated. Return None if they can."""
    if view.node["confidential_computing"]:
        return "confidential computing encrypts every copy"
    return "the GPU is shared with others" if gpu["shared"] else None


def why_not_at_line_rate(gpu: PcieGpu, view: PcieView) -> str | None:
    """Return why even a healthy link would not reach its line rate with these copies, or None if it should."""
    if why := _why_no_floor_applies(gpu, view):
        return why
    if view.parameters["memory_mode"] != "pinned":
        return "pageable copies are bound by the CPU"
    return "copies under 4 MiB do not fill the link" if view.parameters["size_bytes"] < _FULL_RATE_FROM_BYTES else None


def rate_to_reach_gbs(gpu: PcieGpu, view: PcieView, limits: Limits) -> float | None:
    return None if why_not_at_line_rate(gpu, view) else expected_rate_gbs(pcie_hops(gpu), gpu["path_hidden"], limits)


def _copy_bounds(direction: Direction, gpu: PcieGpu, view: PcieView, limits: Limits) -> Bounds | None:
    if not gpu["tested"] or "instance" in gpu or _why_no_floor_applies(gpu, view):
        return None
    expected = rate_to_reach_gbs(gpu, view, limits)
    warn, fail, stated = copy_floors(direction, expected, limits)
    if gpu["path_hidden"] and not (limits[EXPECTED_PCIE_GEN] or limits[EXPECTED_PCIE_WIDTH]):
        # A hypervisor may report a made-up link speed, so a rate that is low for that speed only warns.
        return floors(warn=max(warn, fail), fail=stated, nominal=expected)
    # One MIG instance has only some of the copy engines, and may not fill the link. No floor has met an AMD card.
    if "mig" in gpu or is_amd(gpu):
        return floors(warn=max(warn, fail), fail=max(fail / 2, stated), nominal=expected)
    return floors(warn=warn, fail=fail, nominal=expected)


def _copy_method(parameters: PcieParameters) -> Method:
    mode, size = parameters["memory_mode"], parameters["size_bytes"]
    words = f"{mode} {size / MIB:g} MiB"
    return Method(words, mode if size >= _FULL_RATE_FROM_BYTES else words)


def _copy_conditions(gpu: PcieGpu, view: PcieView, platform: Platform) -> tuple[object, ...]:
    """Return the conditions that two GPUs must share before their copy rates are compared."""
    # Go by what the links can do, not by their present speed, so that a degraded link is compared with healthy ones.
    path = " ".join([f"Gen{hop['capable_gen'] or '?'} x{hop['capable_width'] or '?'}" for hop in gpu["hops"] or ()])
    return (
        platform.server,
        "guest" if platform.gpu and platform.gpu["virtualization"] in GUEST_MODES else None,
        "confidential" if view.node["confidential_computing"] else None,
        path if gpu["transport"] == "pcie" else gpu["transport"],
        _copy_method(view.parameters),
        Method("opencl", "opencl") if uses_opencl(gpu, view.parameters) else None,
        platform.gpu.get("partition_mode") if platform.gpu else None,
    )


def _copy_rate(direction: Direction, label: str, column: str | None = None) -> Metric[PcieParameters, PcieGpu]:
    return Metric(
        f"{direction}_gbs",
        label,
        "GB/s",
        comparable_when=_copy_conditions,
        bounds=functools.partial(_copy_bounds, direction),
        series=Series("gpu_copy_bytes_per_second", "Copy rate between host and GPU.", (("direction", direction),)),
        column=column,
        guest_noise_percent=5,
    )


COPY_RATES: dict[Direction, Metric[PcieParameters, PcieGpu]] = {
    "h2d": _copy_rate("h2d", "Host-to-device rate", "Copy in"),
    "d2h": _copy_rate("d2h", "Device-to-host rate"),
}
LOWEST_GENERATION: Metric[PcieParameters, PcieGpu] = Metric(
    "pcie_gen",
    "PCIe generation",
    "",
    comparable_when=None,
    value=lambda gpu, _view: min([hop["gen"] for hop in pcie_hops(gpu) if hop["gen"]], default=None),
    series=Series("gpu_pcie_generation", "The lowest PCIe generation on the GPU's path under load."),
)
FEWEST_LANES: Metric[PcieParameters, PcieGpu] = Metric(
    "pcie_width",
    "PCIe lanes",
    "",
    comparable_when=None,
    value=lambda gpu, _view: min([hop["width"] for hop in pcie_hops(gpu) if hop["width"]], default=None),
    series=Series("gpu_pcie_lanes", "The fewest lanes on the GPU's path under load."),
)
METRICS = (*COPY_RATES.values(), LOWEST_GENERATION, FEWEST_LANES, PEAK_POWER, PEAK_TEMPERATURE)
