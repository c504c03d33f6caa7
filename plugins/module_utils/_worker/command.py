"""Runs someone else's program under a deadline, and keeps only the end of what it prints."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import time
from typing import NamedTuple

from .._core.units import KIB, format_duration
from . import processes

OUTPUT_KEPT_BYTES = 64 * KIB
_POLL_S = 0.05
_KILL_WAIT_S = 2.0


class Ended(NamedTuple):
    exit_code: int | None  # negative for a signal
    trouble: str | None  # why there is no exit code
    output: str
    is_cut: bool = False  # The output's start was dropped.


def _has_ended(process: subprocess.Popen[bytes]) -> bool:
    """It is left unreaped, so that its number cannot go to another process before its group is killed."""
    return os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def _watch(process: subprocess.Popen[bytes], timeout_s: float, kept_bytes: int) -> tuple[bool, bytearray]:
    """Whether it ended in time. The pipe's end is no sign of that, as a child in the background may hold it open."""
    assert process.stdout
    pipes, output, deadline = [process.stdout.fileno()], bytearray(), time.monotonic() + timeout_s
    while True:
        ended = _has_ended(process)
        if select.select(pipes, [], [], 0 if ended else _POLL_S if pipes else _POLL_S / 10)[0]:
            chunk = os.read(pipes[0], 1 << 20)
            output += chunk
            del output[:-kept_bytes]
            pipes = pipes if chunk else []
        processes.stop_if_asked()
        if ended or time.monotonic() >= deadline:
            return ended, output


def run_command(
    command: list[str],
    timeout_s: float,
    *,
    kept_bytes: int = OUTPUT_KEPT_BYTES,
    folder: str = "/",
    environment: dict[str, str] | None = None,
) -> Ended:
    """Whatever the program left running in its process group is killed. Raises Problem if the run is cancelled."""
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=folder,
            env=environment,
            start_new_session=True,
            preexec_fn=processes.die_with_parent,
        )
    except (OSError, ValueError) as error:
        return Ended(None, f"could not be started ({getattr(error, 'strerror', error)})", "")
    try:
        in_time, output = _watch(process, timeout_s, kept_bytes + 1)  # The extra byte shows that there was more.
    finally:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGKILL)
            process.wait(_KILL_WAIT_S)
        assert process.stdout
        process.stdout.close()
    text, is_cut = output[-kept_bytes:].decode(errors="ignore"), len(output) > kept_bytes
    if in_time:
        return Ended(process.wait(), None, text, is_cut)
    return Ended(None, f"did not end within {format_duration(timeout_s)}", text, is_cut)
