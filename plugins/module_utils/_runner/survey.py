"""Finds a node's GPUs: those on the PCI bus and those that NVML lists, joined by address."""

from __future__ import annotations

import platform
from collections.abc import Sequence
from typing import Any, cast

from .._core.address import card_of
from .._core.info import Driver, GpuInfo, NodeInfo, Survey
from .._core.probe import Probe
from .._core.problem import HUNG, MISSING, SavedProblem, problem
from .._core.task import Task, WorkerOutcome
from .._core.untyped import Json
from .._hardware import host
from .._hardware.pci import sysfs
from .._hardware.pci.sysfs import PciDevice
from .._worker import bootstrap
from .._worker.pool import WorkerPool
from .survey_workers import survey_driver, survey_gpu

SURVEY_TIMEOUT_S = 60.0


def _gpu_info(data: Json, why: SavedProblem | None) -> GpuInfo:
    return cast(GpuInfo, {**{key: data.get(key) for key in GpuInfo.__annotations__}, "problem": why})


def _join_bus_and_driver(addresses: list[str], read: list[WorkerOutcome], driver_answers: bool) -> list[GpuInfo]:
    """Return one GpuInfo for each GPU that the PCI bus or the driver shows, sorted by address."""
    gpus = [_gpu_info(outcome.data, outcome.problem) for outcome in read if outcome.data.get("pci_address")]
    claimed = {gpu["pci_address"] for gpu in gpus}
    unclaimed = [address for address in addresses if address not in claimed]
    # A GPU that the driver could not open has no known address. It must be at a bus address that no other GPU gave.
    unopened = {index: outcome.problem for index, outcome in enumerate(read) if not outcome.data.get("pci_address")}
    missing = problem(MISSING, "The GPU is on the PCI bus, but the driver does not list it.")
    for address in unclaimed:
        index = next(iter(unopened), None)
        if index is not None:
            why = unopened.pop(index)
        elif driver_answers:
            why = missing
        else:
            why = None
        gpus.append(_gpu_info({"pci_address": address, "index": index if len(unclaimed) == 1 else None}, why))
    gpus += [_gpu_info({"index": index}, why or missing) for index, why in unopened.items()]
    return sorted(gpus, key=lambda gpu: gpu["pci_address"] or "~")


def _node_info(host_root: str, on_bus: list[PciDevice], driver: Json) -> NodeInfo:
    return {
        **cast(Driver, {key: driver.get(key) for key in Driver.__annotations__}),
        "kernel_module_version": host.loaded_driver_version(host_root),
        "pci_count": len(on_bus),
        "reserved": [device.address for device in on_bus if device.driver in sysfs.RESERVING_DRIVERS],
        "product": host.product_name(host_root),
        "machine": platform.machine(),
        "kernel": host.kernel_release(host_root),
    }


def survey_without_the_driver(host_root: str) -> Survey:
    """Return what sysfs alone shows, for a probe that does not use the GPUs. No worker is started."""
    return Survey(_node_info(host_root, sysfs.nvidia_gpus(host_root), {}), None, [], asked_the_driver=False)


def take_survey(pool: WorkerPool, host_root: str, timeout_s: float | None, probes: Sequence[Probe[Any]]) -> Survey:
    on_bus = sysfs.nvidia_gpus(host_root)
    addresses = [device.address for device in on_bus if device.driver not in sysfs.RESERVING_DRIVERS]
    readers = {probe.name: bootstrap.name_of(probe.execution.read_gpu) for probe in probes if probe.execution.read_gpu}

    def run(tasks: list[Task]) -> list[WorkerOutcome]:
        return pool.run(tasks, timeout_s or SURVEY_TIMEOUT_S)

    def gpu_tasks(first: int, count: int) -> list[Task]:
        return [
            Task(survey_gpu, {"index": index, "readers": readers}, worker_kind="reader")
            for index in range(first, count)
        ]

    # The driver nearly always lists as many GPUs as the bus has, so read that many without waiting for its count.
    driver, *read = run([Task(survey_driver, {}, worker_kind="reader"), *gpu_tasks(0, len(addresses))])
    count = driver.data.get("count") or 0
    if driver.problem and any(outcome.data.get("uuid") for outcome in read):
        count, driver.problem = len(read), None
    read = (read + run(gpu_tasks(len(read), count)))[:count]
    gpus = _join_bus_and_driver(addresses, read, driver_answers=not driver.problem)
    slots = sysfs.slot_names(host_root)
    for gpu in gpus:
        gpu["slot"] = slots.get(card_of(gpu["pci_address"])) if gpu["pci_address"] else None
        gpu["numa_node"] = sysfs.pci_device(host_root, gpu["pci_address"]).numa_node if gpu["pci_address"] else None
    machine = _node_info(host_root, on_bus, driver.data)
    readings = {outcome.data.get("pci_address"): outcome.data.get("readings", {}) for outcome in read}
    # A node without NVIDIA GPUs needs no driver, but a driver that hangs is a fault even there.
    matters = gpus or (driver.problem and driver.problem["check"] == HUNG.name)
    return Survey(machine, driver.problem if matters else None, gpus, readings)
