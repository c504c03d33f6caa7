"""A whole probe, about ports. A test copies this folder into a copy of the collection, next to the real probes."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._core.entries import part_entry
from ..._core.finding import Check, Finding
from ..._core.metric import Metric, floors
from ..._core.probe import EVERY_LEVEL, Execution, Judging, Options, Probe, Retest, Scope
from ..._core.probe_context import Measurements, ProbeContext
from ..._core.record import PartEntry, View
from ..._core.repair import NO_REPAIR
from ..._core.threshold import Limits, Threshold, gigabytes_a_second


class ToyPort(PartEntry):
    toy_rate_gbs: float | None


MIN_RATE: Threshold[float] = Threshold("min_toy_gbs", gigabytes_a_second, 10, "A toy port's rate.")
SLOW = Check(
    "toy.slow",
    "fail: a toy port is slow",
    "Toys must be quick.",
    "Wind it up.",
    repair=NO_REPAIR,
    thresholds=(MIN_RATE,),
)
RATE: Metric[Any, ToyPort] = Metric(
    "toy_rate_gbs", "Toy rate", "GB/s", bounds=lambda _port, _view, limits: floors(fail=limits[MIN_RATE])
)


def measure(context: ProbeContext[Any]) -> Measurements:
    ports = sorted(Path(context.settings.host_root, "sys/class/toy").glob("*"))
    return Measurements(
        {
            "port": [
                {**part_entry(f"{port.name}/1", "Toy NIC"), "toy_rate_gbs": float(port.read_text())} for port in ports
            ]
        }
    )


def judge(port: ToyPort, view: View[Any, ToyPort], _limits: Limits) -> Iterator[Finding]:
    if (rate := RATE.read(port, view)) and rate.status == "fail":
        yield SLOW.fail(f"The port runs at {rate.value:g} GB/s.", measured=rate.value, limit=rate.fail)


TOY: Probe[Any] = Probe(
    name="toy",
    loads=False,
    options=Options(
        arguments={},
        parse=lambda _options: {},
        levels=EVERY_LEVEL,
    ),
    execution=Execution(
        measure=measure,
        work_s=lambda _parameters: 0.1,
    ),
    judging=Judging(
        scopes=(Scope("port", ToyPort, judge, (RATE,)),),
        thresholds=(MIN_RATE,),
    ),
    retest=Retest(covers=lambda _newer, _older: True),
)
