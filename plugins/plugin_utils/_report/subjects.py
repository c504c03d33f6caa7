"""A host's subjects of each kind, as a table of all that the probes measured of them."""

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
    """Each list has an item for each subject. Its place there is the subject's row."""

    kind: Kind
    ids: list[str | None]
    names: list[str | None]
    statuses: list[Status]
    tested: list[list[str]]
    gpus: list[GpuIdentity] = field(default_factory=list)  # only for that kind
    facts: list[GpuInfo | None] = field(default_factory=list)  # likewise
    cpu_rows: set[int] = field(default_factory=set)  # CPU devices that were tested for lack of a GPU
    sheets: list[tuple[ColumnTable, Sequence[int]]] = field(default_factory=list)  # each with the rows of its entries
    figures: dict[Metric[Any, Any], Column] = field(default_factory=dict)  # A CPU device has none.

    def by_row(self, rows: Sequence[int], values: list[Any]) -> list[Any]:
        """A sheet's values, in the order of the subjects. Of two for one subject it gives the first."""
        if rows == range(len(self.ids)):
            return values
        return list(map(dict(zip(rows[::-1], values[::-1])).get, range(len(self.ids))))


def _gpus(host: HostReport) -> Subjects:
    gpus, facts = host["gpus"], {gpu_key(gpu): gpu for gpu in (host["info"]["gpus"] if host["info"] else ())}
    return Subjects(
        "gpu",
        [gpu["pci_address"] for gpu in gpus],
        [gpu["name"] for gpu in gpus],
        [gpu["status"] for gpu in gpus],
        [gpu["tested"] for gpu in gpus],
        list(gpus),
        [facts.get(gpu_key(gpu)) for gpu in gpus],
    )


def _parts(kind: Kind, parts: list[PartVerdict]) -> Subjects:
    return Subjects(
        kind,
        [part["subject"]["id"] for part in parts],
        [part["name"] for part in parts],
        [part["status"] for part in parts],
        [part["tested"] for part in parts],
    )


def _add_unlisted(subjects: Subjects, sheet: ColumnTable, place: int, host: HostReport) -> int:
    """For what a verdict does not list, such as the node itself or a CPU device. Gives its row."""
    row, entry = len(subjects.ids), sheet.view.peers[place]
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
        subjects.cpu_rows |= {row} if is_cpu(cast(GpuEntry, entry)) else set()
    subjects.ids.append(sheet.ids[place])
    subjects.names.append(name)
    subjects.statuses.append(status)
    subjects.tested.append([sheet.view.record["probe"]])
    return row


def _rows(subjects: Subjects, sheet: ColumnTable, host: HostReport) -> Sequence[int]:
    is_gpu = subjects.kind == "gpu"
    if sheet.ids == subjects.ids and not (is_gpu and None in sheet.ids):
        return range(len(sheet.ids))
    known: Sequence[Hashable] = list(map(gpu_key, subjects.gpus)) if is_gpu else subjects.ids
    keys: Sequence[Hashable] = list(map(gpu_key, sheet.view.peers)) if is_gpu else sheet.ids
    rows = {key: row for row, key in enumerate(known)}
    for place, key in enumerate(keys):
        if key not in rows:
            rows[key] = _add_unlisted(subjects, sheet, place, host)
    return [rows[key] for key in keys]


def _add_figures(subjects: Subjects, sheet: ColumnTable, rows: Sequence[int]) -> None:
    is_in_order = rows == range(len(subjects.ids)) and not subjects.cpu_rows
    for metric, column in sheet.columns.items():
        if is_in_order and metric not in subjects.figures:
            subjects.figures[metric] = column
            continue
        figures = subjects.figures[metric] = list(subjects.figures.get(metric) or [None] * len(subjects.ids))
        for row, value in zip(rows, column):
            if value is not None and row not in subjects.cpu_rows:
                figures[row] = metric.of_two_runs(figures[row], value)


def _mark_the_set_aside(subjects: Subjects) -> None:
    """Nothing counts against such a part, but it was not judged, or a finding on another subject stands for it."""
    judged: set[int] = set()
    for sheet, rows in subjects.sheets:
        if len(judged) < len(subjects.ids):
            judged.update([row for row, entry in zip(rows, sheet.view.peers) if entry["status"] != "skip"])
    if len(judged) < len(subjects.ids):
        for row in {row for _sheet, rows in subjects.sheets for row in rows} - judged:
            subjects.statuses[row] = "skip" if subjects.statuses[row] == "pass" else subjects.statuses[row]


def subjects_of(host: HostReport, sheets: list[ColumnTable]) -> dict[Kind, Subjects]:
    """Only the kinds that the host has."""
    parts: dict[Kind, list[PartVerdict]] = {kind: [] for kind in (*PART_KINDS, "node")}
    for part in host["parts"]:
        parts.get(part["subject"]["kind"], []).append(part)  # A later release may have saved other kinds.
    found = {each.kind: each for each in (_gpus(host), *map(_parts, parts, parts.values()))}
    for sheet in sheets:
        subjects = found[sheet.scope.kind]
        subjects.sheets.append((sheet, _rows(subjects, sheet, host)))
    for subjects in found.values():
        for sheet, rows in subjects.sheets:
            _add_figures(subjects, sheet, rows)
        if subjects.kind in PART_KINDS:
            _mark_the_set_aside(subjects)
    return {kind: subjects for kind, subjects in found.items() if subjects.ids}
