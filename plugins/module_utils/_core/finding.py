"""Checks, the findings that they produce, and the five statuses.

A `Check` names one thing that can be wrong, such as `pcie.width`. A `Finding` says that this thing is wrong with one
subject, such as a GPU or a port.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypedDict, get_args

from .repair import NO_REPAIR, Ladder, Remedy
from .subject import NODE, Subject, part_of, subject_label
from .threshold import Threshold

Status = Literal["fail", "error", "warn", "pass", "skip"]
WORST_FIRST: tuple[Status, ...] = get_args(Status)
UNFIT = ("fail", "error")


def severity(status: Status) -> int:
    """A sort key that puts the worst status first."""
    return WORST_FIRST.index(status)


def worst(statuses: Iterable[Status], default: Status = "pass") -> Status:
    return min(statuses, key=severity, default=default)


class WaiverNote(TypedDict):
    """Why the user accepts a finding, and until when."""

    reason: str
    expires: str | None


class MissedLimit(TypedDict):
    """A limit that a metric missed. A retest must reach this limit to clear the failure."""

    subject: Subject
    metric: str
    limit: float


class EarlierFailure(TypedDict):
    """A failure from an earlier run that is reported again, because no retest has cleared it."""

    check: str
    run: str
    at: str
    planned: bool  # True if this is a --check run that skipped a probe which, in a real run, could clear the failure.


class _KeysAddedByController(TypedDict, total=False):
    probe: str | None
    bars: list[MissedLimit]  # the limits that a retest must reach
    trait: str  # In a drift finding, the key of the version or setting that differs.
    after_upgrade: str  # In a regression, the change of versions that is its likely cause.
    job: str  # If the playbook diagnose found this in a user's job, the job's title, such as "job 1234".
    from_run: str  # In a merged report, the id of the earlier run that this finding comes from.
    earlier: EarlierFailure
    waived: WaiverNote
    expired_waiver: WaiverNote


class _PcieKeys(TypedDict, total=False):
    hop: str  # which PCIe link between the root port and the GPU the finding is about


class _RetestKey(TypedDict, total=False):
    cleared_by: str  # the load that must pass to clear the fault, where the check's usual one cannot run on the GPU


class Finding(_KeysAddedByController, _RetestKey, _PcieKeys):
    """What a check reports when it does not pass: the subject, a message, and what to do next."""

    check: str
    status: Status
    subject: Subject
    gpu: str | None  # the PCI address, if the subject is a GPU or one of a GPU's MIG instances
    message: str
    measured: object
    limit: object
    action: str  # what to do next
    repair: list[Remedy]  # the ladder of this fault


class JointFinding(NamedTuple):
    """One finding that explains the results of several subjects, such as one bad GPU behind many slow links.

    The subjects in `stands_for` get no finding of their own, and their status is skip.
    """

    finding: Finding
    stands_for: Sequence[Subject] = ()


CHECKS: dict[str, Check] = {}
# The check "site.<name>" is a template for checks that the user names. This pattern matches such a name.
SITE_CHECK_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,34}"
# In a finding's message, this text comes before the output of a site's own command. That output may hold a secret, so
# the message is cut here before it goes into a ticket or a log.
BEFORE_OUTPUT = " Its output ends: "


@dataclass(frozen=True)
class Check:
    """One thing that can be wrong, with a stable name such as `pcie.width`.

    Creating a check registers it in CHECKS, from which waivers are validated and docs/checks.md is generated.
    """

    name: str
    rule: str  # in words for the manual: when the check gives a finding, and with which status
    reason: str  # why the problem matters
    action: str  # what the operator should do, unless a finding gives its own advice
    repair: Ladder  # what may cure the fault, unless a finding gives its own ladder
    thresholds: tuple[Threshold[Any], ...] = ()
    waivable: bool = True
    # A skip from this check means that the subject was not really tested. Its status is then skip, and not pass.
    leaves_nothing_to_judge: bool = False
    # The status error usually means "not tested". From this check it means that something is broken, though it is not
    # known which part.
    shows_breakage: bool = False
    # The finding means that the GPU gives wrong data or cannot work. A Slurm hook then drains the node, even if the
    # limit on the number of drained nodes has been reached.
    stops_jobs: bool = False
    # The hardware is not at fault, so a Slurm hook resumes the node once the finding is gone.
    is_transient: bool = False
    of_heat: bool = False  # The finding shows poor cooling. Many such findings in one rack mark the rack as hot.
    of_the_fabric: bool = False  # A fault of an NVLink rack's switches gives the finding on many of its trays.
    may_follow_heat: bool = False  # Heat can cause the finding, so a hot rack can explain it.
    # A finding of this check means that the checks named here could not be applied to the same subject.
    in_place_of: tuple[str, ...] = ()
    # The load probe that must pass to clear the fault, if a passive probe finds it but an idle GPU would not show it.
    cleared_by: str | None = None
    # A finding of this check means that a part of the probe's load was left out. That weakens every other check.
    lightens_the_load: bool = False

    def __post_init__(self) -> None:
        CHECKS[self.name] = self

    def finding(
        self,
        status: Status,
        message: str,
        *,
        measured: object = None,
        limit: object = None,
        action: str | None = None,
        repair: Ladder | None = None,
        subject: Subject = NODE,
    ) -> Finding:
        """Make a finding of this check.

        A probe's rule may omit `subject`. It is then set later to the GPU, port or other part that the rule was
        judging.
        """
        if repair is None:
            repair = NO_REPAIR if status == "skip" else self.repair
        return {
            "check": self.name,
            "status": status,
            "subject": subject,
            "gpu": _gpu_address(subject),
            "message": message,
            "measured": measured,
            "limit": limit,
            "action": action or self.action,
            "repair": list(repair),
        }

    def fail(self, message: str, **details: Any) -> Finding:
        return self.finding("fail", message, **details)

    def error(self, message: str, **details: Any) -> Finding:
        return self.finding("error", message, **details)

    def warn(self, message: str, **details: Any) -> Finding:
        return self.finding("warn", message, **details)

    def skip(self, message: str, **details: Any) -> Finding:
        return self.finding("skip", message, **details)


def check_named(name: str) -> Check | None:
    """Return the check of this name. A site's own check, such as `site.lustre`, gives the check `site.<name>`."""
    family, _, member = name.partition(".")
    return CHECKS.get(name) or (CHECKS.get(f"{family}.<name>") if re.fullmatch(SITE_CHECK_NAME, member) else None)


def load_that_clears(finding: Finding) -> str | None:
    """Return the name of the load probe that must pass to clear the finding. See `Check.cleared_by`."""
    check = check_named(finding["check"])
    return finding.get("cleared_by") or (check.cleared_by if check else None)


def ladder_of_check(name: str) -> Ladder:
    """Return the ladder for a fault of which only the check's name is known. An unknown check has none."""
    check = check_named(name)
    return check.repair if check else NO_REPAIR


def _gpu_address(subject: Subject) -> str | None:
    part = part_of(subject)
    return part["id"] if part["kind"] == "gpu" else None


def with_subject(subject: Subject, finding: Finding) -> Finding:
    return {**finding, "subject": subject, "gpu": _gpu_address(subject)}


def original_check(finding: Finding) -> str:
    """Return the name of the finding's check. If it repeats an earlier run's failure, name the check that failed."""
    return finding["earlier"]["check"] if "earlier" in finding else finding["check"]


def affects_verdict(finding: Finding) -> bool:
    return "waived" not in finding and finding["status"] != "skip"


def makes_unfit(finding: Finding) -> bool:
    return finding["status"] in UNFIT and affects_verdict(finding)


def shows_breakage(finding: Finding) -> bool:
    """Whether the finding shows that something is broken. Most errors only say that a part was not tested."""
    check = check_named(finding["check"])
    return finding["status"] == "fail" or (finding["status"] == "error" and bool(check and check.shows_breakage))


def as_a_drill(finding: Finding) -> Finding:
    message = f"Drill: {finding['message']}"
    return {**finding, "message": message, "action": "None: inject planted this fault.", "repair": []}


def check_and_subject(finding: Finding) -> str:
    label = subject_label(finding["subject"])
    return finding["check"] + (f" on {label}" if label else "")


def headline(findings: Sequence[Finding]) -> str:
    """The worst finding in one line, with a count of the others."""
    first = min(findings, key=lambda finding: severity(finding["status"]))
    others = sum(finding["status"] != "skip" for finding in findings if finding is not first)
    more = f" (and {others} more)" if others else ""
    return " ".join(f"{check_and_subject(first)}: {first['message']}{more}".split())
