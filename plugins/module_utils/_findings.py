"""Statuses, findings, and the checks that produce them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from . import _python  # noqa: F401  Every module imports this file or _input first.

Json = dict[str, Any]
Finding = dict[str, Any]

WORST_FIRST = ("fail", "error", "warn", "pass", "skip")
CHECKS: dict[str, Check] = {}


def severity(status: str) -> int:
    """A sort key that puts the worst status first."""
    return WORST_FIRST.index(status)


def worst(statuses: Iterable[str], default: str = "pass") -> str:
    return min(statuses, key=severity, default=default)


@dataclass(frozen=True)
class Check:
    """One thing that can be wrong. Creating it enters it in CHECKS, from which the reference is generated."""

    name: str
    rule: str  # when it speaks, and with which status, by default
    reason: str
    action: str
    thresholds: tuple[str, ...] = ()
    waivable: bool = True
    leaves_nothing_to_judge: bool = False  # its skip is the GPU's status, not a note beside a pass

    def __post_init__(self) -> None:
        CHECKS[self.name] = self

    def finding(
        self,
        status: str,
        message: str,
        *,
        measured: object = None,
        limit: object = None,
        action: str | None = None,
        gpu: str | None = None,
    ) -> Finding:
        return {
            "check": self.name,
            "status": status,
            "gpu": gpu,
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


def headline(findings: list[Finding]) -> str:
    """The worst finding in one line, with a count of the others."""
    first = min(findings, key=lambda finding: severity(finding["status"]))
    others = sum(finding["status"] != "skip" for finding in findings if finding is not first)
    where = f" on {first['gpu']}" if first["gpu"] else ""
    more = f" (and {others} more)" if others else ""
    return " ".join(f"{first['check']}{where}: {first['message']}{more}".split())
