"""The stress test as a probe."""

from __future__ import annotations

from .._findings import Json
from .._input import parse_choice, parse_duration, parse_list
from .._probe import Bench, Measured, Probe
from .._worker.pool import Task
from . import rules
from .products import PRECISIONS
from .worker import stress

_LONGEST_S = 72 * 3600


def parse(options: Json) -> Json:
    names = [parse_choice(name, "precision", PRECISIONS) for name in parse_list(options["precisions"]) or PRECISIONS]
    return {
        "duration_s": parse_duration(options["duration"], "duration", most=_LONGEST_S),
        "precisions": list(dict.fromkeys(names)),
    }


def measure(bench: Bench) -> Measured:
    def task_for(gpu: Json) -> Task:
        task = bench.task(stress, gpu)
        task.environment |= {"CUPY_TF32": "0", "NVIDIA_TF32_OVERRIDE": "0"}  # FP32 must mean FP32.
        return task

    return Measured(bench.load(task_for))


STRESS = Probe(
    name="stress",
    arguments={
        "duration": {"type": "str", "default": "60s"},
        "precisions": {"type": "list", "elements": "str", "default": list(PRECISIONS)},
    },
    parse=parse,
    work_s=lambda parameters: parameters["duration_s"] + 1,
    measure=measure,
    rules=rules.judge,
    measurements=(
        "fp16_tflops", "fp32_tflops", "fp64_tflops", "precisions", "power_limit_w", "power_w", "temperature_c",
        "sm_mhz", "least_margin_c", "overheated", "throttled_percent", "series",
    ),
)  # fmt: skip
