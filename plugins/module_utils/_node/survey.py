"""Which GPUs a node has: the PCI bus and NVML, joined by address."""

from __future__ import annotations

import platform
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .._findings import Json
from .._input import BadInput, shown
from .._problems import HUNG, MISSING, problem
from .._worker.child import Channel
from .._worker.pool import Outcome, Task, run_workers
from . import inventory, sysfs
from .address import canonical

TIMEOUT_S = 60.0
_RESERVING_DRIVERS = ("vfio-pci", "pci-stub", "nvgrace_gpu_vfio_pci")

Reader = Callable[[Channel, Json], None]


@dataclass
class Survey:
    node: Json
    problem: Json | None  # why the driver could not be asked at all
    gpus: list[Json]  # each with its own problem, and whatever more the reader found

    def info(self) -> Json:
        """The fact gpu_info."""
        gpus = [{key: gpu[key] for key in (*inventory.GPU_KEYS, "problem")} for gpu in self.gpus]
        models = Counter(gpu["name"] for gpu in gpus if gpu["name"])
        usable = [gpu for gpu in gpus if gpu["uuid"] and not gpu["problem"]]
        return {
            "schema": 1,
            "count": len(usable),
            "model": models.most_common(1)[0][0] if models else None,
            **self.node,
            "problem": self.problem,
            "gpus": gpus,
        }

    def select(self, wanted: Sequence[str]) -> list[Json]:
        if not wanted or self.problem:
            return self.gpus
        chosen = [self._find(name) for name in wanted]
        return [gpu for gpu in self.gpus if gpu in chosen]

    def _find(self, name: str) -> Json:
        for gpu in self.gpus:
            uuid = (gpu["uuid"] or "").lower()
            if name.lower() in (str(gpu["index"]), uuid, uuid[4:]) or gpu["pci_address"] == (canonical(name) or name):
                return gpu
        known = ", ".join(f"{gpu['index']} ({gpu['pci_address']})" for gpu in self.gpus) or "none"
        hint = " YAML reads some PCI addresses as numbers: use quotes." if re.fullmatch(r"\d+\.\d", name) else ""
        raise BadInput(f"gpus names {shown(name)}, which is no GPU of this node. Its GPUs are: {known}.{hint}")


def _entry(data: Json, why: Json | None) -> Json:
    return {**dict.fromkeys(inventory.GPU_KEYS), **data, "problem": why}


def _join(addresses: list[str], read: list[Outcome], driver_answers: bool) -> list[Json]:
    gpus = [_entry(outcome.data, outcome.problem) for outcome in read if outcome.data.get("pci_address")]
    claimed = {gpu["pci_address"] for gpu in gpus}
    unclaimed = [address for address in addresses if address not in claimed]
    # A GPU that NVML could not open never told its address: it is one of those that no other GPU claimed.
    nameless = {index: outcome.problem for index, outcome in enumerate(read) if not outcome.data.get("pci_address")}
    missing = problem(MISSING, "The GPU is on the PCI bus, but the driver does not list it.")
    for address in unclaimed:
        index = next(iter(nameless), None)
        why = (missing if driver_answers else None) if index is None else nameless.pop(index)
        gpus.append(_entry({"pci_address": address, "index": index if len(unclaimed) == 1 else None}, why))
    gpus += [_entry({"index": index}, why or missing) for index, why in nameless.items()]
    return sorted(gpus, key=lambda gpu: gpu["pci_address"] or "~")


def take_survey(python: str, host_root: str, timeout_s: float | None, reader: Reader = inventory.read_gpu) -> Survey:
    timeout_s = timeout_s or TIMEOUT_S
    on_bus = sysfs.nvidia_gpus(host_root)
    addresses = [device.address for device in on_bus if device.driver not in _RESERVING_DRIVERS]

    def readers(first: int, count: int) -> list[Task]:
        return [Task(reader, {"index": index}) for index in range(first, count)]

    # The bus predicts NVML's count, so the GPUs need not wait for it.
    driver, *read = run_workers([Task(inventory.read_driver, {}), *readers(0, len(addresses))], python, timeout_s)
    count = driver.data.get("count") or 0
    if driver.problem and any(outcome.data.get("uuid") for outcome in read):
        count, driver.problem = len(read), None
    read = (read + run_workers(readers(len(read), count), python, timeout_s))[:count]
    gpus = _join(addresses, read, driver_answers=not driver.problem)
    for gpu in gpus:
        gpu["numa_node"] = sysfs.pci_device(host_root, gpu["pci_address"]).numa_node if gpu["pci_address"] else None
    node = {
        **{key: driver.data.get(key) for key in inventory.DRIVER_KEYS},
        "kernel_module_version": sysfs.loaded_driver_version(host_root),
        "pci_count": len(on_bus),
        "reserved": [device.address for device in on_bus if device.address not in addresses],
        "product": sysfs.product_name(host_root),
        "machine": platform.machine(),
        "kernel": platform.release(),
    }
    # Without NVIDIA GPUs a missing driver is no problem, unless it is there and hangs.
    relevant = gpus or (driver.problem or {}).get("check") == HUNG.name
    return Survey(node, driver.problem if relevant else None, gpus)
