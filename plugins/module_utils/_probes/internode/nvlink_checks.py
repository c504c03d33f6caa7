"""The network test's checks of NVLink between the trays of a rack."""

from __future__ import annotations

from ..._core.finding import Check
from ..._core.repair import CONFIGURE, NO_REPAIR, SERVICE
from .checks import FAIL_PERCENT, GROUP_PERCENT, PEER_PERCENT, WARN_PERCENT

_CHECK_THE_TRAY = "Reset the tray's GPUs, and retest. Then reseat the tray, and inspect its NVLink connectors."
CHECK_THE_DOMAIN = "Look first at what the trays share: the switch trays and their log, the cable cartridges, and IMEX."

BANDWIDTH = Check(
    "internode.nvlink_bandwidth",
    "warn, then fail: a tray is slow over NVLink with two others; warn: one pair or the whole domain is",
    "One slow tray sets the pace of every job in its rack.",
    _CHECK_THE_TRAY,
    repair=NO_REPAIR,
    thresholds=(WARN_PERCENT, FAIL_PERCENT, PEER_PERCENT, GROUP_PERCENT),
)
WRONG = Check(
    "internode.nvlink_wrong_results",
    "fail: data that went over NVLink between trays comes out wrong",
    "Jobs that span trays get wrong data without notice.",
    _CHECK_THE_TRAY,
    repair=SERVICE,
    stops_jobs=True,
)
UNFINISHED = Check(
    "internode.nvlink_unfinished",
    "fail: a tray hangs or breaks off over NVLink with two others; warn: one pair or the whole domain does",
    "Jobs that span trays hang or crash in the same way.",
    f"Check IMEX with nvidia-imex-ctl -N. {_CHECK_THE_TRAY}",
    repair=NO_REPAIR,
)
FALLBACK = Check(
    "internode.nvlink_fallback",
    "fail: NCCL's log shows that data between trays of one domain went over the network, or a tray's settings turn "
    "NVLink off; warn if most trays' settings do",
    "NCCL falls back in silence, and one such tray can take NVLink from a whole job.",
    "Check the tray's NCCL settings, that its NCCL and driver support multi-node NVLink, and its fabric state.",
    repair=CONFIGURE,
)
UNDECIDED = Check(
    "internode.nvlink_undecided",
    "error: two trays did badly over NVLink, and no third could tell which is at fault; warn if only a little slow",
    "One of the two is bad, so neither has passed.",
    "Retest together with two sound trays of the same domain.",
    repair=NO_REPAIR,
    shows_breakage=True,
)
FAULTS = (WRONG.name, FALLBACK.name, UNFINISHED.name, BANDWIDTH.name, UNDECIDED.name)
UNTESTED = Check(
    "internode.nvlink_untested",
    "skip: no other tray of the domain took part, or most have no IMEX; error: only this tray could not be tested, "
    "or NCCL's log does not show the path",
    "Nothing is known about the tray's NVLinks to other trays.",
    "Retest with other trays of its domain, while IMEX runs on them and they have an IMEX channel.",
    repair=NO_REPAIR,
    in_place_of=FAULTS,
)
