"""The CUDA runtime of a stand-in GPU. Memory is real but untouched until used; time is simulated."""

import ctypes
import mmap
import os
import time

import _world

memcpyHostToDevice, memcpyDeviceToHost = 1, 2
streamNonBlocking = hostAllocPortable = 1
_NO_RESERVE = 0x4000

gpu = None
buffers = {}
_clocks, _events, _copied, _calls = {}, [], set(), {}
_paced_s = 0.0


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"stand-in error {status}")
        self.status = status


def __getattr__(name):
    if name.startswith("cudaDevAttr"):
        return name.removeprefix("cudaDevAttr")
    raise AttributeError(name)


def enter(call):
    """A fault is a CUDA error's code or a way to misbehave; {"after": n, "then": fault} lets n calls through."""
    fault = gpu["cuda_faults"].get(call)
    _calls[call] = _calls.get(call, 0) + 1
    if isinstance(fault, dict):
        fault = fault["then"] if _calls[call] > fault["after"] else None
    if isinstance(fault, int):
        raise CUDARuntimeError(fault)
    _world.misbehave(fault)


def spend(seconds, stream=0, paced=False):
    global _paced_s
    _world.load(gpu)
    _clocks[stream] = _clocks.get(stream, 0) + seconds
    _paced_s += seconds * paced


class Buffer:
    def __init__(self, size, on_device):
        self.size, self.on_device = size, on_device
        self._map = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
        self.pointer = ctypes.addressof(ctypes.c_char.from_buffer(self._map))
        self.before_access = lambda offset: None
        buffers[self.pointer] = self


def deviceGetByPCIBusId(address):
    global gpu
    known = [each for each in _world.SPEC["gpus"] if each["in_nvml"]][::-1]  # CUDA's order is not NVML's.
    mask = os.environ.get("CUDA_VISIBLE_DEVICES")
    if mask is not None:
        known = [each for place, each in enumerate(known) if {str(place), each["uuid"]} & set(mask.split(","))]
    for ordinal, gpu in enumerate(known):
        if gpu["address"] == address:
            enter("init")
            return ordinal
    raise CUDARuntimeError(101 if known else 100)


def setDevice(_ordinal):
    enter("setDevice")


def deviceGetAttribute(name, _ordinal):
    return gpu["attributes"].get(name, 0)


def memGetInfo():
    return gpu["free_bytes"] - sum(each.size for each in buffers.values() if each.on_device), gpu["total_bytes"]


def malloc(size):
    enter("malloc")
    if size > memGetInfo()[0] - gpu["unobtainable_bytes"]:
        raise CUDARuntimeError(2)
    return Buffer(size, on_device=True).pointer


def hostAlloc(size, _flags):
    return Buffer(size, on_device=False).pointer


def mallocManaged(size):
    enter("mallocManaged")
    _world.managed_bytes = size
    return Buffer(size, on_device=True).pointer


def free(pointer):
    buffers.pop(pointer, None)


def memcpy(target, source, size, kind):
    on_device = target if kind == memcpyHostToDevice else source
    buffer = next(each for each in buffers.values() if 0 <= on_device - each.pointer < each.size)
    buffer.before_access(on_device - buffer.pointer)
    ctypes.memmove(target, source, size)


def memcpyAsync(target, source, size, kind, stream):
    enter("memcpyAsync")
    way, host = ("h2d", source) if kind == memcpyHostToDevice else ("d2h", target)
    phase = "concurrent_" if _world.in_load_window() else "second_" if _world.sampled_at else ""
    gbs = gpu["rates"].get(f"{phase}{way}_gbs", gpu["rates"][f"{way}_gbs"]) / (1 if host in buffers else 6)
    spend(size / gbs / 1e9, stream, paced=True)
    if (target, source, size) not in _copied:  # The data never changes, so once is enough.
        _copied.add((target, source, size))
        ctypes.memmove(target, source, size)
        if way == "d2h" and gpu["corrupts_copies"]:
            ctypes.c_ubyte.from_address(target + 17).value ^= 4


def memPrefetchAsync(_pointer, _size, _ordinal, _stream):
    enter("memPrefetchAsync")
    time.sleep(0.0003)


def streamCreateWithFlags(_flags):
    _clocks[len(_clocks) + 1] = 0
    return len(_clocks)


def eventCreate():
    _events.append(0)
    return len(_events) - 1


def eventRecord(event, stream):
    _events[event] = _clocks.get(stream, 0)


def eventSynchronize(_event):
    global _paced_s
    time.sleep(_paced_s * 2)
    _paced_s = 0


def eventElapsedTime(start, end):
    return (_events[end] - _events[start]) * 1000


def eventDestroy(_event):
    pass


def deviceSynchronize():
    enter("deviceSynchronize")
