"""A visit's workers, by interpreter. It imports no probe, so that a job can start workers while it imports those."""

from __future__ import annotations

import contextlib
import sys

from .._core.settings import Settings
from .._core.work import Outcome, Task
from .._hardware.pci.sysfs import nvidia_gpus
from .._runtime.driver_libraries import crew_with_the_driver
from .._runtime.locate import find_python
from .._worker.crew import Crew


def gpus_to_expect(settings: Settings) -> int:
    """Before the driver has been asked."""
    return len(nvidia_gpus(settings.host_root)[: len(settings.gpus) or None])


class Crews(contextlib.ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._crews: dict[tuple[str | None, str], Crew] = {}

    def of(self, settings: Settings) -> Crew:
        key = settings.python, settings.host_root
        if key not in self._crews:
            python = settings.python or find_python() or sys.executable
            self._crews[key] = self.enter_context(crew_with_the_driver(python, settings.host_root))
            self.callback(self._crews.pop, key)
        return self._crews[key]

    def run(self, settings: Settings, tasks: list[Task], timeout_s: float, spares_after: int = 0) -> list[Outcome]:
        crew = self.of(settings)
        for other in self._crews.values():
            if other is not crew:
                other.dismiss_the_kept()
        return crew.run(tasks, timeout_s, spares_after)
