"""The worker's side: run the functions that its parent names, and send back what they find, as lines of JSON."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
import traceback
from collections.abc import Iterator, Mapping
from typing import Any, Generic, TextIO, TypeVar

from .._core import processes
from .._core.problem import CRASHED, LIBRARY, NO_MEMORY, Problem, SavedProblem, problem
from .._core.untyped import Json
from . import bootstrap

M_contra = TypeVar("M_contra", bound=Mapping[str, object], contravariant=True)


class Channel(Generic[M_contra]):
    """How a worker talks to its parent. The type parameter is the measurements that the worker may report.

    It is a separate pipe, not stdout, so that whatever a library prints cannot spoil a message.
    """

    def __init__(self, pipe: TextIO, key: str | None = None) -> None:
        self._pipe, self._key = pipe, key

    def about(self, key: str) -> Channel[Any]:
        """Return a channel whose reports are kept under `key`, for a worker that reports on several GPUs or links."""
        return Channel(self._pipe, key)

    def send(self, **message: object) -> None:
        self._pipe.write(json.dumps(message, allow_nan=False) + "\n")

    def report(self, measurements: M_contra) -> None:
        """Hand over measurements now, so that they survive a later crash or hang."""
        self.send(report=measurements, under=self._key)

    @contextlib.contextmanager
    def step(self, what: str, limit_s: float) -> Iterator[None]:
        """Give the block a deadline of its own. `what` completes the message "did not finish ...". Steps do not nest.

        At the deadline SIGALRM ends the worker, even inside a library's call. Only a worker that is stopped, or stuck
        in the driver, survives that. This is how the parent tells a hung worker from those that just wait for it.
        """
        self.send(step=what, limit_s=limit_s)
        signal.setitimer(signal.ITIMER_REAL, limit_s)
        yield
        signal.setitimer(signal.ITIMER_REAL, 0)
        self.send(step=None)

    def do_not_keep(self) -> None:
        """Tell the parent not to use this worker for another task."""
        self.send(do_not_keep=True)

    def together(self) -> None:
        """Wait until every running worker of the team has come this far. Waiting does not use up the deadline."""
        self._wait("together")

    def share(self, value: object) -> list[Any]:
        """Wait as `together` does, and return the value that each worker gave, in the order of their tasks."""
        return self._wait("together", value)

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Take turns: only one worker at a time runs its `alone` block."""
        self._wait("alone")
        yield
        self.send(release=True)

    def _wait(self, turn: str, value: object = None) -> list[Any]:
        self.send(wait=turn, shared=value)
        if not (answer := sys.stdin.readline()):
            os._exit(1)
        return list(json.loads(answer))


def _problem_from(error: Exception) -> SavedProblem:
    if isinstance(error, Problem):
        return error.saved()
    if isinstance(error, ImportError):
        cause = " ".join(str(error).split())[:300]
        return problem(LIBRARY, f"{sys.executable} cannot import {error.name or 'a library'}: {cause}.")
    if isinstance(error, MemoryError):
        return problem(NO_MEMORY, "The worker ran out of host memory.")
    place = traceback.extract_tb(error.__traceback__)[-1]
    return problem(CRASHED, f"{type(error).__name__} in {place.name}: {str(error)[:500]}")


def main(descriptor: str, *preparations: str) -> None:
    """Run tasks from stdin. `preparations` name functions to run first; an error in them is the first task's."""
    processes.die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    os.set_inheritable(int(descriptor), False)
    channel: Channel[Json] = Channel(os.fdopen(int(descriptor), "w", buffering=1))
    channel.report({})  # If the parent died before die_with_parent took effect, the broken pipe ends us here.
    try:
        for name in preparations:
            bootstrap.function_named(name)()
        for task in map(json.loads, sys.stdin):
            os.environ.update(task["environment"])
            bootstrap.function_named(task["function"])(channel, task["arguments"])
            channel.send(done=None)
            if not task["keep"]:
                break
    except Exception as error:
        channel.send(done=_problem_from(error))
    os._exit(0)  # Drivers' exit handlers can hang; the kernel frees everything anyway.
