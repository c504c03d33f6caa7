"""The memory under test, and passes of the pattern kernels over it, on any device that has a `Backend`."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple, Protocol

from .._core.problem import NO_MEMORY, Problem
from .._core.units import GIB, MIB
from .._hardware import host
from . import kernels
from .kernels import INVERTED, PAIR, RANDOM

_BYTES_MOVED_PER_BYTE = {"fill": 1, "check": 1, "rewrite": 2, "swap_halves": 2}
# How many extra steps of arithmetic each GPU kernel can do while it waits for memory. This much extra work takes an
# H100 to its power limit.
_HEAT_STEPS = {"fill": 4, "check": 4, "overwrite": 7, "scatter": 4}


class Pattern(NamedTuple):
    """A pattern of data. See pattern() in kernels.py for the kinds, and for how each uses `a` and `b`."""

    kind: int = PAIR
    a: int = 0
    b: int = 0

    def __invert__(self) -> Pattern:
        return self._replace(kind=self.kind ^ INVERTED)


ZEROS = Pattern()


class Pass(NamedTuple):
    """One run of a GPU kernel over the memory under test."""

    kernel: str
    old: Pattern = ZEROS  # the pattern that the kernel expects to read
    new: Pattern = ZEROS  # the pattern that the kernel writes
    after_wait: bool = False  # Leave the memory untouched for the option fade_time before this pass.
    heat: int = 0  # extra steps of arithmetic in each thread, to heat the GPU

    @property
    def times_moved(self) -> int | None:
        """How many times the pass reads or writes each byte, or None if its time does not show memory bandwidth."""
        return None if self.heat else _BYTES_MOVED_PER_BYTE.get(self.kernel)

    def at_full_heat(self) -> Pass:
        return self._replace(heat=_HEAT_STEPS.get(self.kernel, 0))


def noise(rng: Random) -> Pattern:
    return Pattern(RANDOM, rng.getrandbits(32), rng.getrandbits(32))


class Launch(NamedTuple):
    kernel: str
    threads: int
    memory: Any
    tally: Any
    scalars: tuple[int, ...]


class Backend(Protocol):
    """What a `Region` needs of a device. There is one back end for CUDA and one for OpenCL."""

    name: str
    device_type: str  # gpu, accelerator or cpu
    total_bytes: int
    cache_bytes: int
    largest_buffer_bytes: int
    shares_host_memory: bool

    def free_bytes(self) -> int: ...

    def allocate(self, size_bytes: int) -> Any | None:
        """Return a buffer that is backed by the device's memory, or None if there is no room."""

    def release(self, buffer: Any) -> None: ...

    def run(self, launches: Sequence[Launch]) -> float:
        """Run the launches in order, and return how many seconds they took on the device."""

    def read(self, buffer: Any, offset: int, size_bytes: int) -> bytes: ...

    def write(self, buffer: Any, offset: int, data: bytes) -> None: ...


_LARGEST_CHUNK = 4 * GIB
_SMALLEST_CHUNK = 64 * MIB
# Small chunks keep each GPU kernel short. On a GPU with a display, the driver kills kernels that run too long.
_CHUNKS_PER_CARD = 16


class Chunk(NamedTuple):
    """One allocation on the device, and its offset in the region."""

    buffer: Any
    offset: int
    size_bytes: int


class WordMismatch(NamedTuple):
    offset: int
    expected: int
    actual: int


@dataclass
class ErrorTally:
    by_bit: list[int]  # the number of errors at each of a word's 32 bit positions
    words: int  # the number of wrong words
    samples: list[WordMismatch]  # the first few wrong words

    @property
    def bits(self) -> int:
        return sum(self.by_bit)


def room_bytes(backend: Backend, left_free: int, host_root: str, worker_count: int) -> int:
    """Return how many bytes are safe to allocate. If the device uses host memory, each worker gets an equal share."""
    free = backend.free_bytes()
    if backend.shares_host_memory:
        return min(free, host.spare_bytes(host_root) // worker_count)
    return free - min(left_free, free // 4)


class Region:
    """Device memory that is allocated in chunks and addressed as one range.

    Every chunk is a whole number of MiB, so the kernels need no bounds check. The region may be smaller than was asked.
    """

    def __init__(self, backend: Backend, size_bytes: int, first_offset: int = 0) -> None:
        self.backend, self._first_offset = backend, first_offset
        self.chunks: list[Chunk] = []
        self.size_bytes = 0
        self._tally = backend.allocate(kernels.TALLY_BYTES)
        if self._tally is not None:
            backend.write(self._tally, 0, bytes(kernels.TALLY_BYTES))
            self._allocate_chunks(size_bytes)
        if not self.chunks:
            self.release()
            raise Problem(NO_MEMORY, "Not even 1 MiB of the device's memory could be allocated.")

    def _allocate_chunks(self, wanted_bytes: int) -> None:
        """Allocate up to `wanted_bytes`, and halve the chunk size whenever an allocation fails."""
        share = max(self.backend.total_bytes // _CHUNKS_PER_CARD, _SMALLEST_CHUNK)
        largest = min(share, _LARGEST_CHUNK, self.backend.largest_buffer_bytes)
        chunk_bytes = 1 << (largest.bit_length() - 1)  # rounded down to a power of two
        while size_bytes := min(chunk_bytes, wanted_bytes - self.size_bytes) // MIB * MIB:
            buffer = self.backend.allocate(size_bytes)
            if buffer is None:
                chunk_bytes = size_bytes // 2
            else:
                self.chunks.append(Chunk(buffer, self._first_offset + self.size_bytes, size_bytes))
                self.size_bytes += size_bytes

    def release(self) -> None:
        for chunk in self.chunks:
            self.backend.release(chunk.buffer)
        if self._tally is not None:
            self.backend.release(self._tally)
        self.chunks, self._tally = [], None

    def sweep(self, step: Pass, chunks: Sequence[Chunk] | None = None) -> float:
        """Run one pass over these chunks, or all of them, and return its seconds.

        Passes always go from low to high addresses, so a word has left the cache before the next pass reads it.
        """
        launches = []
        for buffer, offset, size_bytes in chunks or self.chunks:
            first, count = offset // kernels.VECTOR_BYTES, size_bytes // kernels.VECTOR_BYTES
            threads = count // kernels.VECTORS_PER_THREAD[step.kernel]
            scalars = (first, count, *step.old, *step.new, step.heat)
            launches.append(Launch(step.kernel, threads, buffer, self._tally, scalars))
        return self.backend.run(launches)

    def flip(self, offset: int, bit: int) -> None:
        """Flip one bit of the byte at `offset`, to plant an error."""
        chunk = next(chunk for chunk in reversed(self.chunks) if chunk.offset <= offset)
        (byte,) = self.backend.read(chunk.buffer, offset - chunk.offset, 1)
        self.backend.write(chunk.buffer, offset - chunk.offset, bytes([byte ^ 1 << bit]))

    def collect(self) -> ErrorTally:
        """Return the errors that the kernels have found since the last call."""
        raw = self.backend.read(self._tally, 0, kernels.TALLY_BYTES)
        if raw == bytes(len(raw)):
            return ErrorTally([0] * 32, 0, [])
        self.backend.write(self._tally, 0, bytes(len(raw)))
        sample_count = min(int.from_bytes(raw[:4], "little"), kernels.MAX_SAMPLES)
        samples = struct.iter_unpack("<QII", raw[4 * kernels.SAMPLES_AT :][: 16 * sample_count])
        striped = struct.unpack_from(f"<{kernels.COUNTERS * kernels.STRIPES}Q", raw, 4 * kernels.COUNTERS_AT)
        *by_bit, words = (sum(striped[counter :: kernels.COUNTERS]) for counter in range(kernels.COUNTERS))
        return ErrorTally(by_bit, words, sorted(WordMismatch(4 * word, *values) for word, *values in samples))
