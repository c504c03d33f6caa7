"""The mixed load: matrix products, memory patterns, host copies and collectives all at once, as in a real job."""

from __future__ import annotations

import secrets
from typing import cast

from ..._collectives.definitions import COLLECTIVES
from ..._collectives.options import NCCL_ARGUMENTS, parse_nccl_options
from ..._collectives.teams import Team, TeamResult, run_teams
from ..._core.entries import gpu_entry
from ..._core.info import GpuInfo
from ..._core.input import parse_duration, parse_integer
from ..._core.probe import Execution, Judging, Options, Probe, Retest, Scope
from ..._core.probe_context import Measurements, ProbeContext
from ..._core.problem import NO_NCCL
from ..._core.record import GpuEntry
from ..._core.task import WorkerOutcome
from ..._core.units import format_duration
from ..._core.untyped import Json
from ..._hardware.nccl.settings import NOT_THE_NETWORK
from ..._loads.rules import MAX_SLOWDOWN
from . import record, rules
from .record import MixedGpu, MixedParameters, NoCollectives
from .worker import load_alone, load_as_a_rank

_LONGEST_S = 72 * 3600
_SET_UP_S = 10


def parse(options: Json) -> MixedParameters:
    return {
        **parse_nccl_options(options),
        "duration_s": parse_duration(options["duration"], "duration", most=_LONGEST_S),
        "seed": secrets.randbits(32) if options["seed"] is None else parse_integer(options["seed"], "seed"),
    }


def covers(newer: MixedParameters, older: MixedParameters) -> bool:
    return newer["duration_s"] >= older["duration_s"] and newer["size_bytes"] >= older["size_bytes"]


def _team_entries(result: TeamResult) -> list[GpuEntry]:
    """Return an entry for each rank. A rank that only ended because of another is neither blamed nor passed."""
    blamed, entries = result.gpu_problems(), []
    for rank, (gpu, outcome) in enumerate(zip(result.team.gpus, result.outcomes)):
        if rank in blamed or not outcome.problem:
            entries.append(gpu_entry(gpu, outcome))
        else:
            measured = WorkerOutcome({**outcome.data, "trouble": None if blamed else result.trouble})
            entries.append({**gpu_entry(gpu, measured, skipped="the load of all GPUs ended early"), "tested": False})
    return entries


def _load(context: ProbeContext[MixedParameters], gpus: list[GpuInfo]) -> list[GpuEntry]:
    """Load the GPUs as one team, without any that fails to start. If NCCL does not start, load each GPU alone."""
    why: NoCollectives | None = None
    if len(gpus) > 1:
        (result,) = run_teams(context, [Team(gpus, COLLECTIVES, NOT_THE_NETWORK, worker=load_as_a_rank)])
        if any("loaded_s" in outcome.data for outcome in result.outcomes):
            return _team_entries(result)
        blamed = result.gpu_problems()
        if missing := [problem for problem in blamed.values() if problem["check"] == NO_NCCL.name]:
            why = {"kind": "not_installed", "message": missing[0]["message"]}
        elif blamed:
            others = iter(_load(context, [gpu for rank, gpu in enumerate(gpus) if rank not in blamed]))
            return [
                gpu_entry(gpu, result.outcomes[rank]) if rank in blamed else next(others)
                for rank, gpu in enumerate(gpus)
            ]
        elif result.trouble:
            why = {"kind": "not_started", "message": result.trouble["message"]}
    outcomes = context.run([context.task(load_alone, gpu) for gpu in gpus])
    return [cast(GpuEntry, {**gpu_entry(gpu, outcome), "no_collectives": why}) for gpu, outcome in zip(gpus, outcomes)]


def measure(context: ProbeContext[MixedParameters]) -> Measurements:
    loaded = iter(_load(context, list(filter(context.loadable, context.gpus))))
    return Measurements(
        {"gpu": [next(loaded) if context.loadable(gpu) else context.left_out(gpu) for gpu in context.gpus]}
    )


MIXED: Probe[MixedParameters] = Probe(
    name="mixed",
    module="gpu_mixed",
    loads=True,
    options=Options(
        arguments={
            "duration": {"type": "str", "default": "6m"},
            "seed": {"type": "int"},
            **NCCL_ARGUMENTS,
            "size": {"type": "str", "default": "256MiB"},
        },
        parse=parse,
        levels={"soak": {}},
        describe=lambda parameters: format_duration(parameters["duration_s"]),
        extends_the_soak_by=0.1,
    ),
    execution=Execution(
        measure=measure,
        work_s=lambda parameters: parameters["duration_s"] + _SET_UP_S,
        own_deadlines_s=lambda parameters: 3 * parameters["step_timeout_s"],  # to connect, to begin, and under load
        libraries=("nvml", "cupy", "nvrtc", "cublas", "nccl"),
    ),
    judging=Judging(
        scopes=(Scope("gpu", MixedGpu, rules.judge, panels=record.panels),),
        thresholds=(MAX_SLOWDOWN,),
        judge_together=rules.judge_collectives,
        needs_kernel_log=True,
    ),
    # The GPUs share the node's power, cooling and links, so a retest must load the same ones.
    retest=Retest(covers=covers, needs_the_same_gpus=lambda _parameters, _check: True),
)
