"""An OpenCL context on one device: compiling for it, and what its errors mean."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

from ..._core.problem import CRASHED, FAULT, LIBRARY, NO_MEMORY, Problem

# OpenCL's error codes for a lack of memory, and for a fault of the device. The code -5 can mean either.
NO_ROOM = (-4, -5, -6, -61)
_DEVICE_FAULTS = (-5, -14, -36, -9999)


class OpenClContext:
    def __init__(self, device: Any) -> None:
        import pyopencl

        self.cl: Any = pyopencl
        self.device = device
        with self._setting_up():
            self.context = self.cl.Context([device])

    @contextlib.contextmanager
    def _setting_up(self) -> Iterator[None]:
        try:
            yield
        except self.cl.Error as error:
            raise Problem(LIBRARY, f"OpenCL cannot compile for {self.device.name}: {str(error)[:500]}") from None

    def new_queue(self) -> Any:
        """Return a queue whose events have the device's own times."""
        with self._setting_up():
            return self.cl.CommandQueue(self.context, properties=self.cl.command_queue_properties.PROFILING_ENABLE)

    def compile(self, source: str) -> Any:
        with self._setting_up(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return self.cl.Program(self.context, source).build(cache_dir=False)

    def seconds_of(self, events: list[Any]) -> float:
        """Wait for the events of one queue, and return the time from the first one's start to the last one's end."""
        self.cl.wait_for_events(events)
        return max(float(events[-1].profile.end - events[0].profile.start) / 1e9, 1e-9)

    @contextlib.contextmanager
    def errors_as_problems(self) -> Iterator[None]:
        try:
            yield
        except self.cl.Error as error:
            check = NO_MEMORY if error.code in NO_ROOM else CRASHED
            if error.code in _DEVICE_FAULTS and not self.device.type & self.cl.device_type.CPU:
                check = FAULT
            raise Problem(check, f"OpenCL error {error.code} ({error}).") from None
