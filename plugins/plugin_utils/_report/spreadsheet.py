"""gpus.csv, and a file like it for each other kind of subject that a probe measures: a row for each subject."""

from __future__ import annotations

import csv
import functools
import io
from collections.abc import Callable, Iterator

from ...module_utils._core.finding import Finding
from ...module_utils._core.subject import KINDS, PART_KINDS, Kind, link_ends
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.vocabulary import METRICS
from .document import HostReport
from .report import Report
from .subjects import Examined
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


def _declared_columns(kind: Kind) -> list[str]:
    scopes = [scope for probe in PROBES.values() for scope in probe.scopes if scope.kind == kind]
    metrics = [key for measured, key in METRICS if measured == kind]
    return [*metrics, *(key for scope in scopes for key in scope.columns)]


OTHER_KINDS = [kind for kind in KINDS if kind != "gpu" and _declared_columns(kind)]


@functools.lru_cache(maxsize=1024)  # Most cells repeat those of the node before.
def _as_text(text: str) -> str:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe goes first."""
    return ("'" if text.lstrip().startswith(("=", "+", "-", "@")) else "") + one_line(text)


def csv_cell(value: object) -> object:
    return _as_text(value) if isinstance(value, str) else value


def _checks(findings: list[Finding]) -> Json:
    if not findings:
        return {}
    shown = [found for found in findings if found["status"] != "skip"]
    return {
        "findings": " ".join(dict.fromkeys(found["check"] for found in shown if "waived" not in found)),
        "waived": " ".join(dict.fromkeys(found["check"] for found in shown if "waived" in found)),
    }


def _cells(examined: Examined) -> Json:
    cells: Json = {metric.key: value for metric, value in examined.figures.items()}
    for result in examined.results:
        for key in result.scope.columns:
            if (value := result.entry.get(key)) is not None:
                cells.setdefault(key, " ".join(map(str, value)) if isinstance(value, list) else value)
    return cells | {"status": examined.status, "name": examined.name, "tested": " ".join(examined.tested)}


def _gpu_rows(host: HostReport, gpus: list[Examined]) -> Iterator[Json]:
    """A host on which no GPU was seen has one row with no GPU in it, so that it cannot be overlooked."""
    addresses = {gpu.subject["id"] for gpu in gpus} - {None}
    driver = {"driver_version": host["info"] and host["info"]["driver_version"]}
    if not gpus:
        yield {"status": host["status"], **driver, **_checks(host["findings"])}
    for gpu in gpus:
        # Its own findings, the node's, and those of a GPU that has left the bus and so has no row.
        others = addresses - {gpu.subject["id"]}
        own = [f for f in host["findings"] if f["subject"]["kind"] not in PART_KINDS and f["gpu"] not in others]
        yield {**(gpu.facts or {}), **(gpu.gpu or {}), **driver, **_cells(gpu), **_checks(own)}


def _part_rows(host: HostReport, parts: list[Examined]) -> Iterator[Json]:
    for part in parts:
        own = [found for found in host["findings"] if found["subject"] == part.subject]
        row = {"id": part.subject["id"], **_cells(part), **_checks(own)}
        if part.subject["kind"] == "link":
            row.update(zip(_ENDS_OF_A_LINK, link_ends(row["id"])))
        yield row


def _table(
    report: Report,
    kind: Kind,
    first_columns: tuple[str, ...],
    rows_of: Callable[[HostReport, list[Examined]], Iterator[Json]],
) -> str:
    columns = list(dict.fromkeys([*first_columns, *_declared_columns(kind), *_ENDS_OF_A_LINK * (kind == "link")]))
    text, run = io.StringIO(), report.document["run"]
    writer = csv.writer(text)
    writer.writerow(columns)
    for name, host in report.hosts.items():
        shared = {"host": name, "host_status": host["status"], "run": run["id"], "label": run["label"]}
        for row in rows_of(host, report.of_kind(name, kind)):
            cells = map((row | shared).get, columns)
            writer.writerow([_as_text(cell) if isinstance(cell, str) else cell for cell in cells])
    return text.getvalue()


def render_gpus(report: Report) -> str:
    return _table(report, "gpu", _RELEASED_COLUMNS, _gpu_rows)


def render_parts(kind: Kind, report: Report) -> str:
    return _table(report, kind, _COLUMNS_OF_A_PART, _part_rows)
