"""Declares the checks that only the controller makes: of the fleet, of the history, and of tests that are missing.

They are in module_utils because the Ansible modules must accept every threshold, including these. The manual lists the
thresholds in the same sequence as this file.
"""

from __future__ import annotations

import re

from .._core.finding import Check
from .._core.input import BadInput, parse_boolean, parse_date, parse_integer, parse_number, shown
from .._core.repair import CONFIGURE, NO_REPAIR, REBOOT, SERVICE
from .._core.threshold import Threshold, floor_percentage, in_unit, percentage

_MOMENT = re.compile(
    r"([\d/.-]+)(?:[T ]([01]\d|2[0-3]):?([0-5]\d)(?::?([0-5]\d))?(?:Z|\+00:00)?(?:-\d)?)?", re.IGNORECASE
)


def _parse_moment(value: object, name: str) -> str:
    """Parse a run's id, a date or a time into an ISO time in UTC."""
    if not (match := _MOMENT.fullmatch(str(value).strip())):
        raise BadInput(f"{name} is {shown(value)}; give a run's id, a date, or a time in UTC such as 2027-01-31T09:30.")
    return f"{parse_date(match[1], name)}T{':'.join(part or '00' for part in match.groups()[1:])}Z"


BASELINE_SINCE: Threshold[str | None] = Threshold(
    "baseline_since",
    _parse_moment,
    None,
    "A run's id, or a date or time in UTC. Usual values from before it are learnt anew.",
)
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

# Checks of the run as a whole, and of each node against the rest of the fleet.
UNKNOWN_PART = Check(
    "run.unknown_part",
    "skip: a saved run holds a probe that this release does not know; warn: such an event",
    "A later release saved it. A record's saved findings still count, but an event cannot be judged at all.",
    "Upgrade the collection, and judge the run again.",
    repair=NO_REPAIR,
    waivable=False,
)
NOTHING_TESTED = Check(
    "coverage.nothing",
    "error: no probe tested any GPU of the host",
    "A host on which nothing was tested cannot pass.",
    "Retest with a probe that applies to this host, outside check mode.",
    repair=NO_REPAIR,
    waivable=False,
)
OUTSIDE_INSTANCES = Check(
    "coverage.outside_instances",
    "skip: a share of a GPU's SMs or memory lies in no MIG instance",
    "No load can reach that share, and neither can a job.",
    "To test all of the GPU, validate it with MIG off.",
    repair=NO_REPAIR,
)
RESERVED = Check(
    "gpu.reserved",
    "skip: a GPU is bound to vfio-pci or a like driver",
    "It is set aside for guests on purpose, so it is not lost. It is neither tested nor counted.",
    "Validate it from inside a guest.",
    repair=NO_REPAIR,
)
OUTLIER = Check(
    "fleet.outlier",
    "warn: a rate is both statistically and materially below that of the GPU's twins",
    "The slowest GPU sets a job's pace, and fixed floors cannot see a loss of a few percent.",
    "Retest with this run as the baseline. If it repeats, check cooling and the slot, and swap the GPU with a twin.",
    repair=NO_REPAIR,
    thresholds=(OUTLIER_PERCENT, OUTLIER_DEVIATIONS, OUTLIER_MIN_PEERS, FAIL_ON_OUTLIERS),
    may_follow_heat=True,
)
DRIFT = Check(
    "fleet.drift",
    "warn: a version or setting differs from that of most nodes with the same GPU model",
    "A node that was missed in an update behaves unlike the rest.",
    "Bring the node in line with its peers, or state the value that it should have as an expected_* threshold.",
    repair=CONFIGURE,
    thresholds=(DRIFT_MIN_NODES, DRIFT_AGREE_PERCENT),
)
REGRESSION = Check(
    "fleet.regression",
    "warn: a part's rate is below its usual one in the history, or its own in the baseline",
    "A GPU that is getting slower may be about to fail.",
    "Retest. If it repeats, look at what changed since the baseline: driver, BIOS, slot or cooling.",
    repair=NO_REPAIR,
    thresholds=(REGRESSION_PERCENT, BASELINE_SINCE),
    may_follow_heat=True,
)


REPEAT_DAYS = Threshold(
    "repeat_days",
    lambda value, name: parse_integer(value, name, most=36500),
    90,
    "How many days a failure counts towards a repeat.",
)
MAX_CORRECTED = Threshold(
    "max_corrected_ecc_per_day", parse_integer, 10_000, "Corrected ECC errors a day between runs; a hundredth warns."
)
MAX_NEW_ROWS = Threshold(
    "max_new_remapped_rows", parse_integer, 8, "Rows remapped or pages retired between two runs; fewer warn."
)
FAIL_ON_REPEATS = Threshold("fail_on_repeats", parse_boolean, False, "A repeat offender fails, not warns.")

# Checks that compare a run with the runs before it.
STANDING = Check(
    "history.standing",
    "fail: an earlier failure has not been cleared; error: the same of a load that crashed or never finished",
    "A lighter test that passes says nothing of a fault that only a harder one found.",
    "Mend the part and run the test that the finding names, or waive the failure.",
    repair=NO_REPAIR,
)
GONE = Check(
    "history.gone",
    "fail: the node has fewer GPUs than it had",
    "A GPU that is off the bus leaves no other trace.",
    "Reboot or power-cycle the node, or else reseat the GPU. "
    "If it was taken out on purpose, state expected_gpu_count for one run.",
    repair=REBOOT,
    stops_jobs=True,
)
SWAPPED = Check(
    "history.swapped",
    "warn: a slot holds another GPU or card than it did; skip: a guest's name now stands for another machine",
    "A part that changed without anyone knowing has not been through acceptance.",
    "If the swap was planned, nothing: it is reported once. Otherwise find out where the earlier part went.",
    repair=NO_REPAIR,
)
IDENTITY = Check(
    "history.identity",
    "error: the name led to another host's machine, and not to its own; skip: two names lead to one machine",
    "The machine that the name is meant for was not tested. The gate admits no node by another node's results.",
    "Check where the inventory name leads. If the machine was renamed, take its old name out of the inventory.",
    repair=NO_REPAIR,
)
REPEAT = Check(
    "history.repeat",
    "warn: a part has failed again after it had passed, or a slot has failed with different parts",
    "A reset hides a marginal part for a while, and a new GPU does not mend a bad slot.",
    "Replace the part, even if it passes now.",
    repair=SERVICE,
    thresholds=(REPEAT_DAYS, FAIL_ON_REPEATS),
)
GROWTH = Check(
    "history.growth",
    "warn, then fail: corrected ECC errors, remapped rows, or a PCIe, NVLink or port counter grew between two runs",
    "A count may be years old. Only its growth shows that the part is making errors now.",
    "Mend the part that the finding names, and retest.",
    repair=NO_REPAIR,
    thresholds=(MAX_CORRECTED, MAX_NEW_ROWS),
)


# Checks of a node that was not put under load, because its cluster is in use.
DEFERRED = Check(
    "coverage.deferred",
    "error in validate, warn in onboard, skip in patrol: only the passive probes ran, because the node is in use or "
    "it is not its turn",
    "A load would disturb a job. Being busy is no fault.",
    "Run it again once the node is idle.",
    repair=NO_REPAIR,
    waivable=False,
)
OVERDUE = Check(
    "coverage.overdue",
    "warn: a patrol did not load the node, and it has not been under load for gpu_patrol_every",
    "Passive probes cannot see bad memory or wrong arithmetic.",
    "Drain the node so that it falls idle and run onboard on it, or raise gpu_patrol_max_nodes.",
    repair=NO_REPAIR,
)


MAX_EXCESS: Threshold[float] = Threshold(
    "max_rack_excess_c", in_unit("°?c"), 8, "Degrees that a rack's GPUs may run above like GPUs in the other racks."
)
HOT_RACK = Check(
    "fleet.hot_rack",
    "warn: under the same load, the GPUs of a rack (gpu_validate_rack) run hotter than like GPUs in the other racks",
    "Each node may still be within its limits, but the rack has less to spare on a warm day or in a long job.",
    "Check the rack's cooling before any node's: the inlet air, blanking panels, doors, and the coolant's flow.",
    repair=SERVICE,
    thresholds=(MAX_EXCESS,),
    of_heat=True,
)

# Checks of the playbook diagnose.
MAX_LATE_JOBS = Threshold(
    "max_late_jobs", parse_integer, 2, "Jobs within repeat_days in which one GPU may have been the late one."
)
LATE = Check(
    "job.late",
    "skip: a job waited for the rank on this GPU, and no other process, lack of CPU or storage explains that",
    "A late rank is more often the job's doing than the GPU's, so one alone says nothing of the node.",
    "Look at that rank's code and data.",
    repair=NO_REPAIR,
)
OFTEN_LATE = Check(
    "job.often_late",
    "warn: the GPU was the late one in more jobs than max_late_jobs",
    "If different jobs wait for the same GPU, the cause is in the node.",
    "Run the soak level. If it passes, move the GPU, and see whether the lateness follows it. Waive this once mended.",
    repair=SERVICE,
    thresholds=(MAX_LATE_JOBS, REPEAT_DAYS),
)
