"""Moves data between one GPU and the host so that no copy goes unchecked.

A CPU cannot compare data as fast as a link delivers it, so the GPU does all the checking. It writes a fresh pattern,
which goes down to the host and up again, and then counts the wrong bytes. A copy that was corrupt or never happened
shows in that count, whichever way it went. The kernels run between the copies, and are not timed.
"""

from __future__ import annotations

import ctypes
import mmap
import random
import struct
from collections.abc import Callable
from typing import NamedTuple

from ..._hardware import copy_kernels as kernels
from ..._hardware.cuda.device import Cuda
from .record import DIRECTIONS, Direction

_CPU_PERIOD = 1021  # A prime, so that data which lands at a wrong, aligned offset does not match.
_TILE_PERIODS = 128
_TALLY = struct.Struct("<QQ")


class Run(NamedTuple):
    """Copies that are timed as one. They lie side by side in a buffer, so that none overwrites another."""

    size_bytes: int
    copies: int = 1

    @property
    def total_bytes(self) -> int:
        return self.size_bytes * self.copies


class _Cargo(NamedTuple):
    """A host buffer, and the pattern that it should hold."""

    address: int
    seed: int
    period: int = kernels.NEVER_REPEATS


class Shuttle:
    """What `down` brings to the host must go `up` before the next `down`, because that is what checks it."""

    def __init__(self, cuda: Cuda, capacity_bytes: int, pinned: bool) -> None:
        self._cuda, self._runtime = cuda, cuda.runtime
        self._kernels = cuda.kernels(kernels.SOURCE, kernels.NAMES)
        self._pageable: list[mmap.mmap] = []
        self._on_host, self._spare = (_Cargo(self._host_buffer(capacity_bytes, pinned), 0) for _ in range(2))
        whole_words = capacity_bytes + -capacity_bytes % kernels.WORD_BYTES
        self._outgoing, self._incoming = cuda.allocate(whole_words), cuda.allocate(whole_words)
        self._tally = cuda.allocate(_TALLY.size)
        self._runtime.memset(self._tally, 0, _TALLY.size)
        self._streams = {
            name: self._runtime.streamCreateWithFlags(self._runtime.streamNonBlocking) for name in DIRECTIONS
        }
        self._checks = self._wrong_bytes = self._misread_bytes = 0

    def _host_buffer(self, size_bytes: int, pinned: bool) -> int:
        if pinned:
            return self._cuda.allocate_pinned(size_bytes)
        self._pageable.append(mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS))
        return ctypes.addressof(ctypes.c_char.from_buffer(self._pageable[-1]))

    def _launch(self, name: str, buffer: int, run: Run, cargo: _Cargo, *more: int) -> None:
        arguments = (buffer, run.total_bytes, cargo.seed, cargo.period, *more)
        self._kernels[name]((kernels.groups_for(run.total_bytes),), (kernels.GROUP_SIZE,), arguments)
        self._runtime.deviceSynchronize()  # The copies' streams do not wait for kernels by themselves.

    def _start(self, direction: Direction, run: Run, cargo: _Cargo) -> Callable[[], float]:
        runtime, stream = self._runtime, self._streams[direction]
        target, source, kind = {
            "h2d": (self._incoming, cargo.address, runtime.memcpyHostToDevice),
            "d2h": (cargo.address, self._outgoing, runtime.memcpyDeviceToHost),
        }[direction]

        def queue() -> None:
            for offset in range(0, run.total_bytes, run.size_bytes):
                runtime.memcpyAsync(target + offset, source + offset, run.size_bytes, kind, stream)

        return self._cuda.start_timer(queue, stream)

    def _stamp(self, run: Run) -> _Cargo:
        cargo = _Cargo(self._spare.address, random.getrandbits(kernels.SEED_BITS))
        self._launch("stamp", self._outgoing, run, cargo)
        return cargo

    def _verify(self, run: Run) -> None:
        self._launch("verify", self._incoming, run, self._on_host, self._tally)
        self._checks += 1

    def _arrived(self, cargo: _Cargo) -> None:
        self._on_host, self._spare = cargo, self._on_host

    def send_from_cpu(self, size_bytes: int) -> None:
        """Send up what the CPU wrote into each buffer. A fault that the way back undoes would hide in round trips."""
        for _ in range(2):
            cargo = _Cargo(self._spare.address, random.getrandbits(kernels.SEED_BITS), _CPU_PERIOD)
            tile = kernels.one_period(cargo.seed, cargo.period) * _TILE_PERIODS
            for offset in range(0, size_bytes, len(tile)):
                ctypes.memmove(cargo.address + offset, tile, min(len(tile), size_bytes - offset))
            self._arrived(cargo)
            self.up(Run(size_bytes))

    def down(self, run: Run) -> float:
        """Copy a fresh pattern to the host, and give the copies' seconds."""
        self._arrived(self._stamp(run))
        return self._start("d2h", run, self._on_host)()

    def up(self, run: Run) -> float:
        """Copy what last came down to the GPU, check it, and give the copies' seconds."""
        seconds = self._start("h2d", run, self._on_host)()
        self._verify(run)
        return seconds

    def up_and_down(self, run: Run) -> tuple[float, float]:
        """Both at the same time."""
        fresh = self._stamp(run)
        up, down = self._start("h2d", run, self._on_host), self._start("d2h", run, fresh)
        seconds = up(), down()
        self._verify(run)
        self._arrived(fresh)
        return seconds

    def corrupt_bytes(self) -> int:
        """Of all copies so far. The tally comes by a copy too, which is checked by the number of launches in it."""
        wrong, checks = _TALLY.unpack(self._cuda.read(self._tally, _TALLY.size))
        self._misread_bytes += sum(map(bool, (checks ^ self._checks).to_bytes(kernels.WORD_BYTES, "little")))
        self._wrong_bytes = max(self._wrong_bytes, wrong)
        return self._wrong_bytes + self._misread_bytes
