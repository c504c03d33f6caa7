"""A fleet's findings, grouped for the record's tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ....module_utils._core.finding import Finding, Status, severity
from ..text import sentence
from ..tickets.withheld import without_output


def message_of(finding: Finding) -> str:
    """The record goes to the seller too, so it has no output of a site check."""
    return sentence(without_output(finding["message"]), 240)


class Alike(NamedTuple):
    check: str
    status: Status
    findings: list[tuple[str, Finding]]  # each with its host

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(host for host, _ in self.findings))

    def told(self, most: int = 1) -> str:
        """Its first messages, and how many others there are."""
        distinct = list({without_output(finding["message"]): finding for _, finding in self.findings}.values())
        more = len(distinct) - most
        return " ".join(map(message_of, distinct[:most])) + (f" (and {more:,} more)" if more > 0 else "")


def by_check(findings: Iterable[tuple[str, Finding]]) -> list[Alike]:
    """The worst first."""
    grouped = defaultdict(list)
    for host, finding in findings:
        grouped[finding["check"], finding["status"]].append((host, finding))
    return sorted((Alike(*key, own) for key, own in grouped.items()), key=lambda each: severity(each.status))
