"""A stand-in for cupti-python. Like the real one, it counts only if its counters are set before a context exists."""

import ctypes
import enum
from collections import namedtuple

import _world
from _world import Misuse
from cupy import _devices

_world.require("cupti")

ActivityKind = enum.IntEnum("ActivityKind", {"UNIFIED_MEMORY_COUNTER": 25})
ActivityUnifiedMemoryCounterScope = enum.IntEnum("Scope", {"PROCESS_SINGLE_DEVICE": 1})
ActivityUnifiedMemoryCounterKind = _Kind = enum.IntEnum(
    "Kind", "BYTES_TRANSFER_HTOD BYTES_TRANSFER_DTOH CPU_PAGE_FAULT_COUNT GPU_PAGE_FAULT"
)
_INVALID_DEVICE, _NOT_READY = 2, 13
_Record = namedtuple("_Record", "kind counter_kind value")

_configs = {}  # by pointer
_callbacks = []
_counted = {}  # GPU -> kinds of counter
_migrated_before = {}  # GPU -> bytes, only while enabled
_records = []


class cuptiError(Exception):
    def __init__(self, status):
        super().__init__(f"stand-in result ({status})")
        self.status = status


class ActivityUnifiedMemoryCounterConfig:
    __slots__ = ("device_id", "enable", "kind", "ptr", "scope")

    def __init__(self, size=1):
        self.scope, self.kind, self.device_id, self.enable = ([0 for _ in range(size)] for _ in range(4))
        self.ptr = id(self)
        _configs[self.ptr] = self, size


def activity_register_callbacks(requested, completed):
    if not (callable(requested) and callable(completed)):
        raise TypeError("The callbacks must be callable")
    _callbacks[:] = requested, completed


def activity_configure_unified_memory_counter(pointer, count):
    if pointer not in _configs:
        raise Misuse(f"{pointer!r} is no pointer to a configuration")
    config, size = _configs[pointer]
    columns = config.scope, config.kind, config.device_id, config.enable
    if {count, *map(len, columns)} != {size}:
        raise Misuse(f"The configuration has {size} entries")
    for scope, kind, ordinal, enable in zip(*columns):
        ActivityUnifiedMemoryCounterScope(scope)
        if not 0 <= ordinal < len(_devices.visible()):
            raise cuptiError(_INVALID_DEVICE)
        device = _devices.by_ordinal(ordinal)
        if code := device.spec["cupti"]["result"]:
            raise cuptiError(code)
        kinds = _counted.setdefault(device, set())
        if _Kind(kind) and enable and not device.has_context:
            kinds.add(kind)


def _collect():
    for device, before in _migrated_before.items():
        moved = int((device.migrated_bytes - before) * device.spec["cupti"]["share_seen"])
        _migrated_before[device] = device.migrated_bytes
        events = [(_Kind.BYTES_TRANSFER_HTOD, moved // 2), (_Kind.BYTES_TRANSFER_DTOH, moved // 2)] * 2
        events += [(_Kind.CPU_PAGE_FAULT_COUNT, 0x7F0012345678)] * 24 + [(_Kind.GPU_PAGE_FAULT, 9)] * 6
        for kind, value in events:
            if moved and kind in _counted[device]:
                _records.append(_Record(ActivityKind.UNIFIED_MEMORY_COUNTER, int(kind), value))


def activity_enable(kind):
    ActivityKind(kind)
    if not _counted:
        raise cuptiError(_NOT_READY)
    _migrated_before.update({device: device.migrated_bytes for device in _counted})


def activity_disable(kind):
    ActivityKind(kind)
    _collect()
    _migrated_before.clear()


def activity_flush_all(flag):
    if flag not in (0, 1) or not _callbacks:
        raise Misuse("A flush takes the flag 0 or 1, and needs callbacks")
    _collect()
    if _records:
        requested, completed = _callbacks
        size, _most_records = requested()
        if size <= 0:
            raise Misuse("The callback offered no buffer")
        completed(_records.copy())
        _records.clear()


def activity_get_num_dropped_records(context, stream, address):
    if (context, stream) != (0, 0) or not address:
        raise Misuse("Dropped records are counted for context 0 and stream 0, into an address")
    ctypes.c_size_t.from_address(address).value = sum(device.spec["cupti"]["dropped"] for device in _counted)
