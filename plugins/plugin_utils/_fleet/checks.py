"""The checks that only the controller can make, and the list of all checks."""

from __future__ import annotations

from ...module_utils import _catalog, _judge  # noqa: F401  Importing them declares the nodes' checks.
from ...module_utils._findings import CHECKS, Check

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
    ("outlier_percent", "outlier_deviations", "outlier_min_gpus", "fail_on_outliers"),
)
DRIFT = Check(
    "fleet.drift",
    "warn: a version or setting differs from that of most nodes with the same GPU model",
    "A node that was missed in an update behaves unlike the rest.",
    "Bring the node in line with its peers, or state the value that it should have as an expected_* threshold.",
    ("drift_min_nodes", "drift_agree_percent"),
)
REGRESSION = Check(
    "fleet.regression",
    "warn: a GPU's rate is below its own in the baseline",
    "A GPU that is getting slower may be about to fail.",
    "Retest. If it repeats, look at what changed since the baseline: driver, BIOS, slot or cooling.",
    ("regression_percent",),
)


def all_checks() -> dict[str, Check]:
    return CHECKS
