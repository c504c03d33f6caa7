"""What the driver and each GPU are."""

from __future__ import annotations

import os

from ..._core.address import canonical_address
from ..._core.info import Driver, GpuDescription
from .device import Device, Nvml

_ARCHITECTURES = {
    2: "Kepler",
    3: "Maxwell",
    4: "Pascal",
    5: "Volta",
    6: "Turing",
    7: "Ampere",
    8: "Ada",
    9: "Hopper",
    10: "Blackwell",
    13: "Rubin",  # 11, 12 and 15 are no GPUs.
}
_COMPUTE_MODES = {0: "default", 1: "exclusive_thread", 2: "prohibited", 3: "exclusive_process"}
_VIRTUALIZATION = {0: "none", 1: "passthrough", 2: "vgpu", 3: "host_vgpu", 4: "host_vsga"}


def describe_driver(nvml: Nvml) -> Driver:
    cuda = nvml.ask("SystemGetCudaDriverVersion")
    confidential = nvml.ask("SystemGetConfComputeState")
    return {
        "driver_version": nvml.text("SystemGetDriverVersion"),
        "nvml_version": nvml.text("SystemGetNVMLVersion"),
        "cuda_version": f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
        "confidential_computing": None if confidential is None else bool(confidential.ccFeature),
    }


def pci_address(device: Device) -> str | None:
    return canonical_address(os.fsdecode(device.ask("GetPciInfo", needed=True).busId))


def describe_gpu(device: Device) -> GpuDescription:
    capability = device.ask("GetCudaComputeCapability")
    memory, c2c = device.ask("GetMemoryInfo"), device.ask("GetC2cModeInfoV1")
    bus_bits, memory_mhz = device.ask("GetMemoryBusWidth"), device.ask("GetMaxClockInfo", 2)
    return {
        "serial": device.text("GetSerial"),
        "part_number": device.text("GetBoardPartNumber"),
        "vbios_version": device.text("GetVbiosVersion"),
        "inforom_version": device.text("GetInforomImageVersion"),
        "module_id": device.ask("GetModuleId"),
        "architecture": _ARCHITECTURES.get(device.ask("GetArchitecture")),
        "compute_capability": f"{capability[0]}.{capability[1]}" if capability else None,
        "memory_total_bytes": memory.total if memory else None,
        "nominal_bandwidth_gbs": round(bus_bits / 8 * memory_mhz * 2 / 1000, 1) if bus_bits and memory_mhz else None,
        "ecc_enabled": device.flag("GetEccMode"),
        "mig_enabled": device.flag("GetMigMode"),
        "persistence_mode": device.flag("GetPersistenceMode"),
        "compute_mode": _COMPUTE_MODES.get(device.ask("GetComputeMode")),
        "virtualization": _VIRTUALIZATION.get(device.ask("GetVirtualizationMode")),
        "c2c": None if c2c is None else bool(c2c.isC2cEnabled),
        "max_pcie_gen": device.ask("GetMaxPcieLinkGeneration") or None,
        "gpu_max_pcie_gen": device.ask("GetGpuMaxPcieLinkGeneration") or None,
        "max_pcie_width": device.ask("GetMaxPcieLinkWidth") or None,
        "power_limit_w": device.watts("GetPowerManagementLimit"),
        "enforced_power_limit_w": device.watts("GetEnforcedPowerLimit"),
        "default_power_limit_w": device.watts("GetPowerManagementDefaultLimit"),
    }
