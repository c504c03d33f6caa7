"""The thresholds that were set, and the bounds that the rules saved in the records."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ....module_utils._core.record import Bounds
from ....module_utils._core.subject import Kind
from ....module_utils._probes.declarations import METRICS, THRESHOLDS
from ..._state.thresholds import thresholds_in_force
from ..report import Report
from .wording import hosts_by_value, value_in_words


class Setting(NamedTuple):
    name: str
    value: str
    model: str | None
    default: str | None
    hosts: list[str]


class Floor(NamedTuple):
    label: str
    unit: str
    warn: str | None
    fail: str | None


def settings_of(report: Report) -> list[Setting]:
    """Without those that state the order."""
    hosts = report.run.hosts
    found: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    policies = (
        (name, (thresholds_in_force(hosts[name]), hosts[name].plan["model_thresholds"])) for name in report.hosts
    )
    for (general, by_model), names in hosts_by_value(policies):
        for model, thresholds in (("", general), *by_model.items()):
            for key, value in thresholds.items():
                if value is not None and not key.startswith("expected_"):
                    found[key, model, ", ".join(value) if isinstance(value, list) else value_in_words(value)] += names
    defaults = {name: value_in_words(each.default) for name, each in THRESHOLDS.items() if each.default is not None}
    return [
        Setting(key, value, model or None, defaults.get(key), found[key, model, value])
        for key, model, value in sorted(found)
    ]


def _span(values: set[float | None]) -> str | None:
    if not (known := [value for value in values if value is not None]):
        return None
    ends = (f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in (min(known), max(known)))
    return "\N{EN DASH}".join(dict.fromkeys(ends))


def _saved_bounds(report: Report) -> dict[tuple[Kind, str | None], list[dict[str, Bounds]]]:
    """By kind of subject and model. Of a sheet's entries that have the same bounds, only one is looked at."""
    found: dict[tuple[Kind, str | None], list[dict[str, Bounds]]] = defaultdict(list)
    for sheet in (sheet for name in report.hosts for sheet in report.fleet.measured[name].tables if any(sheet.bounds)):
        tested = [(place, entry["name"]) for place, entry in enumerate(sheet.view.peers) if entry["tested"]]
        if len(sheet.bounds) == 1:
            tested = [(0, model) for model in {model for _place, model in tested}]
        for place, model in tested:
            own = found[sheet.scope.kind, model]
            if not own or own[-1] != sheet.bounds[place]:
                own.append(sheet.bounds[place])
    return found


def _floors(kind: Kind, saved: list[dict[str, Bounds]]) -> Iterator[Floor]:
    for (its_kind, key), metric in METRICS.items():
        if its_kind == kind and metric.bounds:
            own = [each[key] for each in saved if key in each]
            warn, fail = _span({each["warn"] for each in own}), _span({each["fail"] for each in own})
            if warn or fail:
                yield Floor(metric.label + (", at most" if metric.better == "lower" else ""), metric.unit, warn, fail)


def floors_of(report: Report) -> list[tuple[str, list[Floor]]]:
    """By the model of a GPU, a link, a port or a group."""
    by_model: dict[str, list[Floor]] = defaultdict(list)
    for (kind, model), saved in _saved_bounds(report).items():
        by_model[f"Ports of {model}" if kind == "port" else model or kind] += list(_floors(kind, saved))
    return [(model, floors) for model, floors in by_model.items() if floors]
