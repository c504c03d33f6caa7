"""The replay probe's rules: a GPU that differs from its own second pass, or from like GPUs.

The site's command has checks of its own, because only a retest with a command can clear them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from ..._core.digests import DigestRules, GpuDigest
from ..._core.finding import Check, Finding, as_a_drill
from ..._core.record import Record, loaded_entries
from ..._core.repair import CONFIGURE, NO_REPAIR, SERVICE
from ..._core.threshold import Limits
from ..._core.units import plural
from ..._replay import rules as replay
from ..._replay.rules import ADD_LIKE_NODES, NO_TWIN, RETEST_BESIDE_OTHERS
from ..._replay.summary import differing_steps
from .record import ReplayGpu, ReplayView, SiteJobResult

_RETURN = (
    "Take the GPU out of service and retest with the same seed. If it happens again, it is a candidate for return."
)
_CORRUPTS = "The GPU corrupts training without notice."
_ONE_CORRUPTS = "One of them corrupts training without notice."

DIFFERS = Check(
    "replay.differs",
    "fail: a training step gives other bits when the GPU runs it again",
    _CORRUPTS,
    _RETURN,
    repair=SERVICE,
    stops_jobs=True,
)
UNLIKE_TWINS = Check(
    "replay.unlike_twins",
    "fail: the GPU repeats its results, but most like GPUs of the run give others",
    _CORRUPTS,
    RETEST_BESIDE_OTHERS,
    repair=SERVICE,
    stops_jobs=True,
)
UNDECIDED = Check(
    "replay.undecided",
    "error: like GPUs give different results, and none has a majority",
    _ONE_CORRUPTS,
    ADD_LIKE_NODES,
    repair=NO_REPAIR,
    shows_breakage=True,
)
SELF_CHECK = Check(
    "replay.self_check",
    "error: a bit that was flipped on purpose was not traced to its operation",
    "A test that cannot see a fault proves nothing.",
    "Retest. If it happens again, suspect the GPU or its driver.",
    repair=NO_REPAIR,
    waivable=False,
)
COMMAND = Check(
    "replay.command",
    "error: the site's command fails, prints no digest, or repeats its results on none of the node's GPUs",
    "The site's job was not compared.",
    "Run the command by hand, with CUDA_VISIBLE_DEVICES set to this GPU, and mend what stops it.",
    repair=NO_REPAIR,
    waivable=False,
    in_place_of=("replay.command_differs", "replay.command_varies"),
)
COMMAND_DIFFERS = Check(
    "replay.command_differs",
    "fail: the site's command prints other digests when the GPU runs it again",
    _CORRUPTS,
    f"Check that the command repeats its digests on another GPU. If it does: {_RETURN[0].lower()}{_RETURN[1:]}",
    repair=SERVICE,
)
COMMAND_VARIES = Check(
    "replay.command_varies",
    "error: the site's command prints other digests in its second pass on most of the node's GPUs, or on its only one",
    "Either the command is not deterministic, or the GPU corrupts training without notice.",
    "Check that the command repeats its digests on another GPU. If it does not, mend the command. Then retest.",
    repair=NO_REPAIR,
    shows_breakage=True,
)
COMMAND_UNLIKE_TWINS = Check(
    "replay.command_unlike_twins",
    "fail: the site's command prints other digests on this GPU than on most like GPUs of the run",
    _CORRUPTS,
    RETEST_BESIDE_OTHERS,
    repair=SERVICE,
)
COMMAND_UNDECIDED = Check(
    "replay.command_undecided",
    "error: the site's command prints different digests on like GPUs, and none has a majority",
    _ONE_CORRUPTS,
    f"Check that the command does the same work on every GPU. {ADD_LIKE_NODES}",
    repair=NO_REPAIR,
    shows_breakage=True,
)
CHECKS_THAT_BLAME_THE_GPU = (COMMAND_DIFFERS.name, COMMAND_UNLIKE_TWINS.name)
COMMAND_CHECKS = (*CHECKS_THAT_BLAME_THE_GPU, COMMAND.name, COMMAND_VARIES.name, COMMAND_UNDECIDED.name)


def _judge_steps(gpu: ReplayGpu, view: ReplayView) -> Iterator[Finding | None]:
    finding = replay.unlike_second_pass(gpu, gpu, DIFFERS, _seed(view.record))
    drill, first = view.parameters["inject"], gpu["first_difference"]
    found_the_drill = bool(drill and first and drill.items() <= first.items())
    if finding and found_the_drill and gpu["wrong_steps"] == 1:
        finding = as_a_drill(finding)
    yield finding
    if drill and gpu["tested"] and not found_the_drill:
        yield SELF_CHECK.error("The first difference is not the fault that inject planted.")
    else:
        yield replay.failed_self_check(gpu, SELF_CHECK)


def _judge_command(gpu: ReplayGpu, job: SiteJobResult, view: ReplayView) -> Finding | None:
    if job["trouble"]:
        return COMMAND.error(f"The command {job['trouble']}")
    if not job["wrong_steps"]:
        return None
    compared = [other for peer in view.peers if (other := peer["command"]) and other["steps"]]
    if len(compared) > 1 and all(other["wrong_steps"] for other in compared):
        message = f"The command repeats its digests on none of the node's {len(compared)} GPUs."
        return COMMAND.error(message, action="Make the command deterministic, and retest.", repair=CONFIGURE)
    message = (
        f"GPU {gpu['index']} first differs at step {job['first_wrong_step']:,}, in {job['wrong_steps']:,} of "
        f"{plural(job['steps'], 'step')}, from its own second pass ({_command_and_seed(view.record)})."
    )
    if 2 * sum(bool(other["wrong_steps"]) for other in compared) > len(compared):
        return COMMAND_VARIES.error(f"{message} The command itself may not be deterministic.")
    return COMMAND_DIFFERS.fail(message, measured=job["wrong_steps"], limit=0)


def judge(gpu: ReplayGpu, view: ReplayView, _limits: Limits) -> Iterator[Finding | None]:
    if gpu["steps"]:
        yield from _judge_steps(gpu, view)
    if gpu["command"]:
        yield _judge_command(gpu, gpu["command"], view)


def _seed(record: Record) -> str:
    return f"seed {record['parameters']['seed']}"


def _command_and_seed(record: Record) -> str:
    return f"the site's command, {_seed(record)}"


def _read_command_digests(record: Record) -> list[GpuDigest]:
    digests = []
    for gpu in loaded_entries(cast("list[ReplayGpu]", record["gpus"])):
        if (job := gpu["command"]) and job["step_digests"]:
            platform = gpu["name"], gpu["sm_count"], record["node"]["driver_version"]
            conditions = (*platform, job["job_digest"], gpu["seed"])
            # A job may stop early on a wrong GPU, as when its loss is NaN. So the number of steps is a result too.
            digests.append(GpuDigest(gpu, conditions, f"{job['steps']} {job['step_digests']}"))
    return digests


def _locate_in_command(own: GpuDigest, other: str) -> str:
    (steps, digests), (other_steps, other_digests) = own.digest.split(), other.split()
    if steps != other_steps:
        return f"in its number of steps, {steps} against {other_steps}"
    return replay.place_in_words(differing_steps(digests, other_digests, int(steps)), int(steps))


DIGEST_RULES = (
    replay.digest_rules(lambda gpu: gpu, _seed, UNLIKE_TWINS, UNDECIDED),
    DigestRules(
        _read_command_digests, _locate_in_command, _command_and_seed, COMMAND_UNLIKE_TWINS, COMMAND_UNDECIDED, NO_TWIN
    ),
)
