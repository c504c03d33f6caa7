"""The PCIe probe's worker: time this GPU alone, load it together with the others, and watch its path throughout."""

from __future__ import annotations

import os

from .._findings import Json
from .._input import format_bytes
from .._node import host_memory, readings, sampler, sysfs
from .._node.claim import claimed
from .._node.cuda import Cuda
from .._node.nvml import Device
from .._problems import NO_MEMORY, Problem
from .._worker.child import Channel
from . import link
from .copier import DIRECTIONS, Copier
from .path import PathWatch

_TX, _RX = 0, 1


def _bind_to_local_cpus(endpoint: sysfs.PciDevice) -> Json:
    """Memory is then taken from the GPU's own socket, as Linux allocates where the caller runs."""
    cpus = endpoint.local_cpus & os.sched_getaffinity(0)
    if cpus:
        os.sched_setaffinity(0, cpus)
    bound = bool(cpus) and os.sched_getaffinity(0) == cpus
    return {"numa_node": endpoint.numa_node, "numa_bound": bound if endpoint.local_cpus else None}


def _transport(cuda: Cuda, gpu: Json) -> str:
    if cuda.attribute("Integrated"):
        return "integrated"
    return "c2c" if gpu["c2c"] or cuda.coherent else "pcie"


def _sample(device: Device, watch: PathWatch) -> Json:
    def bus_gbs(counter: int) -> float | None:
        kilobytes = device.ask("GetPcieThroughput", counter)
        return None if kilobytes is None else kilobytes * 1024 / 1e9

    return {
        "links": watch.links(),
        **readings.power_and_temperature(device),
        "rx_gbs": bus_gbs(_RX),
        "tx_gbs": bus_gbs(_TX),
    }


def _telemetry(idle: Json, samples: list[Json]) -> Json:
    rx, tx = sampler.mean(samples, "rx_gbs"), sampler.mean(samples, "tx_gbs")
    return {
        "bus_rx_gbs": rx,
        "bus_tx_gbs": tx,
        "bus_combined_gbs": None if rx is None or tx is None else round(rx + tx, 2),
        "power_w": sampler.course(idle, samples, "power_w"),
        "temperature_c": sampler.course(idle, samples, "temperature_c"),
        "series": sampler.series(samples, "power_w", "temperature_c", "rx_gbs", "tx_gbs"),
    }


def _second_look(copier: Copier, rates: Json, path: Json, limits: Json) -> Json:
    """A low reading counts only if it repeats."""
    expected = link.expected_rate_gbs(path["hops"], path["path_hidden"], limits)
    again: Json = {}
    for direction in DIRECTIONS:
        first = rates[f"{direction}_gbs"]
        if first < max(link.floor_gbs(direction, status, expected, limits) for status in ("warn", "fail")):
            second = copier.one_way(direction)
            again |= {f"{direction}_first_gbs": first} | (second if second[f"{direction}_gbs"] > first else {})
    return again


def measure_link(channel: Channel, arguments: Json) -> None:
    gpu, parameters, host_root = arguments["gpu"], arguments["parameters"], arguments["host_root"]
    size, spare = parameters["size_bytes"], host_memory.spare_bytes(host_root) // arguments["sharers"]
    if 2 * size > spare:
        raise Problem(NO_MEMORY, f"Two buffers of {format_bytes(size)} exceed the {format_bytes(spare)} of spare RAM.")
    channel.report(**_bind_to_local_cpus(sysfs.pci_device(host_root, gpu["pci_address"])))
    with claimed(channel, arguments) as claim:
        device = claim.device
        watch, idle = PathWatch(host_root, gpu, device), readings.power_and_temperature(device)
        channel.report(
            clocks_before=readings.clocks(device),
            persistence_mode=gpu["persistence_mode"],
            aspm_policy=sysfs.aspm_policy(host_root),
            iommu_mode=watch.endpoint.iommu_mode,
        )
        cuda = Cuda(gpu["pci_address"])
        cuda.start()
        channel.report(transport=_transport(cuda, gpu))
        copier = Copier(cuda, size, pinned=parameters["memory_mode"] == "pinned")

        channel.together()
        with channel.alone():
            rates = copier.one_way("h2d") | copier.one_way("d2h")
            copier.verify()
            channel.report(**rates, **copier.both_ways(), corrupt_bytes=copier.corrupt_bytes)

        channel.together()
        half_window_s = parameters["window_ms"] / 2000
        copier.sustain("h2d", 0)  # The link may have dozed off while the other GPUs had their turns.
        with sampler.sampling(lambda: _sample(device, watch), parameters["interval_ms"] / 1000) as samples:
            concurrent = {f"concurrent_{way}_gbs": copier.sustain(way, half_window_s) for way in DIRECTIONS}
        path = watch.result([sample["links"] for sample in samples])
        copier.verify()
        channel.report(**concurrent, **path, **_telemetry(idle, samples), clocks_after=readings.clocks(device))
        channel.report(corrupt_bytes=copier.corrupt_bytes)

        channel.together()
        if parameters["memory_mode"] == "pinned":
            with channel.alone():
                channel.report(**_second_look(copier, rates, path, arguments["limits"]))
