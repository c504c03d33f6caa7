"""The worker pools of a node's run, and how many workers to start before a probe needs them.

This file imports no probe, so that a job can start its workers first and import the probes while they start.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from .._core.probe import Probe
from .._core.settings import Settings
from .._core.task import KEPT_AFTER_TASK, Task, WorkerOutcome
from .._hardware.pci.sysfs import nvidia_gpus
from .._runtime.driver_libraries import pool_with_the_driver
from .._runtime.locate import find_python
from .._worker.pool import WorkerPool


class WorkerPools(contextlib.ExitStack):
    """A pool for each Python that the probes' settings name. Usually there is just one."""

    def __init__(self) -> None:
        super().__init__()
        self._pools: dict[tuple[str | None, str], WorkerPool] = {}

    def pool_for(self, settings: Settings) -> WorkerPool:
        key = settings.python, settings.host_root
        if key not in self._pools:
            python = settings.python or find_python() or sys.executable
            self._pools[key] = self.enter_context(pool_with_the_driver(python, settings.host_root))
            self.callback(self._pools.pop, key)
        return self._pools[key]

    def run(
        self, settings: Settings, tasks: list[Task], timeout_s: float, spares_after: int = 0
    ) -> list[WorkerOutcome]:
        pool = self.pool_for(settings)
        for other in self._pools.values():
            if other is not pool:
                other.end_kept_workers()
        return pool.run(tasks, timeout_s, spares_after)


def gpus_to_expect(settings: Settings) -> int:
    """Return how many GPUs will be tested, going by the PCI bus. The driver has not been asked yet."""
    on_the_bus = len(nvidia_gpus(settings.host_root))
    return min(on_the_bus, len(settings.gpus)) if settings.gpus else on_the_bus


def in_running_order(probes: Iterable[Probe[Any]]) -> list[Probe[Any]]:
    """Sort the probes: first one that watches a job, then the passive ones, the UVM probe, and the other load probes.

    All of a job's nodes must begin to watch together. The UVM probe needs workers that have not used CUDA yet.
    Later probes can reuse those workers.
    """

    def place(probe: Probe[Any]) -> int:
        if not probe.loads:
            return -1 if probe.for_a_job else 0
        return 1 if probe.execution.worker_kind == "spare_then_kept" else 2

    return sorted(probes, key=place)


def first_load_name(probes: Iterable[Probe[Any]]) -> str | None:
    """Return the name of the first probe that needs a prestarted worker for each GPU."""
    return next(
        (probe.name for probe in in_running_order(probes) if probe.execution.worker_kind in KEPT_AFTER_TASK), None
    )


def workers_to_prestart(coming: Sequence[Probe[Any]], gpus: int, previous: Probe[Any] | None = None) -> int:
    """Return how many workers to start in advance, for the next of the `coming` probes that can use them.

    A probe needs none if it reuses the previous probe's workers, or always starts its own.
    """
    for probe in coming:
        if probe.execution.needs_two_gpus and gpus < 2:
            continue
        has_kept_workers = previous is not None and previous.execution.worker_kind in KEPT_AFTER_TASK
        reuses_workers = has_kept_workers and probe.execution.worker_kind == "kept"
        if probe.execution.worker_kind != "new" and not reuses_workers:
            return 1 if probe.execution.needs_two_gpus else gpus
        previous = probe
    return 0
