"""What the replay probe saves of each GPU, its metrics, and its panel on the report's page."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict

from ..._core.entries import total_of
from ..._core.metric import Method, Metric, Platform, Series
from ..._core.panel import Fact, Panel
from ..._core.record import LoadedGpu, View, loaded_entries
from ..._core.units import plural
from ..._replay.record import Place, ReplayResult


class ReplayParameters(TypedDict):
    steps: int
    seed: int
    inject: Place | None
    drill: bool
    command: str | list[str] | None  # In a record, this only says that there was one.
    command_digest: str | None  # tells whether a retest ran the same command
    command_timeout_s: float


class SiteJobResult(TypedDict):
    """The two passes of the site's own command on one GPU."""

    trouble: str | None  # why there is nothing to compare, in words to follow "The command"
    # A digest of the command and of the versions that it printed. Only GPUs that agree in this are compared.
    job_digest: str | None
    steps: int  # how many digests one pass printed
    wrong_steps: int  # in which the two passes differed
    first_wrong_step: int | None
    step_digests: str | None


class ReplayGpu(LoadedGpu, ReplayResult, total=False):
    command: SiteJobResult | None


ReplayView = View[ReplayParameters, ReplayGpu]


def _step_conditions(gpu: ReplayGpu, _view: ReplayView, platform: Platform) -> tuple[object, ...] | None:
    if gpu["shared"] or gpu["shape"] != "full":  # In the small shape, the GPU waits for the host to queue its kernels.
        return None
    work = f"model {gpu['model_digest']}"
    watts = platform.gpu["enforced_power_limit_w"] if platform.gpu else None
    return platform.server, f"{watts:g} W" if watts else None, Method(work, work), f"cuBLAS {gpu['cublas_version']}"


def _wrong_steps(gpu: ReplayGpu, _view: ReplayView) -> int | None:
    """Return None in place of 0 if the test could have missed a wrong step."""
    is_conclusive = gpu["tested"] and all(each["self_check"] for each in loaded_entries([gpu]))
    return gpu["wrong_steps"] if gpu["wrong_steps"] or is_conclusive else None


STEP_TIME: Metric[ReplayParameters, ReplayGpu] = Metric(
    "step_ms",
    "Training step",
    "ms",
    better="lower",
    comparable_when=_step_conditions,
    value=lambda gpu, _view: gpu["step_ms"] if gpu["tested"] else None,
    series=Series("gpu_training_step_seconds", "The time of one pass of the replay's training step."),
    noise_percent=10,
)
WRONG_STEPS: Metric[ReplayParameters, ReplayGpu] = Metric(
    "wrong_steps",
    "Wrong steps",
    "",
    better="lower",
    comparable_when=None,
    value=_wrong_steps,
    series=Series("gpu_wrong_replay_steps", "Training steps that differed from their second pass."),
)
METRICS = (STEP_TIME, WRONG_STEPS)


def of_the_parent(instances: list[ReplayGpu]) -> dict[str, int | None]:
    return {"wrong_steps": total_of(instances, "wrong_steps")}


def panels(gpu: ReplayGpu, _view: ReplayView) -> Iterator[Panel]:
    if gpu["steps"]:
        precisions = " and ".join(map(str.upper, gpu["precisions"] or ()))
        yield Fact("Replayed", f"{plural(gpu['steps'], 'step')} of the {gpu['shape']} model, in {precisions}")
    if (job := gpu["command"]) and job["steps"]:
        yield Fact("The site's command", plural(job["steps"], "step"))
