"""Allocations, and the checks on every pointer. Memory is real, but costs nothing until it is touched."""

import ctypes
import mmap

from _world import Misuse

from ._devices import CUDARuntimeError

OUT_OF_MEMORY = 2
_NO_RESERVE = 0x4000
# Device pointers lie where no process has memory, so the CPU cannot follow one. No pointer is given out twice.
_DEVICE_POINTERS, _SPACING = 1 << 60, 1 << 42

_allocations = {}


class Allocation:
    """`kind` is "device", "managed" or "pinned"."""

    def __init__(self, device, kind, size):
        if size <= 0:
            raise Misuse(f"An allocation of {size} bytes")
        if kind != "pinned":
            if size > device.spec["free_bytes"] - device.spec["unobtainable_bytes"] - device.used_bytes:
                raise CUDARuntimeError(OUT_OF_MEMORY)
            device.used_bytes += size
        self.device, self.kind, self.size, self.freed = device, kind, size, False
        self._map = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._map))
        self.pointer = _DEVICE_POINTERS + _SPACING * len(_allocations) if kind == "device" else self.address
        self.contents = None  # The memory test's kernels keep their _Chunk here.
        _allocations[self.pointer] = self

    def free(self):
        # The mapping stays, empty, so that a stale pointer never lands in a newer allocation.
        self._map.madvise(mmap.MADV_DONTNEED)
        self.freed, self.contents = True, None
        if self.kind != "pinned":
            self.device.used_bytes -= self.size


def find(pointer, size=1):
    """Return the allocation that holds these bytes, or None for ordinary host memory, whose bounds are unknown."""
    holders = (other for other in list(_allocations.values()) if 0 <= pointer - other.pointer < other.size)
    allocation = _allocations.get(pointer) or next(holders, None)
    if allocation is None:
        if not mmap.PAGESIZE <= pointer < _DEVICE_POINTERS - _SPACING:
            raise Misuse(f"{pointer:#x} is in no allocation")
    elif allocation.freed:
        raise Misuse(f"{pointer:#x} was freed")
    elif not 0 <= size <= allocation.pointer + allocation.size - pointer:
        raise Misuse(
            f"{size} bytes at offset {pointer - allocation.pointer} overrun an allocation of {allocation.size}"
        )
    return allocation


def reachable(device, pointer, size=1):
    """Return the allocation that holds these bytes. Raises Misuse unless this GPU may use it."""
    allocation = find(pointer, size)
    if allocation is None:
        raise Misuse(f"{pointer:#x} is host memory that the GPU cannot reach")
    if allocation.kind == "device" and allocation.device is not device and allocation.device not in device.peers:
        raise Misuse(f"{pointer:#x} belongs to another GPU, {allocation.device.spec['address']}")
    return allocation


def first_of(address):
    """The first allocation on the GPU with this PCI address."""
    return next(each for each in _allocations.values() if each.device.spec["address"] == address)


def address_of(allocation, pointer):
    """Return the address at which this process really keeps the pointer's byte."""
    return pointer if allocation is None else allocation.address + pointer - allocation.pointer


def release(pointer, kinds):
    allocation = find(pointer)
    if allocation is None or allocation.pointer != pointer or allocation.kind not in kinds:
        raise Misuse(f"{pointer:#x} is not the start of {' or '.join(kinds)} memory")
    allocation.device.finish_copy()
    allocation.free()
