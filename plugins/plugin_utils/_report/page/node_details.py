"""Packs the data from which the page's script draws each node. scripts/data.js unpacks it.

Thousands of GPUs must fit into a few megabytes. So subjects are stored by column, in lists and not dicts. Data that
nodes tend to have in common is stored once, in the list `shared`, and referred to by its index there.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from ....module_utils._core.finding import Finding
from ....module_utils._core.info import GpuInfo
from ....module_utils._core.mig import layout_in_words
from ....module_utils._core.panel import ChartPanel, Fact, MemoryPanel, PathPanel
from ....module_utils._core.record import NodeEntry
from ....module_utils._core.subject import subject_label
from ....module_utils._core.tray import position_of, tray_of
from ....module_utils._core.units import with_unit
from ....module_utils._core.untyped import Json
from ....module_utils._probes.catalog import PROBES
from ..._state.samples import ColumnTable
from ..causes import waiver_note
from ..document import HostHistory, HostReport, known_records
from ..measured import labelled_values
from ..repairs import ladder_note
from ..report import Report
from ..subjects import Subjects
from ..summary import missed_load_note
from ..text import one_line, sentence
from ..tickets.ticket import ticket_lines
from .comparison import PeerGroups, RatedColumn, rated_columns
from .formats import anchor, as_script_data
from .instances import instance_details
from .repairs import repair_details

_GIB = 1 << 30
_LONGEST_MESSAGE = 2000
_PANEL_LISTS = {Fact: "readings", PathPanel: "paths", MemoryPanel: "memoryPanels"}
_SHOWN_GPU_FIELDS = operator.itemgetter(
    *("part_number", "module_id", "vbios_version", "inforom_version"),
    *("power_limit_w", "ecc_enabled", "numa_node"),
)


def _first_reported(nodes: list[NodeEntry], key: str) -> str | None:
    told = (node.get(key) for node in nodes)
    return next((str(value) for value in told if value), None)


def _node_facts(host: HostReport) -> Iterator[Fact]:
    info, nodes = host["info"], [record["node"] for record in known_records(host).values()]
    # A load probe's module that is called by itself returns no gpu_info, but its record has the driver's version too.
    driver = info or next(iter(nodes), None)
    yield Fact("Rack", host["rack"])
    if info and (tray := tray_of(info["gpus"])):
        yield Fact("NVLink domain", tray["domain"] or "none")
        yield Fact("Position", position_of(tray))
    yield Fact("Server", info and info["product"])
    yield Fact("Chassis serial", _first_reported(nodes, "chassis_serial"))
    yield Fact("Board serial", _first_reported(nodes, "board_serial"))
    yield Fact("Driver", driver and driver["driver_version"])
    yield Fact("CUDA", driver and driver["cuda_version"])
    yield Fact("Kernel", info and info["kernel"])
    yield Fact("Level", host["level"])
    if history := host["history"]:
        last = f" (the last: {history['last_run']})" if history["last_run"] else ""
        yield Fact("Earlier runs", f"{history['runs']:,}{last}")


@functools.lru_cache(maxsize=256)  # Most GPUs of a fleet have the same values in these fields.
def _gpu_fields_as_facts(shown: tuple[Any, ...]) -> tuple[Fact, ...]:
    part_number, module, vbios, inforom, power_limit_w, has_ecc, numa_node = shown
    return (
        Fact("Part number", part_number),
        Fact("Module", module),
        Fact("VBIOS", vbios),
        Fact("InfoROM", inforom),
        Fact("Power limit", with_unit(power_limit_w, "W")),
        Fact("ECC", None if has_ecc is None else "on" if has_ecc else "off"),
        Fact("NUMA node", numa_node),
    )


def _gpu_facts(gpu: GpuInfo) -> tuple[Fact, ...]:
    facts = _gpu_fields_as_facts(_SHOWN_GPU_FIELDS(gpu))
    if gpu["mig_enabled"]:
        return (*facts, Fact("MIG", layout_in_words(gpu.get("instances") or ()) or "on"))
    return facts


def _probe_note(record: Json) -> str:
    """Describe the settings with which the probe ran, or say why it did not run."""
    if not (probe := PROBES.get(record["probe"])):
        return "Unknown to this release"
    node: NodeEntry = record["node"]
    if why := node.get("not_applicable"):
        return f"Nothing to test: {why}"
    if why := node["skipped"] or (node["problem"] and node["problem"]["message"]):
        return f"Did not run: {why}"
    if probe.options.describe:
        return probe.options.describe(record["parameters"])
    return "Under load" if probe.loads else "No load"


class TrendFormat(NamedTuple):
    """How to read the numbers of one metric's trend over earlier runs. Equal formats are stored only once."""

    label: str
    unit: str
    steps: int  # A value is stored as a whole number, value * steps. So 10 keeps one decimal.
    length: int  # how many numbers the trend has; 0 if the value has not changed


def _in_steps(value: float, steps: int) -> int:
    return math.floor(value * steps + 0.5)  # Round a half up, as the browser does.


def _trends(subjects: Subjects, row: int, recent: dict[str, list[float]]) -> tuple[list[TrendFormat], list[int]]:
    """Return one subject's trends: a format for each metric, and the numbers of all the metrics in one list.

    A metric's numbers are its present value and then each earlier value's difference from it, which is shorter to
    write. A counter that has always been 0 is left out, as each GPU has eight such counters.
    """
    formats: list[TrendFormat] = []
    numbers: list[int] = []
    for metric, column in subjects.figures.items():
        if not (earlier := recent.get(metric.key)) or (value := column[row]) is None:
            continue
        unit, values = metric.unit, [value, *earlier]
        if not (unit or any(values)):
            continue
        if unit == "bytes":
            unit, values = "GiB", [each / _GIB for each in values]
        is_whole = min(values) >= 100 if unit else all(each == int(each) for each in values)
        steps = 1 if is_whole else 10
        now, *before = (_in_steps(each, steps) for each in values)
        if set(before) == {now}:
            formats.append(TrendFormat(metric.label, unit, steps, 0))
        else:
            formats.append(TrendFormat(metric.label, unit, steps, 1 + len(before)))
            numbers += [now, *(each - now for each in before)]
    return formats, numbers


def _trends_by_row(
    subjects: Subjects, history: HostHistory | None
) -> Iterator[tuple[int, list[TrendFormat], list[int]]]:
    """Subjects without earlier values are left out."""
    if not history:
        return
    for row, subject_id in enumerate(subjects.ids):
        if recent := history["recent"].get(subject_label({"kind": subjects.kind, "id": subject_id}) or ""):
            formats, numbers = _trends(subjects, row, recent)
            if formats:
                yield row, formats, numbers


def _identities(subjects: Subjects) -> tuple[tuple[object, ...], ...]:
    """Return each GPU's UUID and serial number, or each port's GUID."""
    if subjects.kind != "port":
        return tuple((gpu["uuid"], info and info["serial"]) for gpu, info in zip(subjects.gpus, subjects.facts))
    entries = ((row, entry) for table, rows in subjects.tables for row, entry in zip(rows, table.view.peers))
    guids = {row: entry["guid"] for row, entry in entries if entry.get("guid")}
    return tuple((guids.get(row),) for row in range(len(subjects.ids)))


def _printable(value: object) -> object:
    if isinstance(value, tuple):
        return [_printable(part) for part in value]
    return one_line(value) if isinstance(value, str) else value


@functools.lru_cache(maxsize=16384)
def _rounded(value: float | None) -> int | None:
    return None if value is None else round(value)


def _rounded_values(values: list[float | None]) -> list[int | None]:
    return list(map(_rounded, values))


class _Packer:
    def __init__(self, report: Report, peer_groups: PeerGroups) -> None:
        self.shared: dict[Hashable, int] = {}
        self._report, self._peer_groups = report, peer_groups
        self._panels: dict[Hashable, int] = {}  # caches the index in `shared` of each tuple of panels

    def _share(self, *parts: Hashable) -> int:
        """Store the parts in `shared` unless they are there already, and return their index."""
        return self.shared.setdefault(parts, len(self.shared))

    def _finding(self, finding: Finding) -> list[object]:
        kind = (finding["check"], finding["status"], "waived" in finding, finding["action"], waiver_note(finding))
        values, message = labelled_values(finding), sentence(finding["message"], _LONGEST_MESSAGE)
        own = map(_printable, (subject_label(finding["subject"]), *values.values()))
        return [self._share(*kind, ladder_note(finding), tuple(values)), self._share(message), *own]

    def _rated_column(self, rates: RatedColumn) -> list[object]:
        metric = rates.metric
        about = self._share(metric.label, metric.unit, metric.better, bool(metric.column), *rates.medians)
        packed = [about, self._share(*rates.limits), rates.values]
        return [*packed, rates.marks] if rates.marks else packed

    def _share_panels(self, panels: tuple[Fact | PathPanel | MemoryPanel, ...]) -> int:
        if (index := self._panels.get(panels)) is None:
            indexes = [self._share(_PANEL_LISTS[type(panel)], *panel) for panel in panels]
            index = self._panels[panels] = self._share(*indexes)
        return index

    def _column_table(self, host: str, table: ColumnTable, rows: Sequence[int]) -> list[object]:
        """Pack what one record measured of one kind of subject, such as its GPUs.

        The result has the subjects' row numbers, their panels (the details shown for each), their charts and their
        metrics. Charts are not put in `shared`, because they are seldom equal.
        """
        shown, charts = [], []
        if panels_of := table.scope.panels:
            for row, entry in zip(rows, table.view.peers):
                shareable = []
                for panel in panels_of(entry, table.view):
                    if isinstance(panel, ChartPanel):
                        lines = _rounded_values(panel.power_w), _rounded_values(panel.temperature_c)
                        charts.append([row, panel.power_limit_w, panel.seconds, *lines])
                    else:
                        shareable.append(panel)
                shown.append(self._share_panels(tuple(shareable)))
        rates = map(self._rated_column, rated_columns(host, table, self._peer_groups))
        return [self._share(table.key, *rows), self._share(*shown), charts, *rates]

    def _share_gpu_facts(self, gpu: GpuInfo | None) -> int:
        return self._share(*_gpu_facts(gpu)) if gpu else self._share()

    def _subjects(self, host: str, subjects: Subjects, history: HostHistory | None) -> list[object]:
        tested, indexes = tuple(map(tuple, subjects.tested)), tuple([gpu["index"] for gpu in subjects.gpus])
        of_gpus = indexes, tuple(map(self._share_gpu_facts, subjects.facts)), tuple(subjects.cpu_rows)
        trends = {
            row: [self._share(*[self._share(*trend_format) for trend_format in formats]), *numbers]
            for row, formats, numbers in _trends_by_row(subjects, history)
        }
        return [
            self._share(subjects.kind, *subjects.ids),
            self._share(*subjects.statuses),
            self._share(tuple(subjects.names), tested, *of_gpus),
            _printable(_identities(subjects)),
            trends,
            *[self._column_table(host, table, rows) for table, rows in subjects.tables],
        ]

    def node(self, name: str) -> Json:
        host = self._report.hosts[name]
        node = {
            "name": one_line(name),
            "anchor": anchor(name),
            "status": host["status"],
            "about": self._share(*_node_facts(host)),
            "findings": [self._finding(finding) for finding in host["findings"]],
            "ticket": [] if host["status"] == "pass" else list(map(self._share, ticket_lines(self._report, name))),
            "probes": [
                [
                    self._share(key, record.get("status"), sentence(_probe_note(record), 200)),
                    record.get("duration_s"),
                ]
                for key, record in host["probes"].items()
            ],
            "tables": [self._subjects(name, each, host["history"]) for each in self._report.subjects[name].values()],
        }
        gpus = self._report.subjects[name].get("gpu")
        if gpus and (instances := instance_details(gpus, host["findings"])):
            node["instances"] = instances
        if (job := self._report.document["job"]) and any(suspect["host"] == name for suspect in job["suspects"]):
            node["diagnosis"] = self._share(sentence(job["answer"], _LONGEST_MESSAGE))
        if note := missed_load_note(host):
            node["missedLoad"] = self._share(note)
        if repairs := self._report.repairs.get(name):
            node["repairs"] = [repair_details(repair) for repair in reversed(repairs)]
        return node


def node_details(report: Report, peer_groups: PeerGroups) -> tuple[list[Markup], Markup]:
    """Return each node's data, and the shared data, as JSON. Each node is encoded at once, to save memory."""
    packer = _Packer(report, peer_groups)
    nodes = [as_script_data(packer.node(name)) for name in report.hosts]
    return nodes, as_script_data(_printable(tuple(packer.shared)))
