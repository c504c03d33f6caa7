"""Finding OpenCL devices, and choosing among them.

The engine's back end on OpenCL, through pyopencl.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import shutil
import struct
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..._core.address import Address
from ..._core.input import BadInput, shown
from ..._core.problem import CRASHED, FAULT, LIBRARY, NO_OPENCL_DEVICE, Problem
from ..._patterns.kernels import GROUP_SIZE, SOURCE, VECTORS_PER_THREAD
from ..._patterns.region import Launch
from .record import OpenClDevice

_VENDORS = Path("/etc/OpenCL/vendors")
_NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
_NVIDIA_VENDOR_ID = 0x10DE


@contextlib.contextmanager
def _nvidia_registered() -> Iterator[None]:
    """The driver brings its OpenCL runtime but, in containers, often not the file that announces it."""
    registered = list(_VENDORS.glob("*.icd"))
    needed = "OCL_ICD_VENDORS" not in os.environ and not any("nvidia" in path.name for path in registered)
    try:
        needed = needed and bool(ctypes.CDLL(_NVIDIA_LIBRARY))
    except OSError:
        needed = False
    if not needed:
        yield
        return
    with tempfile.TemporaryDirectory(prefix="fleetcheck-icd-") as folder:
        for path in registered:
            shutil.copy(path, folder)
        Path(folder, "nvidia.icd").write_text(_NVIDIA_LIBRARY + "\n")
        os.environ["OCL_ICD_VENDORS"] = folder
        try:
            yield
        finally:
            del os.environ["OCL_ICD_VENDORS"]


def _pci_address(cl: Any, device: Any) -> str | None:
    with contextlib.suppress(cl.Error, AttributeError):
        if device.vendor_id == _NVIDIA_VENDOR_ID:
            return str(Address(device.pci_domain_id_nv, device.pci_bus_id_nv, device.pci_slot_id_nv, 0))
        topology = device.topology_amd
        return str(Address(0, topology.bus & 0xFF, topology.device, topology.function))
    return None


def find_devices() -> list[tuple[OpenClDevice, Any]]:
    """Each device's description, and the device."""
    import pyopencl

    cl: Any = pyopencl
    found, platforms = [], []
    with _nvidia_registered(), contextlib.suppress(cl.Error):
        # pyopencl's own loader can list a platform twice.
        platforms = list({platform.int_ptr: platform for platform in cl.get_platforms()}.values())
    for platform_index, platform in enumerate(platforms):
        devices = []
        with contextlib.suppress(cl.Error):
            devices = platform.get_devices()
        for device_index, device in enumerate(devices):
            is_cpu, is_gpu = device.type & cl.device_type.CPU, device.type & cl.device_type.GPU
            description: OpenClDevice = {
                "platform": platform_index,
                "platform_name": platform.name.strip(),
                "device": device_index,
                "name": device.name.strip(),
                "type": "cpu" if is_cpu else "gpu" if is_gpu else "accelerator",
                "pci_address": _pci_address(cl, device),
                "total_bytes": device.global_mem_size,
            }
            found.append((description, device))
    return found


def find_again(wanted: OpenClDevice) -> Any:
    """The listed device, in another process. Numbers are trusted only for a device that has no address."""

    def key(device: OpenClDevice) -> tuple[object, ...]:
        if wanted["pci_address"]:
            return device["pci_address"], device["platform_name"]
        return device["platform"], device["device"], device["name"]

    for description, device in find_devices():
        if key(description) == key(wanted):
            return device
    raise Problem(NO_OPENCL_DEVICE, f"OpenCL no longer offers {wanted['name']}.")


def listing(devices: list[OpenClDevice]) -> str:
    lines = [
        "platform {platform} ({platform_name}) device {device} ({name}, {type})".format(**found) for found in devices
    ]
    return "OpenCL offers " + ("; ".join(lines) if lines else "no platform with a device") + "."


def _matches(wanted: str | None, number: int, name: str) -> bool:
    return wanted is None or (wanted == str(number) if wanted.isdigit() else wanted.lower() in name.lower())


def cards(devices: list[OpenClDevice]) -> list[OpenClDevice]:
    """The GPUs and accelerators, each once, though two platforms may offer it."""
    unique: dict[object, OpenClDevice] = {}
    for found in devices:
        if found["type"] != "cpu":
            unique.setdefault(found["pci_address"] or (found["platform"], found["device"]), found)
    return list(unique.values())


def choose(
    devices: list[OpenClDevice], platform: str | None, device: str | None, allow_cpu: bool
) -> list[OpenClDevice]:
    """The cards that match; failing those, one CPU if that is allowed."""
    matching = [
        found
        for found in devices
        if _matches(platform, found["platform"], found["platform_name"])
        and _matches(device, found["device"], found["name"])
    ]
    if devices and not matching:
        asked = [f"{name} {shown(value)}" for name, value in (("platform", platform), ("device", device)) if value]
        raise BadInput(f"No OpenCL device matches {' and '.join(asked)}. {listing(devices)}")
    if chosen := cards(matching) or (matching[:1] if allow_cpu else []):
        return chosen
    raise Problem(NO_OPENCL_DEVICE, f"There is no GPU to test. {listing(devices)}")


_NO_ROOM = (-4, -5, -6, -61)
_DEVICE_FAULTS = (-5, -14, -36, -9999)
_USABLE_SHARE = 0.95  # OpenCL cannot say how much is free, and some runtimes spill to the host when it runs out.


class OpenClBackend:
    name = "opencl"

    def __init__(self, device: Any, device_type: str, free_bytes: Callable[[], int | None] = lambda: None) -> None:
        import pyopencl

        self.cl: Any = pyopencl
        self.device_type = device_type
        self.total_bytes = int(device.global_mem_size)
        self.cache_bytes = int(device.global_mem_cache_size)
        self.largest_buffer_bytes = int(device.max_mem_alloc_size)
        self.shares_host_memory = device_type == "cpu" or bool(device.host_unified_memory)
        self._free_bytes = free_bytes
        try:
            self._context = self.cl.Context([device])
            profiling = self.cl.command_queue_properties.PROFILING_ENABLE
            self.queue = self.cl.CommandQueue(self._context, properties=profiling)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                program = self.cl.Program(self._context, SOURCE).build(cache_dir=False)
        except self.cl.Error as error:
            raise Problem(LIBRARY, f"OpenCL cannot compile for {device.name}: {str(error)[:500]}") from None
        self._kernels = {name: self.cl.Kernel(program, name) for name in VECTORS_PER_THREAD}
        limit = self.cl.kernel_work_group_info.WORK_GROUP_SIZE
        largest = min(kernel.get_work_group_info(limit, device) for kernel in self._kernels.values())
        self._group_size = min(GROUP_SIZE, 1 << largest.bit_length() - 1)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self.cl.Error as error:
            check = FAULT if error.code in _DEVICE_FAULTS and self.device_type != "cpu" else CRASHED
            raise Problem(check, f"OpenCL error {error.code} ({error}).") from None

    def free_bytes(self) -> int:
        known = self._free_bytes()
        return int(self.total_bytes * _USABLE_SHARE) if known is None else known

    def allocate(self, size_bytes: int) -> Any | None:
        buffer = None
        with self._explained():
            try:
                buffer = self.cl.Buffer(self._context, self.cl.mem_flags.READ_WRITE, size_bytes)
                # Allocation is lazy: only a kernel's use of the buffer shows whether there was room.
                self._enqueue(Launch("fill", GROUP_SIZE, buffer, buffer, (0,) * 9)).wait()
            except self.cl.Error as error:
                if error.code not in _NO_ROOM:
                    raise
                if buffer is not None:
                    buffer.release()
                return None
        return buffer

    def release(self, buffer: Any) -> None:
        buffer.release()

    def _enqueue(self, launch: Launch) -> Any:
        kernel = self._kernels[launch.kernel]
        for place, value in enumerate((launch.memory, launch.tally, *(struct.pack("Q", n) for n in launch.scalars))):
            kernel.set_arg(place, value)
        return self.cl.enqueue_nd_range_kernel(self.queue, kernel, (launch.threads,), (self._group_size,))

    def run(self, launches: Sequence[Launch]) -> float:
        with self._explained():
            events = [self._enqueue(launch) for launch in launches]
            self.cl.wait_for_events(events)
            return max(float(events[-1].profile.end - events[0].profile.start) / 1e9, 1e-9)

    def read(self, buffer: Any, offset: int, size_bytes: int) -> bytes:
        data = bytearray(size_bytes)
        with self._explained():
            self.cl.enqueue_copy(self.queue, data, buffer, src_offset=offset)
        return bytes(data)

    def write(self, buffer: Any, offset: int, data: bytes) -> None:
        with self._explained():
            self.cl.enqueue_copy(self.queue, buffer, data, dst_offset=offset)
