"""Finds someone else's program, runs it under a deadline, and keeps only the end of what it prints."""

from __future__ import annotations

import contextlib
import os
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from typing import NamedTuple

from . import processes
from .trust import first_untrusted_path
from .units import KIB, format_duration

OUTPUT_KEPT_BYTES = 64 * KIB
_PROGRAM_FOLDERS = ("usr/bin", "usr/sbin", "usr/local/bin", "usr/local/sbin", "bin", "sbin")
_POLL_S = 0.05
_KILL_WAIT_S = 2.0


class ProgramUnavailable(Exception):
    """The message says why, in a sentence."""


def find_program(name: str, *roots: str) -> str:
    """In the usual folders under each root, and then on the PATH. Raises Unusable."""
    folders = [os.path.join(root, folder) for root in roots for folder in _PROGRAM_FOLDERS]
    program = shutil.which(name, path=os.pathsep.join([*folders, os.environ.get("PATH", os.defpath)]))
    if not program:
        raise ProgramUnavailable(f"{name} is not installed.")
    if spot := first_untrusted_path(os.path.abspath(program)):
        raise ProgramUnavailable(f"Root will not run {program}, because another user owns or can write to {spot}.")
    return os.path.abspath(program)


class CommandResult(NamedTuple):
    exit_code: int | None  # negative for a signal
    trouble: str | None  # why there is no exit code
    output: str
    is_truncated: bool = False  # The output's start was dropped.

    @property
    def how_it_ended(self) -> str:
        """It completes "The command ..."."""
        if self.exit_code is None:
            return self.trouble or "gave no result"
        return f"died of signal {-self.exit_code}" if self.exit_code < 0 else f"ended with status {self.exit_code}"


class _Running:
    def __init__(self, command: list[str], kept_bytes: int, folder: str, environment: dict[str, str] | None) -> None:
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=folder,
            env=environment,
            start_new_session=True,
            preexec_fn=processes.die_with_parent,
        )
        assert self.process.stdout
        self.pipe, self.pipe_is_open, self.has_ended = self.process.stdout, True, False
        self._kept_bytes, self._output, self._is_truncated = kept_bytes, bytearray(), False

    def poll(self) -> None:
        """The pipe's end is no sign that it has ended, as a child in the background may hold the pipe open."""
        # It is left unreaped, so that its number cannot go to another process before its group is killed.
        self.has_ended = os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        if self.pipe_is_open and select.select([self.pipe], [], [], 0)[0]:
            chunk = os.read(self.pipe.fileno(), 1 << 20)
            self._output += chunk
            self._is_truncated |= len(self._output) > self._kept_bytes
            del self._output[: -self._kept_bytes]
            self.pipe_is_open = bool(chunk)

    def ending(self, timeout_s: float) -> CommandResult:
        text = self._output.decode(errors="ignore")
        if self.has_ended:
            return CommandResult(self.process.wait(), None, text, self._is_truncated)
        return CommandResult(None, f"did not end within {format_duration(timeout_s)}", text, self._is_truncated)


def _watch(running: list[_Running], timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    while running and time.monotonic() < deadline:
        pipes = [each.pipe for each in running if each.pipe_is_open]
        # One that has closed its pipe is about to end.
        select.select(pipes, [], [], _POLL_S if len(pipes) == len(running) else _POLL_S / 25)
        for each in running:
            each.poll()
        processes.stop_if_asked()
        running = [each for each in running if not each.has_ended]


def _kill(running: list[_Running]) -> None:
    """One that is stuck in the kernel cannot die. It is left behind."""
    for each in running:
        with contextlib.suppress(OSError):
            os.killpg(each.process.pid, signal.SIGKILL)
    deadline = time.monotonic() + _KILL_WAIT_S
    for each in running:
        with contextlib.suppress(subprocess.TimeoutExpired):
            each.process.wait(max(deadline - time.monotonic(), 0))
        each.pipe.close()


def run_commands(
    commands: Sequence[list[str]],
    timeout_s: float,
    *,
    kept_bytes: int = OUTPUT_KEPT_BYTES,
    folder: str = "/",
    environment: dict[str, str] | None = None,
) -> list[CommandResult]:
    """All at once. Whatever they left running in their process groups is killed. Raises Problem if cancelled."""
    started: list[_Running | CommandResult] = []
    try:
        for command in commands:
            try:
                started.append(_Running(command, kept_bytes, folder, environment))
            except (OSError, ValueError) as error:
                started.append(CommandResult(None, f"could not be started ({getattr(error, 'strerror', error)})", ""))
        _watch([each for each in started if isinstance(each, _Running)], timeout_s)
    finally:
        _kill([each for each in started if isinstance(each, _Running)])
    return [each.ending(timeout_s) if isinstance(each, _Running) else each for each in started]


def run_command(
    command: list[str],
    timeout_s: float,
    *,
    kept_bytes: int = OUTPUT_KEPT_BYTES,
    folder: str = "/",
    environment: dict[str, str] | None = None,
) -> CommandResult:
    return run_commands([command], timeout_s, kept_bytes=kept_bytes, folder=folder, environment=environment)[0]
