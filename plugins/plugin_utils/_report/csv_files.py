"""Writes gpus.csv with a row for each GPU, and similar files for other parts, such as ports.csv and links.csv."""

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

# Users' scripts read columns by position, so this order is fixed. A new GPU metric gets a column after these.
_RELEASED_COLUMNS = (
    "host", "host_status", "status", "index", "pci_address", "uuid", "serial", "name", "driver_version",
    "vbios_version", "tested", "pcie_gen", "pcie_width", "h2d_gbs", "d2h_gbs", "bandwidth_gbs", "fp16_tflops",
    "fp32_tflops", "fp64_tflops", "tested_bytes", "total_bytes", "bit_errors", "peak_power_w", "peak_temperature_c",
    "findings", "waived", "run", "label",
    "ecc_corrected", "ecc_uncorrected", "ecc_lifetime_corrected", "ecc_lifetime_uncorrected", "remapped_rows_corrected",
    "remapped_rows_uncorrected", "retired_pages", "wrong_sm_count", "slowest_sm_percent", "p2p_send_gbs",
    "p2p_receive_gbs", "bf16_tflops", "tf32_tflops", "fp8_tflops", "sustained_sm_mhz", "peak_memory_temperature_c",
)  # fmt: skip
_PART_COLUMNS = ("host", "host_status", "status", "id", "name", "tested", "findings", "waived", "run", "label")
_LINK_COLUMNS = ("source", "target")
_GPU_IDENTITY_COLUMNS = ("index", "pci_address", "uuid", "serial", "vbios_version")


def _declared_columns(kind: Kind) -> list[str]:
    scopes = [scope for probe in PROBES.values() for scope in probe.judging.scopes if scope.kind == kind]
    metrics = [key for measured, key in METRICS if measured == kind]
    return [*metrics, *(key for scope in scopes for key in scope.columns)]


OTHER_KINDS = [kind for kind in KINDS if kind != "gpu" and _declared_columns(kind)]


def column_names(kind: Kind) -> list[str]:
    first = _RELEASED_COLUMNS if kind == "gpu" else _PART_COLUMNS
    last = _LINK_COLUMNS if kind == "link" else ()
    return list(dict.fromkeys([*first, *_declared_columns(kind), *last]))


def cell_text(value: object) -> str:
    """Put an apostrophe before text that starts like a formula, so that a spreadsheet does not run the text."""
    if value is None:
        return ""
    if not isinstance(value, str):
        return str(value)
    if value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + one_line(value)
    return one_line(value)


_Columns = dict[str, list[Any]]  # The cells by column name. A column that is missing is written as empty cells.


def _finding_columns(findings_by_row: list[list[Finding]]) -> _Columns:
    def names(findings: list[Finding], waived: bool) -> str:
        return " ".join(dict.fromkeys(found["check"] for found in findings if ("waived" in found) == waived))

    return {
        "findings": [names(own, False) for own in findings_by_row],
        "waived": [names(own, True) for own in findings_by_row],
    }


def _shown_findings(host: HostReport) -> list[Finding]:
    return [found for found in host["findings"] if found["status"] != "skip"]


def _with_gaps_filled(first: list[Any], otherwise: list[Any] | None) -> list[Any]:
    return [other if cell is None else cell for cell, other in zip(first, otherwise)] if otherwise else first


def _measured_columns(subjects: Subjects) -> _Columns:
    columns: _Columns = {}
    for table, rows in reversed(subjects.tables):
        for key in table.scope.columns:
            values = [entry.get(key) for entry in table.view.peers]
            cells = [" ".join(map(str, each)) if type(each) is list else each for each in values]
            columns[key] = _with_gaps_filled(subjects.in_row_order(rows, cells), columns.get(key))
    for metric, figures in subjects.figures.items():
        columns[metric.key] = _with_gaps_filled(figures, columns.get(metric.key))
    tested = list(map(" ".join, subjects.tested))
    return columns | {"status": subjects.statuses, "name": subjects.names, "tested": tested}


def _gpu_columns(host: HostReport, gpus: Subjects | None) -> _Columns:
    """A host on which no GPU was seen gets one row without a GPU, so that the host cannot be overlooked."""
    findings, driver = _shown_findings(host), [host["info"] and host["info"]["driver_version"]]
    if not gpus or len(gpus.cpu_rows) == len(gpus.ids):
        return {"status": [host["status"]], "driver_version": driver, **_finding_columns([findings])}
    identities: list[Json] = [{**(facts or {}), **gpu} for facts, gpu in zip(gpus.facts, gpus.gpus)]
    columns = {key: [gpu.get(key) for gpu in identities] for key in _GPU_IDENTITY_COLUMNS}
    columns |= {"driver_version": driver * len(gpus.ids), **_measured_columns(gpus)}
    # A GPU's row lists its own findings and the node's. It also lists those of any GPU that has fallen off the bus,
    # since such a GPU has no row.
    if findings := [found for found in findings if found["subject"]["kind"] not in PART_KINDS]:
        other_gpus = [set(gpus.ids) - {address, None} for address in gpus.ids]
        by_row = [[found for found in findings if found["gpu"] not in others] for others in other_gpus]
        columns |= _finding_columns(by_row)
    if gpus.cpu_rows:
        return {key: [v for row, v in enumerate(cells) if row not in gpus.cpu_rows] for key, cells in columns.items()}
    return columns


def _part_columns(host: HostReport, parts: Subjects | None) -> _Columns:
    if not parts:
        return {"status": []}
    columns = {"id": parts.ids, **_measured_columns(parts)}
    if parts.kind == "link":
        sources, targets = zip(*(link_ends(str(link)) for link in parts.ids))
        columns |= {"source": list(sources), "target": list(targets)}
    if findings := [found for found in _shown_findings(host) if found["subject"]["kind"] == parts.kind]:
        columns |= _finding_columns(
            [[found for found in findings if found["subject"]["id"] == own] for own in parts.ids]
        )
    return columns


def _csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def _render_table(
    report: Report, kind: Kind, columns_of: Callable[[HostReport, Subjects | None], _Columns]
) -> Iterator[str]:
    """Yield the heading, and then the rows of one host at a time."""
    keys = column_names(kind)
    run = report.document["run"]
    yield _csv_text([keys])
    for name, host in report.hosts.items():
        columns = columns_of(host, report.subjects[name].get(kind))
        row_count = len(columns["status"])
        cells = {key: [cell_text(v) if isinstance(v, str) else v for v in column] for key, column in columns.items()}
        same_in_each_row = {"host": name, "host_status": host["status"], "run": run["id"], "label": run["label"]}
        cells |= {key: [cell_text(value)] * row_count for key, value in same_in_each_row.items()}
        yield _csv_text(zip(*[cells.get(key) or [None] * row_count for key in keys]))


def render_gpus(report: Report) -> Iterator[str]:
    return _render_table(report, "gpu", _gpu_columns)


def render_parts(kind: Kind, report: Report) -> Iterator[str]:
    return _render_table(report, kind, _part_columns)
