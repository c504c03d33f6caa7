"""A host's ticket for its vendor. The page shows the same text."""

from __future__ import annotations

from ....module_utils._core.finding import check_and_subject, counts
from ..report import Report
from ..text import one_line, sentence


def ticket_lines(report: Report, name: str) -> list[str]:
    findings = filter(counts, report.hosts[name]["findings"])
    return [one_line(name), *(sentence(f"{check_and_subject(each)}: {each['message']}") for each in findings)]
