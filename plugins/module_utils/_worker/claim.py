"""What every loading worker does around its load: make sure that the GPU is idle, and watch its ECC counters."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from .._core.info import GpuInfo
from .._core.problem import BUSY, HIDDEN, NO_CUDA, Problem
from .._core.record import UnderLoad
from .._core.task import LoadRequest
from .._core.telemetry import GpuProcess, MemoryErrorsUnderLoad
from .._core.units import MIB
from .._core.untyped import Json
from .._hardware.cuda.errors import cuda_errors_explained
from .._hardware.nvml import readings
from .._hardware.nvml.device import Device, Nvml
from .._worker.child import Channel

_SETTLE_S = 1.0  # The previous probe's worker can stay listed for a moment.
_IDLE_DISPLAY_BYTES = 64 * MIB  # A display server keeps a few MiB on every GPU without using it.

# In a container NVML lists this process under the host's number for it, which it cannot know beforehand.
_own_numbers: set[int] = set()


def _users(device: Device) -> list[GpuProcess]:
    return [
        process
        for process in readings.other_processes(device)
        if process["kind"] == "compute" or (process["memory_bytes"] or _IDLE_DISPLAY_BYTES) >= _IDLE_DISPLAY_BYTES
        if process["pid"] not in _own_numbers
    ]


def read_use(device: Device) -> dict[str, bool]:
    """For a probe that loads the host, and so must keep off a node that has a job."""
    return {"in_use": bool(_users(device))}


def _recognise_this_process(device: Device, before: list[GpuProcess]) -> None:
    """It has a context now. So if its own number is not listed, and only one is new, that is the one."""
    new = {user["pid"] for user in _users(device)} - {user["pid"] for user in before}
    if len(new) == 1 and not (_own_numbers or readings.lists_this_process(device)):
        _own_numbers.update(new)


def _in_use_by(users: list[GpuProcess], gpu: str = "The GPU") -> str:
    return f"{gpu} is in use by " + ", ".join(f"{user['name'] or '?'} (pid {user['pid']})" for user in users[:5]) + "."


def _why_refused(busy: Problem, users: list[GpuProcess], gpu: GpuInfo, shared: bool) -> Problem:
    """CUDA calls a GPU busy whenever it gives no context. The gate waits for a busy GPU, so it must really be one."""
    if users:
        return Problem(BUSY, f"{_in_use_by(users)} {busy}")
    if gpu["compute_mode"] == "prohibited":
        return Problem(HIDDEN, f"The compute mode is prohibited. {busy}", "Run nvidia-smi -c DEFAULT, and retest.")
    if gpu["compute_mode"] == "default" and not shared:  # In this mode no other process can keep ours out.
        action = "Read the kernel log for Xids. Reset the GPU or reboot, and retest."
        return Problem(NO_CUDA, f"CUDA refuses the GPU, though no process uses it. {busy}", action)
    return busy


class Claim:
    def __init__(self, channel: Channel[UnderLoad], device: Device, shared: bool) -> None:
        self.device, self.shared = device, shared
        self._channel = channel
        self._before = readings.memory_errors(device)

    def report_memory_errors(self) -> None:
        before, now = self._before, readings.memory_errors(self.device)
        errors: MemoryErrorsUnderLoad = {
            **now,
            "new_corrected": readings.counter_growth(before["corrected"], now["corrected"]),
            "new_uncorrected": readings.counter_growth(before["uncorrected"], now["uncorrected"]),
            "new_corrected_rows": readings.counter_growth(before["corrected_rows"], now["corrected_rows"]),
            "new_uncorrected_rows": readings.counter_growth(before["uncorrected_rows"], now["uncorrected_rows"]),
        }
        self._channel.report({"ecc": errors})


def _wait_until_idle(device: Device, gpu: str = "The GPU") -> None:
    deadline = time.monotonic() + _SETTLE_S
    while users := _users(device):
        if time.monotonic() > deadline:
            raise Problem(BUSY, _in_use_by(users, gpu))
        time.sleep(0.1)


def expect_idle(_channel: Channel[Json], arguments: Json) -> None:
    """A worker that loads nothing. It ends with a problem if one of the GPUs is in use."""
    nvml = Nvml()
    for uuid, address in arguments["gpus"]:
        try:
            _wait_until_idle(nvml.device_with(uuid), f"The GPU {address}")
        except Problem as why:
            if why.check is BUSY:  # Any other problem is for the GPU's own load to find.
                raise


@contextlib.contextmanager
def claimed(channel: Channel[Any], order: LoadRequest[Any]) -> Iterator[Claim]:
    device = Nvml().device_with(order.gpu["uuid"] or "")
    if not order.allow_busy:
        _wait_until_idle(device)
    users = _users(device) if order.allow_busy else []
    # A vGPU counts as shared, because the other guests' processes cannot be seen.
    shared = bool(users) or order.gpu["virtualization"] == "vgpu"
    sharing: UnderLoad = {"shared": shared}
    channel.report(sharing)
    claim = Claim(channel, device, shared)
    try:
        with cuda_errors_explained():
            yield claim
        _recognise_this_process(device, users)
        if order.allow_busy and not shared and _users(device):  # Another process came while the load ran.
            channel.report({"shared": True})
    except Problem as problem:
        if problem.check is BUSY:
            raise _why_refused(problem, _users(device), order.gpu, shared) from None
        raise
    finally:
        claim.report_memory_errors()
