"""The saved runs behind the record, and the releases that measured."""

from __future__ import annotations

from typing import NamedTuple

from ..._runs.upgrade import UNSAVED_RELEASE
from ..report import Report


class Row(NamedTuple):
    id: str
    label: str | None
    release: str | None
    sha256: str | None
    use: str


def _runs_that_measured(report: Report) -> set[str]:
    return {
        host.plan["probed_by"] or report.document["run"]["id"] for host in report.run.hosts.values() if host.records
    }


def measuring_releases(report: Report) -> list[str]:
    runs = _runs_that_measured(report)
    return sorted({each["release"] or UNSAVED_RELEASE for each in report.run.origins() if each["id"] in runs})


def runs_of(report: Report, of_the_logbooks: dict[str, str]) -> list[Row]:
    """`of_the_logbooks` has the digests of runs that found or cleared a fault. The record's own run comes last."""
    *origins, own = report.run.origins()
    listed = {each["id"] for each in (*origins, own)}
    rows = [Row(run, None, None, sha256, "earlier run") for run, sha256 in of_the_logbooks.items() if run not in listed]
    rows += [Row(e["id"], e["label"], e["release"] or UNSAVED_RELEASE, e["sha256"], "source") for e in origins]
    rows.sort(key=lambda row: row.id)
    return [*rows, Row(own["id"], own["label"], own["release"], own["sha256"], "this record")]
