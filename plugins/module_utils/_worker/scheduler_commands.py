"""Runs a scheduler's commands: all in one module call, each with a deadline, none through a shell."""

from __future__ import annotations

import os
import subprocess

from .._core.units import format_duration
from .._core.untyped import Json

_LONGEST_ERROR = 300


def _run(command: list[str], environment: dict[str, str], timeout_s: float) -> Json:
    try:
        ended = subprocess.run(
            [os.path.expanduser(command[0]), *command[1:]],
            env={**os.environ, **{name: os.path.expanduser(value) for name, value in environment.items()}},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout_s,
            check=False,
        )
    except OSError as error:
        return {"output": "", "error": f"{command[0]} cannot be run: {error.strerror}. Check gpu_gate_host."}
    if ended.returncode == 0:
        return {"output": ended.stdout, "error": None}
    said = " ".join((ended.stderr or ended.stdout).split())[-_LONGEST_ERROR:]
    return {"output": "", "error": said or f"{command[0]} ended with status {ended.returncode}."}


def run_batch(batch: list[Json]) -> list[Json]:
    """Each command's `output`, and its `error` or None. After one times out the rest are not tried."""
    answers: list[Json] = []
    for each in batch:
        try:
            answers.append(_run(each["command"], each["environment"], each["timeout_s"]))
        except subprocess.TimeoutExpired:
            error = f"{each['command'][0]} gave no answer in {format_duration(each['timeout_s'])} (gpu_gate_timeout)."
            return answers + [{"output": "", "error": error}] * (len(batch) - len(answers))
    return answers
