"""Every threshold, metric and check that the probes and the shared rules declare, looked up by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._core.finding import CHECKS, Check
from .._core.input import BadInput, is_unset, parse_choice
from .._core.metric import Metric
from .._core.settings import Settings
from .._core.subject import Kind
from .._core.threshold import Threshold
from .._core.untyped import Json
from .._rules import (
    controller_checks,
    expectations,
    host_errors,
    ports,
    shared_rules,
    xids,
)
from .catalog import PROBES

_SHARED_THRESHOLDS = [
    each
    for rules in (
        expectations,
        shared_rules,
        xids,
        host_errors,
        ports,
        controller_checks,
    )
    for each in vars(rules).values()
    if isinstance(each, Threshold)
]
THRESHOLDS: dict[str, Threshold[Any]] = {
    each.name: each
    for each in (*_SHARED_THRESHOLDS, *(own for probe in PROBES.values() for own in probe.judging.thresholds))
}
METRICS: dict[tuple[Kind, str], Metric[Any, Any]] = {
    (scope.kind, metric.key): metric
    for probe in PROBES.values()
    for scope in probe.judging.scopes
    for metric in scope.metrics
}


def all_checks() -> dict[str, Check]:
    """Return every check. Use this and not CHECKS, which is only complete once this file's imports have run."""
    return CHECKS


def parse_thresholds(given: Mapping[str, object] | None) -> Json:
    """Return the thresholds under their proper names and types. An empty value becomes None, meaning the default."""
    parsed: Json = {}
    for key, value in (given or {}).items():
        name = parse_choice(key, "threshold", THRESHOLDS)
        if name in parsed:
            raise BadInput(f"The threshold {name} is given twice.")
        parsed[name] = None if is_unset(value) else THRESHOLDS[name].parse(value, name)
    return parsed


def parse_settings(options: Json) -> Settings:
    return Settings.parse(options, parse_thresholds(options.get("thresholds")))
