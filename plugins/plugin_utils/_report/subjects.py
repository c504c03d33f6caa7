"""Joins what all probes measured on a host into one table for each kind of subject (GPU, port, link and so on)."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from ...module_utils._core.finding import Status, affects_verdict, worst
from ...module_utils._core.info import GpuIdentity, GpuInfo, gpu_key
from ...module_utils._core.metric import Metric
from ...module_utils._core.record import GpuEntry, is_cpu
from ...module_utils._core.subject import NODE, PART_KINDS, Kind
from .._runs.run import PartVerdict
from .._state.samples import Column, ColumnTable
from .document import HostReport


@dataclass
class Subjects:
    """A table of one host's subjects of one kind, such as its GPUs. Each list is a column, with an item per subject."""

    kind: Kind
    ids: list[str | None]
    names: list[str | None]
    statuses: list[Status]
    tested: list[list[str]]
    gpus: list[GpuIdentity] = field(default_factory=list)  # empty unless the kind is "gpu"
    facts: list[GpuInfo | None] = field(default_factory=list)  # empty unless the kind is "gpu"
    cpu_rows: set[int] = field(default_factory=set)  # CPU devices that were tested for lack of a GPU
    # For each probe's record: its measurements, and for each entry in them the row that it has in this table.
    tables: list[tuple[ColumnTable, Sequence[int]]] = field(default_factory=list)
    # The measured values of all records together. A CPU device's values are left out.
    figures: dict[Metric[Any, Any], Column] = field(default_factory=dict)

    def in_row_order(self, rows: Sequence[int], values: list[Any]) -> list[Any]:
        """Reorder a record's values to match this table's rows. If a row has two values, keep the first."""
        if rows == range(len(self.ids)):
            return values
        return list(map(dict(zip(rows[::-1], values[::-1])).get, range(len(self.ids))))


def _gpu_subjects(host: HostReport) -> Subjects:
    gpus = host["gpus"]
    facts = {gpu_key(gpu): gpu for gpu in host["info"]["gpus"]} if host["info"] else {}
    return Subjects(
        "gpu",
        [gpu["pci_address"] for gpu in gpus],
        [gpu["name"] for gpu in gpus],
        [gpu["status"] for gpu in gpus],
        [gpu["tested"] for gpu in gpus],
        list(gpus),
        [facts.get(gpu_key(gpu)) for gpu in gpus],
    )


def _part_subjects(kind: Kind, parts: list[PartVerdict]) -> Subjects:
    return Subjects(
        kind,
        [part["subject"]["id"] for part in parts],
        [part["name"] for part in parts],
        [part["status"] for part in parts],
        [part["tested"] for part in parts],
    )


def _add_unlisted(subjects: Subjects, table: ColumnTable, index: int, host: HostReport) -> int:
    """Add a subject that the verdict does not list, such as the node itself or a CPU device. Return its row."""
    row, entry = len(subjects.ids), table.view.peers[index]
    name = entry["name"]
    status: Status = entry["status"] or "error"
    if subjects.kind == "node":
        name = host["info"]["product"] if host["info"] else None
        status = worst(
            found["status"] for found in host["findings"] if found["subject"] == NODE and affects_verdict(found)
        )
    elif subjects.kind == "gpu":
        subjects.gpus.append(entry)
        subjects.facts.append(None)
        if is_cpu(cast(GpuEntry, entry)):
            subjects.cpu_rows.add(row)
    subjects.ids.append(table.ids[index])
    subjects.names.append(name)
    subjects.statuses.append(status)
    subjects.tested.append([table.view.record["probe"]])
    return row


def _rows_of_entries(subjects: Subjects, table: ColumnTable, host: HostReport) -> Sequence[int]:
    """Return the row of each entry of the table. A subject that has no row yet is added."""
    is_gpu = subjects.kind == "gpu"
    if table.ids == subjects.ids and not (is_gpu and None in table.ids):
        return range(len(table.ids))
    known: Sequence[Hashable] = list(map(gpu_key, subjects.gpus)) if is_gpu else subjects.ids
    keys: Sequence[Hashable] = list(map(gpu_key, table.view.peers)) if is_gpu else table.ids
    rows = {key: row for row, key in enumerate(known)}
    for index, key in enumerate(keys):
        if key not in rows:
            rows[key] = _add_unlisted(subjects, table, index, host)
    return [rows[key] for key in keys]


def _add_figures(subjects: Subjects, table: ColumnTable, rows: Sequence[int]) -> None:
    is_in_order = rows == range(len(subjects.ids)) and not subjects.cpu_rows
    for metric, column in table.columns.items():
        if is_in_order and metric not in subjects.figures:
            subjects.figures[metric] = column
            continue
        figures = subjects.figures[metric] = list(subjects.figures.get(metric) or [None] * len(subjects.ids))
        for row, value in zip(rows, column):
            if value is not None and row not in subjects.cpu_rows:
                figures[row] = metric.of_two_runs(figures[row], value)


def _mark_unjudged_as_skipped(subjects: Subjects) -> None:
    """Show a part as skipped if every probe skipped it. Its verdict is "pass" only because it has no finding."""
    judged: set[int] = set()
    for table, rows in subjects.tables:
        if len(judged) < len(subjects.ids):
            judged.update([row for row, entry in zip(rows, table.view.peers) if entry["status"] != "skip"])
    if len(judged) < len(subjects.ids):
        for row in {row for _table, rows in subjects.tables for row in rows} - judged:
            if subjects.statuses[row] == "pass":
                subjects.statuses[row] = "skip"


def subjects_of(host: HostReport, tables: list[ColumnTable]) -> dict[Kind, Subjects]:
    """Return a table for each kind of subject that the host has."""
    parts: dict[Kind, list[PartVerdict]] = {kind: [] for kind in (*PART_KINDS, "node")}
    for part in host["parts"]:
        if part["subject"]["kind"] in parts:  # A later release may have saved other kinds.
            parts[part["subject"]["kind"]].append(part)
    found: dict[Kind, Subjects] = {"gpu": _gpu_subjects(host)}
    found |= {kind: _part_subjects(kind, of_kind) for kind, of_kind in parts.items()}
    for table in tables:
        subjects = found[table.scope.kind]
        subjects.tables.append((table, _rows_of_entries(subjects, table, host)))
    for subjects in found.values():
        for table, rows in subjects.tables:
            _add_figures(subjects, table, rows)
        if subjects.kind in PART_KINDS:
            _mark_unjudged_as_skipped(subjects)
    return {kind: subjects for kind, subjects in found.items() if subjects.ids}
