"""One GPU's end of the peer copies: the data that it sends, a buffer to receive into, and a timer.

Each GPU sends a pattern from a seed of its own, so the receiver can check the data and tell which GPU sent it.
"""

from __future__ import annotations

import random
import struct
from collections.abc import Callable
from typing import NamedTuple

from ..._core.problem import Problem
from ..._hardware.compute import DEFAULT_STREAM, Compute
from ..._hardware.copy_kernels import GROUP_SIZE, NEVER_REPEATS, SEED_BITS, WORD_BYTES, groups_for, one_period
from . import kernels
from .rules import SELF_CHECK

TIMED_LOADS = 1000
UNTIMED_LOADS = 200
_CHASED_WORDS = 8192  # The latency test reads only this many words, so that it times the link and not the memory.
# The kernels' results in GPU memory: the count of wrong bytes, the count of checks, and the first word received.
_TALLY = struct.Struct("<QQ8s")


class Arrival(NamedTuple):
    """What the checks found in the received data. The first word shows which GPU sent the data."""

    wrong_bytes: int
    first_word: bytes


class Endpoint:
    """One GPU's end of the copies. Transfers and checks are only queued; `seconds` and `arrival` give the results."""

    def __init__(self, compute: Compute, capacity_bytes: int) -> None:
        self._compute, self._capacity = compute, capacity_bytes
        compute.start()
        self._kernels = compute.kernels(kernels.SOURCE, kernels.NAMES)
        self._outgoing, self._incoming = compute.allocate(capacity_bytes), compute.allocate(capacity_bytes)
        self._tally = compute.allocate(_TALLY.size)
        compute.zero(self._tally, _TALLY.size)
        # A peer copy in the default stream would wait for the other GPU, so the two directions could not overlap.
        self._stream = compute.new_stream()
        self._timer = compute.new_timer()
        self._checks = self._wrong_bytes = 0
        self._seed = random.getrandbits(SEED_BITS)
        self.first_word = one_period(self._seed, 1)
        self._launch_with_pattern("stamp", self._outgoing, capacity_bytes, self)

    def _launch(self, name: str, groups: int, threads: int, *arguments: int) -> None:
        self._compute.make_current()
        self._kernels[name].launch(groups, threads, arguments)

    def _launch_with_pattern(self, name: str, buffer: int, size: int, owner: Endpoint, *more: int) -> None:
        """Launch a kernel that writes or checks the pattern of the GPU `owner` in this buffer."""
        self._launch(name, groups_for(size), GROUP_SIZE, buffer, size, owner._seed, NEVER_REPEATS, *more)

    def self_check(self) -> None:
        """Corrupt one byte of a good buffer on purpose. Raise Problem unless the check counts exactly one byte."""
        self._launch_with_pattern("stamp", self._incoming, self._capacity, self)
        last_byte = one_period(self._seed + self._capacity // WORD_BYTES - 1, 1)[-1]
        self._compute.write(self._incoming + self._capacity - 1, bytes([last_byte ^ 0x10]))
        self.check(self, self._capacity)
        if (counted := self.arrival().wrong_bytes) != 1:
            raise Problem(SELF_CHECK, f"One byte was spoiled on purpose, and the GPU counted {counted:,}.")

    def connect(self, peer: Endpoint, size: int) -> None:
        """Enable access to the peer, and fill the receive buffer with data that would fail the check."""
        self._compute.make_current()
        self._compute.enable_peer_access(peer._compute)
        self._launch_with_pattern("prefill", self._incoming, size, peer)

    def disconnect(self, peer: Endpoint) -> None:
        """Give up access to the peer, because without NVSwitches a GPU can have only eight peers at a time."""
        self._compute.make_current()
        self._compute.disable_peer_access(peer._compute)

    def synchronize(self) -> None:
        """Wait for this GPU's kernels. Do not call this during a transfer: a hung link would block it for ever."""
        self._compute.make_current()
        self._compute.synchronize()

    def _time(self, work: Callable[[], object], stream: int) -> None:
        self._compute.make_current()
        self._timer.start(work, stream)

    def copy_to(self, target: Endpoint, size: int) -> None:
        """Start a timed transfer by the copy engine."""

        def queue() -> None:
            self._compute.queue_peer_copy(target._compute, target._incoming, self._outgoing, size, self._stream)

        self._time(queue, self._stream)

    def store_to(self, target: Endpoint, size: int) -> None:
        """Start a timed transfer by a kernel that stores into the target's memory."""
        groups = -(-size // (kernels.PUSH_BYTES * GROUP_SIZE))
        self._time(
            lambda: self._launch("push", groups, GROUP_SIZE, target._incoming, self._outgoing, size), DEFAULT_STREAM
        )

    def load_from(self, source: Endpoint) -> None:
        """Start timing reads of the source GPU's memory, to measure latency.

        An untimed kernel goes first. It keeps the GPU busy while the timed one is launched, so the launch is not timed.
        """

        def chase(loads: int) -> None:
            self._launch("chase", 1, 1, source._outgoing, _CHASED_WORDS, source._seed, loads, self._tally)
            self._checks += 1

        chase(UNTIMED_LOADS)
        self._time(lambda: chase(TIMED_LOADS), DEFAULT_STREAM)

    def seconds(self) -> float | None:
        """Return the seconds of the last transfer, or None while it still runs. This never waits."""
        self._compute.make_current()
        return self._timer.poll()

    def check(self, source: Endpoint, size: int) -> None:
        """Check the data received from `source`. Then corrupt the buffer, so that the next copy must really arrive."""
        self._launch("peek", 1, 1, self._incoming, self._tally)
        self._launch_with_pattern("verify", self._incoming, size, source, self._tally)
        self._checks += 1

    def arrival(self) -> Arrival:
        """Wait for the checks, and return what they have found since the last call."""
        self._compute.make_current()
        wrong, checks, first_word = _TALLY.unpack(self._compute.read(self._tally, _TALLY.size))
        if checks != self._checks or wrong < self._wrong_bytes:
            raise Problem(SELF_CHECK, f"The GPU's tally is spoiled: it has {checks:,} of {self._checks:,} checks.")
        new, self._wrong_bytes = wrong - self._wrong_bytes, wrong
        return Arrival(new, first_word)
