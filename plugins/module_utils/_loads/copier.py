"""Moves data between one GPU and the host so that every copy is checked.

A CPU cannot compare data as fast as a link delivers it, so the GPU does all the checking. The GPU writes a fresh
pattern, which is copied to the host and back, and then counts the wrong bytes. A corrupt or missing copy in either
direction shows in that count. The kernels run between the copies, and are not timed.
"""

from __future__ import annotations

import ctypes
import mmap
import random
import struct
from collections.abc import Callable
from typing import NamedTuple

from .._hardware import copy_kernels as kernels
from .._hardware.compute import DEFAULT_STREAM, Copying
from .record import DIRECTIONS, Direction

# The pattern that the CPU writes repeats after this many words. The number is prime, so that data which lands a power
# of two away from its place does not match.
_CPU_PERIOD = 1021
# The CPU builds a block of this many repeats of its pattern, and fills a buffer with copies of that block.
_TILE_PERIODS = 128
_TALLY = struct.Struct("<QQ")  # Two counters in GPU memory: the wrong bytes, and how often the checking kernel has run.


class CopyBatch(NamedTuple):
    """Copies that are timed together. They lie side by side in a buffer, so that no copy overwrites another."""

    size_bytes: int
    copies: int = 1

    @property
    def total_bytes(self) -> int:
        return self.size_bytes * self.copies


class _HostBuffer(NamedTuple):
    """A host buffer, and the pattern that it should hold."""

    address: int
    seed: int
    period: int = kernels.NEVER_REPEATS


class VerifiedCopier:
    """Data is checked when it returns to the GPU, so follow each `to_host` with `to_gpu` or `both_ways`."""

    def __init__(
        self, compute: Copying, capacity_bytes: int, pinned: bool, kernel_stream: int = DEFAULT_STREAM
    ) -> None:
        self._compute, self._kernel_stream = compute, kernel_stream
        self._kernels = compute.kernels(kernels.SOURCE, kernels.NAMES)
        self._pageable: list[mmap.mmap] = []
        # There are two host buffers, so that the spare can receive while the current buffer is being sent.
        self._current = _HostBuffer(self._allocate_on_host(capacity_bytes, pinned), 0)
        self._spare = _HostBuffer(self._allocate_on_host(capacity_bytes, pinned), 0)
        whole_words = capacity_bytes + -capacity_bytes % kernels.WORD_BYTES
        self._outgoing, self._incoming = compute.allocate(whole_words), compute.allocate(whole_words)
        self._tally = compute.allocate(_TALLY.size)
        self._clear_tally()
        self._streams = {name: compute.new_stream() for name in DIRECTIONS}

    def _clear_tally(self) -> None:
        self._compute.zero(self._tally, _TALLY.size)
        self._compute.synchronize()
        self._checks = self._wrong_bytes = self._misread_bytes = 0

    def _allocate_on_host(self, size_bytes: int, pinned: bool) -> int:
        if pinned:
            return self._compute.allocate_pinned(size_bytes)
        self._pageable.append(mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS))
        return ctypes.addressof(ctypes.c_char.from_buffer(self._pageable[-1]))

    def _launch(self, name: str, gpu_buffer: int, batch: CopyBatch, host_buffer: _HostBuffer, *more: int) -> None:
        arguments = (gpu_buffer, batch.total_bytes, host_buffer.seed, host_buffer.period, *more)
        groups, stream = kernels.groups_for(batch.total_bytes), self._kernel_stream
        wait = self._compute.start_timer(
            lambda: self._kernels[name].launch(groups, kernels.GROUP_SIZE, arguments, stream=stream), stream
        )
        wait()  # The copies run in other CUDA streams, which would not wait for this kernel.

    def _start(self, direction: Direction, batch: CopyBatch, host_buffer: _HostBuffer) -> Callable[[], float]:
        stream = self._streams[direction]
        if direction == "h2d":
            to, source = self._incoming, host_buffer.address
        else:
            to, source = host_buffer.address, self._outgoing

        def queue() -> None:
            for offset in range(0, batch.total_bytes, batch.size_bytes):
                self._compute.queue_copy(direction, to + offset, source + offset, batch.size_bytes, stream)

        return self._compute.start_timer(queue, stream)

    def _stamp(self, batch: CopyBatch) -> _HostBuffer:
        """Write a fresh pattern on the GPU, and return the spare host buffer as that pattern's destination."""
        host_buffer = _HostBuffer(self._spare.address, random.getrandbits(kernels.SEED_BITS))
        self._launch("stamp", self._outgoing, batch, host_buffer)
        return host_buffer

    def _verify(self, batch: CopyBatch) -> None:
        self._launch("verify", self._incoming, batch, self._current, self._tally)
        self._checks += 1

    def _swap_in(self, host_buffer: _HostBuffer) -> None:
        self._current, self._spare = host_buffer, self._current

    def passes_self_check(self) -> bool:
        """Check a word for which the copy was left out, and return whether that is noticed. Call this first."""
        word = CopyBatch(kernels.WORD_BYTES)
        self._launch("stamp", self._incoming, word, self._current._replace(seed=self._current.seed + 1))
        self._verify(word)
        noticed = self.corrupt_bytes() > 0
        self._clear_tally()
        return noticed

    def send_from_cpu(self, size_bytes: int) -> None:
        """Have the CPU fill each host buffer, and check that data on the GPU.

        Round trips alone would miss a fault that the return copy undoes, such as two swapped addresses.
        """
        for _ in range(2):
            host_buffer = _HostBuffer(self._spare.address, random.getrandbits(kernels.SEED_BITS), _CPU_PERIOD)
            tile = kernels.one_period(host_buffer.seed, host_buffer.period) * _TILE_PERIODS
            for offset in range(0, size_bytes, len(tile)):
                ctypes.memmove(host_buffer.address + offset, tile, min(len(tile), size_bytes - offset))
            self._swap_in(host_buffer)
            self.to_gpu(CopyBatch(size_bytes))

    def to_host(self, batch: CopyBatch) -> float:
        """Copy a fresh pattern to the host, and return the copies' seconds."""
        self._swap_in(self._stamp(batch))
        return self._start("d2h", batch, self._current)()

    def to_gpu(self, batch: CopyBatch) -> float:
        """Copy the current host buffer to the GPU, check the data, and return the copies' seconds."""
        seconds = self._start("h2d", batch, self._current)()
        self._verify(batch)
        return seconds

    def both_ways(self, batch: CopyBatch) -> tuple[float, float]:
        """Copy in both directions at once. Return the seconds to the GPU, and the seconds to the host."""
        fresh = self._stamp(batch)
        wait_for_h2d = self._start("h2d", batch, self._current)
        wait_for_d2h = self._start("d2h", batch, fresh)
        seconds = wait_for_h2d(), wait_for_d2h()
        self._verify(batch)
        self._swap_in(fresh)
        return seconds

    def corrupt_bytes(self) -> int:
        """Return the number of wrong bytes in all copies so far."""
        wrong, checks = _TALLY.unpack(self._compute.read(self._tally, _TALLY.size))
        # The counters are read over the same link, so they too can arrive corrupted. The host knows how many checks it
        # launched, and counts each wrong byte in that number as corruption.
        difference: bytes = (checks ^ self._checks).to_bytes(kernels.WORD_BYTES, "little")
        self._misread_bytes += len(difference) - difference.count(0)
        self._wrong_bytes = max(self._wrong_bytes, wrong)
        return self._wrong_bytes + self._misread_bytes
