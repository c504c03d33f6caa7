"""The data from which the page's script draws a node. scripts/data.js unpacks it.

It must fit thousands of GPUs into a few megabytes. So a node's subjects are stored by column, in lists and not dicts,
and what nodes tend to share is stored once, in `shared`, and referred to by its place there.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence

from markupsafe import Markup

from ....module_utils._core.finding import Finding
from ....module_utils._core.info import GpuInfo
from ....module_utils._core.panel import ChartPanel, Fact, MemoryPanel, PathPanel
from ....module_utils._core.subject import subject_label
from ....module_utils._core.untyped import Json
from ....module_utils._rules.controller_checks import STANDING, SWAPPED
from ..._state.samples import ColumnTable
from ..causes import waiver_note
from ..document import HostHistory
from ..report import Report
from ..subjects import Subjects
from ..text import one_line, sentence
from ..tickets.ticket import ticket_lines
from . import facts
from .formats import anchor, as_script_data
from .past import pasts_of
from .peers import Standings
from .rates import Rates, rates_in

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
        return self._share(*(facts.about_gpu(gpu) if gpu else ()))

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
            "about": self._share(*facts.about_node(host)),
            "findings": [self._finding(finding) for finding in host["findings"]],
            "ticket": [] if host["status"] == "pass" else list(map(self._share, ticket_lines(self._report, name))),
            "probes": [
                [
                    self._share(key, record.get("status"), sentence(facts.what_it_did(record), 200)),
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
