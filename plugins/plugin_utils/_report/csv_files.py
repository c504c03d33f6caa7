"""gpus.csv, and a file like it for each other kind of subject that a probe measures: a row for each subject."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ...module_utils._core.finding import Finding
from ...module_utils._core.subject import KINDS, PART_KINDS, Kind, link_ends
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.declarations import METRICS
from .document import HostReport
from .report import Report
from .subjects import Subjects
from .text import one_line

# People's scripts count columns, so these keep their places. Any other metric of a GPU gets a column after them.
_RELEASED_COLUMNS = (
    "host", "host_status", "status", "index", "pci_address", "uuid", "serial", "name", "driver_version",
    "vbios_version", "tested", "pcie_gen", "pcie_width", "h2d_gbs", "d2h_gbs", "bandwidth_gbs", "fp16_tflops",
    "fp32_tflops", "fp64_tflops", "tested_bytes", "total_bytes", "bit_errors", "peak_power_w", "peak_temperature_c",
    "findings", "waived", "run", "label",
)  # fmt: skip
_COLUMNS_OF_A_PART = ("host", "host_status", "status", "id", "name", "tested", "findings", "waived", "run", "label")
_ENDS_OF_A_LINK = ("source", "target")
_OF_AN_IDENTITY = ("index", "pci_address", "uuid", "serial", "vbios_version")


def _declared_columns(kind: Kind) -> list[str]:
    scopes = [scope for probe in PROBES.values() for scope in probe.scopes if scope.kind == kind]
    metrics = [key for measured, key in METRICS if measured == kind]
    return [*metrics, *(key for scope in scopes for key in scope.columns)]


OTHER_KINDS = [kind for kind in KINDS if kind != "gpu" and _declared_columns(kind)]


def as_text(value: object) -> str:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe goes first."""
    if not isinstance(value, str):
        return "" if value is None else str(value)
    return ("'" if value.lstrip().startswith(("=", "+", "-", "@")) else "") + one_line(value)


_Columns = dict[str, list[Any]]  # One that is left out is empty.


def _checks(findings_by_row: list[list[Finding]]) -> _Columns:
    def names(findings: list[Finding], waived: bool) -> str:
        return " ".join(dict.fromkeys(found["check"] for found in findings if ("waived" in found) == waived))

    return {
        "findings": [names(own, False) for own in findings_by_row],
        "waived": [names(own, True) for own in findings_by_row],
    }


def _shown_findings(host: HostReport) -> list[Finding]:
    return [found for found in host["findings"] if found["status"] != "skip"]


def _filled(first: list[Any], otherwise: list[Any] | None) -> list[Any]:
    return [other if cell is None else cell for cell, other in zip(first, otherwise)] if otherwise else first


def _measured(subjects: Subjects) -> _Columns:
    columns: _Columns = {}
    for sheet, rows in reversed(subjects.sheets):
        for key in sheet.scope.columns:
            values = [entry.get(key) for entry in sheet.view.peers]
            cells = [" ".join(map(str, each)) if type(each) is list else each for each in values]
            columns[key] = _filled(subjects.by_row(rows, cells), columns.get(key))
    for metric, figures in subjects.figures.items():
        columns[metric.key] = _filled(figures, columns.get(metric.key))
    tested = list(map(" ".join, subjects.tested))
    return columns | {"status": subjects.statuses, "name": subjects.names, "tested": tested}


def _gpu_columns(host: HostReport, gpus: Subjects | None) -> _Columns:
    """A host on which no GPU was seen has one row with no GPU in it, so that it cannot be overlooked."""
    findings, driver = _shown_findings(host), [host["info"] and host["info"]["driver_version"]]
    if not gpus or len(gpus.cpu_rows) == len(gpus.ids):
        return {"status": [host["status"]], "driver_version": driver, **_checks([findings])}
    identities: list[Json] = [{**(facts or {}), **gpu} for facts, gpu in zip(gpus.facts, gpus.gpus)]
    columns = {key: [gpu.get(key) for gpu in identities] for key in _OF_AN_IDENTITY}
    columns |= {"driver_version": driver * len(gpus.ids), **_measured(gpus)}
    # Its own findings, the node's, and those of a GPU that has left the bus and so has no row.
    if findings := [found for found in findings if found["subject"]["kind"] not in PART_KINDS]:
        others = [set(gpus.ids) - {address, None} for address in gpus.ids]
        columns |= _checks([[found for found in findings if found["gpu"] not in each] for each in others])
    if gpus.cpu_rows:
        return {key: [v for row, v in enumerate(cells) if row not in gpus.cpu_rows] for key, cells in columns.items()}
    return columns


def _part_columns(host: HostReport, parts: Subjects | None) -> _Columns:
    if not parts:
        return {"status": []}
    columns = {"id": parts.ids, **_measured(parts)}
    if parts.kind == "link":
        sources, targets = zip(*(link_ends(str(link)) for link in parts.ids))
        columns |= {"source": list(sources), "target": list(targets)}
    if findings := [found for found in _shown_findings(host) if found["subject"]["kind"] == parts.kind]:
        columns |= _checks([[found for found in findings if found["subject"]["id"] == own] for own in parts.ids])
    return columns


def _csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def _table(
    report: Report,
    kind: Kind,
    first_columns: tuple[str, ...],
    columns_of: Callable[[HostReport, Subjects | None], _Columns],
) -> Iterator[str]:
    """A host at a time."""
    keys = list(dict.fromkeys([*first_columns, *_declared_columns(kind)]))
    if kind == "link":
        keys += _ENDS_OF_A_LINK
    run = report.document["run"]
    yield _csv([keys])
    for name, host in report.hosts.items():
        columns = columns_of(host, report.subjects[name].get(kind))
        rows = len(columns["status"])
        cells = {key: [as_text(v) if isinstance(v, str) else v for v in column] for key, column in columns.items()}
        alike = {"host": name, "host_status": host["status"], "run": run["id"], "label": run["label"]}
        cells |= {key: [as_text(value)] * rows for key, value in alike.items()}
        yield _csv(zip(*[cells.get(key) or [None] * rows for key in keys]))


def render_gpus(report: Report) -> Iterator[str]:
    return _table(report, "gpu", _RELEASED_COLUMNS, _gpu_columns)


def render_parts(kind: Kind, report: Report) -> Iterator[str]:
    return _table(report, kind, _COLUMNS_OF_A_PART, _part_columns)
