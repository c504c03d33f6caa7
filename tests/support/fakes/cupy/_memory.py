"""Allocations, and the checks on every pointer. Memory is real, but costs nothing until it is touched."""

import ctypes
import mmap

from _world import Misuse

from ._devices import CUDARuntimeError

OUT_OF_MEMORY = 2
_NO_RESERVE = 0x4000
# Device pointers lie where no process has memory, so the CPU cannot follow one. None is given out twice.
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
        self.contents = None  # Set by a kernel that works out words only when they are looked at.
        _allocations[self.pointer] = self

    def free(self):
        # The mapping stays, empty, so that a stale pointer never lands in a newer allocation.
        self._map.madvise(mmap.MADV_DONTNEED)
        self.freed, self.contents = True, None
        if self.kind != "pinned":
            self.device.used_bytes -= self.size


def find(pointer, size=1):
    """The allocation that holds these bytes. None is the caller's own memory, whose bounds only it knows."""
    found = _allocations.get(pointer)
    found = found or next(
        (each for each in list(_allocations.values()) if 0 <= pointer - each.pointer < each.size), None
    )
    if found is None:
        if not mmap.PAGESIZE <= pointer < _DEVICE_POINTERS - _SPACING:
            raise Misuse(f"{pointer:#x} is in no allocation")
    elif found.freed:
        raise Misuse(f"{pointer:#x} was freed")
    elif not 0 <= size <= found.pointer + found.size - pointer:
        raise Misuse(f"{size} bytes at offset {pointer - found.pointer} overrun an allocation of {found.size}")
    return found


def reachable(device, pointer, size=1):
    """The allocation that holds these bytes, if this GPU may use it."""
    found = find(pointer, size)
    if found is None:
        raise Misuse(f"{pointer:#x} is host memory that the GPU cannot reach")
    if found.kind == "device" and found.device is not device and found.device not in device.peers:
        raise Misuse(f"{pointer:#x} belongs to another GPU, {found.device.spec['address']}")
    return found


def first_of(address):
    """The first allocation on the GPU with this PCI address."""
    return next(each for each in _allocations.values() if each.device.spec["address"] == address)


def address_of(allocation, pointer):
    """Where this process really keeps that byte."""
    return pointer if allocation is None else allocation.address + pointer - allocation.pointer


def release(pointer, kinds):
    found = find(pointer)
    if found is None or found.pointer != pointer or found.kind not in kinds:
        raise Misuse(f"{pointer:#x} is not the start of {' or '.join(kinds)} memory")
    found.device.finish_copy()
    found.free()
