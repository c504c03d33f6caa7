"""What the page says of a node, a GPU and a probe's run, apart from what the probes themselves show.

A subject's earlier values, rounded as the page shows them. scripts/data.js unpacks them.

The data from which the page's script draws a node. scripts/data.js unpacks it.

It must fit thousands of GPUs into a few megabytes. So a node's subjects are stored by column, in lists and not dicts,
and what nodes tend to share is stored once, in `shared`, and referred to by its place there.

MERGED: rewrite this docstring.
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
from ....module_utils._core.panel import ChartPanel, Fact, MemoryPanel, PathPanel
from ....module_utils._core.record import NodeEntry
from ....module_utils._core.subject import subject_label
from ....module_utils._core.units import with_unit
from ....module_utils._core.untyped import Json
from ....module_utils._probes.catalog import PROBES
from ....module_utils._rules.controller_checks import STANDING, SWAPPED
from ..._state.samples import ColumnTable
from ..causes import waiver_note
from ..document import HostHistory, HostReport, known_records
from ..report import Report
from ..subjects import Subjects
from ..text import one_line, sentence
from ..tickets.ticket import ticket_lines
from .comparison import Rates, Standings, rates_in
from .formats import anchor, as_script_data


def _told_by_any_probe(nodes: list[NodeEntry], key: str) -> str | None:
    told = (node.get(key) for node in nodes)
    return next((str(value) for value in told if value), None)


def about_node(host: HostReport) -> Iterator[Fact]:
    info, nodes = host["info"], [record["node"] for record in known_records(host).values()]
    # A module that loads the GPUs returns no gpu_info, but its record names the driver too.
    driver = info or next(iter(nodes), None)
    yield Fact("Rack", host["rack"])
    yield Fact("Server", info and info["product"])
    yield Fact("Chassis serial", _told_by_any_probe(nodes, "chassis_serial"))
    yield Fact("Board serial", _told_by_any_probe(nodes, "board_serial"))
    yield Fact("Driver", driver and driver["driver_version"])
    yield Fact("CUDA", driver and driver["cuda_version"])
    yield Fact("Kernel", info and info["kernel"])
    yield Fact("Level", host["level"])
    if history := host["history"]:
        last = f" (the last: {history['last_run']})" if history["last_run"] else ""
        yield Fact("Earlier runs", f"{history['runs']:,}{last}")


_SHOWN_OF_A_GPU = operator.itemgetter(
    *("part_number", "module_id", "vbios_version", "inforom_version"),
    *("power_limit_w", "ecc_enabled", "mig_enabled", "numa_node"),
)


@functools.lru_cache(maxsize=256)  # A fleet's GPUs are of a few kinds.
def _in_words(shown: tuple[Any, ...]) -> tuple[Fact, ...]:
    part_number, module, vbios, inforom, power_limit_w, has_ecc, has_mig, numa_node = shown
    return (
        Fact("Part number", part_number),
        Fact("Module", module),
        Fact("VBIOS", vbios),
        Fact("InfoROM", inforom),
        Fact("Power limit", with_unit(power_limit_w, "W")),
        Fact("ECC", None if has_ecc is None else "on" if has_ecc else "off"),
        Fact("MIG", "on" if has_mig else None),
        Fact("NUMA node", numa_node),
    )


def about_gpu(gpu: GpuInfo) -> tuple[Fact, ...]:
    return _in_words(_SHOWN_OF_A_GPU(gpu))


def what_it_did(record: Json) -> str:
    """A probe's settings, or why it did not run."""
    if not (probe := PROBES.get(record["probe"])):
        return "Unknown to this release"
    node: NodeEntry = record["node"]
    if why := node.get("not_applicable"):
        return f"Nothing to test: {why}"
    if why := node["skipped"] or (node["problem"] and node["problem"]["message"]):
        return f"Did not run: {why}"
    return probe.describe(record["parameters"]) if probe.describe else "Under load" if probe.loads else "No load"


_GIB = 1 << 30


class TrendFormat(NamedTuple):
    """What most subjects' pasts have in common."""

    label: str
    unit: str
    steps: int  # to one unit
    length: int  # 0 for a value that has not changed


def _in_steps(value: float, steps: int) -> int:
    return math.floor(value * steps + 0.5)  # A half goes up, as it does in the browser.


def _past(subjects: Subjects, row: int, recent: dict[str, list[float]]) -> tuple[list[TrendFormat], list[int]]:
    """A form for each metric, and the numbers of all: the present value, then how each earlier one differs from it.

    Differences take half the digits. A count that is 0 and always was is left out, as a GPU has eight of them.
    """
    forms: list[TrendFormat] = []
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
        own = [now, *(each - now for each in before)] if set(before) != {now} else []
        forms.append(TrendFormat(metric.label, unit, steps, len(own)))
        numbers += own
    return forms, numbers


def pasts_of(subjects: Subjects, history: HostHistory | None) -> Iterator[tuple[int, list[TrendFormat], list[int]]]:
    """Of the rows that have one."""
    for row, own_id in enumerate(subjects.ids) if history else ():
        if history and (recent := history["recent"].get(subject_label({"kind": subjects.kind, "id": own_id}) or "")):
            forms, numbers = _past(subjects, row, recent)
            yield from [(row, forms, numbers)] if forms else []


_LONGEST_MESSAGE = 2000
_NOT_MEASURED = (STANDING.name, SWAPPED.name)  # Their `measured` is a check or a serial, which the message names.
_PANEL_LISTS = {Fact: "readings", PathPanel: "paths", MemoryPanel: "memories"}


def _printable(value: object) -> object:
    if isinstance(value, tuple):
        return [_printable(part) for part in value]
    return one_line(value) if isinstance(value, str) else value


@functools.lru_cache(maxsize=16384)
def _whole(value: float | None) -> int | None:
    return None if value is None else round(value)


def _whole_numbers(values: list[float | None]) -> list[int | None]:
    return list(map(_whole, values))


class _Packer:
    def __init__(self, report: Report, standings: Standings) -> None:
        self.shared: dict[Hashable, int] = {}
        self._report, self._standings = report, standings
        self._panels: dict[Hashable, int] = {}  # a shorter way to their places in `shared`

    def _share(self, *parts: Hashable) -> int:
        return self.shared.setdefault(parts, len(self.shared))

    def _finding(self, finding: Finding) -> list[object]:
        kind = (finding["check"], finding["status"], "waived" in finding, finding["action"], waiver_note(finding))
        extent = (None, None) if finding["check"] in _NOT_MEASURED else (finding["measured"], finding["limit"])
        own = map(_printable, (subject_label(finding["subject"]), *extent))
        return [self._share(*kind), self._share(sentence(finding["message"], _LONGEST_MESSAGE)), *own]

    def _rates(self, rates: Rates) -> list[object]:
        metric = rates.metric
        about = self._share(metric.label, metric.unit, metric.better, bool(metric.column), *rates.medians)
        packed = [about, self._share(*rates.limits), rates.values]
        return [*packed, rates.marks] if rates.marks else packed

    def _share_panels(self, panels: tuple[Fact | PathPanel | MemoryPanel, ...]) -> int:
        if (place := self._panels.get(panels)) is None:
            places = [self._share(_PANEL_LISTS[type(panel)], *panel) for panel in panels]
            place = self._panels[panels] = self._share(*places)
        return place

    def _sheet(self, host: str, sheet: ColumnTable, rows: Sequence[int]) -> list[object]:
        """Its rows with their panels; the courses, which no two GPUs share; and then the rates."""
        shown, courses = [], []
        if panels_of := sheet.scope.panels:
            for row, entry in zip(rows, sheet.view.peers):
                alike = []
                for panel in panels_of(entry, sheet.view):
                    if isinstance(panel, ChartPanel):
                        lines = _whole_numbers(panel.power_w), _whole_numbers(panel.temperature_c)
                        courses.append([row, panel.power_limit_w, panel.seconds, *lines])
                    else:
                        alike.append(panel)
                shown.append(self._share_panels(tuple(alike)))
        rates = map(self._rates, rates_in(host, sheet, self._standings))
        return [self._share(sheet.key, *rows), self._share(*shown), courses, *rates]

    def _about(self, gpu: GpuInfo | None) -> int:
        return self._share(*(about_gpu(gpu) if gpu else ()))

    def _subjects(self, host: str, subjects: Subjects, history: HostHistory | None) -> list[object]:
        tested, indexes = tuple(map(tuple, subjects.tested)), tuple([gpu["index"] for gpu in subjects.gpus])
        of_gpus = indexes, tuple(map(self._about, subjects.facts)), tuple(subjects.cpu_rows)
        identities = [(gpu["uuid"], info and info["serial"]) for gpu, info in zip(subjects.gpus, subjects.facts)]
        pasts = {
            row: [self._share(*[self._share(*form) for form in forms]), *numbers]
            for row, forms, numbers in pasts_of(subjects, history)
        }
        return [
            self._share(subjects.kind, *subjects.ids),
            self._share(*subjects.statuses),
            self._share(tuple(subjects.names), tested, *of_gpus),
            _printable(tuple(identities)),
            pasts,
            *[self._sheet(host, sheet, rows) for sheet, rows in subjects.sheets],
        ]

    def node(self, name: str) -> Json:
        host = self._report.hosts[name]
        return {
            "name": one_line(name),
            "anchor": anchor(name),
            "status": host["status"],
            "about": self._share(*about_node(host)),
            "findings": [self._finding(finding) for finding in host["findings"]],
            "ticket": [] if host["status"] == "pass" else list(map(self._share, ticket_lines(self._report, name))),
            "probes": [
                [
                    self._share(key, record.get("status"), sentence(what_it_did(record), 200)),
                    record.get("duration_s"),
                ]
                for key, record in host["probes"].items()
            ],
            "tables": [self._subjects(name, each, host["history"]) for each in self._report.subjects[name].values()],
        }


def node_details(report: Report, standings: Standings) -> tuple[list[Markup], Markup]:
    """The nodes, and what they share. Each is encoded at once, as lists take many times the memory of their text."""
    packer = _Packer(report, standings)
    nodes = [as_script_data(packer.node(name)) for name in report.hosts]
    return nodes, as_script_data(_printable(tuple(packer.shared)))
