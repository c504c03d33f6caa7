"""The memory test through OpenCL: choosing among its devices, and the back end that runs the kernels."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

from ..._core.input import BadInput, shown
from ..._core.problem import NO_OPENCL_DEVICE, Problem
from ..._hardware.opencl.context import NO_ROOM, OpenClContext
from ..._hardware.opencl.devices import OpenClDevice, find_devices, listing
from ..._patterns.kernels import GROUP_SIZE, SOURCE, VECTORS_PER_THREAD
from ..._patterns.region import Launch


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


# OpenCL cannot report free memory, so assume that this share of the device's memory is free. Asking for all of it is
# unsafe: some runtimes then silently use host memory.
_USABLE_SHARE = 0.95


class OpenClBackend:
    """A `Backend` that runs the pattern kernels through pyopencl."""

    name = "opencl"

    def __init__(self, device: Any, device_type: str, free_bytes: Callable[[], int | None] = lambda: None) -> None:
        self._opencl = OpenClContext(device)
        self.cl = self._opencl.cl
        self.device_type = device_type
        self.total_bytes = int(device.global_mem_size)
        self.cache_bytes = int(device.global_mem_cache_size)
        self.largest_buffer_bytes = int(device.max_mem_alloc_size)
        self.shares_host_memory = device_type == "cpu" or bool(device.host_unified_memory)
        self._free_bytes = free_bytes
        self.queue, program = self._opencl.new_queue(), self._opencl.compile(SOURCE)
        self._kernels = {name: self.cl.Kernel(program, name) for name in VECTORS_PER_THREAD}
        limit = self.cl.kernel_work_group_info.WORK_GROUP_SIZE
        largest = min(kernel.get_work_group_info(limit, device) for kernel in self._kernels.values())
        self._group_size = min(GROUP_SIZE, 1 << largest.bit_length() - 1)

    def free_bytes(self) -> int:
        known = self._free_bytes()
        return int(self.total_bytes * _USABLE_SHARE) if known is None else known

    def allocate(self, size_bytes: int) -> Any | None:
        buffer = None
        with self._opencl.errors_as_problems():
            try:
                buffer = self.cl.Buffer(self._opencl.context, self.cl.mem_flags.READ_WRITE, size_bytes)
                # Allocation is lazy: only a kernel's use of the buffer shows whether there was room.
                self._enqueue(Launch("fill", GROUP_SIZE, buffer, buffer, (0,) * 9)).wait()
            except self.cl.Error as error:
                if error.code not in NO_ROOM:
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
        with self._opencl.errors_as_problems():
            return self._opencl.seconds_of([self._enqueue(launch) for launch in launches])

    def read(self, buffer: Any, offset: int, size_bytes: int) -> bytes:
        data = bytearray(size_bytes)
        with self._opencl.errors_as_problems():
            self.cl.enqueue_copy(self.queue, data, buffer, src_offset=offset)
        return bytes(data)

    def write(self, buffer: Any, offset: int, data: bytes) -> None:
        with self._opencl.errors_as_problems():
            self.cl.enqueue_copy(self.queue, buffer, data, dst_offset=offset)
