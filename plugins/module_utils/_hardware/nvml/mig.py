"""Lists a GPU's MIG instances through NVML. It only reads, so it never changes the layout."""

from __future__ import annotations

from typing import Any

from ..._core.mig import Instance
from ..._core.subject import instance_id
from ..._core.units import MIB
from .calls import NOT_FOUND, Handle

# NVML_GPU_INSTANCE_PROFILE_<n>_SLICE of the instance that spans a GPU, by the GPU's number of slices.
_SPANNING_PROFILES = {1: 0, 2: 1, 3: 2, 4: 3, 7: 4, 8: 5}


def instance_handles(gpu: Handle) -> list[Handle] | None:
    """Return None if MIG is off, or if the instances cannot be listed."""
    most = gpu.ask("GetMaxMigDeviceCount") if gpu.flag("GetMigMode") else None
    if not most:
        return None
    handles = []
    for index in range(most):
        if (handle := gpu.ask("GetMigDeviceHandleByIndex", index)) is not None:
            handles.append(Handle(gpu.nvml, handle))
        elif gpu.last_errors.get("GetMigDeviceHandleByIndex") != NOT_FOUND:  # That only means an unused index.
            return None
    return handles


def id_of(instance: Handle, parent_address: str) -> str | None:
    numbers = instance.ask("GetGpuInstanceId"), instance.ask("GetComputeInstanceId")
    return None if None in numbers else instance_id(parent_address, *numbers)


def _shares(attributes: Any, spanning: Any, slices: int) -> tuple[float, float]:
    """Return an instance's shares of the SMs and of the memory. A user who may not read profiles gets an estimate."""
    if spanning:
        return (
            attributes.multiprocessorCount / spanning.multiprocessorCount,
            attributes.memorySizeMB / spanning.memorySizeMB,
        )
    # Small instances get less than their slices suggest: seven of 1g.10gb have 112 of an H100's 132 SMs, and 7/8 of its
    # memory. So estimate low, or they would seem to cover the GPU, and their floors would be too high.
    parts = slices if attributes.gpuInstanceSliceCount == slices else slices + 1
    return attributes.computeInstanceSliceCount / parts, attributes.gpuInstanceSliceCount / parts


def read_instances(gpu: Handle, address: str) -> list[Instance] | None:
    """Return the instances, the largest first. None if MIG is off, or if any instance cannot be described."""
    if (handles := instance_handles(gpu)) is None:
        return None
    slices = gpu.ask("GetMaxMigDeviceCount")
    spanning = (
        gpu.ask("GetGpuInstanceProfileInfo", _SPANNING_PROFILES[slices]) if slices in _SPANNING_PROFILES else None
    )
    instances: list[Instance] = []
    for handle in handles:
        name, uuid, attributes = id_of(handle, address), handle.text("GetUUID"), handle.ask("GetAttributes")
        if not (name and uuid and attributes):
            return None
        sm_share, memory_share = _shares(attributes, spanning, slices)
        by_slices = f"{attributes.computeInstanceSliceCount}c.{attributes.gpuInstanceSliceCount}g"
        instances.append(
            {
                "id": name,
                "uuid": uuid,
                "profile": (handle.text("GetName") or "").partition(" MIG ")[2] or by_slices,
                "gpu_instance": handle.ask("GetGpuInstanceId"),
                "sm_count": attributes.multiprocessorCount,
                "memory_bytes": attributes.memorySizeMB * MIB,
                "sm_share": sm_share,
                "memory_share": memory_share,
                "in_use": bool(handle.ask("GetComputeRunningProcesses")),
            }
        )
    return sorted(instances, key=lambda instance: (-instance["sm_count"], instance["gpu_instance"], instance["id"]))
