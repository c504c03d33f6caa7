"""The checks that only the controller makes.

They are declared on the node's side because a module accepts every threshold of the one vocabulary, theirs included.
"""

from __future__ import annotations

from .._core.finding import Check
from .._core.input import parse_boolean, parse_integer, parse_number
from .._core.threshold import Threshold, floor_percentage, percentage
from .history_checks import BASELINE_SINCE

OUTLIER_PERCENT: Threshold[float] = Threshold(
    "outlier_percent", percentage, 5, "How far below its peers' median an outlier is."
)
OUTLIER_DEVIATIONS: Threshold[float] = Threshold(
    "outlier_deviations", parse_number, 3.5, "The same in standard deviations, estimated from the MAD."
)
OUTLIER_MIN_PEERS = Threshold("outlier_min_gpus", parse_integer, 8, "The smallest group in which outliers are judged.")
FAIL_ON_OUTLIERS = Threshold("fail_on_outliers", parse_boolean, False, "An outlier fails, not warns.")
DRIFT_MIN_NODES = Threshold(
    "drift_min_nodes", parse_integer, 5, "The fewest nodes of one model among which drift is judged."
)
DRIFT_AGREE_PERCENT: Threshold[float] = Threshold(
    "drift_agree_percent", floor_percentage, 75, "Share of those nodes that must agree."
)
REGRESSION_PERCENT: Threshold[float] = Threshold(
    "regression_percent", percentage, 5, "Loss against the baseline that is reported."
)

UNKNOWN_PART = Check(
    "run.unknown_part",
    "skip: a saved run holds a probe that this release does not know; warn: such an event",
    "A later release saved it. A record's saved findings still count, but an event cannot be judged at all.",
    "Upgrade the collection, and judge the run again.",
    waivable=False,
)
NOTHING_TESTED = Check(
    "coverage.nothing",
    "error: no probe tested any GPU of the host",
    "A host on which nothing was tested cannot pass.",
    "Retest with a probe that applies to this host, outside check mode.",
    waivable=False,
)
RESERVED = Check(
    "gpu.reserved",
    "skip: a GPU is bound to vfio-pci or a like driver",
    "It is set aside for guests on purpose, so it is not lost. It is neither tested nor counted.",
    "Validate it from inside a guest.",
)
OUTLIER = Check(
    "fleet.outlier",
    "warn: a rate is both statistically and materially below that of the GPU's twins",
    "The slowest GPU sets a job's pace, and fixed floors cannot see a loss of a few percent.",
    "Retest with this run as the baseline. If it repeats, check cooling and the slot, and swap the GPU with a twin.",
    (OUTLIER_PERCENT, OUTLIER_DEVIATIONS, OUTLIER_MIN_PEERS, FAIL_ON_OUTLIERS),
    may_follow_heat=True,
)
DRIFT = Check(
    "fleet.drift",
    "warn: a version or setting differs from that of most nodes with the same GPU model",
    "A node that was missed in an update behaves unlike the rest.",
    "Bring the node in line with its peers, or state the value that it should have as an expected_* threshold.",
    (DRIFT_MIN_NODES, DRIFT_AGREE_PERCENT),
)
REGRESSION = Check(
    "fleet.regression",
    "warn: a part's rate is below its usual one in the history, or its own in the baseline",
    "A GPU that is getting slower may be about to fail.",
    "Retest. If it repeats, look at what changed since the baseline: driver, BIOS, slot or cooling.",
    (REGRESSION_PERCENT, BASELINE_SINCE),
    may_follow_heat=True,
)
