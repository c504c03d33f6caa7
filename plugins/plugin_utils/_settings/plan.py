"""Turns a host's variables into the plan for its probe job. Bad input is refused here, before any load.

A probe takes each option from the first of these that has it: its own entry in gpu_validate_options, the entry `all`,
a variable that exists for that option (such as gpu_validate_internode_ports), and the level.
"""

from __future__ import annotations

import glob
import os
import zlib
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
from ...module_utils._core.units import utc_now
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import CHOOSABLE_PROBES, PROBES
from ...module_utils._probes.declarations import parse_settings, parse_thresholds
from ...module_utils._runner.job.plan import JobPlan, RuntimePlan
from ...module_utils._runner.prestart import first_load_name
from ...module_utils._runtime.build import MAX_SETUP_S
from ...module_utils._runtime.packages import NcclPolicy
from ...module_utils._worker.lock import WAIT_S
from .job import UserJob, job_probe_options
from .names import PREFIX
from .policy import Policy, Waiver, override_note, read_policy
from .variables import Variables, as_list, as_mapping, ignore_warning, parse_structured

_SHARED_OPTIONS = [name for name in SHARED_ARGUMENTS if name != "fail_on"]
# A user who sets one of these options for one probe most likely means it for the whole node. If another probe silently
# kept the default, it would load a GPU that was to be spared, or pass after reading the wrong log or testing the wrong
# library.
_NODE_WIDE_OPTIONS = ("gpus", "host_root", "kernel_log", "xid_lookback", "nccl_library", "nccl_environment")
_WORKER_START_S = 2.0
_SLACK_S = 180.0  # spare time that is added to the probe job's deadline
_SLOWEST_CARD_FACTOR = (
    10  # A probe's time is estimated before the GPU is known. A slow GPU takes this many times as long.
)


class Plan(JobPlan):
    """The plan of a node's probe job, plus the settings that the controller needs to judge the host."""

    thresholds: Json
    waivers: list[Waiver]
    turn: Mapping[str, Any] | None
    rack: str | None
    user_job: UserJob | None


def parse_probe_name(name: object, *other_choices: str) -> str:
    """Return the probe's name. The name of its Ansible fact or module, such as gpu_memtest, is accepted too."""
    short = str(name).strip().lower().removeprefix("gpu_").removesuffix("_validate").removesuffix("_probe")
    return parse_choice(short, "probe", [*CHOOSABLE_PROBES, *other_choices])


def parse_options_key(key: object) -> str:
    """Return a key of gpu_validate_options: "all", or the name of any probe."""
    return parse_probe_name(key, "all", *(name for name in PROBES if name not in CHOOSABLE_PROBES))


def read_level(variables: Variables) -> Level:
    return cast(Level, parse_choice(variables.get("gpu_validate_level", "standard"), "gpu_validate_level", LEVELS))


def chosen_probes(variables: Variables, turn: Mapping[str, Any] | None = None) -> list[Probe[Any]]:
    """Return the probes that gpu_validate_probes names, or else the level's probes, in the catalog's order.

    A node whose load tests are put off (deferred) runs only the passive probes. In a patrol and in a repair every
    node runs the passive probes, even if they are not named. A repair adds the probes that the node must pass. The
    quick level also serves a node that is set up without cuBLAS.
    """
    named = set(map(parse_probe_name, parse_list(variables.get("gpu_validate_probes"))))
    level = read_level(variables)
    if level in BESIDE_JOBS and (unsafe := sorted(name for name in named if level not in PROBES[name].options.levels)):
        raise BadInput(f"The level {level} is for a node that is in use, so it cannot run {', '.join(unsafe)}.")
    between_nodes = variables.flag("gpu_validate_internode", False) and level not in BESIDE_JOBS

    def is_chosen(probe: Probe[Any]) -> bool:
        if turn and probe.name in turn.get("retests", ()) and not turn["deferred"]:
            return True
        if turn and (turn["deferred"] or (turn["purpose"] in ("patrol", "repair") and not probe.loads)):
            return "passive" in probe.options.levels
        if probe.spans_nodes and turn and turn["purpose"] == "repair":  # Its partners are in service.
            return False
        if probe.spans_nodes and between_nodes:
            return True
        if named:
            return probe.name in named
        lacks_cublas = "cublas" in probe.execution.libraries and not variables.flag("gpu_runtime_cublas", True)
        if level == "quick" and lacks_cublas and not any(map(variables.get, probe.options.variables.values())):
            return False
        return level in probe.options.levels

    return list(filter(is_chosen, CHOOSABLE_PROBES.values()))


def _probes_for_a_job(job: UserJob) -> list[Probe[Any]]:
    """Return the passive probes, and the probe that looks at a job in this state. No setting can add a load."""
    state = "ended" if job["period"] else "running"
    return [probe for probe in PROBES.values() if "passive" in probe.options.levels or probe.for_a_job == state]


def _given_options(variables: Variables) -> dict[str, Json]:
    """Return gpu_validate_options, keyed by probe name or "all". An unknown probe or option is refused."""
    given = {}
    for key, written in variables.mapping("gpu_validate_options").items():
        name = parse_options_key(key)
        probes = list(CHOOSABLE_PROBES.values()) if name == "all" else [PROBES[name]]
        arguments = [option for probe in probes for option in probe.options.arguments]
        known = list(dict.fromkeys(arguments + _SHARED_OPTIONS))
        options = as_mapping(written, f"gpu_validate_options.{key}")
        if "fail_on" in options:
            raise BadInput("fail_on has no effect in gpu_validate_options. The verdict decides; see gpu_fail_hosts.")
        given[name] = {parse_choice(option, f"{name} option", known): value for option, value in options.items()}
    return given


def _joined_entries(variables: Variables, option: str) -> list[object]:
    """Return the entries of gpu_validate_<option> and of every gpu_validate_<option>_* as one list."""
    entries = []
    for name in variables.names(f"gpu_validate_{option}"):
        entries += as_list(parse_structured(variables.get(name), name))
    return entries


def _thresholds_in(options: Json, variables: Variables, warn: Callable[[str], None]) -> Json:
    """Return the thresholds in one entry of gpu_validate_options. A value from -e overrides the inventory's."""
    thresholds = parse_thresholds(as_mapping(options.get("thresholds"), "thresholds"))
    extra = variables.only_extra(PREFIX)
    if extra.get("gpu_validate_options"):  # The entry itself comes from -e.
        return thresholds
    overriding = read_policy(extra, ignore_warning)["thresholds"]
    for key in sorted(thresholds.keys() & overriding.keys()):
        if thresholds[key] != overriding[key]:
            warn(override_note(key, overriding[key], "-e", thresholds[key], "in gpu_validate_options"))
            thresholds[key] = overriding[key]
    return thresholds


class PartlySetOption(NamedTuple):
    option: str
    set_for: str  # a probe that was given the option
    unset_for: list[str]  # the probes that run and accept the option, but were not given it


def _accepts(probe: Probe[Any], option: str) -> bool:
    return option in probe.options.arguments or option in _SHARED_OPTIONS


def _is_affected_by(probe: Probe[Any], option: str) -> bool:
    if option == "gpus":  # `gpus` limits which GPUs are put under load. A passive probe may still read them all.
        return probe.loads
    return _accepts(probe, option)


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


def _options_beside_jobs(probe: Probe[Any], level: Level, options: Json) -> Json:
    """Return a load probe's options for a node that has users' jobs, as in a Slurm prolog.

    Options such as a long duration are dropped, because they would delay the start of the user's job.
    """
    kept = {key: value for key, value in options.items() if key in _SHARED_OPTIONS and key != "allow_busy"}
    kept |= probe.options.levels[level]
    if "inject" in options:
        kept["inject"] = options["inject"]
    return kept


def _probe_options(
    variables: Variables,
    level: Level,
    thresholds: Json,
    warn: Callable[[str], None],
    chosen: list[Probe[Any]],
    run_id: str,
) -> dict[str, Json]:
    """Return each chosen probe's options, keyed by probe name."""
    given = _given_options(variables)
    soak_s = parse_duration(variables.get("gpu_validate_soak_duration", "1h"), "gpu_validate_soak_duration")
    if partly_set := next(partly_set_options(given, [probe.name for probe in chosen]), None):
        raise BadInput(
            f"gpu_validate_options sets {partly_set.option} for {partly_set.set_for}, "
            f"but not for {', '.join(partly_set.unset_for)}. "
            "Set it under all too, which serves each probe that has no value of its own."
        )
    probes = {}
    for probe in chosen:
        options, probe_thresholds = dict(probe.options.levels.get(level, {})), dict(thresholds)
        if level == "soak" and probe.options.fills_the_soak:
            options["duration"] = soak_s / sum(other.options.fills_the_soak for other in chosen)
        elif level == "soak" and probe.options.extends_the_soak_by:
            options["duration"] = soak_s * probe.options.extends_the_soak_by
        if level == "soak" and probe.options.soak_seed:
            options[probe.options.soak_seed] = zlib.crc32(run_id.encode())
        for option, variable in probe.options.variables.items():
            if (value := variables.get(variable)) is not None:
                options[option] = value
        for_all = given.get("all", {})
        if probe.for_a_job:  # A duration for all probes is meant for the loads, and the job may use any GPU.
            for_all = {option: value for option, value in for_all.items() if option not in ("duration", "gpus")}
        for layer in (for_all, given.get(probe.name, {})):
            options |= {option: value for option, value in layer.items() if _accepts(probe, option)}
            if layer.get("thresholds"):
                probe_thresholds |= _thresholds_in(layer, variables, warn)
        if level in BESIDE_JOBS and probe.loads:
            options = _options_beside_jobs(probe, level, options)
        for option in probe.options.joined:
            from_variables = _joined_entries(variables, option)
            options[option] = from_variables + as_list(parse_structured(options.get(option), option))
        probes[probe.name] = options | {"thresholds": probe_thresholds}
    return probes


def _expected_and_allowed_s(probes: dict[str, Json]) -> tuple[float, float]:
    """Return how long the probes should take, and the most that they may take. Bad option values are refused here."""
    expected_s = allowed_s = 0.0
    for name, options in probes.items():
        probe = PROBES[name]
        try:
            parameters, timeout_s = probe.parameters(options), parse_settings(options).timeout_s
            work_s, duration_s = probe.execution.work_s(parameters), parameters.get("duration_s")
            if timeout_s and duration_s and timeout_s <= duration_s:
                raise BadInput(f"A timeout of {timeout_s:g} s leaves no room for a duration of {duration_s:g} s.")
            if not timeout_s:
                timeout_s = default_timeout_s(work_s if duration_s else _SLOWEST_CARD_FACTOR * work_s)
        except BadInput as error:
            raise BadInput(f"In the options for {name}: {error}") from None
        expected_s += work_s + (_WORKER_START_S if probe.uses_gpus else 0)
        if probe.execution.own_deadlines_s:
            allowed_s += probe.execution.own_deadlines_s(parameters)
        # Allow three timeouts: for listing the GPUs, for the test, and for a GPU's wait while others are tested.
        allowed_s += 3 * timeout_s
    return expected_s, allowed_s


def _unused_setting_warnings(variables: Variables, level: str, probes: Json, policy: Policy) -> Iterator[str]:
    """Yield a warning for each setting that this run ignores, because of its level or its choice of probes."""
    stated = set()
    for thresholds in (policy["thresholds"], *policy["model_thresholds"].values()):
        stated |= {key for key, value in thresholds.items() if value}
    for name, probe in PROBES.items():
        if name in probes:
            continue
        for threshold in probe.judging.thresholds:
            # A threshold with no default is an extra check that the user asked for. Warn that it is not made.
            if threshold.default is None and threshold.name in stated:
                yield f"{threshold.name} is not judged, as the {name} probe does not run."
        for option in probe.options.joined:
            if _joined_entries(variables, option):
                yield f"gpu_validate_{option} has no effect, as the {name} probe does not run."
        if level not in BESIDE_JOBS and not probe.spans_nodes:
            for variable in filter(variables.get, probe.options.variables.values()):
                yield f"{variable} has no effect, as the {name} probe does not run."
    if level != "soak" and variables.get("gpu_validate_soak_duration", "1h") != "1h":
        yield f"gpu_validate_soak_duration has no effect at the level {level}."


def _wheelhouse_lacks_nccl(variables: Variables) -> bool:
    """Whether gpu_runtime_wheelhouse is a folder of wheels on the controller, none of which is NCCL's."""
    if not (wheelhouse := variables.get("gpu_runtime_wheelhouse")):
        return False
    wheels = glob.glob("*.whl", root_dir=absolute_path(wheelhouse))
    return bool(wheels) and not any(wheel.startswith("nvidia_nccl") for wheel in wheels)


def _nccl_policy(variables: Variables, probes: dict[str, Json]) -> NcclPolicy:
    """Return whether the node should install NCCL's wheel. `probes` is empty for the playbook setup."""
    given = variables.get("gpu_runtime_nccl", "auto")
    need_the_wheel = [
        PROBES[name]
        for name, options in probes.items()
        if "nccl" in PROBES[name].execution.libraries and not options.get("nccl_library")
    ]
    is_unused = bool(probes) and not need_the_wheel
    if str(given).strip().lower() != "auto":
        return "yes" if parse_boolean(given, "gpu_runtime_nccl") and not is_unused else "no"
    # Do not ask for NCCL if the wheelhouse (the folder of wheels) lacks it. The node's environment would never be
    # complete, and the wheelhouse would be copied to the node again on every run.
    if is_unused or _wheelhouse_lacks_nccl(variables):
        return "no"
    # A node with one GPU needs NCCL only to reach other nodes.
    return "if_possible" if any(probe.spans_nodes for probe in need_the_wheel) else "auto"


def wants_the_hooks(variables: Variables) -> bool:
    return parse_choice(variables.get("gpu_runtime_hooks", "none"), "gpu_runtime_hooks", ("none", "slurm")) == "slurm"


def wants_the_command(variables: Variables) -> bool:
    if wants_the_hooks(variables):
        return True
    try:
        return variables.flag("gpu_runtime_command", False)
    except BadInput:  # The variable is no boolean, so it is the path at which to install the command.
        return True


def _path_on_the_node(path: str | None) -> str | None:
    """Return the path made absolute. A leading ~ is kept, so that the node expands it to its own user's home."""
    if path is None or str(path).startswith("~"):
        return path
    return absolute_path(path)


def _runtime_plan(variables: Variables, probes: dict[str, Json]) -> RuntimePlan:
    """Return how to build the probes' Python environment on the node. `probes` is empty for the playbook `setup`."""
    wheelhouse, wheelhouse_on_controller = variables.get("gpu_runtime_wheelhouse"), None
    if wheelhouse and os.path.isdir(absolute_path(wheelhouse)):
        wheelhouse_on_controller = absolute_path(wheelhouse)
    pythons = [options.get("python") for name, options in probes.items() if PROBES[name].uses_gpus]
    all_name_a_python = bool(pythons) and all(pythons)
    needs_cublas = any("cublas" in PROBES[name].execution.libraries for name in probes)
    cuda = str(variables.get("gpu_runtime_cuda", "auto"))
    return {
        "install": variables.flag("gpu_runtime_install", True) and not all_name_a_python,
        "path": _path_on_the_node(variables.get("gpu_runtime_path")),
        "wheelhouse": _path_on_the_node(wheelhouse),
        "carry_wheelhouse": wheelhouse_on_controller,
        "cuda": parse_choice(cuda, "gpu_runtime_cuda", ("auto", "12", "13", "none")),
        "with_cublas": needs_cublas if probes else variables.flag("gpu_runtime_cublas", True),
        "with_command": not probes and wants_the_command(variables),
        "nccl": _nccl_policy(variables, probes),
    }


def without_secrets(plan: Json) -> Json:
    """Return a copy of the plan that may be saved: it lacks secrets such as a site check's command."""
    cleaned = {
        name: PROBES[name].options.without_secrets(options)
        for name, options in plan["probes"].items()
        if name in PROBES
    }
    return {**plan, "probes": plan["probes"] | cleaned}


def read_host_root(variables: Variables) -> str:
    """Return the node's option host_root: the value under `all`, or else that of the first probe that has one."""
    given = _given_options(variables)
    roots = (options["host_root"] for options in (given.get("all", {}), *given.values()) if options.get("host_root"))
    return os.path.normpath(next(roots, "/"))


def read_batch_size(variables: Variables) -> int:
    """Return how many nodes may be under load at once. 0 means no limit."""
    return parse_integer(variables.get("gpu_validate_batch_size", 0), "gpu_validate_batch_size")


def _read_duration_s(variables: Variables, name: str, default: float) -> float:
    return parse_duration(variables.get(name, default), name, allow_zero=True)


def read_reconnect_s(variables: Variables) -> float:
    return _read_duration_s(variables, "gpu_validate_reconnect_timeout", 120)


def make_plan(
    variables: Variables,
    purpose: str,
    position: int,
    check_mode: bool,
    warn: Callable[[str], None],
    turn: Mapping[str, Any] | None = None,
    run_id: str | None = None,
    user_job: UserJob | None = None,
) -> Plan:
    """Return a host's plan, or raise BadInput.

    `purpose` is "validate", or "setup" to build only the probes' Python environment. `position` is the host's index in
    its batch: the host starts after `position` times gpu_validate_stagger. Hosts with the same `run_id` get the same
    seeds at the soak level. With `user_job`, the plan is to diagnose that job.
    """
    level = "passive" if user_job else read_level(variables)
    policy = read_policy(variables, warn)
    if user_job:
        chosen = _probes_for_a_job(user_job)
    else:
        chosen = chosen_probes(variables, turn) if purpose == "validate" else []
    probes = _probe_options(variables, level, policy["thresholds"], warn, chosen, run_id or utc_now()) if chosen else {}
    for probe in chosen:
        if user_job and probe.for_a_job:
            probes[probe.name] |= job_probe_options(user_job)
    if turn and not turn["deferred"]:
        for name, options in turn.get("retests", {}).items():
            probes[name] |= options
    is_passive = level == "passive" or bool(turn and turn["deferred"])
    loads_gpus = any(probe.loads and probe.tests_gpus for probe in chosen)
    expected_s, allowed_s = _expected_and_allowed_s(probes)
    delay_s: float = 0
    if probes and not is_passive:
        if level not in BESIDE_JOBS:
            for message in _unused_setting_warnings(variables, level, probes, policy):
                warn(message)
        delay_s = position * _read_duration_s(variables, "gpu_validate_stagger", 0)
    lock_wait_s = _read_duration_s(variables, "gpu_validate_lock_timeout", WAIT_S)
    runtime = _runtime_plan(variables, probes)
    setup_s = MAX_SETUP_S if runtime["install"] else 0
    variables.flag("gpu_fail_hosts", True)  # Read now, so that a bad value is refused before the load and not after.
    return {
        "level": "passive" if is_passive else level,
        "turn": turn,
        "user_job": user_job,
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
        "deadline_s": setup_s + delay_s + lock_wait_s + allowed_s + _SLACK_S,
    }


def draft_plan(variables: Variables, position: int = 0) -> Plan:
    """Return the plan that a validation would get, without showing warnings. Use it to estimate a run's time, say."""
    return make_plan(variables, "validate", position, False, ignore_warning)
