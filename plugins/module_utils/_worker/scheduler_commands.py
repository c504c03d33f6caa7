"""Runs a batch of scontrol or kubectl commands for the gate: in one module call, and never through a shell."""

from __future__ import annotations

import os
import sys

from .._core.commands import CommandResult, run_command
from .._core.units import format_duration
from .._core.untyped import Json

_LONGEST_ERROR = 300


def _run(command: list[str], variables: dict[str, str], timeout_s: float) -> CommandResult:
    return run_command(
        [os.path.expanduser(command[0]), *command[1:]],
        timeout_s,
        kept_bytes=sys.maxsize,  # A truncated listing would hide nodes or jobs.
        folder=None,
        environment={**os.environ, **{name: os.path.expanduser(value) for name, value in variables.items()}},
        separate_stderr=True,
        decode_errors="replace",
    )


def _without_terminal_line_ends(output: str) -> str:
    """A wrapper with a terminal ends every line with CR LF. Any other CR is part of a node's comment, and stays."""
    if output.count("\r\n") == output.count("\n"):
        return output.replace("\r\n", "\n")
    return output


def _answer(program: str, result: CommandResult) -> Json:
    if result.exit_code == 0:
        return {"output": _without_terminal_line_ends(result.output), "error": None}
    if result.start_error:
        reason = getattr(result.start_error, "strerror", result.start_error)
        return {"output": "", "error": f"{program} cannot be run: {reason}. Check gpu_gate_host."}
    complaint = " ".join((result.stderr or result.output).split())[-_LONGEST_ERROR:]
    return {"output": "", "error": complaint or f"{program} ended with status {result.exit_code}."}


def run_batch(batch: list[Json]) -> list[Json]:
    """Run the commands in order, and return for each its `output` and its `error` (None if it succeeded).

    When a command times out, the rest are not tried, and get the same error.
    """
    answers: list[Json] = []
    for request in batch:
        program, timeout_s = request["command"][0], request["timeout_s"]
        result = _run(request["command"], request["environment"], timeout_s)
        if result.timed_out:
            error = f"{program} gave no answer in {format_duration(timeout_s)} (gpu_gate_timeout)."
            return answers + [{"output": "", "error": error}] * (len(batch) - len(answers))
        answers.append(_answer(program, result))
    return answers
