"""The compute probe: all multiprocessors do the same work in every unit, and one that differs is named.

The compute probe's options.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Iterator, Mapping

from ..._core.input import BadInput, parse_choice, parse_integer, parse_list, shown
from ..._core.panel import Fact, Panel
from ..._core.probe import Probe, Scope
from ..._core.probe_context import Measurements
from ..._core.units import plural
from ..._core.untyped import Json
from ..._vote.record import LABELS, Drill
from . import rules
from .record import ComputeGpu, ComputeParameters, ComputeView
from .worker import hold_the_vote

ARGUMENTS: Json = {
    "rounds": {"type": "int", "default": 40},
    "units": {"type": "list", "elements": "str", "default": ["all"]},
    "seed": {"type": "int"},
    "inject": {"type": "raw"},  # one entry, or a list
}
_MOST_DRILLS = 32


def _units(given: object) -> list[str]:
    named = {parse_choice(name, "unit", ["all", *LABELS]) for name in parse_list(given) or ["all"]}
    return [unit for unit in LABELS if named & {unit, "all"}]


def _drills(given: object, units: list[str], rounds: int) -> list[Drill]:
    entries = given if isinstance(given, (list, tuple)) else [given] if given else []
    if len(entries) > _MOST_DRILLS:
        raise BadInput(f"inject has {len(entries)} entries; the most is {_MOST_DRILLS}.")
    drills = set()
    for entry in entries:
        if not isinstance(entry, Mapping) or set(entry) != {"sm", "unit"}:
            raise BadInput(f"inject has {shown(entry)}; each entry is like {{sm: 87, unit: fp32}}.")
        drills.add((parse_integer(entry["sm"], "inject's sm", most=9999), parse_choice(entry["unit"], "unit", LABELS)))
    for unit, count in Counter(unit for _sm, unit in drills).items():
        if unit not in units:
            raise BadInput(f"inject names the unit {unit}, which units leaves out.")
        if count > rounds:
            raise BadInput(f"inject names {count} SMs for the unit {unit}. They take turns, so give that many rounds.")
    return [{"sm": sm, "unit": unit} for sm, unit in sorted(drills)]


def parse(options: Json) -> ComputeParameters:
    rounds, units = parse_integer(options["rounds"], "rounds", 1, 1_000_000), _units(options["units"])
    inject = _drills(options["inject"], units, rounds)
    return {
        "rounds": rounds,
        "units": units,
        "seed": secrets.randbits(32) if options["seed"] is None else parse_integer(options["seed"], "seed"),
        "inject": inject,
        "drill": bool(inject),
    }


def covers(newer: ComputeParameters, older: ComputeParameters) -> bool:
    return newer["rounds"] >= older["rounds"] and set(newer["units"]) >= set(older["units"])


_ROUND_S = 0.02  # on a card with few FP64 units; an H100 takes a sixth of that


def _describe(parameters: ComputeParameters) -> str:
    return f"{plural(parameters['rounds'], 'round')}, seed {parameters['seed']}" + ", drill" * parameters["drill"]


def _panels(gpu: ComputeGpu, _view: ComputeView) -> Iterator[Panel]:
    if gpu["rounds"]:
        units = len(gpu["units"] or ()) - len(gpu["emulated_units"] or ())
        yield Fact("SMs that voted", f"{gpu['sms_reached']} of {gpu['sm_count']}, in {plural(units, 'unit')}")


COMPUTE: Probe[ComputeParameters] = Probe(
    name="compute",
    module="gpu_compute",
    levels={"prolog": {"rounds": 20}, "quick": {}, "standard": {}, "soak": {"rounds": 4000}},
    loads=True,
    process="kept",
    libraries=("nvml", "cupy", "nvrtc"),
    arguments=ARGUMENTS,
    parse=parse,
    describe=_describe,
    work_s=lambda parameters: parameters["rounds"] * _ROUND_S,
    covers=covers,
    measure=lambda context: Measurements({"gpu": context.load(lambda gpu: context.task(hold_the_vote, gpu))}),
    thresholds=(rules.SLOW_WARN, rules.SLOW_FAIL),
    scopes=(Scope("gpu", ComputeGpu, rules.judge, (rules.WRONG_SMS, rules.SLOWNESS), _panels),),
    needs_kernel_log=True,
)
