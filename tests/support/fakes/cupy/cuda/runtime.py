"""cupy.cuda.runtime. A function's name is also its key in a GPU's `cuda_faults`."""

import ctypes
import functools
import itertools
import math
import time

from _world import Misuse

from .. import _copies, _devices, _memory, _peers
from .._devices import CUDARuntimeError

memcpyHostToDevice, memcpyDeviceToHost, memcpyDeviceToDevice = 1, 2, 3
streamDefault, streamNonBlocking = 0, 1
hostAllocDefault, hostAllocPortable = 0, 1

cudaDevAttrMultiProcessorCount = 16
cudaDevAttrIntegrated = 18
cudaDevAttrL2CacheSize = 38
cudaDevAttrManagedMemory = 83
cudaDevAttrSingleToDoublePrecisionPerfRatio = 87
cudaDevAttrPageableMemoryAccess = 88
cudaDevAttrConcurrentManagedAccess = 89
cudaDevAttrMaxSharedMemoryPerBlockOptin = 97
cudaDevAttrPageableMemoryAccessUsesHostPageTables = 100
cudaDevAttrDirectManagedMemAccessFromHost = 101

_ATTRIBUTES = {number: name[11:] for name, number in list(globals().items()) if name.startswith("cudaDevAttr")}
_NOT_READY, _CPU = 600, -1

# Streams and events share one series of handles, so that mixing the two up is noticed.
_handles = itertools.count(0x5000)
_streams, _events = {}, {}


def _on_current_gpu(function):
    """Decorate a CUDA call: check that its arguments are integers, and pass the current GPU in front of them."""

    @functools.wraps(function)
    def call(*arguments):
        for argument in arguments:
            if not isinstance(argument, int):
                raise TypeError(f"{function.__name__} takes integers, not {argument!r}")
        return function(_devices.enter(function.__name__), *arguments)

    return call


class _Event:
    def __init__(self, device):
        self.device, self.stream, self.time_s = device, None, 0.0


def _known(table, handle, what, device=None):
    if handle not in table:
        raise Misuse(f"{handle:#x} is no {what}")
    if device and table[handle].device is not device:
        raise Misuse(f"The {what} belongs to another GPU")
    return table[handle]


def _stream(device, handle):
    return _known(_streams, handle, "stream", device) if handle else device.default_stream


def runtimeGetVersion():
    return 13000


def getDeviceCount():
    return len(_devices.visible())


def getDevice():
    return _devices.current_ordinal()


def setDevice(ordinal):
    _devices.select(ordinal)


def deviceGetByPCIBusId(address):
    if not isinstance(address, str):
        raise TypeError(f"deviceGetByPCIBusId takes a string, not {address!r}")
    for ordinal, device in enumerate(_devices.visible()):
        if device.spec["address"] == address.lower():
            _devices.by_ordinal(ordinal)
            return ordinal
    raise CUDARuntimeError(_devices.INVALID_DEVICE)


def deviceGetAttribute(attribute, ordinal):
    if attribute not in _ATTRIBUTES:
        raise Misuse(f"{attribute!r} is no attribute")
    return _devices.by_ordinal(ordinal).spec["attributes"].get(_ATTRIBUTES[attribute], 0)


@_on_current_gpu
def memGetInfo(device):
    return device.spec["free_bytes"] - device.used_bytes, device.spec["total_bytes"]


@_on_current_gpu
def malloc(device, size):
    return _memory.Allocation(device, "device", size).pointer


@_on_current_gpu
def mallocManaged(device, size):
    return _memory.Allocation(device, "managed", size).pointer


@_on_current_gpu
def hostAlloc(device, size, flags):
    if flags not in (hostAllocDefault, hostAllocPortable):
        raise Misuse(f"hostAlloc with flags {flags}")
    return _memory.Allocation(device, "pinned", size).pointer


@_on_current_gpu
def free(_device, pointer):
    if pointer:
        _memory.release(pointer, ("device", "managed"))


@_on_current_gpu
def freeHost(_device, pointer):
    _memory.release(pointer, ("pinned",))


@_on_current_gpu
def memset(device, pointer, value, size):
    device.finish_copy()
    ctypes.memset(_memory.address_of(_memory.reachable(device, pointer, size), pointer), value, size)


@_on_current_gpu
def memcpy(device, target, source, size, kind):
    device.finish_copy()
    _copies.Copy(device, target, source, size, kind).run()
    device.default_stream.awaited_s = device.default_stream.clock_s


@_on_current_gpu
def memcpyAsync(device, target, source, size, kind, stream):
    _copies.Copy(device, target, source, size, kind).queue(_stream(device, stream))


def deviceCanAccessPeer(ordinal, peer):
    return int(_peers.can_access(_devices.by_ordinal(ordinal), _devices.by_ordinal(peer)))


@_on_current_gpu
def deviceEnablePeerAccess(device, peer):
    _peers.enable(device, _devices.by_ordinal(peer))


@_on_current_gpu
def deviceDisablePeerAccess(device, peer):
    _peers.disable(device, _devices.by_ordinal(peer))


@_on_current_gpu
def memcpyPeerAsync(device, target, target_ordinal, source, source_ordinal, size, stream):
    for pointer, ordinal in ((target, target_ordinal), (source, source_ordinal)):
        if _memory.reachable(device, pointer, size).device is not _devices.by_ordinal(ordinal):
            raise Misuse(f"{pointer:#x} is not on GPU {ordinal}")
    if not stream:
        raise Misuse("A peer copy in the default stream holds up both GPUs")
    _peers.Transfer(device, target, source, size, "engine").queue(_stream(device, stream))


@_on_current_gpu
def memPrefetchAsync(device, pointer, size, ordinal, stream):
    if _memory.reachable(device, pointer, size).kind != "managed":
        raise Misuse("Only managed memory can be prefetched")
    if ordinal != _CPU:
        _devices.by_ordinal(ordinal)
    _stream(device, stream)
    time.sleep(0.0003)


@_on_current_gpu
def streamCreateWithFlags(device, flags):
    if flags not in (streamDefault, streamNonBlocking):
        raise Misuse(f"A stream with flags {flags}")
    handle = next(_handles)
    _streams[handle] = _devices.Stream(device, handle)
    device.streams.append(_streams[handle])
    return handle


@_on_current_gpu
def streamSynchronize(device, handle):
    stream = _known(_streams, handle, "stream") if handle else device.default_stream
    stream.device.wait(stream, stream.clock_s)


@_on_current_gpu
def streamDestroy(_device, handle):
    _known(_streams, handle, "stream")
    del _streams[handle]


@_on_current_gpu
def eventCreate(device):
    handle = next(_handles)
    _events[handle] = _Event(device)
    return handle


@_on_current_gpu
def eventRecord(device, handle, stream):
    event = _known(_events, handle, "event", device)
    event.stream = _stream(device, stream)
    event.time_s = event.stream.clock_s


@_on_current_gpu
def eventSynchronize(_device, handle):
    event = _known(_events, handle, "event")
    if event.stream:
        event.device.wait(event.stream, event.time_s)


def eventQuery(handle):
    """As in CuPy, it gives CUDA's status and does not raise it. Work that never ends has an infinite time."""
    event = _known(_events, handle, "event")
    try:
        event.device.enter("eventQuery")
    except CUDARuntimeError as error:
        return error.status
    if event.time_s == math.inf:
        return _NOT_READY
    if event.stream:
        event.device.wait(event.stream, event.time_s)
    return 0


@_on_current_gpu
def eventElapsedTime(_device, start, end):
    first = _known(_events, start, "event")
    last = _known(_events, end, "event", first.device)
    if not (first.stream and last.stream):
        raise Misuse("The event was never recorded")
    if any(event.time_s > event.stream.awaited_s for event in (first, last)):
        raise CUDARuntimeError(_NOT_READY)
    return (last.time_s - first.time_s) * 1000


@_on_current_gpu
def eventDestroy(_device, handle):
    _known(_events, handle, "event")
    del _events[handle]


@_on_current_gpu
def deviceSynchronize(device):
    device.wait_for_all()
