"""Runs workers in parallel, each under its own deadline, and leaves none behind."""

from __future__ import annotations

import contextlib
import selectors
import time
from collections.abc import Sequence

from .._core.problem import CANCELLED, HUNG, LIBRARY, problem
from .._core.work import Outcome, Task
from . import processes
from .worker import KILL_WAIT_S, Worker

_POLL_S = 0.1
_EXIT_WAIT_S = 10.0  # The driver takes a while to release a whole card's memory.


def _coordinate(members: list[Worker]) -> None:
    """For one team, or for the workers that are in none."""
    running = [worker for worker in members if worker.running]
    if members[0].team and any(worker.outcome.problem for worker in members):
        for worker in running:
            if (
                worker.waiting_for or worker.outcome.step
            ):  # One that is still getting ready may find a fault of its own.
                worker.give_up()
    elif all(worker.waiting_for == "together" for worker in running):
        shared = [worker.shared for worker in running]
        for worker in running:
            worker.proceed(shared)
    elif not any(worker.has_turn for worker in running):
        queue = [worker for worker in running if worker.waiting_for == "alone"]
        if queue:
            queue[0].proceed([])


def _supervise(workers: list[Worker]) -> None:
    teams = {worker.team: [other for other in workers if other.team == worker.team] for worker in workers}
    with selectors.DefaultSelector() as selector:
        for worker in workers:
            selector.register(worker.messages, selectors.EVENT_READ, worker.read_messages)
            selector.register(worker.output, selectors.EVENT_READ, worker.read_output)
        while running := [worker for worker in workers if worker.running]:
            for members in teams.values():
                _coordinate(members)
            working = [worker for worker in running if not worker.waiting_for]
            started = time.monotonic()
            for key, _events in selector.select(_POLL_S):
                with contextlib.suppress(BlockingIOError):
                    if not key.data():
                        selector.unregister(key.fd)
            for worker in working:
                worker.time_left_s -= time.monotonic() - started
            for worker in running:
                if worker.running and (reason := processes.stop_reason()):
                    worker.stop(problem(CANCELLED, reason))
                elif worker.running:
                    worker.stop_if_overdue()


def run_workers(tasks: Sequence[Task], python: str, timeout_s: float) -> list[Outcome]:
    """One outcome for each task, in order. A worker's crash or hang costs only its own, and its team's."""
    workers: list[Worker] = []
    outcomes: list[Outcome] = []
    try:
        for task in tasks:
            try:
                workers.append(Worker(task, python, timeout_s))
                outcomes.append(workers[-1].outcome)
            except OSError as error:
                outcomes.append(Outcome(problem=problem(LIBRARY, f"Cannot start {python}: {error.strerror}.")))
        _supervise(workers)
    finally:
        for worker in workers:
            worker.kill()
        killed_at = time.monotonic()
        for worker in workers:
            why = worker.outcome.problem
            stuck = why and why["check"] == HUNG.name and not worker.outcome.gave_up
            worker.reap(killed_at + (KILL_WAIT_S if stuck else _EXIT_WAIT_S) - time.monotonic())
            worker.close_pipes()
    return outcomes
