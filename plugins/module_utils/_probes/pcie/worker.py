"""The PCIe probe's worker: times one GPU alone and then together with the others, and watches its PCIe links."""

from __future__ import annotations

import contextlib
import os
from contextlib import AbstractContextManager

from ..._core.info import GpuInfo
from ..._core.problem import NO_MEMORY, Problem
from ..._core.task import LoadRequest
from ..._core.threshold import Limits
from ..._core.units import format_bytes
from ..._core.untyped import Json
from ..._hardware import host
from ..._hardware.compute import Copying
from ..._hardware.device import Device
from ..._hardware.drivers import open_compute
from ..._hardware.opencl.copies import OpenClCopies
from ..._hardware.opencl.devices import devices_of, require_the_right_card
from ..._hardware.pci import sysfs
from ..._hardware.pci.watch import PathWatch
from ..._loads.record import Direction
from ..._worker import sampler
from ..._worker.child import Channel
from ..._worker.claim import claimed
from . import metrics
from .benchmark import CopyBenchmark, OneWay, buffer_bytes
from .record import PcieMeasurements, PcieParameters, uses_opencl


def _bind_to_local_cpus(endpoint: sysfs.PciDevice) -> PcieMeasurements:
    """Run on the CPUs nearest to the GPU, so that Linux allocates the host buffers on the GPU's own socket."""
    cpus = endpoint.local_cpus & os.sched_getaffinity(0)
    if cpus:
        os.sched_setaffinity(0, cpus)
    bound = bool(cpus) and os.sched_getaffinity(0) == cpus
    return {"numa_node": endpoint.numa_node, "numa_bound": bound if endpoint.local_cpus else None}


def _open_copying(request: LoadRequest[PcieParameters]) -> AbstractContextManager[Copying]:
    if uses_opencl(request.gpu, request.parameters):
        # A card's partitions share its PCIe link, so one of them is enough.
        return OpenClCopies(devices_of(request.gpu, request.host_root)[0])
    return open_compute(request.target, "nvrtc")


def _transport(compute: Copying, gpu: GpuInfo) -> str:
    if compute.shares_host_memory:
        return "integrated"
    return "c2c" if gpu["c2c"] or compute.coherent else "pcie"


def _sample(device: Device, watch: PathWatch) -> Json:
    links, sensors = watch.links(), device.power_and_temperature()
    rx_gbs, tx_gbs = device.pcie_traffic_gbs()
    return {"links": links, **sensors, "rx_gbs": rx_gbs, "tx_gbs": tx_gbs}


def _telemetry(idle: Json, samples: list[Json]) -> PcieMeasurements:
    rx, tx = sampler.mean(samples, "rx_gbs"), sampler.mean(samples, "tx_gbs")
    return {
        "bus_rx_gbs": rx,
        "bus_tx_gbs": tx,
        "bus_combined_gbs": None if rx is None or tx is None else round(rx + tx, 2),
        "power_w": sampler.summarise_reading(idle, samples, "power_w"),
        "temperature_c": sampler.summarise_reading(idle, samples, "temperature_c"),
        "series": sampler.series(samples, "power_w", "temperature_c", "rx_gbs", "tx_gbs"),
    }


def _measurements(h2d: OneWay, d2h: OneWay) -> PcieMeasurements:
    return {
        "h2d_gbs": h2d.gbs,
        "h2d_spread_percent": h2d.spread_percent,
        "h2d_bulk_us": h2d.bulk_us,
        "h2d_latency_us": h2d.latency_us,
        "d2h_gbs": d2h.gbs,
        "d2h_spread_percent": d2h.spread_percent,
        "d2h_bulk_us": d2h.bulk_us,
        "d2h_latency_us": d2h.latency_us,
    }


def _remeasure_if_slow(
    benchmark: CopyBenchmark, h2d: OneWay, d2h: OneWay, path: PcieMeasurements, limits: Limits
) -> PcieMeasurements:
    """If a direction's rate is below a floor, measure again and keep the better result."""
    expected = metrics.expected_rate_gbs(path["hops"] or [], path["path_hidden"], limits)

    def rate_if_low(direction: Direction, first: OneWay) -> float | None:
        return first.gbs if first.gbs < max(metrics.copy_floors(direction, expected, limits)) else None

    h2d_first, d2h_first = rate_if_low("h2d", h2d), rate_if_low("d2h", d2h)
    if h2d_first is not None or d2h_first is not None:
        h2d_again, d2h_again = benchmark.each_way()
        if h2d_first is not None and h2d_again.gbs > h2d.gbs:
            h2d = h2d_again
        if d2h_first is not None and d2h_again.gbs > d2h.gbs:
            d2h = d2h_again
    return {**_measurements(h2d, d2h), "h2d_first_gbs": h2d_first, "d2h_first_gbs": d2h_first}


def _copy_beside_the_lead(channel: Channel[PcieMeasurements], benchmark: CopyBenchmark, given: PcieParameters) -> None:
    """One of a GPU's MIG instances measures the link. The others only copy, and check their data, while all GPUs do."""
    channel.together()
    channel.together()
    h2d, d2h = benchmark.sustain(given["window_ms"] / 1000)
    corrupt_bytes = benchmark.copier.corrupt_bytes()
    channel.report({"concurrent_h2d_gbs": h2d, "concurrent_d2h_gbs": d2h, "corrupt_bytes": corrupt_bytes})
    channel.together()


def measure_link(channel: Channel[PcieMeasurements], arguments: Json) -> None:
    request: LoadRequest[PcieParameters] = LoadRequest(**arguments)
    gpu, parameters, host_root = request.gpu, request.parameters, request.host_root
    size, spare = parameters["size_bytes"], host.spare_bytes(host_root) // request.worker_count
    if 2 * (buffer_size := buffer_bytes(size)) > spare:
        message = f"Two buffers of {format_bytes(buffer_size)} exceed the {format_bytes(spare)} of spare RAM."
        raise Problem(NO_MEMORY, message)
    channel.report(_bind_to_local_cpus(sysfs.pci_device(host_root, request.gpu_address)))
    with claimed(channel, request) as claim, contextlib.ExitStack() as cleanup:
        device = claim.device
        watch, idle = PathWatch(host_root, gpu, device), dict(device.power_and_temperature())
        channel.report(
            {
                "clocks_before": device.clocks(),
                "persistence_mode": gpu["persistence_mode"],
                "aspm_policy": sysfs.aspm_policy(host_root),
                "iommu_mode": watch.endpoint.iommu_mode,
                "counter_totals": watch.totals_before(),
            }
        )
        compute = cleanup.enter_context(_open_copying(request))
        channel.report({"transport": _transport(compute, gpu)})
        benchmark = CopyBenchmark(compute, size, pinned=parameters["memory_mode"] == "pinned")
        benchmark.copier.send_from_cpu(size)
        require_the_right_card(gpu, host_root, size)

        def report(measurements: PcieMeasurements) -> None:
            channel.report({**measurements, "corrupt_bytes": benchmark.copier.corrupt_bytes()})

        if not request.leads:
            _copy_beside_the_lead(channel, benchmark, parameters)
            return

        channel.together()
        with channel.alone():
            h2d, d2h = benchmark.each_way()
            report({**_measurements(h2d, d2h), **benchmark.both_ways()})

        channel.together()
        benchmark.sustain(0)  # Wake the link, which may have slowed down while the other GPUs were being timed.
        with sampler.sampling(lambda: _sample(device, watch), parameters["interval_ms"] / 1000) as samples:
            concurrent_h2d, concurrent_d2h = benchmark.sustain(parameters["window_ms"] / 1000)
        path: PcieMeasurements = {
            "hops": watch.hops([sample["links"] for sample in samples]),
            "path_hidden": watch.hidden,
            "counters": watch.new_counts(),
            "watched_s": watch.watched_s,
        }
        channel.report({"concurrent_h2d_gbs": concurrent_h2d, "concurrent_d2h_gbs": concurrent_d2h, **path})
        report(_telemetry(idle, samples))
        channel.report({"clocks_after": device.clocks()})

        channel.together()
        if parameters["memory_mode"] == "pinned" and not parameters.get("beside_jobs"):
            with channel.alone():
                report(_remeasure_if_slow(benchmark, h2d, d2h, path, Limits(request.thresholds)))
