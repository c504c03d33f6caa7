"""What every worker does around its load: check that the target is idle, and watch the GPU's ECC counters."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from .._core.info import GpuInfo
from .._core.problem import BUSY, HIDDEN, NO_CUDA, Problem
from .._core.record import UnderLoad
from .._core.repair import RESET
from .._core.task import LoadRequest
from .._core.telemetry import GpuProcess, MemoryErrors, MemoryErrorsUnderLoad
from .._core.units import MIB
from .._core.untyped import Json
from .._hardware.device import Device, counter_growth
from .._hardware.drivers import compute_errors_explained, open_device, open_driver
from .child import Channel

_SETTLE_S = 1.0  # The driver can list the previous probe's worker for a moment after it has ended.
_IDLE_BYTES = 64 * MIB  # An idle GPU may have a few MiB in use, for instance by a display server.

# In a container, the driver lists this process under its pid on the host. That pid is kept here once it is known.
_own_host_pids: set[int] = set()


class _InUse(Problem):
    """The driver lists another process on the target. A worker may claim several GPUs, and this passes through all."""

    def __init__(self, users: list[GpuProcess], gpu_name: str = "The GPU") -> None:
        super().__init__(BUSY, _in_use_message(users, gpu_name))


def _is_idle_display(process: GpuProcess) -> bool:
    used_bytes = process["memory_bytes"]
    return process["kind"] != "compute" and bool(used_bytes and used_bytes < _IDLE_BYTES)


def users_of(device: Device) -> list[GpuProcess]:
    """Return the other processes that really use the device."""
    processes = device.other_processes()
    return [each for each in processes if not _is_idle_display(each) and each["pid"] not in _own_host_pids]


def read_use(device: Device) -> dict[str, bool]:
    """Read whether the GPU is in use. A probe that loads only the host uses this to keep off a node with a job."""
    return {"in_use": bool(users_of(device))}


def _learn_own_host_pid(device: Device, users_before: list[GpuProcess]) -> None:
    """After a load, the driver must list this process. If our pid is absent and just one pid is new, that is ours."""
    new_pids = {user["pid"] for user in users_of(device)} - {user["pid"] for user in users_before}
    if len(new_pids) == 1 and not (_own_host_pids or device.lists_this_process()):
        _own_host_pids.update(new_pids)


def _in_use_message(users: list[GpuProcess], gpu_name: str = "The GPU") -> str:
    listed = ", ".join(f"{user['name'] or '?'} (pid {user['pid']})" for user in users[:5])
    return f"{gpu_name} is in use by {listed}."


def _cause_of_refusal(busy: Problem, target: Device, gpu: GpuInfo, shared: bool) -> Problem:
    """Return why CUDA refused a GPU. CUDA says "busy" for broken GPUs too, and the gate would wait for those."""
    if users := users_of(target):
        return Problem(BUSY, f"{_in_use_message(users)} {busy}")
    if gpu["compute_mode"] == "prohibited":
        return Problem(HIDDEN, f"The compute mode is prohibited. {busy}", "Run nvidia-smi -c DEFAULT, and retest.")
    # In the default mode no other process can keep ours out. In an exclusive mode, one that we cannot see might.
    # But that process would hold far more memory than an idle GPU has in use.
    used_bytes = target.memory_used_bytes()
    is_empty = used_bytes is not None and used_bytes < _IDLE_BYTES
    if (gpu["compute_mode"] == "default" or is_empty) and not shared:
        action = "Read the kernel log for Xids. Reset the GPU or reboot, and retest."
        return Problem(NO_CUDA, f"CUDA refuses the GPU, though no process uses it. {busy}", action, RESET)
    return busy


class Claim:
    """A GPU while a worker loads it. `shared` says that others use it too, so that its speed cannot be judged."""

    def __init__(self, channel: Channel[UnderLoad], device: Device, shared: bool, under_mig: bool) -> None:
        self.device, self.shared = device, shared
        self._channel = channel
        self._under_mig = under_mig
        self._errors_before = self._growing_counts(device.memory_errors())

    def _growing_counts(self, errors: MemoryErrors) -> MemoryErrors:
        """Under MIG, the driver may give only the lifetime counts of ECC errors. They grow by just as much."""
        if not self._under_mig or errors["corrected"] is not None:
            return errors
        ecc = self.device.ecc()
        return {**errors, "corrected": ecc["lifetime_corrected"], "uncorrected": ecc["lifetime_uncorrected"]}

    def report_memory_errors(self) -> None:
        reading = self.device.memory_errors()
        before, now = self._errors_before, self._growing_counts(reading)
        errors: MemoryErrorsUnderLoad = {
            **reading,
            "new_corrected": counter_growth(before["corrected"], now["corrected"]),
            "new_uncorrected": counter_growth(before["uncorrected"], now["uncorrected"]),
            "new_corrected_rows": counter_growth(before["corrected_rows"], now["corrected_rows"]),
            "new_uncorrected_rows": counter_growth(before["uncorrected_rows"], now["uncorrected_rows"]),
        }
        self._channel.report({"ecc": errors})


def _wait_until_idle(device: Device, gpu_name: str = "The GPU") -> None:
    deadline = time.monotonic() + _SETTLE_S
    while users := users_of(device):
        if time.monotonic() > deadline:
            raise _InUse(users, gpu_name)
        time.sleep(0.1)


def expect_idle(_channel: Channel[Json], arguments: Json) -> None:
    """A worker that loads nothing, and ends with a problem if any of the given GPUs is in use."""
    for gpu in arguments["gpus"]:
        try:
            _wait_until_idle(open_device(gpu, arguments["host_root"]), f"The GPU {gpu['pci_address']}")
        except Problem as problem:
            if problem.check is BUSY:  # Any other problem will show again when that GPU is loaded.
                raise


@contextlib.contextmanager
def claimed(channel: Channel[Any], request: LoadRequest[Any]) -> Iterator[Claim]:
    """Wrap a load, and report the GPU's new ECC errors. Raises Problem if the target is in use before or after it."""
    gpu = open_device(request.gpu, request.host_root)
    # A job on another part of the same GPU is no reason to refuse, so ask the target itself who uses it.
    target = gpu if request.target["pci_address"] else open_driver().device_with(request.target["uuid"])
    if request.allow_busy:
        users = users_of(target)
    else:
        _wait_until_idle(target, "It" if request.instance else "The GPU")
        users = []
    # A vGPU counts as shared, because the other guests' processes cannot be seen.
    shared = bool(users) or request.gpu["virtualization"] == "vgpu"
    channel.report({"shared": shared})
    claim = Claim(channel, gpu, shared, under_mig=bool(request.instance))
    try:
        with compute_errors_explained():
            yield claim
        _learn_own_host_pid(target, users)
        newcomers = [] if users else users_of(target)
        if newcomers:  # They came while the load ran, so its rates say nothing about the GPU.
            channel.report({"shared": True})
    except Problem as problem:
        if problem.check is BUSY and not isinstance(problem, _InUse):
            raise _cause_of_refusal(problem, target, request.gpu, shared) from None
        raise
    finally:
        claim.report_memory_errors()
    if newcomers and not request.allow_busy:
        raise _InUse(newcomers)
