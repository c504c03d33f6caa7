"""What was ordered, against what is there. Whether they agree is read from the rules' findings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from ....module_utils._core.approved import size_in_bytes
from ....module_utils._core.finding import Finding, check_named, original_check, severity
from ....module_utils._core.threshold import Limits, Threshold, limits_for, limits_for_part
from ....module_utils._core.untyped import Json
from ....module_utils._probes.declarations import THRESHOLDS
from ....module_utils._rules.expectations import EXPECTED, EXPECTED_GPU_MEMORY
from ..._judge.fleet import unmatched_models
from ..._state.thresholds import thresholds_in_force
from ..report import Report
from ..text import sentence
from .conclusion import Point
from .delivered import LABELS, OF_PORTS, Delivered, delivered
from .wording import hosts_by_value, value_in_words

ORDERED = [THRESHOLDS[name] for name in dict.fromkeys([*LABELS, *THRESHOLDS]) if name.startswith("expected_")]
_RESULTS = ("Differs", "Differs, waived", "Not judged", "Warning", "As ordered", "Not stated")  # the worst first


class Terms(NamedTuple):
    """All that decides a node's lines. Nodes that agree on it are worked out once."""

    thresholds: Json
    by_model: dict[str, Json]
    model: str | None


class Line(NamedTuple):
    ordered: str | None
    found: str | None
    result: str


class Item(NamedTuple):
    label: str
    lines: list[tuple[Line, list[str], str | None]]  # each with its hosts, and what a rule said of the first

    @property
    def is_stated(self) -> bool:
        return any(line.ordered is not None for line, _, _ in self.lines)


def _limits(threshold: Threshold[Any], terms: Terms, model: str | None) -> Limits:
    if threshold.name in OF_PORTS:
        return limits_for_part(terms.thresholds, terms.by_model, terms.model, model)
    return limits_for(terms.thresholds, terms.by_model, model or terms.model)


def _is_unjudged(value: object, stated: object) -> bool:
    """For where no rule objected. A rule can stand back, as while a fabric is down, so a shortfall is no match."""
    if isinstance(value, (int, float)) and isinstance(stated, (int, float)):
        return stated - value >= 1
    return value is None


def _stated_and_found(threshold: Threshold[Any], terms: Terms, has: frozenset[Delivered]) -> Iterator[tuple[Any, Line]]:
    """One line for each value that is stated for the node. GPUs of two models may each have their own."""
    values = [(model, value) for name, model, value in has if name == threshold.name] or [(None, None)]
    by_stated: dict[str, tuple[Any, set[object]]] = {}
    for model, value in values:
        stated = _limits(threshold, terms, model)[threshold]
        by_stated.setdefault(repr(stated), (stated, set()))[1].add(value)
    for _, (stated, own) in sorted(by_stated.items()):
        found = " and ".join(sorted(map(value_in_words, own - {None}))) or None
        if stated is None:
            yield stated, Line(None, found, "Not stated")
        else:
            result = "Not judged" if any(_is_unjudged(value, stated) for value in own) else "As ordered"
            yield stated, Line(value_in_words(stated), found, result)


def _thresholds_of(finding: Finding) -> tuple[Threshold[Any], ...]:
    check = check_named(original_check(finding))
    return check.thresholds if check else ()


def _speaks_of(finding: Finding, threshold: Threshold[Any], stated: Any, line: Line) -> bool:
    """One check serves many thresholds. Its finding has the stated value as its limit, which two items may share."""
    if line.found == line.ordered and EXPECTED.name in (finding["check"], finding["measured"]):
        return False
    if finding["check"] == EXPECTED.name:
        limit = size_in_bytes(stated) if threshold is EXPECTED_GPU_MEMORY else stated
        return value_in_words(finding["limit"]) == value_in_words(limit)
    return threshold in _thresholds_of(finding)


def _bears_on_the_order(finding: Finding) -> bool:
    return finding["status"] != "skip" and any(threshold in ORDERED for threshold in _thresholds_of(finding))


def _result(finding: Finding) -> str:
    if finding["status"] == "fail":
        return "Differs, waived" if "waived" in finding else "Differs"
    return "Warning" if finding["status"] == "warn" else "Not judged"


def _like_nodes(report: Report) -> Iterator[tuple[Terms, frozenset[Delivered], list[str]]]:
    hosts = report.run.hosts

    def terms_of(name: str) -> Terms:
        host = hosts[name]
        return Terms(
            thresholds_in_force(host), host.plan["model_thresholds"], host.info["model"] if host.info else None
        )

    for terms, names in hosts_by_value((name, terms_of(name)) for name in report.hosts):
        limits, alike = limits_for(*terms), defaultdict(list)
        for name in names:
            alike[delivered(hosts[name], limits)].append(name)
        yield from ((terms, has, own) for has, own in alike.items())


def order_of(report: Report) -> list[Item]:
    hosts_of: dict[str, dict[Line, list[str]]] = {threshold.name: defaultdict(list) for threshold in ORDERED}
    said: dict[tuple[str, Line], str] = {}
    for terms, has, names in _like_nodes(report):
        findings = {name: list(filter(_bears_on_the_order, report.hosts[name]["findings"])) for name in names}
        quiet, others = [name for name in names if not findings[name]], [name for name in names if findings[name]]
        for threshold in ORDERED:
            lines = hosts_of[threshold.name]
            for stated, line in _stated_and_found(threshold, terms, has):
                lines[line] += names if stated is None else quiet
                for name in () if stated is None else others:
                    own = [finding for finding in findings[name] if _speaks_of(finding, threshold, stated, line)]
                    worst = min(own, key=lambda each: (severity(each["status"]), "waived" in each), default=None)
                    judged = line._replace(result=_result(worst)) if worst else line
                    lines[judged].append(name)
                    if worst:
                        said.setdefault((threshold.name, judged), sentence(worst["message"], 160))

    def item(name: str) -> Item:
        lines = [(line, hosts, said.get((name, line))) for line, hosts in hosts_of[name].items() if hosts]
        label = LABELS.get(name) or name.removeprefix("expected_").replace("_", " ")
        return Item(label, sorted(lines, key=lambda each: (_RESULTS.index(each[0].result), -len(each[1]))))

    return [item(threshold.name) for threshold in ORDERED]


def unjudged(report: Report, order: list[Item]) -> Iterator[Point]:
    """For the conclusion."""
    if any(host.plan["model_thresholds"] for host in report.run.hosts.values()):
        for model in unmatched_models(report.run):
            yield Point("Not judged", None, f"Thresholds were stated for {model}, but no part is of that model.", [])
    if not any(item.is_stated for item in order):
        yield Point(
            "No order", None, "Nothing was stated for these nodes, so they were not compared with an order.", []
        )
    if lines := [(item.label, hosts) for item in order for line, hosts, _ in item.lines if line.result == "Not judged"]:
        labels, hosts = dict.fromkeys(label for label, _ in lines), {host for _, own in lines for host in own}
        yield Point("Not judged", None, f"Ordered, but not checked: {', '.join(labels)}.", list(hosts))
