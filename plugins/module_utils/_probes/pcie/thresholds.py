"""The PCIe probe's thresholds."""

from __future__ import annotations

from ..._core.threshold import Threshold, floor_percentage, gigabytes_a_second
from ..._judging.pcie_errors import ERRORS_FAIL, ERRORS_WARN, MAX_UNCORRECTABLE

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
