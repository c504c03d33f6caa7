"""The worker that tests one NUMA node: a thread on each core copies the node's memory, and the data is checked.

The C library does the copying, so the threads do not wait for Python's lock.
"""

from __future__ import annotations

import bisect
import contextlib
import ctypes
import mmap
import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from ..._core.units import KIB, MIB, format_bytes
from ..._core.untyped import Json
from ..._hardware.files import read_text
from ..._worker.child import Channel
from .record import CopyResult

_SHIFT_BYTES = 4 * KIB
# The test data repeats with this period. It is not a power of two, so a faulty address bit leads to different data, and
# is noticed.
BLOCK_BYTES = 257 * _SHIFT_BYTES


def _address(memory: mmap.mmap | bytearray) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def _buffer(size_bytes: int) -> mmap.mmap:
    memory = mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # Huge pages only speed up the set-up, so go on without them.
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


class MemoryCopier:
    """Copies back and forth between two buffers on one core, until it is told to stop.

    The data is one random block, repeated. Each copy rotates the data by 4 KiB, so every memory cell gets new content.
    A wrong bit is carried into all later copies, so one comparison at the end checks them all.
    """

    def __init__(self, cpu: int, size_bytes: int, ready: threading.Barrier, stop: threading.Event) -> None:
        self._cpu, self._size_bytes, self._ready, self._stop = cpu, size_bytes, ready, stop
        self._buffers = _buffer(size_bytes), _buffer(size_bytes)
        self._source, self._target = map(_address, self._buffers)
        # The random block twice in a row, so that any rotation of the block is a slice of this.
        self._block_twice = bytearray(os.urandom(BLOCK_BYTES) * 2)
        self._shift = 0
        self._times: list[float] = []  # when the timed copies began, and when each ended

    def _copy(self) -> None:
        rest = self._size_bytes - _SHIFT_BYTES
        ctypes.memmove(self._target, self._source + _SHIFT_BYTES, rest)
        ctypes.memmove(self._target + rest, self._source, _SHIFT_BYTES)
        self._source, self._target = self._target, self._source
        self._shift = (self._shift + _SHIFT_BYTES) % BLOCK_BYTES

    def _count_wrong_blocks(self) -> int:
        memcmp = ctypes.CDLL(None).memcmp
        memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t
        expected = _address(self._block_twice) + self._shift
        blocks = range(self._source, self._source + self._size_bytes, BLOCK_BYTES)
        return sum(memcmp(block, expected, BLOCK_BYTES) != 0 for block in blocks)

    def run(self) -> int:
        """Copy until told to stop, and return the number of wrong blocks. Call this in a thread of its own."""
        try:
            os.sched_setaffinity(0, {self._cpu})
        except OSError:
            self._ready.abort()
            raise
        for offset in range(0, self._size_bytes, BLOCK_BYTES):
            ctypes.memmove(self._source + offset, _address(self._block_twice), BLOCK_BYTES)
        self._copy()  # The first copy is not timed, as it waits for the kernel to map its pages.
        self._ready.wait()
        self._times.append(time.perf_counter())
        while not self._stop.is_set():
            self._copy()
            self._times.append(time.perf_counter())
        return self._count_wrong_blocks()

    def bytes_copied_by(self, moment: float) -> float:
        """Return the bytes copied up to this moment. The copy that was under way counts in proportion to its time."""
        begun = bisect.bisect(self._times, moment)
        if begun in (0, len(self._times)):
            return max(begun - 1, 0) * self._size_bytes
        start, end = self._times[begun - 1 : begun + 1]
        return (begun - 1 + (moment - start) / (end - start)) * self._size_bytes


# The buffers must be far larger than the CPU's cache, which is under 16 MiB for each core. The minimum total is for a
# test on only a few cores, which then have the whole cache to themselves.
_BYTES_PER_THREAD, _MIN_TOTAL_BYTES = 64 * MIB, 512 * MIB
WINDOWS, WINDOW_S = 5, 0.1
_MIN_OWN_CPU_SHARE, _MAX_OTHERS_CPU_SHARE = 0.8, 0.2
_SET_MEMPOLICY = {"x86_64": 238, "aarch64": 237}  # system call numbers; the C library has no function for it
_MPOL_BIND = 2


class NumaJob(NamedTuple):
    """The arguments of one NUMA node's worker."""

    host_root: str
    numa_node: int | None  # None on a kernel without NUMA
    cpus: list[int]  # all CPUs of the NUMA node
    cores: list[int]  # one CPU of each core, out of those that we may use
    spare_bytes: int  # the most memory that this worker may take


def _bind_memory(numa_node: int) -> bool:
    """Make this process allocate only on this NUMA node. Return False if that is refused, as in some containers.

    Otherwise, when the NUMA node is full of page cache, Linux would allocate on another one.
    """
    if not (call := _SET_MEMPOLICY.get(os.uname().machine)):
        return False
    words = numa_node // 64 + 1
    mask = (1 << numa_node).to_bytes(8 * words, "little")
    return bool(ctypes.CDLL(None).syscall(call, _MPOL_BIND, mask, ctypes.c_ulong(64 * words + 1)) == 0)


def _usable_bytes(job: NumaJob) -> int:
    """Return how much memory the test may take. Page cache counts as free only if binding to the NUMA node works."""
    if job.numa_node is None:
        return job.spare_bytes
    usable = r"MemFree|Active\(file\)|Inactive\(file\)" if _bind_memory(job.numa_node) else "MemFree"
    meminfo = read_text(Path(job.host_root, f"sys/devices/system/node/node{job.numa_node}/meminfo")) or ""
    usable_bytes = sum(int(size) * KIB for size in re.findall(rf" (?:{usable}): *(\d+) kB", meminfo))
    return min(job.spare_bytes, usable_bytes // 2)


def _busy_s(job: NumaJob) -> float:
    """Return the seconds that the NUMA node's CPUs have been busy since boot, including a hypervisor's steal time."""
    try:
        lines = Path(job.host_root, "proc/stat").read_text().splitlines()
    except OSError:
        return 0
    names, ticks = {f"cpu{cpu}" for cpu in job.cpus}, 0
    for name, *counts in (line.split() for line in lines if line.startswith("cpu")):
        if name in names:
            user, nice, system, _idle, _iowait, *interrupts_and_steal = map(int, counts[:8])
            ticks += user + nice + system + sum(interrupts_and_steal)
    return ticks / os.sysconf("SC_CLK_TCK")


def _why_disturbed(threads: int, own_cpus: float, others_cpus: float) -> str | None:
    """Return why the rate cannot be trusted, if so. The last two arguments are mean numbers of busy CPUs."""
    if others_cpus > max(_MAX_OTHERS_CPU_SHARE * threads, 0.5):
        return "other processes were using its CPUs"
    if own_cpus < _MIN_OWN_CPU_SHARE * threads:
        return f"the test got only {own_cpus / threads:.0%} of its CPUs' time"
    return None


def _measure(job: NumaJob, buffer_bytes: int) -> CopyResult:
    """Copy on all cores at once. The rate is that of the best time window, so a short disturbance does not lower it."""
    ready, stop = threading.Barrier(len(job.cores) + 1), threading.Event()
    copiers = [MemoryCopier(cpu, buffer_bytes, ready, stop) for cpu in job.cores]
    with ThreadPoolExecutor(len(copiers)) as threads:
        wrong_blocks = [threads.submit(copier.run) for copier in copiers]
        try:
            ready.wait()
            busy_s, own_s, started = _busy_s(job), time.process_time(), time.perf_counter()
            time.sleep(WINDOWS * WINDOW_S)
            elapsed_s, own_s, busy_s = time.perf_counter() - started, time.process_time() - own_s, _busy_s(job) - busy_s
        finally:
            stop.set()

    edges = [started + window * WINDOW_S for window in range(WINDOWS + 1)]
    copied = [sum(copier.bytes_copied_by(edge) for copier in copiers) for edge in edges]
    best_bytes = max(after - before for before, after in zip(copied, copied[1:]))
    return {
        "unmeasured": None,
        "copy_gbs": round(2 * best_bytes / WINDOW_S / 1e9, 1),
        "buffer_bytes": buffer_bytes,
        "wrong_blocks": sum(count.result() for count in wrong_blocks),
        "disturbed": _why_disturbed(len(copiers), own_s / elapsed_s, (busy_s - own_s) / elapsed_s),
    }


def unmeasured_result(why: str) -> CopyResult:
    return {"unmeasured": why, "copy_gbs": None, "buffer_bytes": None, "wrong_blocks": None, "disturbed": None}


def copy_on_numa_node(channel: Channel[CopyResult], arguments: Json) -> None:
    job = NumaJob(**arguments)
    os.sched_setaffinity(0, job.cores)
    buffer_bytes = max(_BYTES_PER_THREAD, _MIN_TOTAL_BYTES // len(job.cores)) // BLOCK_BYTES * BLOCK_BYTES
    needed_bytes = 2 * buffer_bytes * len(job.cores)
    if _usable_bytes(job) < needed_bytes:
        channel.report(unmeasured_result(f"it cannot spare {format_bytes(needed_bytes)} of memory"))
    else:
        channel.report(_measure(job, buffer_bytes))
