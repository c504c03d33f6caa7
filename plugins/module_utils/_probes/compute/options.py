"""The compute probe's options."""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Mapping

from ..._core.input import BadInput, parse_choice, parse_integer, parse_list, shown
from ..._core.untyped import Json
from ..._vote.names import LABELS
from ..._vote.record import Drill
from .record import ComputeParameters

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
