"""The replay probe: runs a training step twice on every GPU, and compares every tensor bit for bit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

from ..._core.commands import NOT_SAVED, parse_command
from ..._core.input import BadInput, is_unset, parse_choice, parse_duration, parse_integer, shown
from ..._core.probe import ON_AN_IDLE_NODE, Execution, FleetRules, Judging, MigRules, Options, Probe, Retest, Scope
from ..._core.probe_context import Measurements, ProbeContext
from ..._core.record import loaded_entries
from ..._core.units import plural
from ..._core.untyped import Json
from ..._replay.model import LAYERS, SHAPES, training_step
from ..._replay.record import DEFAULT_SEED, Place
from . import record, rules
from .record import ReplayGpu, ReplayParameters
from .site_job import digest_of_command, run_site_job
from .worker import replay_steps

ARGUMENTS: Json = {
    "steps": {"type": "int", "default": 15},
    "seed": {"type": "int", "default": DEFAULT_SEED},
    "inject": {"type": "raw"},
    "command": {"type": "raw"},
    "command_timeout": {"type": "str", "default": "5m"},
}
_STEP_S = 0.05  # The seconds that both passes of a step take on a mid-range GPU. An H100 takes a third of that.


def _parse_inject(given: object, steps: int) -> Place | None:
    if not given:
        return None
    if not (isinstance(given, Mapping) and {"operation"} <= set(given) <= {"step", "layer", "operation"}):
        raise BadInput(f"inject is {shown(given)}; write it like {{step: 12, layer: 2, operation: attention_scores}}.")
    in_a_layer = {each.name: bool(each.layer) for each in training_step(SHAPES["full"], ("bf16", "fp8")).operations}
    operation = parse_choice(str(given["operation"]).replace(" ", "_"), "operation", in_a_layer)
    layer = given.get("layer")
    if in_a_layer[operation]:
        layer = parse_integer(1 if layer is None else layer, "inject's layer", 1, LAYERS)
    elif layer is not None:
        raise BadInput(f"The operation {operation} is in no layer. Leave inject's layer out.")
    step = parse_integer(given.get("step", 1), "inject's step", 1, steps)
    return {"step": step, "layer": layer, "operation": operation}


def parse(options: Json) -> ReplayParameters:
    steps = parse_integer(options["steps"], "steps", 1, 1_000_000)
    inject = _parse_inject(options["inject"], steps)
    command = None if is_unset(options["command"]) else parse_command(options["command"])
    return {
        "steps": steps,
        "seed": parse_integer(options["seed"], "seed"),
        "inject": inject,
        "drill": bool(inject),
        "command": command,
        "command_digest": digest_of_command(command) if command else None,
        "command_timeout_s": parse_duration(options["command_timeout"], "command_timeout", most=6 * 3600),
    }


def describe(parameters: ReplayParameters) -> str:
    words = f"{plural(parameters['steps'], 'step')}, seed {parameters['seed']}"
    if parameters["command"]:
        words += ", and the site's command"
    return f"{words}, drill" if parameters["drill"] else words


def measure(context: ProbeContext[ReplayParameters]) -> Measurements:
    parameters = context.parameters
    if not parameters["command"]:
        return Measurements({"gpu": context.load(replay_steps, record.of_the_parent)})
    # The workers get no command, and are not kept: in an exclusive compute mode they would keep the command out.
    for_workers = replace(context, parameters=parameters | {"command": None}, worker_kind="new")
    entries = cast("list[ReplayGpu]", for_workers.load(replay_steps, record.of_the_parent))
    tested = [gpu for gpu in loaded_entries(entries) if gpu["tested"]]
    uuids = [str(gpu["uuid"]) for gpu in tested]
    jobs = run_site_job(parameters["command"], uuids, parameters["seed"], parameters["command_timeout_s"])
    for gpu, job in zip(tested, jobs):
        gpu["command"] = job
    return Measurements({"gpu": entries})


def covers(newer: ReplayParameters, older: ReplayParameters) -> bool:
    """A fault may show only on some data, so a retest must run the very steps that failed."""
    return newer["seed"] == older["seed"] and newer["steps"] >= older["steps"]


def applies_check(newer: ReplayParameters, older: ReplayParameters | None, check: str) -> bool:
    """A GPU that got the site's job wrong must pass that same job. If the job may be at fault, a mended one will do."""
    if check not in rules.COMMAND_CHECKS:
        return True
    digests = {each["command_digest"] for each in (newer, older) if each} - {None}
    return bool(newer["command"]) and (len(digests) < 2 or check not in rules.CHECKS_THAT_BLAME_THE_GPU)


REPLAY: Probe[ReplayParameters] = Probe(
    name="replay",
    module="gpu_replay",
    loads=True,
    options=Options(
        arguments=ARGUMENTS,
        parse=parse,
        levels=ON_AN_IDLE_NODE,
        describe=describe,
        variables={"command": "gpu_validate_replay_command"},
        without_secrets=lambda options: {**options, "command": NOT_SAVED} if options.get("command") else options,
        shorten=lambda options: {name: value for name, value in options.items() if name != "command"},
    ),
    execution=Execution(
        measure=measure,
        work_s=lambda parameters: parameters["steps"] * _STEP_S,
        own_deadlines_s=lambda parameters: 2 * parameters["command_timeout_s"] if parameters["command"] else 0,
        libraries=("nvml", "cupy", "nvrtc", "cublas"),
        worker_kind="kept",
    ),
    judging=Judging(
        scopes=(Scope("gpu", ReplayGpu, rules.judge, record.METRICS, record.panels, mig=MigRules(rules.judge)),),
        needs_kernel_log=True,
    ),
    retest=Retest(covers=covers, applies_check=applies_check),
    fleet_rules=FleetRules(digest_rules=rules.DIGEST_RULES),
)
