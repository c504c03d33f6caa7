"""What the page shows of a GPU under full load."""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.panel import Fact, Panel
from ..._core.units import format_bytes, format_duration, plural, with_unit
from ..._judging.peaks import course_panel
from .record import StressGpu, StressParameters, StressView

_NOT_A_SLOWDOWN = ("idle", "application_clocks", "display_clocks")


def describe(parameters: StressParameters) -> str:
    rests = f", with rests of {format_duration(rest_s)}" if (rest_s := parameters["rest_s"]) else ""
    return f"{format_duration(parameters['duration_s'])} of {', '.join(parameters['precisions']).upper()}{rests}"


def panels(gpu: StressGpu, _view: StressView) -> Iterator[Panel]:
    yield Fact("Least thermal margin", with_unit(gpu["least_margin_c"], "°C"))
    if shares := gpu["throttled_percent"]:
        held = [
            f"{why.replace('_', ' ')} {share:.0f}%"
            for why, share in shares.items()
            if share and why not in _NOT_A_SLOWDOWN
        ]
        yield Fact("Clocks held by", ", ".join(held) or "nothing")
    if (memory := gpu["hot_memory"]) and (vote := gpu["hot_vote"]):
        tested = f"{format_bytes(memory['tested_bytes'])} {memory['passes']:.0f} times"
        yield Fact(
            "Checked while hot", f"{tested}; {vote['sms_reached']} SMs in {plural(vote['rounds'] or 0, 'round')}"
        )
    yield from course_panel(gpu, gpu["power_limit_w"])
