"""Takes a step on a node, waits for its end, and proves that it happened. The caller supplies the calls to the node."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from ...module_utils._core.commands import run_command
from ...module_utils._core.repair import BOOTING_STEPS, NoAnswer, RepairStatus, StepResult
from ...module_utils._core.units import format_duration, unix_time
from .._runs.repairs import Attempt, Repair, step_without_return
from .settings import POWER_CYCLE_COMMAND

_POLL_S, _FIRST_POLL_S = 5.0, 0.5
_POWER_COMMAND_S = 300
_RECENT_S = 86400


def cut_the_power(command: tuple[str, ...]) -> StepResult:
    """Run the site's power cycle command on the controller. Its output is left out, as it may repeat a password."""
    result = run_command(list(command), _POWER_COMMAND_S, folder=None)
    if result.exit_code == 0 or result.timed_out:  # A command that hangs may have cut the power all the same.
        return {"outcome": "begun", "detail": ""}
    return {"outcome": "failed", "detail": f"{POWER_CYCLE_COMMAND} {result.how_it_ended}."}


def result_so_far(attempt: Attempt, status: RepairStatus | NoAnswer) -> StepResult | None:
    """Return how the step has ended, or None if it has not, or if the node gave no answer."""
    if isinstance(status, NoAnswer):
        return None
    noted, has_booted = status["result"], status["boot"] != attempt["boot"]
    if has_booted and attempt["step"] in BOOTING_STEPS:
        if status["is_booting"]:
            return None
        return {"outcome": "done", "detail": f"It is back, with the new boot id {status['boot']}."}
    if noted and noted["outcome"] != "begun":
        return noted
    if has_booted:
        return {"outcome": "failed", "detail": "The node rebooted before the step was known to have ended."}
    # A node that was down when its power was cut has no note of that step.
    if not noted and attempt["step"] != "power_cycle":
        return {"outcome": "not_taken", "detail": "The request did not reach the node."}
    return None


def _result_at_the_deadline(attempt: Attempt, status: RepairStatus | NoAnswer, timeout_s: float) -> StepResult:
    limit = f"{format_duration(timeout_s)} (gpu_repair_timeout)"
    if not isinstance(status, NoAnswer) and status["boot"] != attempt["boot"]:
        return {"outcome": "no_answer", "detail": f"The node was still booting after {limit}."}
    if attempt["step"] == "power_cycle" and not attempt["was_sent"]:
        return {"outcome": "not_taken", "detail": f"The run was stopped before {POWER_CYCLE_COMMAND} had ended."}
    if isinstance(status, NoAnswer):
        return {"outcome": "no_answer", "detail": f"The node gave no answer within {limit}. {status.message}"}
    if attempt["step"] in BOOTING_STEPS:
        return {"outcome": "failed", "detail": f"The node still had its old boot id after {limit}."}
    return {"outcome": "failed", "detail": f"The step had not ended after {limit}."}


def wait_for_the_end(attempt: Attempt, timeout_s: float, ask: Callable[[], RepairStatus | NoAnswer]) -> StepResult:
    """Ask the node until the step has ended or its time is up. The time may have begun in a run that was killed."""
    left_s = min(unix_time(attempt["at"]) + timeout_s - time.time(), timeout_s)
    deadline, pause_s = time.monotonic() + left_s, _FIRST_POLL_S
    while True:
        is_last_chance, status = time.monotonic() >= deadline, ask()
        if result := result_so_far(attempt, status):
            return result
        if is_last_chance:
            return _result_at_the_deadline(attempt, status, timeout_s)
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, _POLL_S)


def _recent_reboots(repairs: Iterable[Repair], now: float) -> Iterator[Attempt]:
    """Yield the last day's reboots and power cycles that were done, or from which the node is still not back."""
    for repair in repairs:
        lost = None if repair["back_at"] else step_without_return(repair)
        for attempt in repair["attempts"]:
            is_recent = now - unix_time(attempt["at"]) < _RECENT_S
            if is_recent and attempt["step"] in BOOTING_STEPS and (attempt["outcome"] == "done" or attempt is lost):
                yield attempt


def why_stop(in_this_run: Iterable[Attempt], latest_repairs: Iterable[Repair], now: float) -> str | None:
    """Return a message if a step has failed on most of the nodes that tried it, and on more than one.

    Earlier runs' reboots count too. Otherwise, with one node a run, a kernel that cannot boot would never stop a run.
    """
    return _why_most_failed(in_this_run) or _why_most_failed(_recent_reboots(latest_repairs, now))


def _why_most_failed(attempts: Iterable[Attempt]) -> str | None:
    taken = [attempt for attempt in attempts if attempt["outcome"] in ("done", "failed", "no_answer")]
    tried = Counter(attempt["step"] for attempt in taken)
    for step, failed in Counter(attempt["step"] for attempt in taken if attempt["outcome"] != "done").items():
        if failed > max(tried[step] / 2, 1):
            return f"The step {step} failed on {failed} of {tried[step]} nodes. Look for a cause that they share."
    return None
