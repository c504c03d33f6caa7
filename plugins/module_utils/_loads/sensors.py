"""Reads a GPU's power, temperatures and clocks while it multiplies matrices, and summarises the samples.

The worker adds the key `precision` to each sample. It names the precision that was running, or is None in a rest.
"""

from __future__ import annotations

from .._core.untyped import Json
from .._hardware.device import CLOCK_EVENTS, Device
from .._worker import sampler
from .record import SensorSummary

_MIN_SAMPLES_FOR_A_CLOCK = 5
_MAX_SAMPLES, _SHORTEST_INTERVAL_S, _LONGEST_INTERVAL_S = 2000, 0.1, 2.0


def interval_s(duration_s: float) -> float:
    """Return the time between two samples of a load that lasts this long."""
    return min(max(duration_s / _MAX_SAMPLES, _SHORTEST_INTERVAL_S), _LONGEST_INTERVAL_S)


def sample(device: Device) -> Json:
    now = device.power_and_temperature()
    return {
        **now,
        **device.clocks(),
        "memory_temperature_c": device.memory_temperature_c(),
        "margin_c": device.slowdown_margin_c(now["temperature_c"]),
        "events": device.clock_events(),
    }


def throttled_percent(events: list[list[str] | None]) -> dict[str, float] | None:
    """Return, for each reason for a low clock, the percentage of the samples that give that reason.

    "hardware_slowdown" counts only in two samples in a row, because NVML also reports it briefly when a clock changes.
    """
    known = [names for names in events if names is not None]
    if not known:
        return None
    lasting = [
        {name for name in now if name != "hardware_slowdown" or name in before or name in after}
        for before, now, after in zip([[], *known], known, [*known[1:], []])
    ]
    shares = {name: sum(name in names for names in lasting) / len(lasting) for name in CLOCK_EVENTS}
    return {name: round(100 * share, 2) for name, share in shares.items()}


def too_hot(samples: list[Json]) -> bool:
    """Return whether the GPU reached its slowdown temperature in any of the last three samples."""
    return any(margin <= 0 for margin in sampler.known_values(samples[-3:], "margin_c"))


def mean_clock_mhz(samples: list[Json], precision: str) -> float | None:
    """Return the mean SM clock while this precision ran, or None if there are too few samples."""
    matching = [each for each in samples if each["precision"] == precision]
    return sampler.mean(matching, "sm_mhz") if len(matching) >= _MIN_SAMPLES_FOR_A_CLOCK else None


def summary(idle: Json, samples: list[Json]) -> SensorSummary:
    """Summarise the sensor samples. Those taken during rests count only in `series` and `least_margin_c`."""
    loaded = [each for each in samples if each["precision"]]
    return {
        "power_w": sampler.summarise_reading(idle, loaded, "power_w"),
        "temperature_c": sampler.summarise_reading(idle, loaded, "temperature_c"),
        "memory_temperature_c": sampler.summarise_reading(idle, loaded, "memory_temperature_c"),
        "sm_mhz": sampler.summarise_reading(idle, loaded, "sm_mhz"),
        "least_margin_c": min(sampler.known_values(samples, "margin_c"), default=None),
        "throttled_percent": throttled_percent([each["events"] for each in loaded]),
        "series": sampler.series(samples, "power_w", "temperature_c", "sm_mhz", "memory_mhz", "memory_temperature_c"),
    }
