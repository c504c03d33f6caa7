"""From a host's variables to the plan that its job carries out. All bad input is refused here, before any load."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple, cast

from ...module_utils._core.input import (
    BadInput,
    absolute_path,
    is_unset,
    parse_boolean,
    parse_choice,
    parse_duration,
    parse_integer,
    parse_label,
    parse_list,
)
from ...module_utils._core.probe import BESIDE_JOBS, LEVELS, Level, Probe
from ...module_utils._core.probe_context import default_timeout_s
from ...module_utils._core.settings import SHARED_ARGUMENTS
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.declarations import parse_settings, parse_thresholds
from ...module_utils._runner.job.plan import JobPlan, RuntimePlan
from ...module_utils._runner.prestart import first_load_name
from ...module_utils._runtime.build import MAX_SETUP_S
from ...module_utils._runtime.packages import NcclPolicy
from ...module_utils._worker.lock import WAIT_S
from .names import PREFIX
from .policy import Policy, Waiver, override_note, read_policy
from .variables import Variables, as_mapping, parse_structured

_SHARED = [name for name in SHARED_ARGUMENTS if name != "fail_on"]
# Whoever sets one of these for a probe most likely means it for the node. If another probe silently kept the default,
# it would load a GPU that was to be spared, or pass after reading the wrong log or testing the wrong library.
_NODE_WIDE_OPTIONS = ("gpus", "host_root", "kernel_log", "xid_lookback", "nccl_library", "nccl_environment")
_START_UP_S = 2.0
_SLACK_S = 180.0
_SLOWEST_CARD = 10  # times the estimate, which is made before the card is known


class Plan(JobPlan):
    """With what only the controller needs to judge the host."""

    thresholds: Json
    waivers: list[Waiver]
    turn: Mapping[str, Any] | None
    rack: str | None


def parse_probe_name(name: object, *more: str) -> str:
    """The name of a probe's fact or module will do too."""
    short = str(name).strip().lower().removeprefix("gpu_").removesuffix("_validate").removesuffix("_probe")
    return parse_choice(short, "probe", [*PROBES, *more])


def read_level(variables: Variables) -> Level:
    return cast(Level, parse_choice(variables.get("gpu_validate_level", "standard"), "gpu_validate_level", LEVELS))


def chosen_probes(variables: Variables, turn: Mapping[str, Any] | None = None) -> list[Probe[Any]]:
    """Those that were named, or else the level's. They come in the catalog's order.

    A node whose turn is deferred gets the passive ones alone, and a patrol runs those on every node.
    """
    named, level = set(map(parse_probe_name, parse_list(variables.get("gpu_validate_probes")))), read_level(variables)
    if level in BESIDE_JOBS and (unsafe := sorted(name for name in named if level not in PROBES[name].levels)):
        raise BadInput(f"The level {level} is for a node that is in use, so it cannot run {', '.join(unsafe)}.")
    between_nodes = variables.flag("gpu_validate_internode", False) and level not in BESIDE_JOBS

    def is_chosen(probe: Probe[Any]) -> bool:
        if turn and (turn["deferred"] or (turn["purpose"] == "patrol" and not probe.loads)):
            return "passive" in probe.levels
        return (probe.name in named if named else level in probe.levels) or (probe.spans_nodes and between_nodes)

    return list(filter(is_chosen, PROBES.values()))


def _given_options(variables: Variables) -> dict[str, Json]:
    given = {}
    for key, options in variables.mapping("gpu_validate_options").items():
        name = parse_probe_name(key, "all")
        own = [option for probe in PROBES.values() if name in (probe.name, "all") for option in probe.arguments]
        known = list(dict.fromkeys(own + _SHARED))
        options = as_mapping(options, f"gpu_validate_options.{key}")
        if "fail_on" in options:
            raise BadInput("fail_on has no effect in gpu_validate_options. The verdict decides; see gpu_fail_hosts.")
        given[name] = {parse_choice(option, f"{name} option", known): value for option, value in options.items()}
    return given


def _joined(variables: Variables, option: str) -> list[object]:
    """The entries of gpu_validate_<option> and of every gpu_validate_<option>_*. One entry need not be in a list."""
    values = [parse_structured(variables.get(name), name) for name in variables.names(f"gpu_validate_{option}")]
    return [entry for value in values for entry in _entries(value)]


def _entries(value: object) -> list[object]:
    return value if isinstance(value, list) else [value] if value else []


def _own_thresholds(variables: Variables, options: Json, warn: Callable[[str], None]) -> Json:
    """Those in gpu_validate_options. A threshold from -e displaces one of the inventory's, as it does in a report."""
    own, extra = parse_thresholds(as_mapping(options.get("thresholds"), "thresholds")), variables.only_extra(PREFIX)
    later = {} if extra.get("gpu_validate_options") else read_policy(extra, lambda _message: None)["thresholds"]
    for key in sorted(own.keys() & later.keys()):
        if own[key] != later[key]:
            warn(override_note(key, later[key], "-e", own[key], "in gpu_validate_options"))
            own[key] = later[key]
    return own


class PartlySetOption(NamedTuple):
    option: str
    set_for: str  # a probe that was given it
    unset_for: list[str]  # the probes that run, have the option, and were not given it


def _is_affected_by(probe: Probe[Any], option: str) -> bool:
    if option == "gpus":  # A passive probe may read every GPU, whichever are loaded.
        return probe.loads
    return option in probe.arguments or option in _SHARED


def partly_set_options(given: Mapping[str, Json], running: Collection[str]) -> Iterator[PartlySetOption]:
    """Yield each node-wide option that one probe was given and a running probe was not.

    `given` has the options by probe name or "all", as in gpu_validate_options.
    """
    for option in _NODE_WIDE_OPTIONS:
        if option in given.get("all", {}):
            continue
        affected = [name for name, probe in PROBES.items() if _is_affected_by(probe, option)]
        set_for = [name for name in affected if not is_unset(given.get(name, {}).get(option))]
        unset_for = [name for name in affected if name in running and option not in given.get(name, {})]
        if set_for and unset_for:
            yield PartlySetOption(option, set_for[0], unset_for)


def _probes(
    variables: Variables, level: Level, thresholds: Json, warn: Callable[[str], None], chosen: list[Probe[Any]]
) -> dict[str, Json]:
    """Each chosen probe's options: the level's, then those for all probes, then its own."""
    given = _given_options(variables)
    soak_s = parse_duration(variables.get("gpu_validate_soak_duration", "1h"), "gpu_validate_soak_duration")
    for option, set_for, unset_for in partly_set_options(given, [probe.name for probe in chosen]):
        raise BadInput(
            f"gpu_validate_options sets {option} for {set_for}, but not for {', '.join(unset_for)}. "
            "Set it under all too, which serves each probe that has no value of its own."
        )
    probes = {}
    for probe in chosen:
        options, own = dict(probe.levels.get(level, {})), dict(thresholds)
        if level == "soak" and probe.soaks:
            options["duration"] = soak_s / sum(each.soaks for each in chosen)
        options |= {key: value for key, name in probe.variables.items() if (value := variables.get(name)) is not None}
        for layer in (given.get("all", {}), given.get(probe.name, {})):
            options |= {key: value for key, value in layer.items() if key in probe.arguments or key in _SHARED}
            own |= _own_thresholds(variables, layer, warn) if layer.get("thresholds") else {}
        if level in BESIDE_JOBS and probe.loads:  # What was set for a long test must not hold a job's start up.
            shared = {key: value for key, value in options.items() if key in _SHARED and key != "allow_busy"}
            options = shared | probe.levels[level] | ({"inject": options["inject"]} if "inject" in options else {})
        for option in probe.joined_options:
            options[option] = _joined(variables, option) + _entries(parse_structured(options.get(option), option))
        probes[probe.name] = options | {"thresholds": own}
    return probes


def _seconds(probes: dict[str, Json]) -> tuple[float, float]:
    """How long the probes should take, and how long they may."""
    expected = allowed = 0.0
    for name, options in probes.items():
        try:
            parameters, given_s = PROBES[name].parameters(options), parse_settings(options).timeout_s
            work_s, duration_s = PROBES[name].work_s(parameters), parameters.get("duration_s")
            if given_s and duration_s and given_s <= duration_s:
                raise BadInput(f"A timeout of {given_s:g} s leaves no room for a duration of {duration_s:g} s.")
            timeout_s = given_s or default_timeout_s(work_s if duration_s else _SLOWEST_CARD * work_s)
        except BadInput as error:
            raise BadInput(f"In the options for {name}: {error}") from None
        expected += _START_UP_S * PROBES[name].uses_gpus + work_s
        if own_deadlines_s := PROBES[name].own_deadlines_s:
            allowed += own_deadlines_s(parameters)
        allowed += 3 * timeout_s  # The survey, the worker, and its waiting for the other GPUs' turns.
    return expected, allowed


def _without_effect(variables: Variables, level: str, probes: Json, policy: Policy) -> Iterator[str]:
    stated = {
        key for given in (policy["thresholds"], *policy["model_thresholds"].values()) for key in given if given[key]
    }
    for name, probe in PROBES.items():
        if probes and name not in probes:
            # A threshold with no default is a demand of the user's own, who must learn that it is not checked.
            keys = [each.name for each in probe.thresholds if each.default is None and each.name in stated]
            yield from (f"{key} is not judged, as the {name} probe does not run." for key in keys)
            unused = [option for option in probe.joined_options if _joined(variables, option)]
            yield from (f"gpu_validate_{key} has no effect, as the {name} probe does not run." for key in unused)
    if probes and level != "soak" and variables.get("gpu_validate_soak_duration", "1h") != "1h":
        yield f"gpu_validate_soak_duration has no effect at the level {level}."


def _nccl_wish(variables: Variables, probes: dict[str, Json]) -> NcclPolicy:
    given = variables.get("gpu_runtime_nccl", "auto")
    stated = None if str(given).strip().lower() == "auto" else parse_boolean(given, "gpu_runtime_nccl")
    users = [
        PROBES[name]
        for name, options in probes.items()
        if "nccl" in PROBES[name].libraries and not options.get("nccl_library")
    ]
    # A node would ask for such a wheelhouse again on every run.
    wheels = (
        glob.glob("*.whl", root_dir=absolute_path(wheelhouse))
        if (wheelhouse := variables.get("gpu_runtime_wheelhouse"))
        else []
    )
    is_absent = wheels and not any(wheel.startswith("nvidia_nccl") for wheel in wheels)
    if stated is False or (probes and not users) or (is_absent and not stated):
        return "no"
    return "yes" if stated else "auto" if all(probe.joins_gpus for probe in users) else "if_possible"


def wants_the_hooks(variables: Variables) -> bool:
    return parse_choice(variables.get("gpu_runtime_hooks", "none"), "gpu_runtime_hooks", ("none", "slurm")) == "slurm"


def wants_the_command(variables: Variables) -> bool:
    if wants_the_hooks(variables):
        return True
    try:
        return variables.flag("gpu_runtime_command", False)
    except BadInput:  # It is a path.
        return True


def _runtime(variables: Variables, probes: dict[str, Json]) -> RuntimePlan:
    def on_node(path: str | None) -> str | None:
        return path if path is None or str(path).startswith("~") else absolute_path(path)

    wheelhouse = variables.get("gpu_runtime_wheelhouse")
    pythons = [options.get("python") for name, options in probes.items() if PROBES[name].uses_gpus]
    brings_python = bool(pythons) and all(pythons)
    needs_cublas = any("cublas" in PROBES[name].libraries for name in probes)
    cuda = str(variables.get("gpu_runtime_cuda", "auto"))
    return {
        "install": variables.flag("gpu_runtime_install", True) and not brings_python,
        "path": on_node(variables.get("gpu_runtime_path")),
        "wheelhouse": on_node(wheelhouse),
        "carry_wheelhouse": absolute_path(wheelhouse)
        if wheelhouse and os.path.isdir(absolute_path(wheelhouse))
        else None,
        "cuda": parse_choice(cuda, "gpu_runtime_cuda", ("auto", "12", "13", "none")),
        "with_cublas": needs_cublas if probes else variables.flag("gpu_runtime_cublas", True),
        "with_command": not probes and wants_the_command(variables),
        "nccl": _nccl_wish(variables, probes),
    }


def without_secrets(plan: Json) -> Json:
    """The plan as it may be saved."""
    known = {name: PROBES[name].without_secrets(own) for name, own in plan["probes"].items() if name in PROBES}
    return {**plan, "probes": plan["probes"] | known}


def read_host_root(variables: Variables) -> str:
    given = _given_options(variables)
    roots = (options["host_root"] for options in (given.get("all", {}), *given.values()) if options.get("host_root"))
    return os.path.normpath(next(roots, "/"))


def read_batch_size(variables: Variables) -> int:
    """0 is no limit."""
    return parse_integer(variables.get("gpu_validate_batch_size", 0), "gpu_validate_batch_size")


def read_reconnect_s(variables: Variables) -> float:
    name = "gpu_validate_reconnect_timeout"
    return parse_duration(variables.get(name, 120), name, allow_zero=True)


def make_plan(
    variables: Variables,
    purpose: str,
    place: int,
    check_mode: bool,
    warn: Callable[[str], None],
    turn: Mapping[str, Any] | None = None,
) -> Plan:
    """`place` is the host's place in its batch, which staggers its start."""

    def duration(name: str, default: float) -> float:
        return parse_duration(variables.get(name, default), name, allow_zero=True)

    level = read_level(variables)
    policy = read_policy(variables, warn)
    chosen = chosen_probes(variables, turn) if purpose == "validate" else []
    probes = _probes(variables, level, policy["thresholds"], warn, chosen) if chosen else {}
    is_passive = level == "passive" or bool(turn and turn["deferred"])
    loads_gpus = any(probe.loads and probe.tests_gpus for probe in chosen)
    expected_s, allowed_s = _seconds(probes)
    for message in () if is_passive or level in BESIDE_JOBS else _without_effect(variables, level, probes, policy):
        warn(message)
    delay_s = place * duration("gpu_validate_stagger", 0) if probes and not is_passive else 0
    lock_wait_s = duration("gpu_validate_lock_timeout", WAIT_S)
    runtime = _runtime(variables, probes)
    variables.flag("gpu_fail_hosts", True)  # Read now, so that a bad value is refused before the load and not after.
    return {
        "level": "passive" if is_passive else level,
        "turn": turn,
        "counts_as_a_load": loads_gpus and level not in BESIDE_JOBS and not check_mode,
        "whole_node": bool(turn),
        "rack": parse_label(variables.get("gpu_validate_rack"), "gpu_validate_rack"),
        "probes": probes,
        "first_load": None if check_mode else first_load_name(PROBES[name] for name in probes),
        "thresholds": policy["thresholds"],
        "model_thresholds": policy["model_thresholds"],
        "waivers": policy["waivers"],
        "runtime": runtime,
        "host_root": read_host_root(variables),
        "allow_cpu": any(parse_boolean(options.get("allow_cpu") or False, "allow_cpu") for options in probes.values()),
        "check_mode": check_mode,
        "delay_s": delay_s,
        "lock_wait_s": lock_wait_s,
        "reconnect_s": read_reconnect_s(variables),
        "expected_s": delay_s + expected_s,
        "deadline_s": runtime["install"] * MAX_SETUP_S + delay_s + lock_wait_s + allowed_s + _SLACK_S,
    }
