"""The memory under test: taken in chunks, addressed as one range, with the tally of what the kernels found.

A pattern, and one pass of a kernel over memory.

What the engine needs of a device. CUDA and OpenCL each provide it.

MERGED: rewrite this docstring.
"""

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

_TIMES_MOVED = {"fill": 1, "check": 1, "rewrite": 2, "swap_halves": 2}
# About what a thread can work out in the time that it waits for the memory. That takes an H100 to its power limit.
_HEAT = {"fill": 4, "check": 4, "overwrite": 7, "scatter": 4}


class Pattern(NamedTuple):
    kind: int = PAIR
    a: int = 0
    b: int = 0

    def __invert__(self) -> Pattern:
        return self._replace(kind=self.kind ^ INVERTED)


ZEROS = Pattern()


class Pass(NamedTuple):
    kernel: str
    old: Pattern = ZEROS  # what it expects to read
    new: Pattern = ZEROS  # what it writes
    after_wait: bool = False
    heat: int = 0  # steps of arithmetic that each thread adds

    @property
    def times_moved(self) -> int | None:
        """Bytes read plus written for each byte of the region; None if the pass does not stream."""
        return None if self.heat else _TIMES_MOVED.get(self.kernel)

    def at_full_heat(self) -> Pass:
        return self._replace(heat=_HEAT.get(self.kernel, 0))


def noise(rng: Random) -> Pattern:
    return Pattern(RANDOM, rng.getrandbits(32), rng.getrandbits(32))


class Launch(NamedTuple):
    kernel: str
    threads: int
    memory: Any
    tally: Any
    scalars: tuple[int, ...]


class Backend(Protocol):
    name: str
    device_type: str  # gpu, accelerator or cpu
    total_bytes: int
    cache_bytes: int
    largest_buffer_bytes: int
    shares_host_memory: bool

    def free_bytes(self) -> int: ...

    def allocate(self, size_bytes: int) -> Any | None:
        """A buffer that really exists on the device, or None if there is no room."""

    def release(self, buffer: Any) -> None: ...

    def run(self, launches: Sequence[Launch]) -> float:
        """Run the launches in order and give their seconds on the device."""

    def read(self, buffer: Any, offset: int, size_bytes: int) -> bytes: ...

    def write(self, buffer: Any, offset: int, data: bytes) -> None: ...


_LARGEST_CHUNK = 4 * GIB
_SMALLEST_CHUNK = 64 * MIB
_CHUNKS_PER_CARD = 16  # A launch over a sixteenth of a card ends long before a display's watchdog would stop it.


class Chunk(NamedTuple):
    buffer: Any
    offset: int
    size_bytes: int


class WordMismatch(NamedTuple):
    offset: int
    expected: int
    actual: int


@dataclass
class ErrorTally:
    by_bit: list[int]
    words: int
    samples: list[WordMismatch]

    @property
    def bits(self) -> int:
        return sum(self.by_bit)


def room_bytes(backend: Backend, left_free: int, host_root: str, sharers: int) -> int:
    """How much it is safe to try for. `sharers` is how many workers take host memory at the same time."""
    free = backend.free_bytes()
    if backend.shares_host_memory:
        return min(free, host.spare_bytes(host_root) // sharers)
    return free - min(left_free, free // 4)


class Region:
    """Whole MiB only, so that no kernel needs a bounds check."""

    def __init__(self, backend: Backend, size_bytes: int) -> None:
        self.backend = backend
        self.chunks: list[Chunk] = []
        self.size_bytes = 0
        self._tally = backend.allocate(kernels.TALLY_BYTES)
        if self._tally is not None:
            backend.write(self._tally, 0, bytes(kernels.TALLY_BYTES))
            self._take(size_bytes)
        if not self.chunks:
            self.release()
            raise Problem(NO_MEMORY, "Not even 1 MiB of the device's memory could be allocated.")

    def _take(self, wanted_bytes: int) -> None:
        share = max(self.backend.total_bytes // _CHUNKS_PER_CARD, _SMALLEST_CHUNK)
        step = 1 << min(share, _LARGEST_CHUNK, self.backend.largest_buffer_bytes).bit_length() - 1
        while size_bytes := min(step, wanted_bytes - self.size_bytes) // MIB * MIB:
            buffer = self.backend.allocate(size_bytes)
            if buffer is None:
                step = size_bytes // 2
            else:
                self.chunks.append(Chunk(buffer, self.size_bytes, size_bytes))
                self.size_bytes += size_bytes

    def release(self) -> None:
        for buffer in [chunk.buffer for chunk in self.chunks] + ([self._tally] if self._tally is not None else []):
            self.backend.release(buffer)
        self.chunks, self._tally = [], None

    def sweep(self, step: Pass, chunks: Sequence[Chunk] | None = None) -> float:
        """One pass. It always goes upwards, so that the cache has dropped a word before it is read again."""
        launches = []
        for buffer, offset, size_bytes in chunks or self.chunks:
            first, count = offset // kernels.VECTOR_BYTES, size_bytes // kernels.VECTOR_BYTES
            threads = count // kernels.VECTORS_PER_THREAD[step.kernel]
            scalars = (first, count, *step.old, *step.new, step.heat)
            launches.append(Launch(step.kernel, threads, buffer, self._tally, scalars))
        return self.backend.run(launches)

    def flip(self, offset: int, bit: int) -> None:
        chunk = next(chunk for chunk in reversed(self.chunks) if chunk.offset <= offset)
        (byte,) = self.backend.read(chunk.buffer, offset - chunk.offset, 1)
        self.backend.write(chunk.buffer, offset - chunk.offset, bytes([byte ^ 1 << bit]))

    def collect(self) -> ErrorTally:
        """What the kernels have found since the last call."""
        raw = self.backend.read(self._tally, 0, kernels.TALLY_BYTES)
        if raw == bytes(len(raw)):
            return ErrorTally([0] * 32, 0, [])
        self.backend.write(self._tally, 0, bytes(len(raw)))
        taken = min(int.from_bytes(raw[:4], "little"), kernels.MAX_SAMPLES)
        samples = struct.iter_unpack("<QII", raw[4 * kernels.SAMPLES_AT :][: 16 * taken])
        striped = struct.unpack_from(f"<{kernels.COUNTERS * kernels.STRIPES}Q", raw, 4 * kernels.COUNTERS_AT)
        *by_bit, words = (sum(striped[counter :: kernels.COUNTERS]) for counter in range(kernels.COUNTERS))
        return ErrorTally(by_bit, words, sorted(WordMismatch(4 * word, *values) for word, *values in samples))
