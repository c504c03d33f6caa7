"""Tells the user which test to run, and with which options, to clear a failure."""

from __future__ import annotations

import contextlib
import json
from typing import Any

from ...module_utils._core.commands import NOT_SAVED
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
    return " and ".join(dict.fromkeys(map(_describe_retest, faults)))


def _would_clear(probe: Probe[Any], retest: Json, failed_with: Json | None, check: str) -> bool:
    """Return whether a test with the parameters `retest` could find the failure of this check again."""
    # An option that is never saved, such as the site's command, comes from the inventory.
    with_secrets = {**retest, **{key: value for key, value in (failed_with or {}).items() if value == NOT_SAVED}}
    return covers(probe.name, retest, failed_with) and probe.retest.applies_check(with_secrets, failed_with, check)


def _describe_retest(fault: Fault) -> str:
    name, parameters, check = str(fault["probe"]), fault["parameters"], fault["finding"]["check"]
    probe = PROBES.get(name)
    if not (probe and probe.loads):
        return name
    options = options_for(probe, parameters, check) if parameters else {}
    given = f"gpu_validate_options: {json.dumps({name: options})}" if options else "its default options"
    if probe.spans_nodes:
        return f"{name} (gpu_validate_internode=true, beside the same partners, with {given})"
    for option, variable in probe.options.variables.items():
        if parameters and not probe.retest.applies_check(parameters | {option: None}, parameters, check):
            return f"{name} (with {variable} set, and {given})"
    for level, level_options in probe.options.levels.items():
        if level not in _LEVELS_NOT_SUGGESTED and _would_clear(
            probe, probe.parameters(level_options), parameters, check
        ):
            alternative = f", or with {given}" if options else ""
            return f"{name} (as gpu_validate_level={level} runs it{alternative})"
    return f"{name} (with {given})"


def options_for(probe: Probe[Any], parameters: Json, check: str = "") -> Json:
    """Return the fewest options with which a load probe tests exactly as hard as it did with these parameters.

    The options must give that test both when passed to the probe's module, and when added to the level `standard`,
    which sets some options itself. With `check`, they also keep what a retest of that check needs, such as its seed.
    """
    options = _all_options(probe, parameters)
    for name in reversed(list(options)):
        fewer = {key: value for key, value in options.items() if key != name}
        with contextlib.suppress(BadInput):
            in_module = probe.parameters(fewer)
            at_level = probe.parameters({**probe.options.levels.get("standard", {}), **fewer})
            is_as_hard = all(_would_clear(probe, each, parameters, check) for each in (in_module, at_level))
            if is_as_hard and probe.retest.covers(parameters, in_module):  # The retest should not be harder, either.
                options = fewer
    return options


def options_to_cover(probe: Probe[Any], planned: Json, failed_with: list[tuple[Json, str]]) -> Json:
    """Return the fewest options to add to the `planned` ones, for a test as hard as each of the tests that failed.

    `failed_with` has each one's parameters and check. If no one test can match them all, the earlier ones are matched.
    """
    added: Json = {}
    matched: list[tuple[Json, str]] = []

    def is_enough(options: Json, failure: tuple[Json, str]) -> bool:
        try:
            retest = probe.parameters(planned | options)
        except BadInput:
            return False
        return all(_would_clear(probe, retest, *each) for each in (*matched, failure))

    for failure in failed_with:
        if not is_enough(added, failure):
            # A planned option, such as a short duration, may have to go back to its default, which None stands for.
            options = dict.fromkeys(probe.options.arguments) | _all_options(probe, failure[0])
            if not is_enough(options, failure):
                continue
            for name in reversed(list(options)):
                fewer = {key: value for key, value in options.items() if key != name}
                if is_enough(fewer, failure):
                    options = fewer
            added = options
        matched.append(failure)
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
