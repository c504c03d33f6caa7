"""Makes the plan (which probes to run, with which options) for the command, in the same way as for a playbook."""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Callable

from ...module_utils._core.input import BadInput, parse_choice, parse_duration, parse_list, shown
from ...module_utils._core.probe import BESIDE_JOBS, LEVELS
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from .._settings.job import UserJob
from .._settings.names import KNOWN_NAMES, SPLITTABLE_SETTINGS
from .._settings.plan import Plan, make_plan, parse_options_key, parse_probe_name
from .._settings.variables import Variables, as_mapping
from .checking import BESIDE_JOBS_DEADLINE_S
from .config import PREFIX, CommandConfig, is_for_the_node
from .job_gpus import JobGpusUnknown, job_gpu_addresses

_OPTIONS_FOR_EVERY_PROBE = ("gpus", "python", "host_root", "kernel_log", "timeout", "allow_busy")
# The share of the deadline that one worker process may take. It is under half, so that there is time to report the
# result even if both the listing of the GPUs and one load hang.
_WORKER_SHARE = 0.4
# The site's own check commands stop after this share of the deadline, which leaves time to load the GPUs.
_SITE_CHECKS_SHARE = 0.7
_SETTABLE = [name.removeprefix(PREFIX) for name in sorted(KNOWN_NAMES) if is_for_the_node(name)]


def parse_assignments(assignments: list[str]) -> Json:
    """Return the variables that --set NAME=VALUE gives, under their full names."""
    variables = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        key = name.strip().lower().removeprefix(PREFIX)
        if not equals:
            raise BadInput(f"--set {shown(assignment)} has no value. Write NAME=VALUE, with no space around the =.")
        if key in ("level", "probes"):
            raise BadInput(f"Give --{key}, and not --set {name}.")
        if not key.startswith(SPLITTABLE_SETTINGS):
            key = parse_choice(key, "variable", _SETTABLE)
        variables[key if key in KNOWN_NAMES else PREFIX + key] = value
    return variables


def _with_command_line_options(configured: object, arguments: argparse.Namespace) -> Json:
    """Return gpu_validate_options, with command-line options such as --gpus added under its key `all`.

    Those options are removed from each single probe's entry, so that the command line wins.
    """
    overrides = {name: value for name in _OPTIONS_FOR_EVERY_PROBE if (value := getattr(arguments, name)) is not None}
    merged: Json = {}
    for probe, options in as_mapping(configured, f"{PREFIX}options").items():
        probe_name = parse_options_key(probe)
        options = as_mapping(options, f"{PREFIX}options.{probe}")
        merged[probe_name] = {name: value for name, value in options.items() if name not in overrides}
    merged["all"] = merged.get("all", {}) | overrides
    return merged


def _limit_to_the_jobs_gpus(plan: Plan, variables: Variables, warn: Callable[[str], None]) -> None:
    """In a Slurm job's prolog, load only that job's GPUs. If it is not certain which they are, load none."""
    scontrol = parse_list(variables.get("gpu_gate_scontrol"))
    try:
        addresses = job_gpu_addresses(plan["host_root"], os.environ, scontrol)
    except JobGpusUnknown as why:
        warn(f"No GPU is loaded, because {why}.")
        plan["turn"] = {"purpose": "onboard", "deferred": str(why)}
        addresses = []
    if addresses is None:  # We are not in a Slurm job.
        return
    # Slurm's GPU numbers in these variables may differ from the driver's. Each worker finds its GPU without them.
    for mask in ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"):
        os.environ.pop(mask, None)
    plan["load_only"] = plan["lock_only"] = addresses
    for name in [name for name in plan["probes"] if PROBES[name].loads]:
        if addresses:
            plan["probes"][name] = plan["probes"][name] | {"gpus": addresses}
        else:
            del plan["probes"][name]


def _fit_to_the_deadline(plan: Plan) -> None:
    """Shorten every timeout, so that a hung driver is reported as a failure before the deadline ends the check."""
    worker_s = plan["deadline_s"] * _WORKER_SHARE
    plan["lock_wait_s"] = min(plan["lock_wait_s"], worker_s)
    plan["site_checks_stop_at"] = time.monotonic() + plan["deadline_s"] * _SITE_CHECKS_SHARE
    for name, options in plan["probes"].items():
        options |= PROBES[name].options.for_a_deadline(options, plan["deadline_s"])
        options["timeout"] = min(parse_duration(options.get("timeout") or worker_s, "timeout"), worker_s)


def effective_variables(arguments: argparse.Namespace, config: CommandConfig) -> Variables:
    """Return the variables of the installed settings or the --config file, overridden by the command line."""
    assigned = parse_assignments(arguments.set)
    raw = config.variables | assigned
    raw |= {f"{PREFIX}level": arguments.level, f"{PREFIX}probes": arguments.probes, "gpu_runtime_install": False}
    raw[f"{PREFIX}options"] = _with_command_line_options(raw.get(f"{PREFIX}options"), arguments)
    return Variables(raw, lambda value: value, list(assigned))


def plan_check(arguments: argparse.Namespace, config: CommandConfig, warn: Callable[[str], None]) -> Plan:
    level = parse_choice(arguments.level, "level", LEVELS)
    if level in BESIDE_JOBS and arguments.allow_busy:
        raise BadInput(f"The level {level} never loads a GPU that is in use. Leave --allow-busy out.")
    if multi_node := [name for name in map(parse_probe_name, parse_list(arguments.probes)) if PROBES[name].spans_nodes]:
        raise BadInput(f"The probe {multi_node[0]} needs other nodes. Use the playbook validate.")
    variables = effective_variables(arguments, config)
    user_job: UserJob | None = None
    if arguments.command == "diagnose":
        from .local_job import find_local_job  # A hook does not need these imports.

        user_job = find_local_job(arguments.job, variables, warn)
    plan = make_plan(variables, "validate", 0, False, warn, user_job=user_job)
    if not os.path.isdir(plan["host_root"]):
        raise BadInput(f"host_root is {shown(plan['host_root'])}, which is not a folder on this node.")
    if level == "prolog" and arguments.gpus is None:
        _limit_to_the_jobs_gpus(plan, variables, warn)
    elif level == "prolog":
        plan["lock_only"] = list(map(str, parse_list(arguments.gpus)))
    if arguments.deadline:
        plan["deadline_s"] = parse_duration(arguments.deadline, "--deadline")
    elif level in BESIDE_JOBS:
        plan["deadline_s"] = BESIDE_JOBS_DEADLINE_S
    if level in BESIDE_JOBS:
        _fit_to_the_deadline(plan)
    return plan
