"""Finds a node's GPUs: those on the PCI bus and those that their driver lists, joined by address."""

from __future__ import annotations

import platform
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from .._core.address import card_of
from .._core.info import Driver, GpuInfo, NodeInfo, Survey
from .._core.probe import Probe
from .._core.problem import DRIVER_NOT_LOADED, HUNG, MISSING, SavedProblem, problem
from .._core.task import Task, WorkerOutcome
from .._core.untyped import Json
from .._hardware import host
from .._hardware.amdgpu import device as amdgpu
from .._hardware.pci import sysfs
from .._hardware.pci.sysfs import PciDevice
from .._worker import bootstrap
from .._worker.pool import WorkerPool
from .survey_workers import survey_amd_gpu, survey_driver, survey_gpu

SURVEY_TIMEOUT_S = 60.0


def _gpu_info(data: Json, why: SavedProblem | None) -> GpuInfo:
    known = {key: data.get(key) for key in GpuInfo.__annotations__}
    return cast(GpuInfo, {**known, "vendor": data.get("vendor", "nvidia"), "problem": why})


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


def _node_info(host_root: str, driver: Json) -> NodeInfo:
    on_bus = sysfs.gpus_on_the_bus(host_root)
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
    return Survey(_node_info(host_root, {}), None, [], asked_the_driver=False)


_RunTasks = Callable[[list[Task]], list[WorkerOutcome]]


class _Listing(NamedTuple):
    """The GPUs of one vendor."""

    driver: WorkerOutcome
    gpus: list[GpuInfo]
    read: list[WorkerOutcome]  # what each GPU's worker reported


def _not_reserved(on_bus: list[PciDevice]) -> list[PciDevice]:
    return [device for device in on_bus if device.driver not in sysfs.RESERVING_DRIVERS]


def _list_nvidia(run: _RunTasks, on_bus: list[PciDevice], readers: Json) -> _Listing:
    def gpu_tasks(first: int, count: int) -> list[Task]:
        return [
            Task(survey_gpu, {"index": index, "readers": readers}, worker_kind="reader")
            for index in range(first, count)
        ]

    # The driver nearly always lists as many GPUs as the bus has, so read that many without waiting for its count.
    driver, *read = run([Task(survey_driver, {}, worker_kind="reader"), *gpu_tasks(0, len(on_bus))])
    count = driver.data.get("count") or 0
    if driver.problem and any(outcome.data.get("uuid") for outcome in read):
        count, driver.problem = len(read), None
    read = (read + run(gpu_tasks(len(read), count)))[:count]
    gpus = _join_bus_and_driver([device.address for device in on_bus], read, driver_answers=not driver.problem)
    # A node without NVIDIA GPUs needs no driver, but a driver that hangs is a fault even there.
    if not (gpus or (driver.problem and driver.problem["check"] == HUNG.name)):
        driver.problem = None
    return _Listing(driver, gpus, read)


def _list_amd(run: _RunTasks, cards: list[PciDevice], readers: Json, host_root: str, first_index: int) -> _Listing:
    known = [
        {"vendor": "amd", "index": index, "pci_address": card.address} for index, card in enumerate(cards, first_index)
    ]
    read = run([Task(survey_amd_gpu, {"gpu": gpu, "host_root": host_root, "readers": readers}) for gpu in known])
    for gpu, outcome in zip(known, read):
        outcome.data |= gpu
    driver = WorkerOutcome({"driver_version": amdgpu.driver_version(host_root)})
    return _Listing(driver, [_gpu_info(outcome.data, outcome.problem) for outcome in read], read)


def _list_gpus(run: _RunTasks, host_root: str, readers: Json) -> _Listing:
    """List both vendors' GPUs. On a node that has both, `driver` is NVIDIA's."""
    nvidia_cards, amd_cards = _not_reserved(sysfs.nvidia_gpus(host_root)), _not_reserved(sysfs.amd_gpus(host_root))
    if amd_cards and not nvidia_cards:
        if not amdgpu.driver_version(host_root):
            not_loaded = problem(DRIVER_NOT_LOADED, f"The kernel module {amdgpu.DRIVER} is not loaded.")
            gpus = [_gpu_info({"vendor": "amd", "pci_address": card.address}, None) for card in amd_cards]
            return _Listing(WorkerOutcome(problem=not_loaded), gpus, [])
        return _list_amd(run, amd_cards, readers, host_root, 0)
    nvidia = _list_nvidia(run, nvidia_cards, readers)
    if not amd_cards:
        return nvidia
    amd = _list_amd(run, amd_cards, readers, host_root, len(nvidia.gpus))
    return _Listing(nvidia.driver, nvidia.gpus + amd.gpus, nvidia.read + amd.read)


def take_survey(pool: WorkerPool, host_root: str, timeout_s: float | None, probes: Sequence[Probe[Any]]) -> Survey:
    readers = {probe.name: bootstrap.name_of(probe.execution.read_gpu) for probe in probes if probe.execution.read_gpu}
    driver, gpus, read = _list_gpus(lambda tasks: pool.run(tasks, timeout_s or SURVEY_TIMEOUT_S), host_root, readers)
    slots = sysfs.slot_names(host_root)
    for gpu in gpus:
        gpu["slot"] = slots.get(card_of(gpu["pci_address"])) if gpu["pci_address"] else None
        gpu["numa_node"] = sysfs.pci_device(host_root, gpu["pci_address"]).numa_node if gpu["pci_address"] else None
    readings = {outcome.data.get("pci_address"): outcome.data.get("readings", {}) for outcome in read}
    return Survey(_node_info(host_root, driver.data), driver.problem, gpus, readings)
