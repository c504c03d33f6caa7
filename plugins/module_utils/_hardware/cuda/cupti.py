"""Counts the migrations of managed memory with CUPTI, NVIDIA's tracing library."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from ..compute import ApiCall, MigrationCounts

_BUFFER_BYTES = 1 << 20
_FLUSH_FORCED = 1
_TRANSFERS = {"BYTES_TRANSFER_HTOD": "h2d_bytes", "BYTES_TRANSFER_DTOH": "d2h_bytes"}
# For page faults, count CUPTI's records. Unlike a transfer's record, a fault's record has no amount in its `value`.
_FAULTS = {"CPU_PAGE_FAULT_COUNT": "cpu_faults", "GPU_PAGE_FAULT": "gpu_faults"}


class CuptiTracer:
    def __init__(self, ordinal: int, calls: list[ApiCall]) -> None:
        self._ordinal, self._calls = ordinal, calls
        self._counts = dict.fromkeys((*_TRANSFERS.values(), *_FAULTS.values(), "records"), 0)
        self._cupti: Any = None
        self.absent_because: str | None = None

    def _call(self, name: str, call: Callable[[], object]) -> bool:
        """Make the call, note how it ended, and return whether it succeeded."""
        code, error_text = 0, None
        try:
            call()
        except self._cupti.cuptiError as error:
            code, error_text = int(error.status), str(error)
        self._calls.append({"name": name, "api": "cupti", "code": code, "error": error_text})
        return code == 0

    def start(self) -> bool:
        try:
            from cupti import cupti

            self._cupti = cupti
            register = cupti.activity_register_callbacks
            return (
                self._call("register_callbacks", lambda: register(lambda: (_BUFFER_BYTES, 0), self._count))
                and self._call("configure_counters", self._configure)
                and self._call("enable", lambda: cupti.activity_enable(cupti.ActivityKind.UNIFIED_MEMORY_COUNTER))
            )
        except Exception as error:  # The binding or its library is missing. Managed memory can still be tested.
            self.absent_because = " ".join(str(error).split())[:200] or type(error).__name__
            return False

    def _configure(self) -> None:
        cupti, names = self._cupti, [*_TRANSFERS, *_FAULTS]
        config = cupti.ActivityUnifiedMemoryCounterConfig(len(names))
        config.scope = [int(cupti.ActivityUnifiedMemoryCounterScope.PROCESS_SINGLE_DEVICE)] * len(names)
        config.kind = [int(cupti.ActivityUnifiedMemoryCounterKind[name]) for name in names]
        config.device_id = [self._ordinal] * len(names)
        config.enable = [1] * len(names)
        cupti.activity_configure_unified_memory_counter(config.ptr, len(names))

    def _count(self, activities: list[Any]) -> None:
        for activity in activities:
            if activity.kind == self._cupti.ActivityKind.UNIFIED_MEMORY_COUNTER:
                name = self._cupti.ActivityUnifiedMemoryCounterKind(activity.counter_kind).name
                self._counts["records"] += 1
                if name in _TRANSFERS:
                    self._counts[_TRANSFERS[name]] += int(activity.value)
                elif name in _FAULTS:
                    self._counts[_FAULTS[name]] += 1

    def stop(self) -> MigrationCounts:
        cupti, dropped = self._cupti, ctypes.c_size_t()
        self._call("disable", lambda: cupti.activity_disable(cupti.ActivityKind.UNIFIED_MEMORY_COUNTER))
        self._call("flush", lambda: cupti.activity_flush_all(_FLUSH_FORCED))
        known = self._call("dropped", lambda: cupti.activity_get_num_dropped_records(0, 0, ctypes.addressof(dropped)))
        return {
            "h2d_bytes": self._counts["h2d_bytes"],
            "d2h_bytes": self._counts["d2h_bytes"],
            "cpu_faults": self._counts["cpu_faults"],
            "gpu_faults": self._counts["gpu_faults"],
            "records": self._counts["records"],
            "dropped_records": dropped.value if known else None,
        }
