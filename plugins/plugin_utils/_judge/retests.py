"""Tells the user which test to run, and with which options, to clear a failure."""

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

# Never suggest these levels for a retest: the user sets the durations of soak, and prolog is meant for Slurm's prolog.
_LEVELS_NOT_SUGGESTED = ("soak", "prolog")
_SIZE_UNITS = ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB"), (1, "B"))


def what_must_pass(faults: list[Fault]) -> str:
    """Describe the retests for these faults, as in "stress (as gpu_validate_level=standard runs it)"."""
    retests = (_describe_retest(str(fault["probe"]), fault["parameters"]) for fault in faults)
    return " and ".join(dict.fromkeys(retests))


def _describe_retest(name: str, parameters: Json | None) -> str:
    probe = PROBES.get(name)
    if not (probe and probe.loads):
        return name
    options = options_for(probe, parameters) if parameters else {}
    given = f"gpu_validate_options: {json.dumps({name: options})}" if options else "its default options"
    if probe.spans_nodes:
        return f"{name} (gpu_validate_internode=true, beside the same partners, with {given})"
    for level, level_options in probe.options.levels.items():
        if level not in _LEVELS_NOT_SUGGESTED and covers(name, probe.parameters(level_options), parameters):
            alternative = f", or with {given}" if options else ""
            return f"{name} (as gpu_validate_level={level} runs it{alternative})"
    return f"{name} (with {given})"


def options_for(probe: Probe[Any], parameters: Json) -> Json:
    """Return the fewest options with which a load probe tests exactly as hard as it did with these parameters.

    The options must give that test both when passed to the probe's module, and when added to the level `standard`,
    which sets some options itself.
    """
    options = _all_options(probe, parameters)
    for name in reversed(list(options)):
        fewer = {key: value for key, value in options.items() if key != name}
        with contextlib.suppress(BadInput):
            in_module = probe.parameters(fewer)
            at_level = probe.parameters({**probe.options.levels.get("standard", {}), **fewer})
            is_as_hard = probe.retest.covers(in_module, parameters) and probe.retest.covers(at_level, parameters)
            if is_as_hard and probe.retest.covers(parameters, in_module):  # The retest should not be harder, either.
                options = fewer
    return options


def options_to_cover(probe: Probe[Any], planned: Json, failed_with: list[Json]) -> Json:
    """Return the fewest options to add to the `planned` ones, for a test as hard as each of the tests that failed.

    `failed_with` has those tests' parameters. If no one test can match them all, the earlier ones are matched.
    """
    added: Json = {}
    matched: list[Json] = []

    def is_enough(options: Json, parameters: Json) -> bool:
        try:
            retest = probe.parameters(planned | options)
        except BadInput:
            return False
        return all(probe.retest.covers(retest, each) for each in (*matched, parameters))

    for parameters in failed_with:
        if not is_enough(added, parameters):
            # A planned option, such as a short duration, may have to go back to its default, which None stands for.
            options = dict.fromkeys(probe.options.arguments) | _all_options(probe, parameters)
            if not is_enough(options, parameters):
                continue
            for name in reversed(list(options)):
                fewer = {key: value for key, value in options.items() if key != name}
                if is_enough(fewer, parameters):
                    options = fewer
            added = options
        matched.append(parameters)
    return added


def _all_options(probe: Probe[Any], parameters: Json) -> Json:
    values = {name: _option_value(name, parameters) for name in probe.options.arguments}
    return probe.options.shorten({name: value for name, value in values.items() if value is not None})


def _option_value(name: str, parameters: Json) -> object:
    """Turn a parsed parameter back into the option that a user would write, such as `size_bytes` into "2GiB"."""
    if size := parameters.get(f"{name}_bytes"):
        factor, unit = next((factor, unit) for factor, unit in _SIZE_UNITS if size % factor == 0)
        return f"{size // factor}{unit}"
    for suffix, unit in (("percent", "%"), ("s", "s")):
        if value := parameters.get(f"{name}_{suffix}"):
            return f"{value!r}".removesuffix(".0") + unit
    return parameters.get(name)
