"""What can be wrong between GPUs."""

from __future__ import annotations

from ..._core.finding import Check
from ..._core.problem import declare_problem
from ..._judging.pcie_errors import ERRORS_FAIL, ERRORS_WARN, MAX_UNCORRECTABLE, RESEAT
from .thresholds import NVLINK_ERRORS_FAIL, RATE_THRESHOLDS

RESEAT_NVLINK = "Reset the GPUs, restart the fabric manager and retest. If it stays, reseat the GPU or its bridges."
CHECK_ACS = (
    "On a physical host, turn ACS off on the PCIe switches and set the IOMMU to passthrough (iommu=pt), then retest. "
    "A guest needs ACS: ask the provider. On NVLink, reset the GPUs and restart the fabric manager."
)

BANDWIDTH = Check(
    "p2p.bandwidth",
    "warn, then fail: copies between GPUs are slow, also alone, for their line rate or beside the node's like pairs; "
    "warn: their latency is three times that of like pairs",
    "Jobs that span GPUs run at the pace of the slowest pair. Sound NVLinks reach 76% to 92% of their line rate.",
    "Mend any PCIe link finding first. Then check ACS and the IOMMU mode, and reseat the GPUs and their risers.",
    RATE_THRESHOLDS,
)
HUNG = Check(
    "p2p.hung",
    "fail: two GPUs say that they have peer access, and a copy between them never ends",
    "Jobs that span these GPUs hang too. ACS or a translating IOMMU can swallow peer traffic.",
    CHECK_ACS,
    waivable=False,
)
NO_DATA = Check(
    "p2p.no_data",
    "fail: two GPUs say that they have peer access, and a copy between them delivers nothing",
    "Jobs go on with stale data. ACS or a translating IOMMU can drop peer traffic without an error.",
    CHECK_ACS,
    waivable=False,
)
CORRUPTION = Check(
    "p2p.corruption",
    "fail: data arrives at another GPU changed, or a third GPU's data arrives",
    "Jobs get wrong data without notice.",
    "Take the node out of service. Run the memory test; if it passes, reseat the GPUs and their bridges or risers.",
    waivable=False,
    stops_jobs=True,
)
FAULT = Check(
    "p2p.fault",
    "fail: a copy between GPUs ends in a device error; error: it ends the worker in another way",
    "The same copy runs cleanly between sound GPUs.",
    "Read the kernel log for Xids and IOMMU faults, reset the GPUs and retest. If it stays, reseat them.",
    waivable=False,
)
INTERRUPTED = Check(
    "p2p.interrupted",
    "warn: a worker crashed or hung, and a new one did the same work; fail if a device error ended it",
    "Trouble that comes and goes will meet users' jobs too. Nothing shows which GPU caused it.",
    "Read the kernel log for Xids, and retest at the soak level.",
)
NO_ACCESS = Check(
    "p2p.no_access",
    "fail: two GPUs have no peer access, though NVLinks join them or NVSwitches their twins, and no MIG, vGPU or "
    "confidential computing explains it",
    "Their data takes the slow way through the host.",
    "Restart the fabric manager and read its log. Check that the driver's options do not turn peer access off.",
)
NVLINK_ERRORS = Check(
    "p2p.nvlink_errors",
    "warn: NVLink replays or bad packets during the probe; fail: a recovery, an integrity error, or errors past the "
    "threshold",
    "A marginal link stalls or kills jobs that span GPUs.",
    RESEAT_NVLINK,
    (NVLINK_ERRORS_FAIL,),
)
PCIE_ERRORS = Check(
    "p2p.pcie_errors",
    "as pcie.correctable and pcie.uncorrectable, for errors on a GPU's PCIe path during peer copies",
    "Peer traffic loads the path in other ways than copies to the host do.",
    RESEAT,
    (ERRORS_WARN, ERRORS_FAIL, MAX_UNCORRECTABLE),
)
NO_PEER = Check(
    "p2p.no_peer",
    "skip: the GPU has peer access to no other",
    "Many sound cards have none. Their data passes through the host, which the PCIe probe tests.",
    "None.",
    leaves_nothing_to_judge=True,
    in_place_of=tuple(check.name for check in (BANDWIDTH, HUNG, NO_DATA, CORRUPTION, FAULT)),
)
NOT_JUDGED = Check(
    "p2p.not_judged",
    "skip: rates are not judged (small, shared or encrypted copies, or nothing to compare them with)",
    "Such copies can be slow on a sound link. The data is still verified.",
    "None.",
    in_place_of=(BANDWIDTH.name,),
)
SELF_CHECK = declare_problem(
    "p2p.self_check", "error", "a byte that was spoiled on purpose was not counted exactly",
    "A test that cannot see a fault proves nothing.",
    "Reset the GPU, run the memory test, and retest.",
)  # fmt: skip
UNFINISHED = declare_problem(
    "p2p.unfinished", "error", "some pairs of GPUs were not tested, as time ran out or workers kept failing",
    "Nothing is known about what was not tested.",
    "Mend the other findings first, and retest. If you set timeout, check that it leaves room for the work.",
)  # fmt: skip
