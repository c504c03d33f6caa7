"""The thresholds of the test between nodes."""

from __future__ import annotations

from ..._core.threshold import Threshold, floor_percentage

WARN_PERCENT: Threshold[float] = Threshold(
    "internode_warn_percent", floor_percentage, 40, "A pair's rate that warns, as a share of what its ports can carry."
)
FAIL_PERCENT: Threshold[float] = Threshold(
    "internode_fail_percent", floor_percentage, 15, "A pair's rate that fails, as a share of what its ports can carry."
)
PEER_PERCENT: Threshold[float] = Threshold(
    "internode_peer_percent",
    floor_percentage,
    85,
    "A pair's rate that warns, as a share of like pairs'. Three quarters of that fails. Over sockets both are lower.",
)
GROUP_PERCENT: Threshold[float] = Threshold(
    "internode_group_percent",
    floor_percentage,
    50,
    "A group's rate that warns, as a share of its pairs'. It is halved for more than 128 nodes.",
)
THRESHOLDS = (WARN_PERCENT, FAIL_PERCENT, PEER_PERCENT, GROUP_PERCENT)
