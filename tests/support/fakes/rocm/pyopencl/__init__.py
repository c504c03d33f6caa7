"""pyopencl on ROCm, for the cards that tests/support/amd.py describes. A name that is not here raises.

Each compute partition is a device, whose PCI function is the partition's number. Like ROCm, it gives no PCI domain, and
puts a buffer in host memory if the card is full. A copy moves its data only when it is waited for.
"""

import ctypes
import json
import mmap
import os
import struct
import time
from pathlib import Path
from types import SimpleNamespace

from _world import ROOT, Gpu, Misuse, misbehave

from . import _kernels

_SPEC = json.loads((ROOT / "rocm.json").read_text())
_NO_RESERVE = 0x4000
_WHOLE_COPY_BYTES = 1 << 14  # Of a larger copy, only the words that the kernels look at are moved.

device_type = SimpleNamespace(CPU=2, GPU=4)
mem_flags = SimpleNamespace(READ_WRITE=1, ALLOC_HOST_PTR=16)
map_flags = SimpleNamespace(READ=1, WRITE=2)
command_queue_properties = SimpleNamespace(PROFILING_ENABLE=2)
kernel_work_group_info = SimpleNamespace(WORK_GROUP_SIZE=0x11B0)


class Error(Exception):
    def __init__(self, code):
        super().__init__(f"status {code}")
        self.code = code


class _Card(Gpu):
    def __init__(self, spec):
        super().__init__(spec)
        self.used_bytes = int(spec["files"]["mem_info_vram_used"])
        self.room_bytes = int(spec["files"]["mem_info_vram_total"]) - spec["unobtainable_bytes"]

    def take(self, size):
        self.used_bytes += size
        Path(self.spec["folder"], "mem_info_vram_used").write_text(f"{self.used_bytes}\n")
        if gpu_id := self.spec["gpu_id"]:
            process = ROOT / f"sys/class/kfd/kfd/proc/{os.getpid()}"
            process.mkdir(parents=True, exist_ok=True)
            held_bytes = self.used_bytes - int(self.spec["files"]["mem_info_vram_used"])
            (process / f"vram_{gpu_id}").write_text(f"{held_bytes}\n")


class Device:
    name, vendor_id, type, host_unified_memory = "gfx942:sramecc+:xnack-", 0x1002, device_type.GPU, 0
    global_mem_cache_size = 32768

    def __init__(self, card, number):
        self.card, self.spec, self.used_bytes = card, card.spec, 0
        self.global_mem_size = card.spec["partition_bytes"]
        self.max_mem_alloc_size = int(self.global_mem_size * 0.85)
        bus = int(card.spec["address"].split(":")[1], 16)
        self.topology_amd = SimpleNamespace(bus=ctypes.c_int8(bus).value, device=0, function=number)


_DEVICES = [
    Device(card, number)
    for card in map(_Card, _SPEC["cards"])
    for number in range(card.spec["partitions"])
    if number not in card.spec["hidden_partitions"]
]


def get_platforms():
    if not _SPEC["installed"]:
        raise Error(-1001)
    return [SimpleNamespace(int_ptr=1, name="AMD Accelerated Parallel Processing", get_devices=lambda: _DEVICES)]


class Context:
    def __init__(self, devices):
        (self.device,) = devices


class _Event:
    def __init__(self, queue, seconds, finish=None):
        self._queue, self._finish, self._is_done = queue, finish, False
        self._times = SimpleNamespace(start=queue.clock_ns, end=queue.clock_ns + round(seconds * 1e9))
        queue.clock_ns = self._times.end
        queue.pending.append(self)

    def wait(self):
        while not self._is_done:
            event = self._queue.pending.pop(0)
            if event._finish:
                event._finish()
            event._is_done = True

    @property
    def profile(self):
        if not (self._is_done and self._queue.profiles):
            raise Misuse("An event has times only once it has ended, and only in a queue with profiling")
        return self._times


def wait_for_events(events):
    for event in events:
        event.wait()


class CommandQueue:
    def __init__(self, context, properties=0):
        self.context, self.clock_ns, self.pending = context, 0, []
        self.profiles = properties == command_queue_properties.PROFILING_ENABLE

    def flush(self):
        pass

    def finish(self):
        wait_for_events(list(self.pending))


class Buffer:
    def __init__(self, context, flags, size):
        device = context.device
        if not 0 < size <= device.max_mem_alloc_size:
            raise Error(-61)
        self.context, self.size, self.released, self.contents = context, size, False, None
        self._map = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
        self.address = self.pointer = ctypes.addressof(ctypes.c_char.from_buffer(self._map))
        self.device, self.is_pinned = device, bool(flags & mem_flags.ALLOC_HOST_PTR)
        fits = device.used_bytes + size <= device.global_mem_size
        self._on_the_card = not self.is_pinned and fits and device.card.used_bytes + size <= device.card.room_bytes
        self._take(size)

    def _take(self, size):
        if self._on_the_card:
            self.device.used_bytes += size
            self.device.card.take(size)

    def require_usable(self, queue, end):
        if self.released or self.context is not queue.context or end > self.size:
            raise Misuse("The buffer is released, too small, or another context's")

    def release(self):
        self.released = True
        self._take(-self.size)


_pinned = []


def enqueue_map_buffer(queue, buffer, flags, offset, shape, dtype):
    if (buffer.is_pinned, flags, offset, shape, dtype) != (True, 3, 0, (buffer.size,), "u1"):
        raise Misuse("The stand-in maps only the whole of a buffer that is on the host")
    _pinned.append(buffer)
    base = SimpleNamespace(release=lambda: _pinned.remove(buffer))
    return SimpleNamespace(ctypes=SimpleNamespace(data=buffer.address), base=base), _Event(queue, 0)


def enqueue_copy(queue, dest, src, *, is_blocking=True, **offsets):
    way, buffer, host = ("h2d", dest, src) if isinstance(dest, Buffer) else ("d2h", src, dest)
    offset, size, spec = offsets.pop("dst_offset" if way == "h2d" else "src_offset"), len(host), buffer.device.spec
    if offsets:
        raise Misuse(f"A copy {way} takes no {offsets}")
    buffer.require_usable(queue, offset + size)
    if not isinstance(host, ctypes.Array):
        host = (ctypes.c_char * size).from_buffer(bytearray(host) if way == "h2d" else host)
    is_pinned = any(0 <= ctypes.addressof(host) - each.address < each.size for each in _pinned)
    seconds = size / spec["rates"][f"{way}_gbs"] / 1e9 * (1 if is_pinned else 6)

    def move():
        if buffer.contents:
            buffer.contents.keep(offset, size)
        ends = buffer.address + offset, ctypes.addressof(host)
        to, source = ends if way == "h2d" else reversed(ends)
        if size <= _WHOLE_COPY_BYTES:
            ctypes.memmove(to, source, size)
            return
        for place in range(-offset % _kernels.SAMPLED_EVERY, size, _kernels.SAMPLED_EVERY):
            ctypes.memmove(to + place, source + place, 8)
        if spec["corrupts_copies"] and way == "d2h":
            ctypes.c_ubyte.from_address(to).value ^= 4
        time.sleep(seconds)

    event = _Event(queue, seconds, move)
    if is_blocking:
        event.wait()
    return event


class Program:
    def __init__(self, context, source):
        self.context, self.source = context, source

    def build(self, cache_dir):
        if "__OPENCL_VERSION__" not in self.source:
            raise Error(-11)
        return self


class Kernel:
    def __init__(self, program, name):
        if name not in program.source:
            raise Error(-46)
        self.context, self.name, self.arguments = program.context, name, {}

    def get_work_group_info(self, _what, _device):
        return 256

    def set_arg(self, index, value):
        self.arguments[index] = value if isinstance(value, Buffer) else struct.unpack("Q", value)[0]


def enqueue_nd_range_kernel(queue, kernel, global_size, local_size):
    (threads,), (group,), device = global_size, local_size, queue.context.device
    if kernel.context is not queue.context or threads % group or group > 256:
        raise Misuse(f"{threads} threads in groups of {group}, or another context's kernel")
    arguments = [kernel.arguments[index] for index in range(len(kernel.arguments))]
    for buffer in arguments:
        if isinstance(buffer, Buffer):
            buffer.require_usable(queue, 0)
    device.card.load()
    if isinstance(fault := device.spec["kernel_fault"], int):
        raise Error(fault)
    misbehave(fault)
    queue.finish()
    return _Event(queue, _kernels.run(device, kernel.name, threads, arguments))
