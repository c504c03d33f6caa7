"""Finds and runs external programs, each under a deadline. Use it for any command that simply runs to its end."""

from __future__ import annotations

import contextlib
import functools
import os
import select
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Sequence
from typing import IO, NamedTuple

from . import processes
from .finding import BEFORE_OUTPUT
from .input import BadInput
from .trust import first_untrusted_path
from .units import KIB, MIB, format_duration

OUTPUT_KEPT_BYTES = 64 * KIB
NOT_SAVED = "(not saved)"  # what a record has in place of a site's command, which may hold a password
_QUOTED_CHARACTERS = 400
_PROGRAM_FOLDERS = ("usr/bin", "usr/sbin", "usr/local/bin", "usr/local/sbin", "bin", "sbin")
_POLL_S = 0.05
_POLL_FOR_EXIT_S = 0.002
_KILL_WAIT_S = 2.0


class ProgramUnavailable(Exception):
    """A program is missing, or may not be run. The message says why, in a sentence for the user."""


def _trusted_program(name: str, folders: list[str]) -> str:
    program = shutil.which(name, path=os.pathsep.join(folders))
    if not program:
        raise ProgramUnavailable(f"{name} is not installed.")
    if untrusted := first_untrusted_path(os.path.abspath(program)):
        raise ProgramUnavailable(f"Root will not run {program}, because another user owns or can write to {untrusted}.")
    return os.path.abspath(program)


def find_program(name: str, *roots: str) -> str:
    """Return a program's path. Look in the usual folders under each root, then on the PATH.

    Raises ProgramUnavailable.
    """
    folders = [os.path.join(root, folder) for root in roots for folder in _PROGRAM_FOLDERS]
    return _trusted_program(name, [*folders, os.environ.get("PATH", os.defpath)])


def find_program_only_under(name: str, root: str) -> str:
    """Like `find_program`, but never return a program from outside `root`, not even through a symlink."""
    program = _trusted_program(name, [os.path.join(root, folder) for folder in _PROGRAM_FOLDERS])
    if not os.path.realpath(program).startswith(os.path.join(os.path.realpath(root), "")):
        raise ProgramUnavailable(f"{program} is a link that leads out of {root}.")
    return program


def parse_command(given: object) -> str | list[str]:
    """Parse a site's own command. The error does not quote it, as it may hold a secret."""
    if isinstance(given, (list, tuple)) and given:
        return [str(word) for word in given]
    if isinstance(given, bool):  # YAML reads the commands true and false as booleans.
        return str(given).lower()
    if not (isinstance(given, str) and given.strip()):
        raise BadInput("command is neither a line for the shell nor a list of words.")
    return given


def command_words(command: str | list[str]) -> list[str]:
    return ["/bin/sh", "-c", command] if isinstance(command, str) else command


def quoted_output(output: str) -> str:
    """Return the end of the output of a site's own command, to go at the end of a finding's message."""
    words = "".join(char if char.isprintable() else " " for char in output).split()
    return BEFORE_OUTPUT + " ".join(words)[-_QUOTED_CHARACTERS:] if words else ""


class CommandResult(NamedTuple):
    exit_code: int | None  # Negative if a signal killed the command. None if it timed out or never started.
    trouble: str | None  # Why there is no exit code, such as "did not end within 5 s".
    output: str  # The last part of stdout and stderr together, or of stdout alone with `separate_stderr`.
    is_truncated: bool = False  # Whether the start of `output` was dropped.
    stderr: str = ""  # Filled only with `separate_stderr`.
    start_error: OSError | ValueError | None = None

    @property
    def timed_out(self) -> bool:
        return self.exit_code is None and self.start_error is None

    @property
    def how_it_ended(self) -> str:
        """Words to follow the command's name in a message, such as "ended with status 2"."""
        if self.exit_code is None:
            return self.trouble or "gave no result"
        if self.exit_code < 0:
            return f"died of signal {-self.exit_code}"
        return f"ended with status {self.exit_code}"


class _RunOptions(NamedTuple):
    kept_bytes: int
    folder: str | None
    environment: dict[str, str] | None
    separate_stderr: bool = False
    decode_errors: str = "ignore"


class _OutputPipe:
    """Reads one pipe of a command, and keeps only the last `kept_bytes` of what comes through."""

    def __init__(self, file: IO[bytes], kept_bytes: int) -> None:
        self.file, self._kept_bytes = file, kept_bytes
        self.content = bytearray()
        self.is_open, self.is_truncated = True, False

    def read_available(self) -> None:
        if self.is_open and select.select([self.file], [], [], 0)[0]:
            chunk = os.read(self.file.fileno(), MIB)
            self.content += chunk
            self.is_truncated |= len(self.content) > self._kept_bytes
            del self.content[: -self._kept_bytes]
            self.is_open = bool(chunk)


def _die_with(parent_pid: int) -> None:
    """Have the kernel kill this child process when its parent dies. This runs between fork and exec."""
    if sys.platform == "linux":  # The controller also runs commands, such as kubectl and pip, and it may not be Linux.
        processes.die_with_parent()
    if os.getppid() != parent_pid:  # The parent died before the line above took effect.
        os._exit(1)


class _RunningCommand:
    def __init__(self, command: list[str], options: _RunOptions) -> None:
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if options.separate_stderr else subprocess.STDOUT,
            cwd=options.folder,
            env=options.environment,
            start_new_session=True,
            preexec_fn=functools.partial(_die_with, os.getpid()),
        )
        files = (self.process.stdout, self.process.stderr)
        self.pipes = [_OutputPipe(file, options.kept_bytes) for file in files if file]
        self.has_exited = False
        self._options = options

    def poll(self) -> None:
        """Note whether the process has exited, and read its new output.

        Waiting for the pipes to close would not do, because a child in the background may hold them open.
        """
        if hasattr(os, "waitid"):
            # WNOWAIT leaves the process unreaped, so its PID cannot be reused before we kill its process group.
            self.has_exited = os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        else:  # macOS has no waitid before Python 3.13.
            self.has_exited = self.process.poll() is not None
        for pipe in self.pipes:
            pipe.read_available()

    def result(self, timeout_s: float) -> CommandResult:
        texts = [pipe.content.decode(errors=self._options.decode_errors) for pipe in self.pipes]
        stderr = texts[1] if self._options.separate_stderr else ""
        if self.has_exited:
            exit_code, trouble = self.process.wait(), None
        else:
            exit_code, trouble = None, f"did not end within {format_duration(timeout_s)}"
        return CommandResult(exit_code, trouble, texts[0], self.pipes[0].is_truncated, stderr)


def _wait_for_exits(running: list[_RunningCommand], timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    while running and time.monotonic() < deadline:
        pipes = [pipe for command in running for pipe in command.pipes]
        open_files = [pipe.file for pipe in pipes if pipe.is_open]
        # A command that has closed a pipe is probably about to exit, so look again soon.
        select.select(open_files, [], [], _POLL_S if len(open_files) == len(pipes) else _POLL_FOR_EXIT_S)
        for command in running:
            command.poll()
        processes.stop_if_asked()
        running = [command for command in running if not command.has_exited]


def _kill_process_groups(running: list[_RunningCommand]) -> None:
    """Kill each command's process group. Wait only briefly, as a process that is stuck in the kernel cannot die."""
    for command in running:
        with contextlib.suppress(OSError):
            os.killpg(command.process.pid, signal.SIGKILL)
    deadline = time.monotonic() + _KILL_WAIT_S
    for command in running:
        with contextlib.suppress(subprocess.TimeoutExpired):
            command.process.wait(max(deadline - time.monotonic(), 0))
        for pipe in command.pipes:
            pipe.file.close()


def _run_all(commands: Sequence[list[str]], timeout_s: float, options: Sequence[_RunOptions]) -> list[CommandResult]:
    running: dict[int, _RunningCommand] = {}
    results: dict[int, CommandResult] = {}
    try:
        for index, command in enumerate(commands):
            try:
                running[index] = _RunningCommand(command, options[index])
            except (OSError, ValueError) as error:
                trouble = f"could not be started ({getattr(error, 'strerror', error)})"
                results[index] = CommandResult(None, trouble, "", start_error=error)
        _wait_for_exits(list(running.values()), timeout_s)
    finally:
        _kill_process_groups(list(running.values()))
    results |= {index: started.result(timeout_s) for index, started in running.items()}
    return [results[index] for index in range(len(commands))]


def run_command(
    command: list[str],
    timeout_s: float,
    *,
    kept_bytes: int = OUTPUT_KEPT_BYTES,
    folder: str | None = "/",
    environment: dict[str, str] | None = None,
    separate_stderr: bool = False,
    decode_errors: str = "ignore",
) -> CommandResult:
    """Run a program in `folder` (None for the current one), and then kill whatever is left in its process group.

    A failure or a timeout is reported in the result. Raises Problem only if the run is cancelled meanwhile.
    """
    options = _RunOptions(kept_bytes, folder, environment, separate_stderr, decode_errors)
    return _run_all([command], timeout_s, [options])[0]


def run_commands(
    commands: Sequence[list[str]],
    timeout_s: float,
    *,
    kept_bytes: int = OUTPUT_KEPT_BYTES,
    environments: Sequence[dict[str, str] | None] = (),
    separate_stderr: bool = False,
) -> list[CommandResult]:
    """Like run_command, but run several programs at the same time, under one deadline. Each has its own environment."""
    options = [_RunOptions(kept_bytes, "/", each, separate_stderr) for each in environments or [None] * len(commands)]
    return _run_all(commands, timeout_s, options)


def stream_lines(command: list[str], timeout_s: float) -> Generator[bytes, None, None]:
    """Yield a program's stdout line by line, for output too large to keep. Yield nothing if it cannot be started.

    The program is killed at the deadline, or when the caller closes this generator.
    """
    try:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    except OSError:
        return
    deadline = threading.Timer(timeout_s, process.kill)
    deadline.start()
    with process:
        try:
            yield from process.stdout or ()
        finally:
            deadline.cancel()
            process.kill()
