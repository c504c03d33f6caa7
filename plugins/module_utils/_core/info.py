"""The inventory of a node and its GPUs, which is read before any probe runs and published as the fact `gpu_info`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from .address import canonical_address
from .input import BadInput, shown
from .mig import Instance
from .problem import SavedProblem
from .tray import Tray
from .untyped import Json

Vendor = Literal["nvidia", "amd"]
GUEST_MODES = ("passthrough", "vgpu")
GPUS_ON_A_BOARD = 8  # An NVSwitch board has this many GPUs. A VM with fewer was given part of a board.


class GpuIdentity(TypedDict):
    index: int | None
    uuid: str | None
    pci_address: str | None
    name: str | None


class GpuDescription(TypedDict):
    """What the driver says about one GPU. A value is None if the driver does not report it."""

    serial: str | None
    part_number: str | None
    vbios_version: str | None
    inforom_version: str | None
    module_id: int | None  # the GPU's place on the baseboard
    tray: Tray | None  # None outside an NVLink rack
    architecture: str | None
    compute_capability: str | None
    memory_total_bytes: int | None
    nominal_bandwidth_gbs: float | None  # the memory's theoretical rate
    ecc_enabled: bool | None
    mig_enabled: bool | None
    partition_mode: str | None  # AMD: the compute and memory partition modes, such as "CPX/NPS4"
    persistence_mode: bool | None
    compute_mode: str | None
    virtualization: str | None  # such as "passthrough"
    c2c: bool | None  # whether NVLink-C2C joins the GPU to a Grace CPU
    max_pcie_gen: int | None  # the best generation in this server
    gpu_max_pcie_gen: int | None  # the GPU's own best generation
    max_pcie_width: int | None
    power_limit_w: float | None  # the limit that is set in the driver
    enforced_power_limit_w: float | None  # the lowest of all power limits, including the BMC's
    default_power_limit_w: float | None


class GpuInfo(GpuIdentity, GpuDescription):
    vendor: Vendor  # nvidia or amd
    numa_node: int | None
    slot: str | None  # the firmware's name for the GPU's slot
    instances: list[Instance] | None  # its MIG instances; null if MIG is off, or they cannot be listed
    problem: SavedProblem | None  # why the GPU could not be read


class Driver(TypedDict):
    driver_version: str | None
    nvml_version: str | None
    cuda_version: str | None  # the newest CUDA that the driver supports
    confidential_computing: bool | None


class NodeInfo(Driver):
    kernel_module_version: str | None
    pci_count: int  # how many GPUs are on the PCI bus
    reserved: list[str]  # the PCI addresses of GPUs that are set aside for virtual machines
    product: str | None  # the server's model
    machine: str  # the CPU architecture
    kernel: str


class Info(NodeInfo):
    """The fact `gpu_info`."""

    schema: int
    count: int  # how many GPUs answer
    model: str | None  # the commonest GPU model
    problem: SavedProblem | None  # why the driver did not answer
    gpus: list[GpuInfo]


def gpu_identity(gpu: GpuIdentity) -> GpuIdentity:
    return {"index": gpu["index"], "uuid": gpu["uuid"], "pci_address": gpu["pci_address"], "name": gpu["name"]}


def is_amd(gpu: Mapping[str, object]) -> bool:
    """Whether this GpuInfo, or this GPU's entry in a record, is an AMD card."""
    return gpu.get("vendor") == "amd"


def all_amd(gpus: Sequence[Mapping[str, object]]) -> bool:
    return bool(gpus) and all(map(is_amd, gpus))


def gpu_key(gpu: GpuIdentity) -> Hashable:
    """Return a key that is unique among a node's GPUs, even for a GPU that has no PCI address."""
    return gpu["pci_address"] or (gpu["index"], gpu["name"])


def _instance_named(gpu: GpuInfo, name: str) -> Instance | None:
    return next((each for each in gpu["instances"] or () if name.lower() in (each["uuid"].lower(), each["id"])), None)


@dataclass
class Survey:
    """The result of listing a node's GPUs before the probes run. `info()` turns it into the fact `gpu_info`."""

    machine: NodeInfo
    problem: SavedProblem | None  # why the driver could not be asked at all
    gpus: list[GpuInfo]
    # What the probes' `read_gpu` functions returned: by PCI address, and then by the probe's name.
    readings: dict[str | None, Json] = field(default_factory=dict)
    asked_the_driver: bool = True  # If False, `gpus` is empty even on a node that has GPUs.

    def info(self) -> Info:
        models = Counter(gpu["name"] for gpu in self.gpus if gpu["name"])
        return {
            "schema": 1,
            "count": sum(bool(gpu["uuid"]) and not gpu["problem"] for gpu in self.gpus),
            "model": models.most_common(1)[0][0] if models else None,
            **self.machine,
            "problem": self.problem,
            "gpus": [gpu.copy() for gpu in self.gpus],
        }

    @property
    def has_gpu(self) -> bool:
        return bool(self.gpus or self.machine["pci_count"])

    def select(self, wanted: Sequence[str]) -> list[GpuInfo]:
        """Return the GPUs named by index, UUID or PCI address, or all if none is named. Raises BadInput.

        The UUID or id of a MIG instance names its parent.
        """
        if not wanted or self.problem:
            return self.gpus
        chosen = [self._find(name) for name in wanted]
        return [gpu for gpu in self.gpus if gpu in chosen]

    def select_instances(self, gpu: GpuInfo, wanted: Sequence[str]) -> list[Instance]:
        """Return those of a selected GPU's MIG instances that `wanted` names. Naming the GPU names them all."""
        named = [_instance_named(gpu, name) for name in wanted if self._find(name) is gpu]
        return [instance for instance in gpu["instances"] or () if not wanted or None in named or instance in named]

    def is_partly_selected(self, gpu: GpuInfo, wanted: Sequence[str]) -> bool:
        """Whether `wanted` leaves out some of a selected GPU's MIG instances."""
        return bool(gpu["instances"]) and self.select_instances(gpu, wanted) != gpu["instances"]

    def _find(self, name: str) -> GpuInfo:
        address = canonical_address(name) or name
        for gpu in self.gpus:
            uuid = (gpu["uuid"] or "").lower()
            spellings = (str(gpu["index"]), uuid, uuid[len("gpu-") :])
            if name.lower() in spellings or gpu["pci_address"] == address or _instance_named(gpu, name):
                return gpu
        known = ", ".join(f"{gpu['index']} ({gpu['pci_address']})" for gpu in self.gpus) or "none"
        if instances := [instance["id"] for gpu in self.gpus for instance in gpu["instances"] or ()]:
            known += f". Its MIG instances are: {', '.join(instances)}"
        hint = " YAML reads some PCI addresses as numbers: use quotes." if re.fullmatch(r"\d+\.\d", name) else ""
        raise BadInput(f"gpus names {shown(name)}, which is no GPU of this node. Its GPUs are: {known}.{hint}")
