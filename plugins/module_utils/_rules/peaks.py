"""The peak power and temperature, and their chart, for every probe that samples a GPU during its load."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._core.metric import Metric, Series
from .._core.panel import ChartPanel
from .._core.telemetry import Sampled


def _peak_power_w(gpu: Sampled, _view: object) -> float | None:
    return gpu["power_w"]["peak"] if gpu["power_w"] else None


def _peak_temperature_c(gpu: Sampled, _view: object) -> float | None:
    return gpu["temperature_c"]["peak"] if gpu["temperature_c"] else None


PEAK_POWER: Metric[Any, Any] = Metric(
    "peak_power_w",
    "Peak power",
    "W",
    better="lower",
    comparable_when=None,
    value=_peak_power_w,
    series=Series("gpu_peak_power_watts", "The highest power draw under load."),
)
PEAK_TEMPERATURE: Metric[Any, Any] = Metric(
    "peak_temperature_c",
    "Peak temperature",
    "°C",
    better="lower",
    comparable_when=None,
    value=_peak_temperature_c,
    series=Series("gpu_peak_temperature_celsius", "The highest temperature under load."),
    column="Peak",
)


def chart_panel(gpu: Sampled, power_limit_w: float | None = None) -> Iterator[ChartPanel]:
    if (series := gpu["series"]) and series["time_s"]:
        # Samples are evenly spaced, so the last one's time is enough to draw them all.
        yield ChartPanel(power_limit_w, series["time_s"][-1], series["power_w"], series["temperature_c"])
