"""The PCIe probe beside a plain pinned copy and, if their paths are given, nvbandwidth and gpu-pcie-path-validator."""

from __future__ import annotations

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.cuda.device import Cuda
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.pcie.benchmark import CopyBenchmark
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.pcie.probe import PCIE
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from benchmarks.common import Table, first_gpu, isolated
from benchmarks.references import pinned_copy_gbs

RUNS = 10
NVBANDWIDTH_TESTS = {"h2d": "host_to_device_memcpy_ce", "d2h": "device_to_host_memcpy_ce"}


def nvbandwidth_gbs(path: str) -> dict[str, float]:
    output = subprocess.run(
        [path, "-t", *NVBANDWIDTH_TESTS.values()], capture_output=True, text=True, check=True
    ).stdout
    sums = dict(re.findall(r"SUM (\w+) ([\d.]+)", output))
    return {direction: float(sums[test]) for direction, test in NVBANDWIDTH_TESTS.items()}


def verified_over_unverified(pci_address: str, size: int) -> dict[str, float]:
    """Return the probe's rates divided by those of plain copies. The two alternate, since the host's rate drifts."""
    cuda = Cuda(pci_address, "nvrtc")
    cuda.start()
    copier, runtime = CopyBenchmark(cuda, size, pinned=True), cuda.runtime
    host, other_host = (runtime.hostAlloc(size, runtime.hostAllocPortable) for _ in range(2))
    device, other_device = runtime.malloc(size), runtime.malloc(size)
    streams = [runtime.streamCreateWithFlags(runtime.streamNonBlocking) for _ in range(2)]

    def plain_gbs(target: int, source: int, kind: int) -> float:
        times = [cuda.timed(lambda: runtime.memcpyAsync(target, source, size, kind, 0)) for _ in range(21)]
        return size / statistics.median(times) / 1e9

    def plain_both_ways_gbs() -> float:
        def start(target: int, source: int, kind: int, stream: int) -> Callable[[], float]:
            return cuda.start_timer(lambda: runtime.memcpyAsync(target, source, size, kind, stream), stream)

        def seconds() -> float:
            up = start(device, host, runtime.memcpyHostToDevice, streams[0])
            down = start(other_host, other_device, runtime.memcpyDeviceToHost, streams[1])
            return max(up(), down())

        return 2 * size / statistics.median(seconds() for _ in range(3)) / 1e9

    ratios = []
    for _ in range(2 * RUNS):
        (up, down), (sustained_up, sustained_down) = copier.each_way(), copier.sustain(0.1)
        plain_up = plain_gbs(device, host, runtime.memcpyHostToDevice)
        plain_down = plain_gbs(host, device, runtime.memcpyDeviceToHost)
        both = [(copier.both_ways()["bidirectional_gbs"] or 0) / plain_both_ways_gbs() for _ in range(3)]
        ratios.append(
            {
                "h2d": up.gbs / plain_up,
                "d2h": down.gbs / plain_down,
                "concurrent h2d": sustained_up / plain_up,
                "concurrent d2h": sustained_down / plain_down,
                "both ways": statistics.median(both),
            }
        )
    return {name: statistics.median(turn[name] for turn in ratios) for name in ratios[0]}


def spread_percent(rates: list[float]) -> float:
    return (max(rates) - min(rates)) / statistics.median(rates) * 100


def wall_seconds(*command: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=120, check=False)
        return time.perf_counter() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nvbandwidth", metavar="PATH")
    parser.add_argument("--validator", metavar="PATH")
    arguments, table = parser.parse_args(), Table()

    records, seconds = [], []
    references: dict[str, list[dict[str, float]]] = {"plain copy": [], "nvbandwidth": []}
    for _ in range(RUNS):
        started = time.perf_counter()
        records.append(run_probe(PCIE, {"gpus": [0], "python": sys.executable})[PCIE.fact])
        seconds.append(time.perf_counter() - started)
        # The references run between the probe's runs, so that a drift in the host's load affects both.
        references["plain copy"].append(isolated(pinned_copy_gbs))
        if arguments.nvbandwidth:
            references["nvbandwidth"].append(nvbandwidth_gbs(arguments.nvbandwidth))

    print(first_gpu(records[0])["name"])
    table.target("runs that passed", sum(record["status"] == "pass" for record in records), ">=", RUNS)
    for direction in NVBANDWIDTH_TESTS:
        rates = [first_gpu(record)[f"{direction}_gbs"] for record in records]
        ours = statistics.median(rates)
        print(direction, *rates)
        table.note(f"{direction}: median, GB/s", ours)
        table.target(f"{direction}: spread of {RUNS} runs, %", spread_percent(rates), "<=", 2)
        for name, limit in (("plain copy", 3), ("nvbandwidth", 2)):
            if references[name]:
                readings = [reading[direction] for reading in references[name]]
                theirs = statistics.median(readings)
                table.note(f"{direction}: spread of {name}, %", spread_percent(readings))
                table.note(f"{direction}: {name}, GB/s", theirs)
                table.target(f"{direction}: difference from {name}, %", abs(ours / theirs - 1) * 100, "<=", limit)
    gpus = [first_gpu(record) for record in records]
    size = records[0]["parameters"]["size_bytes"]
    for name, ratio in isolated(verified_over_unverified, gpus[0]["pci_address"], size).items():
        table.target(f"{name}: verified / unverified copies", ratio, ">=", 0.98)
    load = statistics.median(gpu["bus_combined_gbs"] / gpu["h2d_gbs"] for gpu in gpus)
    table.target("NVML's traffic in the concurrent phase / the h2d rate", load, ">=", 0.85)
    table.note("a default run, s", statistics.median(seconds))
    if arguments.validator:
        peer_s = wall_seconds(os.path.abspath(arguments.validator), "--device", "0")
        table.note("gpu-pcie-path-validator, s", peer_s)
        table.target("a default run / gpu-pcie-path-validator", statistics.median(seconds) / peer_s, "<=", 1)
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
