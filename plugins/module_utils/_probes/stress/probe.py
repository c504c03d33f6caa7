"""The stress test: holds all GPUs at full load with matrix products, and checks every result."""

from __future__ import annotations

import secrets

from ..._core.input import BadInput, parse_choice, parse_duration, parse_integer, parse_list, shown
from ..._core.probe import Execution, FleetRules, Judging, MigRules, Options, Probe, Retest, Scope
from ..._core.probe_context import Measurements
from ..._core.units import format_duration
from ..._core.untyped import Json
from ..._loads.precisions import PRECISIONS
from ..._loads.rules import MAX_SLOWDOWN
from ..._replay.record import DEFAULT_SEED
from . import metrics, record, rules
from .record import StressGpu, StressParameters
from .schedule import SHORTEST_PERIOD_S, covers
from .worker import stress

_LONGEST_S = 72 * 3600


def _parse_period_s(options: Json, name: str, allow_zero: bool = False) -> float:
    seconds = parse_duration(options[name], name, allow_zero=allow_zero, most=_LONGEST_S)
    if 0 < seconds < SHORTEST_PERIOD_S:
        raise BadInput(
            f"{name} is {shown(options[name])}; give a minute or more. Faster changes strain the power supply."
        )
    return seconds


def parse(options: Json) -> StressParameters:
    names = [parse_choice(name, "precision", PRECISIONS) for name in parse_list(options["precisions"]) or PRECISIONS]
    rest_s, rest_every_s = _parse_period_s(options, "rest", allow_zero=True), _parse_period_s(options, "rest_every")
    return {
        "duration_s": parse_duration(options["duration"], "duration", most=_LONGEST_S),
        "precisions": list(dict.fromkeys(names)),
        "rest_s": rest_s or None,
        "rest_every_s": rest_every_s if rest_s else None,
        "seed": secrets.randbits(32) if options["seed"] is None else parse_integer(options["seed"], "seed"),
        "replay_seed": parse_integer(options["replay_seed"], "replay_seed"),
    }


def describe(parameters: StressParameters) -> str:
    words = f"{format_duration(parameters['duration_s'])} of {', '.join(parameters['precisions']).upper()}"
    if parameters["rest_s"]:
        words += f", with rests of {format_duration(parameters['rest_s'])}"
    return words


def applies_check(newer: StressParameters, older: StressParameters | None, check: str) -> bool:
    """A wrong training step may show only on some data, so its retest must replay the same steps."""
    return check not in rules.REPLAY_CHECKS or not older or newer["replay_seed"] == older["replay_seed"]


STRESS: Probe[StressParameters] = Probe(
    name="stress",
    module="gpu_stress",
    loads=True,
    options=Options(
        arguments={
            "duration": {"type": "str", "default": "60s"},
            "precisions": {"type": "list", "elements": "str", "default": list(PRECISIONS)},
            "rest": {"type": "str", "default": "0"},
            "rest_every": {"type": "str", "default": "5m"},
            "seed": {"type": "int"},
            "replay_seed": {"type": "int", "default": DEFAULT_SEED},
        },
        parse=parse,
        # At the standard level, 53 s here and the memory test with its option `hot` heat the GPU for about a minute.
        levels={"standard": {"duration": 53}, "soak": {"rest": "90s"}},
        describe=describe,
        fills_the_soak=True,
        soak_seed="replay_seed",
    ),
    execution=Execution(
        measure=lambda context: Measurements({"gpu": context.load(stress, record.of_the_parent)}),
        work_s=lambda parameters: parameters["duration_s"] + 1,
        libraries=("nvml", "cupy", "nvrtc", "cublas"),
        worker_kind="kept",
    ),
    judging=Judging(
        scopes=(
            Scope(
                "gpu",
                StressGpu,
                rules.judge,
                metrics.METRICS,
                record.panels,
                mig=MigRules(rules.judge_work, rules.judge_heat),
            ),
        ),
        thresholds=(MAX_SLOWDOWN, metrics.CLOCK_WARN, metrics.CLOCK_FAIL, *metrics.FLOORS.values()),
        needs_kernel_log=True,
    ),
    retest=Retest(
        covers=covers,
        applies_check=applies_check,
        # A retest must load the same GPUs as the failed run did, because they share the node's power and cooling.
        needs_the_same_gpus=lambda _parameters, _check: True,
    ),
    fleet_rules=FleetRules(digest_rules=(rules.DIGEST_RULES,)),
)
