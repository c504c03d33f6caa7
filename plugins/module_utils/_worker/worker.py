"""One worker, as its parent sees it: a process, what it has reported, and the time that it has left."""

from __future__ import annotations

import contextlib
import json
import math
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping

from .._core.problem import CRASHED, HUNG, SavedProblem, problem
from .._core.task import KEPT_AFTER_TASK, Task, WorkerOutcome
from .._core.units import format_duration
from . import bootstrap, child

KILL_WAIT_S = 2.0  # A process that is stuck in the driver cannot be killed, so wait no longer than this.
_ALARM_WAIT_S = 8.0  # After a step's alarm, the driver needs a while to free the worker's GPU memory.
_OUTPUT_KEPT_BYTES = 400  # the end of what a worker printed, to explain a crash


class Worker:
    def __init__(self, python: str, environment: Mapping[str, str], *preparations: Callable[[], object]) -> None:
        self.outcome = WorkerOutcome()
        self._unparsed = b""
        self._output = b""
        self.messages, write_end = os.pipe()
        self.output, output_end = os.pipe()
        try:
            self._process = subprocess.Popen(
                bootstrap.command(python, child.main, str(write_end), *map(bootstrap.name_of, preparations)),
                stdin=subprocess.PIPE,
                stdout=output_end,
                stderr=output_end,
                pass_fds=[write_end],
                env={**os.environ, **environment},
                cwd="/",
                bufsize=0,
                start_new_session=True,
            )
        except OSError:
            self.close_pipes()
            raise
        finally:
            os.close(write_end)
            os.close(output_end)

    def assign(self, task: Task, timeout_s: float) -> None:
        self.task, self.outcome, self.team = task, WorkerOutcome(), task.team
        self.running, self.will_be_kept = True, task.worker_kind in KEPT_AFTER_TASK
        self.waiting_for: str | None = None
        self.offered: object = None  # the value that the worker gave to Channel.share
        self.runs_alone = False
        self.time_left_s = self._timeout_s = timeout_s
        self._step_limit_s, self._must_exit_by, self._told_to_give_up = 0.0, math.inf, False
        self._send(
            {
                "function": bootstrap.name_of(task.function),
                "arguments": task.arguments,
                # A new worker was started with the task's environment. A prestarted one has to set it now.
                "environment": {} if task.worker_kind == "new" else task.environment,
                "keep": self.will_be_kept,
            }
        )

    @property
    def is_alive(self) -> bool:
        """A dead worker is not reaped here, so that its pid cannot be reused before its process group is killed."""
        return not os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)

    def _send(self, message: object) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):  # A dead worker is noticed when its pipe closes.
            self._process.stdin.write(json.dumps(message).encode() + b"\n")

    def proceed(self, values: list[object]) -> None:
        """Let a worker that waits in Channel.together or Channel.alone go on."""
        self.runs_alone = self.waiting_for == "alone"
        self.waiting_for = None
        self._send(values)

    def read_output(self) -> bool:
        """Read what the worker has printed. Return False once the pipe has closed."""
        chunk = os.read(self.output, 1 << 16)
        self._output = (self._output + chunk)[-_OUTPUT_KEPT_BYTES:]
        return bool(chunk)

    def read_messages(self) -> bool:
        """Read and handle what the worker has sent through its Channel. Return False once the pipe has closed."""
        chunk = os.read(self.messages, 1 << 16)
        *lines, self._unparsed = (self._unparsed + chunk).split(b"\n")
        for line in lines:
            if self.running:
                self._handle(line)
        if not chunk and self.running:
            self._note_death()
        return bool(chunk)

    def _handle(self, line: bytes) -> None:
        try:
            message, data = dict(json.loads(line)), self.outcome.data
            if message.get("under"):
                data = data.setdefault(message["under"], {})
            data.update(message.get("report", {}))
        except (ValueError, TypeError):
            self.stop(problem(CRASHED, "The worker sent something that is not a result."))
            return
        if "wait" in message:
            self.waiting_for, self.offered = message["wait"], message["shared"]
        if "do_not_keep" in message:
            self.will_be_kept = False
        if "release" in message:
            self.runs_alone = False
        if "step" in message:
            self.outcome.step, self._step_limit_s = message["step"], message.get("limit_s", math.inf)
            if not self._told_to_give_up:
                self._must_exit_by = time.monotonic() + self._step_limit_s + _ALARM_WAIT_S
        if "done" in message:
            self.running, self.outcome.problem = False, message["done"]

    def _missed_step_deadline(self) -> SavedProblem:
        what = f" {self.outcome.step}" if self.outcome.step else ""
        self.outcome.interrupted = self._told_to_give_up
        when = "in time" if self._told_to_give_up else f"within {format_duration(self._step_limit_s)}"
        return problem(HUNG, f"The worker did not finish{what} {when}.")

    def _note_death(self) -> None:
        """The worker's pipe closed before its task was done. Work out why, and make that its problem."""
        code = self.reap(KILL_WAIT_S)
        if code == -signal.SIGALRM or (code is None and self._must_exit_by < math.inf):
            self.running, self.outcome.problem, self.outcome.gave_up = False, self._missed_step_deadline(), True
            return
        os.set_blocking(self.output, False)
        with contextlib.suppress(BlockingIOError):
            self.read_output()
        if code is None or code >= 0:
            how = f"ended with status {code} and no result"
        elif code == -signal.SIGKILL:
            how = "was killed, most likely for lack of memory"
        else:
            how = f"died of signal {-code} ({signal.strsignal(-code)})"
        words = " ".join(self._output.decode(errors="replace").split())
        message = f"The worker {how}." + (f" Its last words: {words}" if words else "")
        self.running, self.outcome.problem = False, problem(CRASHED, message)

    def give_up(self) -> None:
        """End the worker by sending its alarm early, because another member of its team has failed."""
        if not self._told_to_give_up:
            self._told_to_give_up, self._must_exit_by = True, min(self._must_exit_by, time.monotonic() + _ALARM_WAIT_S)
            self._process.send_signal(signal.SIGALRM)

    def stop_if_overdue(self) -> None:
        if time.monotonic() > self._must_exit_by:
            self.stop(self._missed_step_deadline())
        elif self.time_left_s <= 0:
            self.stop(problem(HUNG, f"The worker did not finish within {format_duration(self._timeout_s)}."))

    def stop(self, why: SavedProblem) -> None:
        self.running, self.outcome.problem = False, why
        self.kill()

    def kill(self) -> None:
        # Never signal a worker that has been reaped: its pid may belong to another process by now.
        if self._process.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def reap(self, wait_s: float) -> int | None:
        self.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(max(wait_s, 0))
        assert self._process.stdin
        self._process.stdin.close()
        return self._process.returncode

    def close_pipes(self) -> None:
        os.close(self.messages)
        os.close(self.output)
