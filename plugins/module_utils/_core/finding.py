"""Findings, and the checks that produce them.

The five statuses, and which is worse.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypedDict, get_args

from .subject import NODE, Subject, subject_label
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
    reason: str
    expires: str | None


class MissedLimit(TypedDict):
    """A limit that a value missed, and must regain."""

    subject: Subject
    metric: str
    limit: float


class EarlierFailure(TypedDict):
    """The failure that a finding stands for."""

    check: str
    run: str
    at: str
    planned: bool  # In check mode: the probes that were skipped could clear it.


class _OnTheController(TypedDict, total=False):
    probe: str | None
    bars: list[MissedLimit]
    trait: str  # for drift: the key of the version or setting
    from_run: str  # In a merge: it is in a record of this earlier run.
    earlier: EarlierFailure
    waived: WaiverNote
    expired_waiver: WaiverNote


class _OfAPcieLink(TypedDict, total=False):
    hop: str  # which link of the GPU's path it is about


class Finding(_OnTheController, _OfAPcieLink):
    check: str
    status: Status
    subject: Subject
    gpu: str | None  # the subject's id if that is a GPU
    message: str
    measured: object
    limit: object
    action: str


class JointFinding(NamedTuple):
    """A finding that also stands for other subjects. They get no finding of their own, and read as skip, not pass."""

    finding: Finding
    stands_for: Sequence[Subject] = ()


CHECKS: dict[str, Check] = {}
# A check named like "site.<name>" stands for a family, whose members the user names.
SITE_CHECK_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,34}"
# It starts the last part of a message that quotes a site's own command. A vendor is not shown what follows.
BEFORE_OUTPUT = " Its output ends: "


@dataclass(frozen=True)
class Check:
    """One thing that can be wrong. Creating it enters it in CHECKS, which waivers and the reference read."""

    name: str
    rule: str  # when it gives a finding, and with which status
    reason: str
    action: str
    thresholds: tuple[Threshold[Any], ...] = ()
    waivable: bool = True
    leaves_nothing_to_judge: bool = False  # If so, its skip makes the subject's status skip, not pass.
    shows_a_fault: bool = False  # Its error stands as a fail does: something is wrong, though it is not known where.
    stops_jobs: bool = False  # Wrong data, or a GPU that cannot work. A hook drains for it, whatever the limit.
    is_transient: bool = False  # It is no sign of bad hardware, so a hook resumes the node once it is gone.
    of_heat: bool = False  # It is a sign of poor cooling, so a rack in which it gathers runs hot.
    may_follow_heat: bool = False  # Heat is one of its causes. On a hot rack's nodes it is put down to the heat.
    in_place_of: tuple[str, ...] = ()  # the checks that its finding leaves unapplied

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
        subject: Subject = NODE,
    ) -> Finding:
        """A probe's rule may leave the subject out. It is then the one that the rule was called for."""
        return {
            "check": self.name,
            "status": status,
            "subject": subject,
            "gpu": _address(subject),
            "message": message,
            "measured": measured,
            "limit": limit,
            "action": action or self.action,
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
    family, _, member = name.partition(".")
    return CHECKS.get(name) or (CHECKS.get(f"{family}.<name>") if re.fullmatch(SITE_CHECK_NAME, member) else None)


def _address(subject: Subject) -> str | None:
    return subject["id"] if subject["kind"] == "gpu" else None


def with_subject(subject: Subject, finding: Finding) -> Finding:
    return {**finding, "subject": subject, "gpu": _address(subject)}


def original_check(finding: Finding) -> str:
    """Its check's name. For a failure that stands, that of the check that had failed."""
    return finding["earlier"]["check"] if "earlier" in finding else finding["check"]


def affects_verdict(finding: Finding) -> bool:
    """Whether it bears on a verdict."""
    return "waived" not in finding and finding["status"] != "skip"


def is_a_fault(finding: Finding) -> bool:
    """Whether something is wrong with the node. Most errors only say that it was not tested."""
    check = check_named(finding["check"])
    return finding["status"] == "fail" or (finding["status"] == "error" and bool(check and check.shows_a_fault))


def check_and_subject(finding: Finding) -> str:
    label = subject_label(finding["subject"])
    return finding["check"] + (f" on {label}" if label else "")


def headline(findings: Sequence[Finding]) -> str:
    """The worst finding in one line, with a count of the others."""
    first = min(findings, key=lambda finding: severity(finding["status"]))
    others = sum(finding["status"] != "skip" for finding in findings if finding is not first)
    more = f" (and {others} more)" if others else ""
    return " ".join(f"{check_and_subject(first)}: {first['message']}{more}".split())
