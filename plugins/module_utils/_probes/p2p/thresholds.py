"""The peer probe's thresholds."""

from __future__ import annotations

from ..._core.input import parse_number
from ..._core.threshold import Threshold, floor_percentage, gigabytes_a_second
from ..._judging.pcie_errors import ERRORS_FAIL, ERRORS_WARN, MAX_UNCORRECTABLE

MIN_RATE: Threshold[float | None] = Threshold("min_p2p_gbs", gigabytes_a_second, None, "Copy rate between two GPUs.")
WARN_PERCENT: Threshold[float] = Threshold(
    "p2p_warn_percent", floor_percentage, 60, "Peer copy rate that warns, as a share of the pair's line rate."
)
FAIL_PERCENT: Threshold[float] = Threshold(
    "p2p_fail_percent", floor_percentage, 35, "Peer copy rate that fails, as a share of the pair's line rate."
)
LIKE_WARN_PERCENT: Threshold[float] = Threshold(
    "p2p_like_warn_percent", floor_percentage, 80, "Peer copy rate that warns, as a share of the node's like pairs'."
)
LIKE_FAIL_PERCENT: Threshold[float] = Threshold(
    "p2p_like_fail_percent", floor_percentage, 55, "Peer copy rate that fails, as a share of the node's like pairs'."
)
NVLINK_ERRORS_FAIL: Threshold[float] = Threshold(
    "nvlink_errors_fail_per_s", parse_number, 100, "New NVLink replays, CRC errors or bad packets that fail."
)

RATE_THRESHOLDS = (MIN_RATE, WARN_PERCENT, FAIL_PERCENT, LIKE_WARN_PERCENT, LIKE_FAIL_PERCENT)
THRESHOLDS = (*RATE_THRESHOLDS, NVLINK_ERRORS_FAIL, ERRORS_WARN, ERRORS_FAIL, MAX_UNCORRECTABLE)
