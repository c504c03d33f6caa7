"""The data from which the page's script draws a node. scripts/data.js unpacks it.

It must fit thousands of GPUs into a few megabytes. So what is said once for each subject is a list, not a dict, and
what subjects tend to share is stored once, in `shared`, and referred to by its place there.
"""

from __future__ import annotations

from collections.abc import Hashable

from markupsafe import Markup

from ....module_utils._core.finding import Finding
from ....module_utils._core.metric import Platform
from ....module_utils._core.panel import CoursePanel, Fact, PathPanel
from ....module_utils._core.subject import NODE, subject_label
from ....module_utils._core.untyped import Json
from ....module_utils._judging.history_checks import STANDING, SWAPPED
from ..._fleet.samples import platforms_of
from ..causes import waiver_note
from ..document import HostHistory
from ..report import Report
from ..subjects import Examined, Result
from ..text import one_line, sentence
from ..tickets.ticket import ticket_lines
from . import facts
from .formats import anchor, as_script_data
from .past import past_of
from .peers import Standings

_LONGEST_MESSAGE = 2000
_IN_BULK = ("link", "port")  # They make one heat map and one table, and get no card each.
_NOT_MEASURED = (STANDING.name, SWAPPED.name)  # Their `measured` is a check or a serial, which the message names.


def _printable(value: object) -> object:
    if isinstance(value, tuple):
        return [_printable(part) for part in value]
    return one_line(value) if isinstance(value, str) else value


def _whole_numbers(values: list[float | None]) -> list[int | None]:
    return [None if value is None else round(value) for value in values]


class _Packer:
    def __init__(self, standings: Standings) -> None:
        self.shared: dict[Hashable, int] = {}
        self._standings = standings
        self._scales: dict[Hashable, int] = {}  # a shorter way to their places in `shared`

    def _share(self, *parts: Hashable) -> int:
        return self.shared.setdefault(parts, len(self.shared))

    def _finding(self, finding: Finding) -> list[object]:
        kind = (finding["check"], finding["status"], "waived" in finding, finding["action"], waiver_note(finding))
        extent = (None, None) if finding["check"] in _NOT_MEASURED else (finding["measured"], finding["limit"])
        own = map(_printable, (subject_label(finding["subject"]), *extent))
        return [self._share(*kind), self._share(sentence(finding["message"], _LONGEST_MESSAGE)), *own]

    def _rates(self, host: str, examined: Examined, platform: Platform) -> tuple[tuple[int, ...], list[float]]:
        """For each value what it is and how it stands; and the values."""
        scales, values = [], []
        shows_all = examined.subject["kind"] in _IN_BULK
        for key, (metric, value, warn, fail, nominal), median, status in self._standings.place(
            host, examined, platform
        ):
            if shows_all or metric.comparable_when or metric.bounds:
                scale = key, metric, warn, fail, nominal, median, status
                if (place := self._scales.get(scale)) is None:
                    about_metric = (metric.label, metric.unit, metric.better, bool(metric.column))
                    place = self._scales[scale] = self._share(key, *about_metric, *scale[2:])
                scales.append(place)
                values.append(value)
        return tuple(scales), values

    def _panels(self, results: list[Result]) -> list[list[object]]:
        readings: list[object] = []
        paths: list[object] = []
        courses: list[object] = []
        memories: list[object] = []
        for key, scope, view, entry, _readings in results:
            own = []
            for panel in scope.panels(entry, view):
                if isinstance(panel, Fact):
                    own.append(panel)
                elif isinstance(panel, CoursePanel):
                    lines = _whole_numbers(panel.power_w), _whole_numbers(panel.temperature_c)
                    courses.append([self._share(key, panel.power_limit_w), panel.seconds, *lines])
                else:
                    (paths if isinstance(panel, PathPanel) else memories).append(self._share(key, *panel))
            readings += [self._share(*own)] if own else []
        return [readings, paths, courses, memories]

    def _past(self, examined: Examined, history: HostHistory | None) -> list[list[int]]:
        """The last item of a subject's list, or none."""
        forms, numbers = past_of(examined, history)
        return [[self._share(*[self._share(*form) for form in forms]), *numbers]] if forms else []

    def _subject(self, host: str, examined: Examined, platform: Platform, history: HostHistory | None) -> list[object]:
        gpu, info, label = examined.gpu, examined.facts, subject_label(examined.subject)
        scales, values = self._rates(host, examined, platform)
        return [
            gpu and gpu["index"],
            *map(_printable, (label, gpu and gpu["uuid"], info and info["serial"])),
            self._share(
                examined.subject["kind"], examined.name, examined.status, examined.is_cpu, tuple(examined.tested)
            ),
            self._share(*(facts.about_gpu(info) if info else ())),
            self._share(*scales),
            values,
            *self._panels(examined.results),
            *self._past(examined, history),
        ]

    def _part(self, host: str, examined: Examined, platform: Platform, history: HostHistory | None) -> list[object]:
        """All but its values and its past is one place in `shared`, as most links and ports differ in nothing else."""
        scales, values = self._rates(host, examined, platform)
        said = [
            self._share(*panel)
            for _key, scope, view, entry, _readings in examined.results
            for panel in scope.panels(entry, view)
            if isinstance(panel, Fact)
        ]
        common = self._share(examined.name, examined.status, tuple(examined.tested), scales, tuple(said))
        return [common, *values, *self._past(examined, history)]

    def node(self, name: str, report: Report) -> Json:
        host, subjects = report.hosts[name], report.subjects[name]
        platform_of, history = platforms_of(host["info"]), host["history"]
        in_bulk = {kind: [each for each in subjects if each.subject["kind"] == kind] for kind in _IN_BULK}
        others = [each for each in subjects if each.subject["kind"] not in _IN_BULK]
        return {
            "name": one_line(name),
            "anchor": anchor(name),
            "status": host["status"],
            "about": self._share(*facts.about_node(host)),
            "findings": [self._finding(finding) for finding in host["findings"]],
            "ticket": [] if host["status"] == "pass" else list(map(self._share, ticket_lines(report, name))),
            "probes": [
                [
                    self._share(key, record.get("status"), sentence(facts.what_it_did(record), 200)),
                    record.get("duration_s"),
                ]
                for key, record in host["probes"].items()
            ],
            "subjects": [self._subject(name, examined, platform_of(examined.subject), history) for examined in others],
            "parts": [
                [
                    self._share(kind, *[part.subject["id"] for part in parts]),
                    *[self._part(name, part, platform_of(NODE), history) for part in parts],
                ]
                for kind, parts in in_bulk.items()
                if parts
            ],
        }


def node_details(report: Report, standings: Standings) -> Markup:
    packer = _Packer(standings)
    details = {
        "nodes": [packer.node(name, report) for name in report.hosts],
        "shared": _printable(tuple(packer.shared)),
    }
    return as_script_data(details)
