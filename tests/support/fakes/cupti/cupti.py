"""A stand-in for cupti-python. Like the real one it refuses once memory was touched, and needs its counters set."""

import ctypes
import enum
from types import SimpleNamespace

import _world
from cupy import runtime

_world.require("cupti")

ActivityKind = enum.IntEnum("ActivityKind", {"UNIFIED_MEMORY_COUNTER": 25})
ActivityUnifiedMemoryCounterScope = enum.IntEnum("Scope", {"PROCESS_SINGLE_DEVICE": 1})
ActivityUnifiedMemoryCounterKind = Kind = enum.IntEnum(
    "Kind", "BYTES_TRANSFER_HTOD BYTES_TRANSFER_DTOH CPU_PAGE_FAULT_COUNT GPU_PAGE_FAULT"
)
_state = SimpleNamespace(deliver=None, kinds=[])


class cuptiError(Exception):
    def __init__(self, status):
        super().__init__(f"stand-in result ({status})")
        self.status = status


class ActivityUnifiedMemoryCounterConfig:
    def __init__(self, _count):
        self.ptr = self


def activity_register_callbacks(_requested, completed):
    _state.deliver = completed


def activity_configure_unified_memory_counter(config, _count):
    if code := runtime.gpu["cupti"]["result"]:
        raise cuptiError(code)
    _state.kinds = config.kind


def activity_enable(_kind):
    if _world.loaded_at:
        raise cuptiError(13)


def activity_disable(_kind):
    pass


def activity_flush_all(_flag):
    moved = int(_world.managed_bytes * runtime.gpu["cupti"]["share_seen"])
    records = [(Kind.BYTES_TRANSFER_HTOD, moved // 2), (Kind.BYTES_TRANSFER_DTOH, moved // 2)] * 2
    records += [(Kind.CPU_PAGE_FAULT_COUNT, 0x7F0012345678)] * 24 + [(Kind.GPU_PAGE_FAULT, 9)] * 6
    _state.deliver(
        [
            SimpleNamespace(kind=ActivityKind.UNIFIED_MEMORY_COUNTER, counter_kind=int(kind), value=value)
            for kind, value in records
            if moved and kind in _state.kinds
        ]
    )


def activity_get_num_dropped_records(_context, _stream, address):
    ctypes.c_size_t.from_address(address).value = runtime.gpu["cupti"]["dropped"]
