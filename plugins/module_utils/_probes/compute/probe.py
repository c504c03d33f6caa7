"""The compute probe: every SM (multiprocessor) of a GPU does the same work, and one whose result differs is faulty."""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Mapping

from ..._core.input import BadInput, as_list, parse_choice, parse_integer, parse_list, shown
from ..._core.probe import Execution, Judging, MigRules, Options, Probe, Retest, Scope
from ..._core.probe_context import Measurements
from ..._core.units import plural
from ..._core.untyped import Json
from ..._vote.record import L2_CACHE, LABELS, Drill
from . import record, rules
from .record import ComputeGpu, ComputeParameters
from .worker import compare_sms

ARGUMENTS: Json = {
    "rounds": {"type": "int", "default": 40},
    "units": {"type": "list", "elements": "str", "default": ["all"]},
    "seed": {"type": "int"},
    "inject": {"type": "raw"},  # one {sm, unit}, or a list of them
}
_MAX_INJECTED = 32


def _parse_units(given: object) -> list[str]:
    named = {parse_choice(name, "unit", ["all", *LABELS]) for name in parse_list(given) or ["all"]}
    return [unit for unit in LABELS if named & {unit, "all"}]


def _parse_drill(entry: object) -> tuple[int | None, str]:
    if isinstance(entry, Mapping) and "unit" in entry:
        unit = parse_choice(entry["unit"], "unit", LABELS)
        keys = {key for key, value in entry.items() if value is not None}
        if unit == L2_CACHE and keys == {"unit"}:
            return None, unit
        if unit != L2_CACHE and keys == {"sm", "unit"}:
            return parse_integer(entry["sm"], "inject's sm", most=9999), unit
    raise BadInput(
        f"inject has {shown(entry)}; each entry is like {{sm: 87, unit: fp32}}, "
        f"or {{unit: {L2_CACHE}}}, which belongs to no SM."
    )


def _parse_inject(given: object, units: list[str], rounds: int) -> list[Drill]:
    entries = as_list(given or None)
    if len(entries) > _MAX_INJECTED:
        raise BadInput(f"inject has {len(entries)} entries; the most is {_MAX_INJECTED}.")
    faults = set(map(_parse_drill, entries))
    for unit, count in Counter(unit for _sm, unit in faults).items():
        if unit not in units:
            raise BadInput(f"inject names the unit {unit}, which units leaves out.")
        if count > rounds:
            raise BadInput(f"inject names {count} SMs for the unit {unit}. They take turns, so give that many rounds.")
    return [{"sm": sm, "unit": unit} for sm, unit in sorted(faults, key=lambda fault: (fault[0] or 0, fault[1]))]


def parse(options: Json) -> ComputeParameters:
    rounds, units = parse_integer(options["rounds"], "rounds", 1, 1_000_000), _parse_units(options["units"])
    inject = _parse_inject(options["inject"], units, rounds)
    return {
        "rounds": rounds,
        "units": units,
        "seed": secrets.randbits(32) if options["seed"] is None else parse_integer(options["seed"], "seed"),
        "inject": inject,
        "drill": bool(inject),
    }


def covers(newer: ComputeParameters, older: ComputeParameters) -> bool:
    return newer["rounds"] >= older["rounds"] and set(newer["units"]) >= set(older["units"])


# The seconds that one round of the test takes on a GPU that is slow at FP64. An H100 takes a sixth of that.
_ROUND_S = 0.02


def describe(parameters: ComputeParameters) -> str:
    words = f"{plural(parameters['rounds'], 'round')}, seed {parameters['seed']}"
    return f"{words}, drill" if parameters["drill"] else words


COMPUTE: Probe[ComputeParameters] = Probe(
    name="compute",
    module="gpu_compute",
    loads=True,
    options=Options(
        arguments=ARGUMENTS,
        parse=parse,
        levels={"prolog": {"rounds": 20}, "quick": {}, "standard": {}, "soak": {"rounds": 4000}},
        describe=describe,
    ),
    execution=Execution(
        measure=lambda context: Measurements({"gpu": context.load(compare_sms, record.of_the_parent)}),
        work_s=lambda parameters: parameters["rounds"] * _ROUND_S,
        libraries=("nvml", "cupy", "nvrtc"),
        worker_kind="kept",
    ),
    judging=Judging(
        scopes=(Scope("gpu", ComputeGpu, rules.judge, record.METRICS, record.panels, mig=MigRules(rules.judge)),),
        thresholds=(record.SLOW_WARN, record.SLOW_FAIL),
        needs_kernel_log=True,
    ),
    retest=Retest(covers=covers),
)
