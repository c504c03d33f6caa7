"""Watches workers that run in parallel, each under its own deadline, and lets them wait for each other."""

from __future__ import annotations

import contextlib
import selectors
import time

from .._core.problem import CANCELLED, problem
from . import processes
from .worker import Worker

_POLL_S = 0.1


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


def supervise(workers: list[Worker]) -> None:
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
