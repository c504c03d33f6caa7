"""Metrics. Outliers, baselines, the CSV files, Prometheus and the page's charts all follow from these declarations."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, cast

from .finding import Status
from .info import GpuInfo
from .record import Bounds, E, P, View
from .threshold import Limits


class Platform(NamedTuple):
    """What gpu_info says of the place where a value was measured."""

    server: str | None
    gpu: GpuInfo | None


class Method(NamedTuple):
    """A condition that the test's options set. Every other condition is the hardware's state.

    A part's own values are compared across any change of state. Across a change of method they are compared only while
    `sort` is the same, and with a wide margin.
    """

    words: str
    sort: str = ""

    def __str__(self) -> str:
        return self.words


class Series(NamedTuple):
    """A metric's name, help text and fixed labels in Prometheus."""

    name: str
    help: str
    labels: tuple[tuple[str, str], ...] = ()


def _same_model(_entry: object, _view: object, _platform: Platform) -> tuple[object, ...]:
    return ()


@dataclass(frozen=True, eq=False)
class Metric(Generic[P, E]):
    key: str
    label: str
    unit: str
    better: Literal["higher", "lower"] = "higher"
    # Gives the conditions of the measurement. Values are compared only within one model and under equal conditions.
    # It returns None for a value that must not be compared. A metric that is never compared has None here.
    comparable_when: Callable[[E, View[P, E], Platform], tuple[object, ...] | None] | None = _same_model
    # The judge saves the result in the entry, where the rules and the report both read it.
    bounds: Callable[[E, View[P, E], Limits], Bounds | None] | None = None
    value: Callable[[E, View[P, E]], float | None] | None = None  # by default the entry's own `key`
    series: Series | None = None  # by default made from the key and the unit
    column: str | None = None  # its heading in the page's table of nodes, if it belongs there
    noise_percent: float = 0  # Sound twins differ by this much, so a smaller difference is never reported.
    guest_noise_percent: float = 0  # From run to run it scatters by this much in a guest, which shares its host.
    mapped_by: str | None = None  # the entry's key that gives its column in a heat map of all nodes
    adds_up: bool = False  # If the probe ran twice, the report gives the sum, and not the worse value.

    def value_in(self, entry: E, view: View[P, E]) -> float | None:
        return self.value(entry, view) if self.value else cast("float | None", entry.get(self.key))

    def values_in(self, view: View[P, E]) -> list[float | None]:
        """One for each of the view's entries."""
        value, key = self.value, self.key
        if value:
            return [value(entry, view) for entry in view.peers]
        return cast("list[float | None]", [entry.get(key) for entry in view.peers])

    def read(self, entry: E, view: View[P, E]) -> Reading | None:
        value = self.value_in(entry, view)
        if value is None:
            return None
        bounds = entry["bounds"].get(self.key) if "bounds" in entry else None
        return (
            Reading(self, value, bounds["warn"], bounds["fail"], bounds["nominal"]) if bounds else Reading(self, value)
        )

    def worded(self, value: float) -> str:
        return f"{value:,.1f} {self.unit}".rstrip()

    def is_worse(self, value: float, than: float) -> bool:
        return value < than if self.better == "higher" else value > than

    def worsened(self, value: float, by: float) -> float:
        return value - by if self.better == "higher" else value + by

    def worst_of(self, values: Iterable[float]) -> float:
        """There must be at least one."""
        return min(values) if self.better == "higher" else max(values)

    def worst_known(self, column: list[float | None]) -> float | None:
        known: list[Any] = [value for value in column if value is not None] if None in column else column
        return self.worst_of(known) if known else None

    def of_two_runs(self, earlier: float | None, later: float) -> float:
        """One figure for a probe that ran twice, so that neither run is hidden."""
        if earlier is None:
            return later
        return earlier + later if self.adds_up else self.worst_of((earlier, later))


class Reading(NamedTuple):
    """One subject's value of a metric, with the bounds that it is held to."""

    metric: Metric[Any, Any]
    value: float
    warn: float | None = None
    fail: float | None = None
    nominal: float | None = None

    @property
    def status(self) -> Status | None:
        """None if there is no bound."""
        if self.fail is not None and self.metric.is_worse(self.value, self.fail):
            return "fail"
        if self.warn is not None and self.metric.is_worse(self.value, self.warn):
            return "warn"
        return None if self.fail is None and self.warn is None else "pass"

    @property
    def crossed(self) -> tuple[Status, float] | None:
        """The status and the bound behind it, if the value warns or fails."""
        status = self.status
        bound = self.fail if status == "fail" else self.warn if status == "warn" else None
        return None if status is None or bound is None else (status, bound)


def floors(*, warn: float | None = None, fail: float | None = None, nominal: float | None = None) -> Bounds:
    """Bounds for a metric whose higher values are better. A floor that can never take effect is left out."""
    return {"warn": warn if (warn or 0) > (fail or 0) else None, "fail": fail or None, "nominal": nominal}
