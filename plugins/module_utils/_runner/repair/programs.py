"""Runs the programs that a repair step needs, each under a deadline, and writes to the node's syslog."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from ..._core import processes
from ..._core.commands import CommandResult, ProgramUnavailable, find_program, find_program_only_under, run_command
from ..._runtime.driver_libraries import DRIVER_ROOTS

_LOGGER_TIMEOUT_S = 3
_LONGEST_QUOTE, _LONGEST_SYSLOG_LINE = 240, 900


class StepFailed(Exception):
    """A step cannot go on. The message says why, in a sentence for the user."""


class StepNotPossible(StepFailed):
    """The way in which the node is set up rules the step out. That says nothing about the step or the hardware."""


def one_line(text: str, most: int) -> str:
    """Return the text as one printable line of at most `most` characters."""
    text = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    return text if len(text) <= most else f"{text[: most - 3]}..."


def failure_of(command: str, result: CommandResult) -> StepFailed:
    said = one_line(result.output, _LONGEST_QUOTE).rstrip(".")
    return StepFailed(f"{command} {result.how_it_ended}{f': {said}' if said else ''}.")


def _command_for(host_root: str, name: str) -> list[str]:
    """Return the words that start a program. Raises ProgramUnavailable."""
    if os.path.realpath(host_root) != "/":
        # A program from the PATH would reboot or change this machine, which is not the node under host_root.
        return [find_program_only_under(name, host_root)]
    operators_root = Path("/", DRIVER_ROOTS[0])
    if name == "nvidia-smi" and (operators_root / "usr/bin/nvidia-smi").exists():
        # The GPU Operator's driver is in a container's file system, where its nvidia-smi finds its libraries.
        find_program_only_under(name, str(operators_root))
        return [find_program("chroot", "/"), str(operators_root), "/usr/bin/nvidia-smi"]
    return [find_program(name, "/")]


def try_program(host_root: str, command: list[str], timeout_s: float) -> CommandResult:
    """Run one of the node's programs. A program that is missing is reported in the result, like any other failure."""
    try:
        start = _command_for(host_root, command[0])
    except ProgramUnavailable as error:
        trouble = f"could not be started ({str(error).rstrip('.')})"
        return CommandResult(None, trouble, "", start_error=OSError(str(error)))
    return run_command([*start, *command[1:]], timeout_s, environment={**os.environ, "LC_ALL": "C"})


def run_program(host_root: str, command: list[str], timeout_s: float) -> str:
    """Run one of the node's programs, and return its output. Raises StepFailed unless it succeeds."""
    result = try_program(host_root, command, timeout_s)
    if result.exit_code != 0:
        raise failure_of(" ".join(command), result)
    return result.output


def to_syslog(host_root: str, text: str) -> None:
    """Log a line. A syslog that is missing or stuck does not stop a repair."""
    line = one_line(text, _LONGEST_SYSLOG_LINE)
    with contextlib.suppress(StepFailed):
        run_program(host_root, ["logger", "-t", processes.NAME, "-p", "daemon.notice", "--", line], _LOGGER_TIMEOUT_S)
