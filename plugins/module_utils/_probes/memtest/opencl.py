"""The memory test through OpenCL: finding devices, choosing among them, and the back end that runs the kernels."""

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


def _has_nvidia_library() -> bool:
    try:
        ctypes.CDLL(_NVIDIA_LIBRARY)
    except OSError:
        return False
    return True


@contextlib.contextmanager
def _nvidia_registered() -> Iterator[None]:
    """Make NVIDIA's OpenCL runtime visible. A container often has the library, but not the .icd file that lists it."""
    registered = list(_VENDORS.glob("*.icd"))
    is_set_up = "OCL_ICD_VENDORS" in os.environ or any("nvidia" in path.name for path in registered)
    if is_set_up or not _has_nvidia_library():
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


def _device_type(cl: Any, device: Any) -> str:
    if device.type & cl.device_type.CPU:
        return "cpu"
    return "gpu" if device.type & cl.device_type.GPU else "accelerator"


def find_devices() -> list[tuple[OpenClDevice, Any]]:
    """Return every OpenCL device as a pair: its description for the record, and pyopencl's object."""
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
            description: OpenClDevice = {
                "platform": platform_index,
                "platform_name": platform.name.strip(),
                "device": device_index,
                "name": device.name.strip(),
                "type": _device_type(cl, device),
                "pci_address": _pci_address(cl, device),
                "total_bytes": device.global_mem_size,
            }
            found.append((description, device))
    return found


def find_again(wanted: OpenClDevice) -> Any:
    """Return pyopencl's object for a device that another process listed.

    Match by PCI address where there is one, because OpenCL's numbering may differ between processes.
    """

    def key(device: OpenClDevice) -> tuple[object, ...]:
        if wanted["pci_address"]:
            return device["pci_address"], device["platform_name"]
        return device["platform"], device["device"], device["name"]

    for description, device in find_devices():
        if key(description) == key(wanted):
            return device
    raise Problem(NO_OPENCL_DEVICE, f"OpenCL no longer offers {wanted['name']}.")


def listing(devices: list[OpenClDevice]) -> str:
    """Return a sentence that lists the devices, for an error message."""
    line = "platform {platform} ({platform_name}) device {device} ({name}, {type})"
    offered = "; ".join(line.format(**device) for device in devices)
    return f"OpenCL offers {offered or 'no platform with a device'}."


def _matches(wanted: str | None, number: int, name: str) -> bool:
    """Return whether the user's choice, a number or a part of a name, fits this platform or device."""
    if wanted is None:
        return True
    return wanted == str(number) if wanted.isdigit() else wanted.lower() in name.lower()


def cards(devices: list[OpenClDevice]) -> list[OpenClDevice]:
    """Return the GPUs and accelerators. A card that two platforms offer is returned once."""
    unique: dict[object, OpenClDevice] = {}
    for device in devices:
        if device["type"] != "cpu":
            unique.setdefault(device["pci_address"] or (device["platform"], device["device"]), device)
    return list(unique.values())


def choose(
    devices: list[OpenClDevice], platform: str | None, device: str | None, allow_cpu: bool
) -> list[OpenClDevice]:
    """Return the cards that match the options. If there is none and `allow_cpu` is set, return one CPU device."""
    matching = [
        candidate
        for candidate in devices
        if _matches(platform, candidate["platform"], candidate["platform_name"])
        and _matches(device, candidate["device"], candidate["name"])
    ]
    if devices and not matching:
        asked = [f"{name} {shown(value)}" for name, value in (("platform", platform), ("device", device)) if value]
        raise BadInput(f"No OpenCL device matches {' and '.join(asked)}. {listing(devices)}")
    if chosen := cards(matching):
        return chosen
    if matching and allow_cpu:
        return matching[:1]
    raise Problem(NO_OPENCL_DEVICE, f"There is no GPU to test. {listing(devices)}")


# OpenCL's error codes for a lack of memory, and for a fault of the device.
_NO_ROOM = (-4, -5, -6, -61)
_DEVICE_FAULTS = (-5, -14, -36, -9999)
# OpenCL cannot report free memory, so assume that this share of the device's memory is free. Asking for all of it is
# unsafe: some runtimes then silently use host memory.
_USABLE_SHARE = 0.95


class OpenClBackend:
    """A `Backend` that runs the pattern kernels through pyopencl."""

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
    def _errors_as_problems(self) -> Iterator[None]:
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
        with self._errors_as_problems():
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
        scalars = [struct.pack("Q", scalar) for scalar in launch.scalars]
        for index, argument in enumerate([launch.memory, launch.tally, *scalars]):
            kernel.set_arg(index, argument)
        return self.cl.enqueue_nd_range_kernel(self.queue, kernel, (launch.threads,), (self._group_size,))

    def run(self, launches: Sequence[Launch]) -> float:
        with self._errors_as_problems():
            events = [self._enqueue(launch) for launch in launches]
            self.cl.wait_for_events(events)
            return max(float(events[-1].profile.end - events[0].profile.start) / 1e9, 1e-9)

    def read(self, buffer: Any, offset: int, size_bytes: int) -> bytes:
        data = bytearray(size_bytes)
        with self._errors_as_problems():
            self.cl.enqueue_copy(self.queue, data, buffer, src_offset=offset)
        return bytes(data)

    def write(self, buffer: Any, offset: int, data: bytes) -> None:
        with self._errors_as_problems():
            self.cl.enqueue_copy(self.queue, buffer, data, dst_offset=offset)
