"""What every loading worker does around its load: make sure that the GPU is idle, and watch its ECC counters."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

from .._findings import Json
from .._input import MIB
from .._problems import BUSY, Problem
from .._worker.child import Channel
from . import cuda, readings
from .nvml import Device, Nvml

_SETTLE_S = 1.0  # The previous probe's worker can stay listed for a moment.
_IDLE_DISPLAY_BYTES = 64 * MIB  # A display server keeps a few MiB on every GPU without using it.


def _users(device: Device) -> list[Json]:
    return [
        process
        for process in readings.other_processes(device)
        if process["kind"] == "compute" or (process["memory_bytes"] or _IDLE_DISPLAY_BYTES) >= _IDLE_DISPLAY_BYTES
    ]


def _in_use_by(users: list[Json]) -> str:
    return "The GPU is in use by " + ", ".join(f"{user['name'] or '?'} (pid {user['pid']})" for user in users[:5]) + "."


class Claim:
    def __init__(self, channel: Channel, device: Device) -> None:
        self.device = device
        self._channel = channel
        self._before = readings.memory_errors(device)

    def report_memory_errors(self) -> None:
        before, now = self._before, readings.memory_errors(self.device)
        counters = ("corrected", "uncorrected", "corrected_rows", "uncorrected_rows")
        self._channel.report(ecc=now | {f"new_{key}": readings.growth(before[key], now[key]) for key in counters})


@contextlib.contextmanager
def claimed(channel: Channel, arguments: Json) -> Iterator[Claim]:
    device = Nvml().device("UUID", arguments["gpu"]["uuid"])
    deadline = time.monotonic() + _SETTLE_S
    while (users := _users(device)) and not arguments["allow_busy"]:
        if time.monotonic() > deadline:
            raise Problem(BUSY, _in_use_by(users))
        time.sleep(0.1)
    channel.report(shared=bool(users) or arguments["gpu"]["virtualization"] == "vgpu")  # Its tenants are unseen.
    claim = Claim(channel, device)
    try:
        with cuda.explained():
            yield claim
    except Problem as problem:
        if problem.check is BUSY and (users := _users(device)):
            raise Problem(BUSY, f"{_in_use_by(users)} {problem}") from None
        raise
    finally:
        claim.report_memory_errors()
