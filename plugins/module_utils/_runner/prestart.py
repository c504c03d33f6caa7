"""A visit's workers, by interpreter. It imports no probe, so that a job can start workers while it imports those.

In which order probes run, and which workers are started before they are needed.

MERGED: rewrite this docstring.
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


def gpus_to_expect(settings: Settings) -> int:
    """Before the driver has been asked."""
    return len(nvidia_gpus(settings.host_root)[: len(settings.gpus) or None])


class WorkerPools(contextlib.ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._pools: dict[tuple[str | None, str], WorkerPool] = {}

    def of(self, settings: Settings) -> WorkerPool:
        key = settings.python, settings.host_root
        if key not in self._pools:
            python = settings.python or find_python() or sys.executable
            self._pools[key] = self.enter_context(pool_with_the_driver(python, settings.host_root))
            self.callback(self._pools.pop, key)
        return self._pools[key]

    def run(
        self, settings: Settings, tasks: list[Task], timeout_s: float, spares_after: int = 0
    ) -> list[WorkerOutcome]:
        pool = self.of(settings)
        for other in self._pools.values():
            if other is not pool:
                other.end_kept_workers()
        return pool.run(tasks, timeout_s, spares_after)


def in_running_order(probes: Iterable[Probe[Any]]) -> list[Probe[Any]]:
    """The passive ones come first, and then the load that needs a fresh process, which the next loads can use too."""
    return sorted(probes, key=lambda probe: (probe.loads, probe.loads and probe.process != "first"))


def first_load_name(probes: Iterable[Probe[Any]]) -> str | None:
    """The name of the first one that takes a spare for each GPU."""
    return next((probe.name for probe in in_running_order(probes) if probe.process in KEPT_AFTER_TASK), None)


def workers_to_prestart(ahead: Sequence[Probe[Any]], gpus: int, after: Probe[Any] | None = None) -> int:
    """For the next probe that cannot go on with the workers of the one before it."""
    for probe in ahead:
        if probe.joins_gpus and gpus < 2:
            continue
        if probe.process != "own" and not (probe.process == "kept" and after and after.process in KEPT_AFTER_TASK):
            return 1 if probe.joins_gpus else gpus
        after = probe
    return 0
