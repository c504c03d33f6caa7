"""Chooses the CUDA version (12, 13 or none) that suits this node's driver and GPUs, for `gpu_runtime_cuda: auto`."""

from __future__ import annotations

import re
import sys
from pathlib import Path

from .._core import processes
from .._core.problem import SETUP, Problem
from .._core.task import Task
from .._core.untyped import Json
from .._hardware.drivers import read_driver_without_packages
from .._hardware.files import read_text
from .._hardware.host import loaded_driver_version
from .._hardware.pci import sysfs
from .._worker.child import Channel
from .driver_libraries import pool_with_the_driver

NVML_TIMEOUT_S = 45.0  # Without persistence mode, starting NVML takes seconds for each GPU.

# Compute capabilities are written without the dot: 75 is 7.5.
_KNOWN_TO_NVRTC_12 = {50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 120}
_VOLTA, _TURING = 70, 75
_FIRST_TURING_DEVICE_ID = 0x1E00


def ask_driver(channel: Channel[Json], _arguments: Json) -> None:
    """Report the driver's version and each GPU's compute capability. It runs in a worker, as a driver can hang."""
    for answer in read_driver_without_packages():
        channel.report(answer)


def _read_hardware(host_root: str) -> Json:
    """Return what sysfs and procfs show of the driver and the GPUs, without calling the driver."""
    return {
        "driver": loaded_driver_version(host_root),
        "in_procfs": read_text(Path(host_root, "proc/driver/nvidia/version")),  # Sandboxes may have no sysfs.
        "devices": [read_text(gpu.path / "device") for gpu in sysfs.nvidia_gpus(host_root)],
    }


def _predates_turing(device_id: str | None) -> bool:
    return bool(device_id and re.fullmatch("0x[0-9a-f]{4}", device_id) and int(device_id, 16) < _FIRST_TURING_DEVICE_ID)


def survey_driver(host_root: str, earlier: Json | None) -> Json:
    """Return the driver's version and the GPUs' compute capabilities.

    NVML is slow to start, so an `earlier` result is reused if it was complete ("settled") and the hardware is the same.
    """
    hardware = _read_hardware(host_root)
    if earlier and earlier.get("settled") and earlier.get("hardware") == hardware:
        return earlier
    with pool_with_the_driver(sys.executable, host_root) as pool:
        nvml = pool.run([Task(ask_driver, {})], NVML_TIMEOUT_S)[0].data
    processes.stop_if_asked()
    capabilities = set(nvml.get("capabilities", []))
    if not nvml.get("answered") and any(map(_predates_turing, hardware["devices"])):
        capabilities.add(_VOLTA)  # NVML did not answer, but a PCI device id shows a GPU too old for CUDA 13.
    version = nvml.get("version") or hardware["driver"]
    has_no_gpu_or_driver = not (version or any(hardware.values()))
    return {
        "hardware": hardware,
        "version": version,
        "capabilities": sorted(capabilities),
        "settled": bool(nvml.get("answered")) or has_no_gpu_or_driver,
    }


def choose_cuda(version: str | None, capabilities: list[int]) -> int | None:
    """Return 13 or 12, or None if there is no driver. Raises Problem if neither suits this driver and these GPUs."""
    match = re.match("[0-9]+", version or "")
    if not match:
        return None
    branch = int(match[0])
    if branch >= 580 and all(capability >= _TURING for capability in capabilities):
        return 13
    if branch >= 525 and _KNOWN_TO_NVRTC_12.issuperset(capabilities):
        return 12
    gpus = "compute capability " + " and ".join(f"{capability / 10:.1f}" for capability in capabilities)
    if branch < 525:
        why = f"Driver {version} is too old: CUDA 12 needs 525. Upgrade the driver"
    elif min(capabilities) >= _TURING:
        why = f"GPUs of {gpus} need CUDA 13, which driver {version} cannot run. Upgrade the driver to 580 or later"
    else:
        why = f"Neither CUDA 12.8 nor CUDA 13 serves GPUs of {gpus}. Set gpu_runtime_cuda to 12 or 13 to test some"
    raise Problem(SETUP, f"{why}, or set gpu_runtime_cuda to none for the checks that need no CUDA.")
