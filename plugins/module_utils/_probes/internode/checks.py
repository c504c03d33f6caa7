"""The network test's thresholds and checks."""

from __future__ import annotations

from ..._core.finding import Check
from ..._core.repair import CONFIGURE, NO_REPAIR, SERVICE
from ..._core.threshold import Threshold, floor_percentage
from ..._rules.gpu_direct import GPU_DIRECT
from ..._rules.ports import ERRORS

WARN_PERCENT: Threshold[float] = Threshold(
    "internode_warn_percent", floor_percentage, 40, "A pair's rate that warns, as a share of what its ports can carry."
)
FAIL_PERCENT: Threshold[float] = Threshold(
    "internode_fail_percent", floor_percentage, 15, "A pair's rate that fails, as a share of what its ports can carry."
)
LINE_RATE_PERCENT: Threshold[float] = Threshold(
    "internode_line_rate_percent",
    floor_percentage,
    70,
    "A rail's best rate with GPUDirect RDMA that warns, as a share of its port's. For all rails together it is lower.",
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
    "A group's or a crossing's rate that warns, as a share of its pairs' or rails'. Halved for over 128 nodes.",
)
THRESHOLDS = (WARN_PERCENT, FAIL_PERCENT, LINE_RATE_PERCENT, PEER_PERCENT, GROUP_PERCENT)


CHECK_THE_NODE = "Check that GPUDirect RDMA works here, and ACS, the IOMMU and the cards' firmware. Then retest."
_CHECK_THE_PORT = "Clean and reseat this port's cable at both ends, and retest. Then swap the cable, then the card."

BANDWIDTH = Check(
    "internode.bandwidth",
    "warn, then fail: a port, or the whole node, is slow with two partners, of which one is proven",
    "One slow port sets the pace of every job that spans nodes.",
    _CHECK_THE_PORT,
    repair=NO_REPAIR,
    thresholds=(WARN_PERCENT, FAIL_PERCENT, PEER_PERCENT),
)
WRONG = Check(
    "internode.wrong_results",
    "fail: data comes out wrong with two partners; or once, which is then laid on the pair or the group",
    "Jobs that span nodes get wrong data without notice.",
    _CHECK_THE_PORT,
    repair=SERVICE,
    stops_jobs=True,
)
UNFINISHED = Check(
    "internode.unfinished",
    "fail: a port, or the whole node, hangs or breaks off with two partners, of which one is proven",
    "Jobs that span nodes hang or crash in the same way.",
    _CHECK_THE_PORT,
    repair=NO_REPAIR,
)
UNDECIDED = Check(
    "internode.undecided",
    "error: a pair did badly, and no proven partner could tell which node is at fault; warn if only a little slow",
    "One of the two is bad, so neither has passed.",
    "Retest together with two nodes that are known to be sound.",
    repair=NO_REPAIR,
    shows_breakage=True,
)
LINE_RATE = Check(
    "internode.line_rate",
    "warn: the rails are as fast as other nodes', and all are slow for their ports; error if they are far too slow",
    "Nodes that are all slow alike pass every comparison. Sound rails reach about 90% of their ports' rate.",
    "Look for what all nodes share: ACS, the IOMMU, PCIe relaxed ordering, the cards' firmware, the MTU, and the "
    "switches' flow control.",
    repair=NO_REPAIR,
    thresholds=(LINE_RATE_PERCENT, WARN_PERCENT, FAIL_PERCENT),
    shows_breakage=True,
)
CROSS_RAILS = Check(
    "internode.cross_rails",
    "warn: with the option cross_rails, two rails that are sound by themselves are slow or hang between each other",
    "Jobs whose ranks send from one rail to another hang or slow down in the same way.",
    "Check the routes and the switches that join the rails. If they are isolated by design, turn cross_rails off.",
    repair=NO_REPAIR,
    thresholds=(GROUP_PERCENT,),
)
PATH = Check(
    "internode.path",
    "warn: a pair did badly, and both nodes did well with others",
    "The fault is between them. Paths that fail together are reported as one cause, by rack and rail.",
    "Read the error and congestion counters of the switches and uplinks between these nodes.",
    repair=NO_REPAIR,
)
GROUP = Check(
    "internode.group",
    "warn: an all-reduce over a rack or over all good nodes is slow or does not finish, though its pairs are sound",
    "Congestion and routing show only when many nodes send at once.",
    "Read the switches' congestion counters, and check the routing and that all uplinks are up.",
    repair=NO_REPAIR,
    thresholds=(GROUP_PERCENT,),
)
# A failure of one of these checks is cleared only by a later run that sent data through the port.
_PORT_CHECKS = (BANDWIDTH.name, WRONG.name, UNFINISHED.name, UNDECIDED.name, ERRORS.name)
TRANSPORT = Check(
    "internode.transport",
    "fail: NCCL runs over sockets in place of one RDMA port of several; error: in place of all, or of its partners' "
    "plugin; warn: in place of the plugin that the site names",
    "NCCL falls back in silence, and jobs then run at a fraction of their speed.",
    "Install libibverbs and the card's provider, or EFA's plugin, and check NCCL_NET and NCCL_IB_DISABLE.",
    repair=CONFIGURE,
    in_place_of=_PORT_CHECKS,
)
OVER_SOCKETS = Check(
    "internode.over_sockets",
    "skip: the node was tested over TCP sockets, as it has no RDMA port in common with a partner and no NCCL plugin",
    "If jobs use another network, that one was not tested.",
    "If a plugin carries the GPUs' network, give its settings in the option nccl_environment.",
    repair=NO_REPAIR,
)
NO_PATH = Check(
    "internode.no_path",
    "warn: a port of another kind than the node's main rails hangs or breaks off in every pair of the fleet",
    "A front-end or storage network may carry no RDMA between nodes. A job that picks this port would hang.",
    "If the port is not meant for jobs, leave it out with NCCL_IB_HCA or gpu_validate_ignore_ports.",
    repair=NO_REPAIR,
    in_place_of=_PORT_CHECKS,
)
UNTESTED = Check(
    "internode.untested",
    "error: the node took part in no finished pair",
    "Nothing is known about its network.",
    "Retest together with other fit nodes of the same gpu_validate_internode_group.",
    repair=NO_REPAIR,
    waivable=False,
)
SELF_CHECK = Check(
    "internode.self_check",
    "error: an element that was spoiled on purpose was not noticed",
    "A test that cannot see a fault proves nothing.",
    "Retest. If it happens again, suspect the GPUs, their driver or NCCL.",
    repair=NO_REPAIR,
    waivable=False,
)
SET_ASIDE = Check(
    "internode.set_aside",
    "skip: another node cut a pair short, or a finding elsewhere explains a bad pair or port",
    "A sound node is never failed for its partner.",
    "None.",
    repair=NO_REPAIR,
    leaves_nothing_to_judge=True,
)
NOT_JUDGED = Check(
    "internode.not_judged",
    "skip: rates are not judged, as a GPU is shared or the size is under 256 MiB",
    "Such a run is slow on a sound network. The data and the transport are still judged.",
    "None.",
    repair=NO_REPAIR,
    in_place_of=(BANDWIDTH.name, UNDECIDED.name, LINE_RATE.name, GPU_DIRECT.name),
)
