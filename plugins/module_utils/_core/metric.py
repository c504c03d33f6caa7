"""How a probe declares a metric, such as a bandwidth.

Outlier detection, baselines, the CSV files, Prometheus and the report's charts all work from these declarations.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, cast

from .finding import Status
from .info import GpuInfo
from .record import Bounds, E, P, View
from .threshold import Limits


class Platform(NamedTuple):
    """The server model and the GPU on which a value was measured."""

    server: str | None
    gpu: GpuInfo | None


class Method(NamedTuple):
    """A test option that affects a measured value, such as the size of a copy.

    `Metric.comparable_when` returns these among its conditions. Its other conditions, such as a link's width, describe
    the hardware. A part is compared with its own earlier values even if those hardware conditions have changed. If a
    method has changed, the part is compared only if the method's `sort` is the same, and a larger difference is
    allowed.
    """

    words: str  # such as "64 MiB"
    sort: str = ""  # The method's category. Methods in one category give roughly the same values.

    def __str__(self) -> str:
        return self.words


class Series(NamedTuple):
    """A metric's name, help text and fixed labels in Prometheus."""

    name: str
    help: str
    labels: tuple[tuple[str, str], ...] = ()


def _no_conditions(_entry: object, _view: object, _platform: Platform) -> tuple[object, ...]:
    return ()


@dataclass(frozen=True, eq=False)
class Metric(Generic[P, E]):
    """A number that a probe measures for each subject, and how that number is judged, compared and shown."""

    key: str
    label: str
    unit: str
    better: Literal["higher", "lower"] = "higher"
    # Returns the conditions of the measurement, such as the power limit, or None for a value that must not be compared.
    # Two parts are compared only if their models and conditions are equal. Set this field itself to None if the metric
    # is never compared.
    comparable_when: Callable[[E, View[P, E], Platform], tuple[object, ...] | None] | None = _no_conditions
    # Returns the limits for a warning and a failure. They are saved in the entry, for the rules and the report.
    bounds: Callable[[E, View[P, E], Limits], Bounds | None] | None = None
    value: Callable[[E, View[P, E]], float | None] | None = None  # Computes the value. By default it is `entry[key]`.
    series: Series | None = None  # The metric's name and help text in Prometheus. By default they are generated.
    column: str | None = None  # the heading of the metric's column in the report's table of nodes, if it has one
    # Healthy parts of one model differ by this much, so a smaller difference is never reported.
    noise_percent: float = 0
    # In a virtual machine, which shares its host, the value varies by this much from run to run.
    guest_noise_percent: float = 0
    # If set, the report draws a heat map with a row for each node. This key of the entry, such as "rail", says which
    # column a value goes in.
    mapped_by: str | None = None
    adds_up: bool = False  # If the probe ran twice, the report shows the sum of both values, and not the worse value.

    def value_in(self, entry: E, view: View[P, E]) -> float | None:
        return self.value(entry, view) if self.value else cast("float | None", entry.get(self.key))

    def values_in(self, view: View[P, E]) -> list[float | None]:
        """Return the metric's value for each of the view's entries."""
        value, key = self.value, self.key
        if value:
            return [value(entry, view) for entry in view.peers]
        return cast("list[float | None]", [entry.get(key) for entry in view.peers])

    def read(self, entry: E, view: View[P, E]) -> Reading | None:
        """Return the entry's value with its bounds, or None if the metric was not measured."""
        value = self.value_in(entry, view)
        if value is None:
            return None
        bounds = entry["bounds"].get(self.key) if "bounds" in entry else None
        if not bounds:
            return Reading(self, value)
        return Reading(self, value, bounds["warn"], bounds["fail"], bounds["nominal"])

    def worded(self, value: float) -> str:
        return f"{value:,.1f} {self.unit}".rstrip()

    def is_worse(self, value: float, than: float) -> bool:
        return value < than if self.better == "higher" else value > than

    def worsened(self, value: float, by: float) -> float:
        return value - by if self.better == "higher" else value + by

    def worst_of(self, values: Iterable[float]) -> float:
        """Return the worst of the values. There must be at least one."""
        return min(values) if self.better == "higher" else max(values)

    def worst_known(self, column: list[float | None]) -> float | None:
        known: list[Any] = [value for value in column if value is not None] if None in column else column
        return self.worst_of(known) if known else None

    def of_two_runs(self, earlier: float | None, later: float) -> float:
        """Combine the values of a probe that ran twice, so that a good second run does not hide a bad first run."""
        if earlier is None:
            return later
        return earlier + later if self.adds_up else self.worst_of((earlier, later))


class Reading(NamedTuple):
    """One subject's value of a metric, with the bounds at which the value warns and fails."""

    metric: Metric[Any, Any]
    value: float
    warn: float | None = None
    fail: float | None = None
    nominal: float | None = None

    @property
    def status(self) -> Status | None:
        """The value's status, or None if the metric has no bounds."""
        if self.fail is not None and self.metric.is_worse(self.value, self.fail):
            return "fail"
        if self.warn is not None and self.metric.is_worse(self.value, self.warn):
            return "warn"
        return None if self.fail is None and self.warn is None else "pass"

    @property
    def crossed(self) -> tuple[Status, float] | None:
        """The status and the bound that was crossed, or None if the value neither warns nor fails."""
        status = self.status
        if status == "fail" and self.fail is not None:
            return status, self.fail
        if status == "warn" and self.warn is not None:
            return status, self.warn
        return None


def warning_first(bounds: Bounds) -> Bounds:
    """For floors that have met no real MIG instance or AMD card: what would fail warns, and only half of it fails."""
    fail = bounds["fail"] or 0
    return floors(warn=max(bounds["warn"] or 0, fail), fail=fail / 2, nominal=bounds["nominal"])


def floors(*, warn: float | None = None, fail: float | None = None, nominal: float | None = None) -> Bounds:
    """Return the bounds for a metric where higher is better.

    A limit of 0 means no limit. `warn` is dropped unless it is above `fail`.
    """
    return {"warn": warn if (warn or 0) > (fail or 0) else None, "fail": fail or None, "nominal": nominal}
