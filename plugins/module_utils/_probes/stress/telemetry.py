"""What is read from the card during the stress test, and its summary."""

from __future__ import annotations

from ..._core.untyped import Json
from ..._hardware.nvml import readings
from ..._hardware.nvml.device import Device
from ..._worker import sampler
from .record import StressMeasurements

_FEWEST_FOR_A_CLOCK = 5


def sample(device: Device) -> Json:
    now = readings.power_and_temperature(device)
    return {
        **now,
        **readings.clocks(device),
        "memory_temperature_c": device.field("MEMORY_TEMP") or None,
        "margin_c": readings.slowdown_margin_c(device, now["temperature_c"]),
        "events": readings.clock_events(device),
    }


def throttled_percent(events: list[list[str] | None]) -> dict[str, float] | None:
    """Each reason's share of the samples. A hardware slowdown in one sample alone is only a clock change."""
    known = [names for names in events if names is not None]
    if not known:
        return None
    lasting = [
        {name for name in now if name != "hardware_slowdown" or name in before or name in after}
        for before, now, after in zip([[], *known], known, [*known[1:], []])
    ]
    shares = {name: sum(name in names for names in lasting) / len(lasting) for name in readings.CLOCK_EVENTS}
    return {name: round(100 * share, 2) for name, share in shares.items()}


def too_hot(samples: list[Json]) -> bool:
    return any(margin <= 0 for margin in sampler.known_values(samples[-3:], "margin_c"))


def clock_during(samples: list[Json], precision: str) -> float | None:
    own = [each for each in samples if each["precision"] == precision]
    return sampler.mean(own, "sm_mhz") if len(own) >= _FEWEST_FOR_A_CLOCK else None


def summary(idle: Json, samples: list[Json]) -> StressMeasurements:
    """Only the series shows the rests."""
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
