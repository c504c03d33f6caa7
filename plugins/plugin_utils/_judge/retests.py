"""What to run to clear a failure."""

from __future__ import annotations

import contextlib
import json
from typing import Any

from ...module_utils._core.input import BadInput
from ...module_utils._core.probe import Probe
from ...module_utils._core.units import GIB, KIB, MIB
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from .._runs.past import Fault
from .._state.faults import covers


def _as_option(name: str, parameters: Json) -> object:
    if size := parameters.get(f"{name}_bytes"):
        factor, unit = next(each for each in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB"), (1, "B")) if not size % each[0])
        return f"{size // factor}{unit}"
    for suffix, unit in (("percent", "%"), ("s", "s")):
        if value := parameters.get(f"{name}_{suffix}"):
            return f"{value!r}".removesuffix(".0") + unit
    return parameters.get(name)


def options_for(probe: Probe[Any], parameters: Json) -> Json:
    """The fewest options that test just as hard as these parameters. For a probe that loads.

    They must do so both in its module and at the default level, whose own options take the place of the defaults.
    """
    options = {name: value for name in probe.arguments if (value := _as_option(name, parameters)) is not None}
    for name in reversed(list(options := probe.shorten_options(options))):
        fewer = {key: value for key, value in options.items() if key != name}
        with contextlib.suppress(BadInput):
            without = probe.parameters(fewer)
            at_the_level = probe.parameters({**probe.levels.get("standard", {}), **fewer})
            is_as_hard = probe.covers(without, parameters) and probe.covers(at_the_level, parameters)
            if is_as_hard and probe.covers(parameters, without):
                options = fewer
    return options


def _how(probe: Probe[Any], parameters: Json | None) -> str:
    if not probe.loads:
        return probe.name
    options = options_for(probe, parameters) if parameters else {}
    given = f"gpu_validate_options: {json.dumps({probe.name: options})}" if options else "its default options"
    if probe.spans_nodes:
        return f"{probe.name} (gpu_validate_internode=true, beside the same partners, with {given})"
    # The soak level's durations are the user's, and the prolog level is a scheduler's, so they are never named.
    levels = (level for level in probe.levels if level not in ("soak", "prolog"))
    level = next(
        (each for each in levels if covers(probe.name, probe.parameters(probe.levels[each]), parameters)), None
    )
    if level:
        return f"{probe.name} (as gpu_validate_level={level} runs it" + (f", or with {given})" if options else ")")
    return f"{probe.name} (with {given})"


def what_must_pass(faults: list[Fault]) -> str:
    """Such as "stress (as gpu_validate_level=standard runs it)"."""
    probes = ((str(fault["probe"]), fault["parameters"]) for fault in faults)
    return " and ".join(dict.fromkeys(_how(PROBES[name], own) if name in PROBES else name for name, own in probes))
