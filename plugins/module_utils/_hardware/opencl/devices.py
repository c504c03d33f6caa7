"""Finds OpenCL's devices, and joins them to the node's GPUs by PCI address."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypedDict

from ..._core.address import Address
from ..._core.info import GpuInfo, is_amd
from ..._core.problem import NO_MEMORY, NO_OPENCL_DEVICE, Problem
from ..amdgpu import kfd

_VENDORS = Path("/etc/OpenCL/vendors")
_NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
_NVIDIA_VENDOR_ID, _AMD_VENDOR_ID = 0x10DE, 0x1002
_MOST_LISTED = 8
_AMD_MASKS = ("ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")


class OpenClDevice(TypedDict):
    platform: int
    platform_name: str
    device: int
    name: str
    type: str
    pci_address: str | None
    total_bytes: int


@contextlib.contextmanager
def temporary_caches() -> Iterator[dict[str, str]]:
    """Yield variables that move OpenCL's code cache out of the home folder, which may be read-only or shared."""
    try:
        scratch = tempfile.TemporaryDirectory(prefix="fleetcheck-opencl-")
    except OSError as error:
        raise Problem(NO_MEMORY, f"OpenCL needs a temporary folder to compile in: {error}.") from None
    with scratch as folder:
        yield {"XDG_CACHE_HOME": folder, "POCL_CACHE_DIR": os.environ.get("POCL_CACHE_DIR", folder)}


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


def listing(devices: list[OpenClDevice]) -> str:
    """Return a sentence that lists the devices, for an error message."""
    line = "platform {platform} ({platform_name}) device {device} ({name}, {type})"
    offered = "; ".join(line.format(**device) for device in devices)
    return f"OpenCL offers {offered or 'no platform with a device'}."


def _without_domain(address: str | None) -> str:
    return (address or "").partition(":")[2]


def _amd_device(address: str, host_root: str, offered: list[tuple[OpenClDevice, Any]]) -> Any | None:
    """Return the device of the partition at this address.

    AMD's OpenCL gives no PCI domain, and in some guests the cards differ in nothing else. They are then taken to be
    in the driver's order, if OpenCL lists them all and no variable reorders them. `require_the_right_card` checks it.
    """
    place = _without_domain(address)
    alike = [each.address for each in kfd.all_partitions(host_root) if _without_domain(each.address) == place]
    matching = [(found, device) for found, device in offered if _without_domain(found["pci_address"]) == place]
    # Two installed ROCm releases each offer every card.
    devices = [device for found, device in matching if found["platform"] == matching[0][0]["platform"]]
    may_be_reordered = len(alike) > 1 and any(mask in os.environ for mask in _AMD_MASKS)
    return devices[alike.index(address)] if len(devices) == len(alike) and not may_be_reordered else None


def devices_of(gpu: GpuInfo, host_root: str) -> list[Any]:
    """Return pyopencl's object for each partition of the GPU. Raises Problem unless OpenCL offers them all."""
    offered, address = find_devices(), gpu["pci_address"] or ""
    if is_amd(gpu):
        of_amd = [(found, device) for found, device in offered if device.vendor_id == _AMD_VENDOR_ID]
        devices = [_amd_device(each.address, host_root, of_amd) for each in kfd.partitions_of(host_root, address)]
    else:
        devices = [device for found, device in offered if found["pci_address"] == address][:1]
    if devices and all(device is not None for device in devices):
        return devices
    masks = "".join(f" {mask} is set." for mask in _AMD_MASKS if mask in os.environ and is_amd(gpu))
    others = listing([found for found, _device in offered[:_MOST_LISTED]])
    raise Problem(NO_OPENCL_DEVICE, f"The GPU, or a partition of it, is not an OpenCL device. {others}{masks}")


def require_the_right_card(gpu: GpuInfo, host_root: str, size_bytes: int) -> None:
    """Raise Problem if the driver shows this process's buffers, of at least this size, on another AMD card."""
    if not is_amd(gpu):
        return

    def held_on(partitions: list[kfd.Partition]) -> int:
        return kfd.memory_by_process(host_root, partitions).get(os.getpid(), 0)

    own = kfd.partitions_of(host_root, gpu["pci_address"] or "")
    places = {_without_domain(each.address) for each in own}
    alike = [each for each in kfd.all_partitions(host_root) if _without_domain(each.address) in places]
    if held_on(own) < size_bytes <= held_on([each for each in alike if each not in own]):
        message = "OpenCL gave another card for this GPU: it does not list the cards in the driver's order."
        raise Problem(NO_OPENCL_DEVICE, message)
