"""The NCCL probe's thresholds and checks."""

from __future__ import annotations

from ..._core.finding import Check
from ..._core.repair import NO_REPAIR, RESET, SERVICE
from ..._core.threshold import Threshold, floor_percentage, gigabytes_a_second
from ..._rules.ports import ERRORS

MIN_ALL_REDUCE: Threshold[float | None] = Threshold(
    "min_all_reduce_gbs", gigabytes_a_second, None, "Bus bandwidth of an all-reduce over the node's GPUs."
)
WARN_PERCENT: Threshold[float] = Threshold(
    "nccl_warn_percent", floor_percentage, 45, "All-reduce bus bandwidth that warns, as a share of the NVLinks' rate."
)
SWITCHED_WARN_PERCENT: Threshold[float] = Threshold(
    "nccl_switched_warn_percent",
    floor_percentage,
    60,
    "The same on NVSwitches, lowered for small sizes. If you set only nccl_warn_percent, that holds there too.",
)
FAIL_PERCENT: Threshold[float] = Threshold(
    "nccl_fail_percent", floor_percentage, 25, "All-reduce bus bandwidth that fails, as a share of the NVLinks' rate."
)
LOOPBACK_WARN_PERCENT: Threshold[float] = Threshold(
    "loopback_warn_percent", floor_percentage, 30, "Loopback rate that warns, as a share of the port's rate."
)
LOOPBACK_FAIL_PERCENT: Threshold[float] = Threshold(
    "loopback_fail_percent", floor_percentage, 10, "Loopback rate that fails, as a share of the port's rate."
)
LOOPBACK_PEER_PERCENT: Threshold[float] = Threshold(
    "loopback_peer_percent",
    floor_percentage,
    80,
    "Loopback rate that warns, as a share of the node's like ports'. Three quarters of that fails.",
)
THRESHOLDS = (
    MIN_ALL_REDUCE, WARN_PERCENT, SWITCHED_WARN_PERCENT, FAIL_PERCENT,
    LOOPBACK_WARN_PERCENT, LOOPBACK_FAIL_PERCENT, LOOPBACK_PEER_PERCENT
)  # fmt: skip


CHECK_THE_GPU = "Reset the GPUs, restart the fabric manager, and retest. If it repeats, reseat this GPU or its bridges."
CHECK_THE_NODE = "Check the fabric manager, ACS and the IOMMU, and the site's NCCL settings. Then retest."
CHECK_THE_CARD = "Check this card's PCIe link, firmware and temperature, and reseat it. If it repeats, replace it."

WRONG = Check(
    "nccl.wrong_results",
    "fail: an element of a collective's result is wrong",
    "Jobs that span GPUs get wrong data without notice.",
    CHECK_THE_NODE,
    repair=SERVICE,
    stops_jobs=True,
)
SELF_CHECK = Check(
    "nccl.self_check",
    "error: an element that was spoiled on purpose was not noticed",
    "A test that cannot see a fault proves nothing.",
    "Retest. If it happens again, suspect the GPUs, their driver or NCCL.",
    repair=NO_REPAIR,
    waivable=False,
)
UNFINISHED = Check(
    "nccl.unfinished",
    "fail: a collective hung, or failed with one GPU, link or port and not with others; warn: a loopback, only once",
    "Jobs that span GPUs hang or crash in the same way.",
    "Check the fabric manager, ACS and the IOMMU, and the site's NCCL settings. Then reset the GPUs and retest.",
    repair=RESET,
)
BANDWIDTH = Check(
    "nccl.bandwidth",
    "warn, then fail: bus bandwidth is low for the weakest link among the GPUs",
    "Sound rings reach 71% to 78% of the NVLinks' rate at large sizes. At 1 GiB an H100 board warns below 275 GB/s, "
    "and a B200 board below 527. The other collectives are held to three quarters of an all-reduce's floors, and "
    "GPUs on PCIe to an eighth.",
    CHECK_THE_NODE,
    repair=NO_REPAIR,
    thresholds=(WARN_PERCENT, SWITCHED_WARN_PERCENT, FAIL_PERCENT, MIN_ALL_REDUCE),
)
LOOPBACK = Check(
    "nccl.loopback",
    "warn, then fail: a loopback through a port is slow for its rate or beside the node's like ports, twice",
    "One slow card holds back every job that spans nodes.",
    CHECK_THE_CARD,
    repair=NO_REPAIR,
    thresholds=(LOOPBACK_WARN_PERCENT, LOOPBACK_FAIL_PERCENT, LOOPBACK_PEER_PERCENT),
)
NVLS = Check(
    "nccl.nvls",
    "fail: NVLink multicast memory cannot be set up; warn: three or more GPUs on NVSwitches, from Hopper on, "
    "have no NVLS; skip: the site turns it off",
    "With NVLS the switches do an all-reduce's sums. Where its memory fails, jobs stop with most releases of NCCL, "
    "and lose speed in silence with 2.27 and 2.28.",
    "Stop the fabric manager, reset the GPUs, start it again, and retest; or reboot. If it repeats, read its log.",
    repair=RESET,
    # This finding means that NVLS was not tested, so an earlier failure of NVLS still counts.
    in_place_of=("nccl.nvls",),
)
# The checks that can be made only if data went over the path under test. If NCCL took another path, a retest does not
# clear their earlier failures.
_PATH_CHECKS = (BANDWIDTH.name, LOOPBACK.name, WRONG.name, UNFINISHED.name, ERRORS.name)
TRANSPORT = Check(
    "nccl.transport",
    "fail: NCCL avoids an NVLink, or one RDMA port of several; warn: a site setting explains it, or it uses no RDMA",
    "NCCL falls back to shared memory or to sockets in silence, and jobs then run at a fraction of their speed.",
    CHECK_THE_NODE,
    repair=NO_REPAIR,
    in_place_of=(*_PATH_CHECKS, NVLS.name, "nccl.transport"),
)
UNCONFIRMED = Check(
    "nccl.unconfirmed",
    "warn: a port's counter shows that it did not carry its loopback",
    "The rate is then another port's, and this one is untested.",
    "Look for a network plugin or a site setting that overrides NCCL_IB_HCA.",
    repair=NO_REPAIR,
    in_place_of=_PATH_CHECKS,
)
UNCOUNTED = Check(
    "nccl.uncounted",
    "skip: no port of the node counts its loopback, and NCCL's log names this port alone",
    "Some cards count only what reaches the cable.",
    "None.",
    repair=NO_REPAIR,
)
NOT_REACHED = Check(
    "nccl.not_reached",
    "skip: the loopback of all EFA cards failed or fell back, which has a finding of its own",
    "The card was not tested.",
    "None.",
    repair=NO_REPAIR,
    leaves_nothing_to_judge=True,
    in_place_of=_PATH_CHECKS,
)
NOT_JUDGED = Check(
    "nccl.not_judged",
    "skip: rates are not held against the links' (a small size, a shared GPU, or links of unknown speed)",
    "Such a run is slow on a sound node. The data and the transport are still judged.",
    "None.",
    repair=NO_REPAIR,
    in_place_of=(BANDWIDTH.name, LOOPBACK.name),
)
