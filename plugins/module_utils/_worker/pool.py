"""Watches workers that run in parallel, each under its own deadline, and lets them wait for each other.

The workers of one interpreter: started ahead, kept between probes where that is safe, and never left behind.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import contextlib
import os
import selectors
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from .._core import processes
from .._core.problem import CANCELLED, HUNG, LIBRARY, problem
from .._core.task import Task, WorkerOutcome
from .._hardware.cuda.device import WORKER_ENVIRONMENT, import_ahead, only_these_gpus
from .worker import KILL_WAIT_S, Worker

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


_EXIT_WAIT_S = 10.0  # The driver takes a while to release a whole card's memory.


def _end(workers: Sequence[Worker]) -> None:
    for worker in workers:
        worker.kill()
    killed_at = time.monotonic()
    for worker in workers:
        why = worker.outcome.problem
        stuck = why and why["check"] == HUNG.name and not worker.outcome.gave_up
        worker.reap(killed_at + (KILL_WAIT_S if stuck else _EXIT_WAIT_S) - time.monotonic())
        worker.close_pipes()


class WorkerPool:
    def __init__(self, python: str, library_folder: str | None = None) -> None:
        """The workers' loader looks in `library_folder` first."""
        self._python, self._library_folder = python, library_folder
        self._spares: list[Worker] = []
        self._readers: list[Worker] = []
        self._kept: list[Worker] = []
        self._leaving: list[Worker] = []  # They have done their task. Only the next one must wait until they are gone.

    def _environment(self, own: Mapping[str, str]) -> dict[str, str]:
        environment = {**WORKER_ENVIRONMENT, **own}
        if self._library_folder:
            others = own.get("LD_LIBRARY_PATH", os.environ.get("LD_LIBRARY_PATH"))
            environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, (self._library_folder, others)))
        return environment

    def prestart(self, spares: int) -> None:
        with contextlib.suppress(OSError):  # The task that needs the worker meets the same error.
            while len(self._spares) < spares:
                self._spares.append(Worker(self._python, self._environment({}), import_ahead))

    def prestart_readers(self, readers: int, preparation: Callable[[], object]) -> None:
        with contextlib.suppress(OSError):
            self._readers += (Worker(self._python, self._environment({}), preparation) for _ in range(readers))

    def end_kept_workers(self, but_for: Sequence[Task] = ()) -> None:
        """Each holds a context, which would look like a user's to any other worker."""
        wanted = [task.gpu_uuids for task in but_for if task.process == "kept"]
        leaving = [worker for worker in self._kept if worker.task.gpu_uuids not in wanted or not worker.is_alive]
        self._kept = [worker for worker in self._kept if worker not in leaving]
        leaving, self._leaving = leaving + self._leaving, []
        _end(leaving)

    def close(self) -> None:
        workers = self._kept + self._spares + self._readers + self._leaving
        self._kept, self._spares, self._readers, self._leaving = [], [], [], []
        _end(workers)

    def _worker_for(self, task: Task) -> Worker:
        if task.process == "own":
            return Worker(self._python, self._environment(task.environment))
        for worker in self._kept if task.process == "kept" else ():
            if worker.task.gpu_uuids == task.gpu_uuids:
                self._kept.remove(worker)
                return worker
        waiting = self._readers if task.process == "reader" else self._spares
        while waiting:
            if (spare := waiting.pop(0)).is_alive:
                return spare
            _end([spare])  # If an import ended it, a new worker fails in the same way, and says why.
        return Worker(self._python, self._environment({}))

    def run(self, tasks: Sequence[Task], timeout_s: float, spares_after: int = 0) -> list[WorkerOutcome]:
        """One outcome for each task, in order. A worker's crash or hang costs only its own, and its team's."""
        workers: list[Worker] = []
        outcomes: list[WorkerOutcome] = []
        tasks = [replace(task, environment=only_these_gpus(task.gpu_uuids) | task.environment) for task in tasks]
        self.end_kept_workers(but_for=tasks)
        try:
            for task in tasks:
                try:
                    workers.append(self._worker_for(task))
                except OSError as error:
                    outcomes.append(
                        WorkerOutcome(problem=problem(LIBRARY, f"Cannot start {self._python}: {error.strerror}."))
                    )
                    continue
                workers[-1].assign(task, timeout_s)
                outcomes.append(workers[-1].outcome)
            self.prestart(spares_after)
            supervise(workers)
            sound = [worker for worker in workers if not worker.outcome.problem]
            self._kept += [worker for worker in sound if worker.stays]
            self._leaving += [worker for worker in sound if worker.task.process == "spare"]
        finally:
            _end([worker for worker in workers if worker not in self._kept + self._leaving])
        return outcomes
