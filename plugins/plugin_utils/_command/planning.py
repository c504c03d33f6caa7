"""From the command line and the settings to a plan, by the same code as in a playbook."""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Callable

from ...module_utils._core.input import BadInput, parse_choice, parse_duration, parse_list, shown
from ...module_utils._core.probe import BESIDE_JOBS, LEVELS
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from .._settings.names import KNOWN_NAMES, SPLITTABLE_SETTINGS
from .._settings.plan import Plan, make_plan, parse_probe_name
from .._settings.variables import Variables, as_mapping
from .checking import BESIDE_JOBS_DEADLINE_S
from .config import PREFIX, CommandConfig, is_for_the_node
from .job_gpus import JobGpusUnknown, job_gpu_addresses

_SHARED = ("gpus", "python", "host_root", "kernel_log", "timeout", "allow_busy")
_A_WORKERS_SHARE = 0.4  # of the deadline. The survey and one load may each hang for so long.
_SITE_CHECKS_SHARE = 0.7  # for all of them, so that the GPUs still get their load
_SETTABLE = [name.removeprefix(PREFIX) for name in sorted(KNOWN_NAMES) if is_for_the_node(name)]


def _assigned(assignments: list[str]) -> Json:
    variables = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        key = name.strip().lower().removeprefix(PREFIX)
        if not equals:
            raise BadInput(f"--set {shown(assignment)} has no value. Write NAME=VALUE, with no space around the =.")
        if key in ("level", "probes"):
            raise BadInput(f"Give --{key}, and not --set {name}.")
        key = key if key.startswith(SPLITTABLE_SETTINGS) else parse_choice(key, "variable", _SETTABLE)
        variables[key if key in KNOWN_NAMES else PREFIX + key] = value
    return variables


def _with_shared_options(given: object, arguments: argparse.Namespace) -> Json:
    """Those on the command line win over each probe's own."""
    shared = {name: value for name in _SHARED if (value := getattr(arguments, name)) is not None}
    options = as_mapping(given, f"{PREFIX}options")
    kept = {
        parse_probe_name(probe, "all"): {
            name: value for name, value in as_mapping(own, f"{PREFIX}options.{probe}").items() if name not in shared
        }
        for probe, own in options.items()
    }
    return kept | {"all": kept.get("all", {}) | shared}


def _keep_to_the_jobs_gpus(plan: Plan, variables: Variables, warn: Callable[[str], None]) -> None:
    scontrol = parse_list(variables.get("gpu_gate_scontrol"))
    try:
        addresses = job_gpu_addresses(plan["host_root"], os.environ, scontrol)
    except JobGpusUnknown as why:
        warn(f"No GPU is loaded, because {why}.")
        plan["turn"] = {"purpose": "onboard", "deferred": str(why)}
        addresses = []
    if addresses is None:
        return
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # Slurm's numbers need not be CUDA's. Each worker gets a UUID.
    plan["load_only"] = plan["lock_only"] = addresses
    plan["probes"] = {
        name: options | ({"gpus": addresses} if PROBES[name].loads else {})
        for name, options in plan["probes"].items()
        if addresses or not PROBES[name].loads
    }


def effective_variables(arguments: argparse.Namespace, config: CommandConfig) -> Variables:
    """The settings, and over them the command line."""
    assigned = _assigned(arguments.set)
    raw = config.variables | assigned
    raw |= {f"{PREFIX}level": arguments.level, f"{PREFIX}probes": arguments.probes, "gpu_runtime_install": False}
    raw[f"{PREFIX}options"] = _with_shared_options(raw.get(f"{PREFIX}options"), arguments)
    return Variables(raw, lambda value: value, list(assigned))


def plan_check(arguments: argparse.Namespace, config: CommandConfig, warn: Callable[[str], None]) -> Plan:
    level = parse_choice(arguments.level, "level", LEVELS)
    if level in BESIDE_JOBS and arguments.allow_busy:
        raise BadInput(f"The level {level} never loads a GPU that is in use. Leave --allow-busy out.")
    if between := [name for name in map(parse_probe_name, parse_list(arguments.probes)) if PROBES[name].spans_nodes]:
        raise BadInput(f"The probe {between[0]} needs other nodes. Use the playbook validate.")
    variables = effective_variables(arguments, config)
    plan = make_plan(variables, "validate", 0, False, warn)
    if not os.path.isdir(plan["host_root"]):
        raise BadInput(f"host_root is {shown(plan['host_root'])}, which is not a folder on this node.")
    if level == "prolog" and arguments.gpus is None:
        _keep_to_the_jobs_gpus(plan, variables, warn)
    elif level == "prolog":
        plan["lock_only"] = list(map(str, parse_list(arguments.gpus)))
    if arguments.deadline:
        plan["deadline_s"] = parse_duration(arguments.deadline, "--deadline")
    elif level in BESIDE_JOBS:
        plan["deadline_s"] = BESIDE_JOBS_DEADLINE_S
    if level in BESIDE_JOBS:  # A driver that hangs then fails the node before the deadline ends the check.
        most_s = plan["deadline_s"] * _A_WORKERS_SHARE
        plan["lock_wait_s"] = min(plan["lock_wait_s"], most_s)
        plan["site_checks_stop_at"] = time.monotonic() + plan["deadline_s"] * _SITE_CHECKS_SHARE
        for name, options in plan["probes"].items():
            options |= PROBES[name].for_a_deadline(options, plan["deadline_s"])
            options["timeout"] = min(parse_duration(options.get("timeout") or most_s, "timeout"), most_s)
    return plan
