"""Copies: their checks, their time, and the corruption that a test has planted."""

import ctypes

from _world import Misuse

from . import _memory, _stretches

WAYS = {1: "h2d", 2: "d2h", 3: "d2d"}
_PAGEABLE_SLOWDOWN = 6
_SPOILT_BYTE, _SPOILT_BIT = 17, 4


def _end(device, side, pointer, size):
    """Check one end of a copy, and return its allocation. `side` is "h" or "d"; managed memory fits both."""
    found = _memory.find(pointer, size)
    kind = found.kind if found else "pageable"
    if kind != "managed" and (kind == "device") != (side == "d"):
        raise Misuse(f"The copy's direction is wrong: {pointer:#x} is {kind} memory")
    return _memory.reachable(device, pointer, size) if kind == "device" else found


class Copy:
    def __init__(self, device, target, source, size, kind):
        if kind not in WAYS or size < 0:
            raise Misuse(f"A copy of {size} bytes in direction {kind}")
        self._device, self._size, self._way = device, size, WAYS[kind]
        self._pointers = target, source
        self._ends = _end(device, self._way[2], target, size), _end(device, self._way[0], source, size)
        device.copy_counts[self._way] += 1
        self._spoilt, self._dropped = self._is_due("corrupts_every"), self._is_due("drops_every")

    def _is_due(self, fault):
        every = self._device.spec[fault].get(self._way)
        return bool(every) and self._device.copy_counts[self._way] % every == 0

    def _seconds(self):
        gpu, rates = self._device.gpu, self._device.spec["rates"]
        if self._way == "d2d":
            return 2 * self._size / rates["memory_gbs"] / 1e9
        if gpu.in_load_window:
            phase = "concurrent_"
        elif gpu.sampled:
            phase = "second_"
        else:
            phase = ""
        gbs = rates.get(f"{phase}{self._way}_gbs", rates[f"{self._way}_gbs"])
        if None in self._ends:
            gbs /= _PAGEABLE_SLOWDOWN
        return self._size / gbs / 1e9

    def queue(self, stream):
        """The data moves when the GPU is next waited for or given other work, so a missing wait shows."""
        device = self._device
        self._spoilt |= self._way == "d2h" and device.spec["corrupts_copies"]
        device.spend(self._seconds(), stream, paced=True)
        device.finish_copy()
        device.pending.copy = self
        if None in self._ends:  # CUDA is done with pageable memory when the call returns.
            device.finish_copy()

    def run(self):
        for allocation, pointer in zip(self._ends, self._pointers):
            if allocation and allocation.freed:
                raise Misuse(f"{pointer:#x} was freed during a copy")
            if allocation and allocation.contents:
                allocation.contents.keep(pointer - allocation.pointer, self._size)
        if self._dropped or not self._size:
            return
        target, source = self._pointers
        for start, end, content in _stretches.read(source, source + self._size):
            lands_at = start + target - source
            _stretches.write(lands_at, lands_at + end - start, _stretches.moved(content, target - source))
            if content is None:
                ctypes.memmove(*map(_memory.address_of, self._ends, (lands_at, start)), end - start)
        if self._spoilt:
            self._spoil(target + min(_SPOILT_BYTE, self._size - 1))

    def _spoil(self, pointer):
        if _stretches.read(pointer, pointer + 1)[0][2] is None:
            ctypes.c_ubyte.from_address(_memory.address_of(self._ends[0], pointer)).value ^= _SPOILT_BIT
        else:
            _stretches.write(pointer, pointer + 1, _stretches.WRONG)
