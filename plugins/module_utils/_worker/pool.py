"""Runs tasks in parallel workers, each under its own deadline. No worker outlives its pool."""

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
from .._hardware.drivers import WORKER_ENVIRONMENT, import_libraries, only_these_targets
from .worker import KILL_WAIT_S, Worker

_POLL_S = 0.1
_EXIT_WAIT_S = 10.0  # The driver takes a while to release a whole card's memory.


class WorkerPool:
    """The workers of one Python interpreter. They are prestarted, and kept between probes where that is safe."""

    def __init__(self, python: str, library_folder: str | None = None) -> None:
        """The workers look for shared libraries in `library_folder` first."""
        self._python, self._library_folder = python, library_folder
        self._spares: list[Worker] = []
        self._readers: list[Worker] = []
        self._kept: list[Worker] = []
        self._exiting: list[Worker] = []  # Their tasks are done. The next task waits for them to free their GPUs.

    def _environment(self, of_the_task: Mapping[str, str]) -> dict[str, str]:
        environment = {**WORKER_ENVIRONMENT, **of_the_task}
        if self._library_folder:
            other_folders = of_the_task.get("LD_LIBRARY_PATH", os.environ.get("LD_LIBRARY_PATH"))
            environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, (self._library_folder, other_folders)))
        return environment

    def prestart(self, spares: int) -> None:
        """Start workers until this many spares are waiting."""
        with contextlib.suppress(OSError):  # The task that needs the worker will meet the same error, and report it.
            while len(self._spares) < spares:
                self._spares.append(Worker(self._python, self._environment({}), import_libraries))

    def prestart_readers(self, readers: int, preparation: Callable[[], object]) -> None:
        with contextlib.suppress(OSError):
            for _ in range(readers):
                self._readers.append(Worker(self._python, self._environment({}), preparation))

    def end_kept_workers(self, except_for: Sequence[Task] = ()) -> None:
        """End the kept workers that these tasks will not use. Any other worker would take them for a user's job."""
        wanted = [task.target_uuids for task in except_for if task.worker_kind == "kept"]
        unwanted = [worker for worker in self._kept if worker.task.target_uuids not in wanted or not worker.is_alive]
        self._kept = [worker for worker in self._kept if worker not in unwanted]
        exiting, self._exiting = self._exiting, []
        _end(unwanted + exiting)

    def close(self) -> None:
        workers = self._kept + self._spares + self._readers + self._exiting
        self._kept, self._spares, self._readers, self._exiting = [], [], [], []
        _end(workers)

    def _worker_for(self, task: Task) -> Worker:
        if task.worker_kind == "new":
            return Worker(self._python, self._environment(task.environment))
        if task.worker_kind == "kept":
            for worker in self._kept:
                if worker.task.target_uuids == task.target_uuids:
                    self._kept.remove(worker)
                    return worker
        prestarted = self._readers if task.worker_kind == "reader" else self._spares
        while prestarted:
            if (worker := prestarted.pop(0)).is_alive:
                return worker
            _end([worker])  # If an import killed it, the new worker below will fail in the same way and say why.
        return Worker(self._python, self._environment({}))

    def run(self, tasks: Sequence[Task], timeout_s: float, spares_after: int = 0) -> list[WorkerOutcome]:
        """Return an outcome for each task, in order. A crash or a hang spoils only that worker's team.

        While the tasks run, `spares_after` workers are prestarted for the next probe.
        """
        workers: list[Worker] = []
        outcomes: list[WorkerOutcome] = []
        tasks = [replace(task, environment=only_these_targets(task.target_uuids) | task.environment) for task in tasks]
        self.end_kept_workers(except_for=tasks)
        try:
            for task in tasks:
                try:
                    worker = self._worker_for(task)
                except OSError as error:
                    cannot_start = problem(LIBRARY, f"Cannot start {self._python}: {error.strerror}.")
                    outcomes.append(WorkerOutcome(problem=cannot_start))
                    continue
                workers.append(worker)
                worker.assign(task, timeout_s)
                outcomes.append(worker.outcome)
            self.prestart(spares_after)
            _supervise(workers)
            sound = [worker for worker in workers if not worker.outcome.problem]
            self._kept += [worker for worker in sound if worker.will_be_kept]
            self._exiting += [worker for worker in sound if worker.task.worker_kind == "spare"]
        finally:
            _end([worker for worker in workers if worker not in self._kept + self._exiting])
        return outcomes


def _supervise(workers: list[Worker]) -> None:
    """Read the workers' messages and enforce their deadlines, until none is running."""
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
                read_pipe = key.data
                with contextlib.suppress(BlockingIOError):
                    if not read_pipe():
                        selector.unregister(key.fd)
            for worker in working:  # Time spent waiting for other workers does not count against a deadline.
                worker.time_left_s -= time.monotonic() - started
            for worker in running:
                if worker.running and (reason := processes.stop_reason()):
                    worker.stop(problem(CANCELLED, reason))
                elif worker.running:
                    worker.stop_if_overdue()


def _coordinate(members: list[Worker]) -> None:
    """Answer the workers that wait in Channel.together or Channel.alone. `members` are a team, or all without one."""
    running = [worker for worker in members if worker.running]
    if members[0].team and any(worker.outcome.problem for worker in members):
        for worker in running:
            # Leave alone a worker that is still setting itself up: it may find a fault in its own GPU.
            if worker.waiting_for or worker.outcome.step:
                worker.give_up()
    elif all(worker.waiting_for == "together" for worker in running):
        values = [worker.offered for worker in running]
        for worker in running:
            worker.proceed(values)
    elif not any(worker.runs_alone for worker in running):
        queue = [worker for worker in running if worker.waiting_for == "alone"]
        if queue:
            queue[0].proceed([])


def _end(workers: Sequence[Worker]) -> None:
    """Kill the workers, and wait for them to exit. Wait only briefly for a worker that is stuck in the driver."""
    for worker in workers:
        worker.kill()
    killed_at = time.monotonic()
    for worker in workers:
        outcome = worker.outcome
        is_stuck = outcome.problem and outcome.problem["check"] == HUNG.name and not outcome.gave_up
        worker.reap(killed_at + (KILL_WAIT_S if is_stuck else _EXIT_WAIT_S) - time.monotonic())
        worker.close_pipes()
