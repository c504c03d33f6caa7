"""The memory test beside a device-to-device copy and, if its path is given, memtestCL."""

from __future__ import annotations

import argparse
import os
import re
import resource
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from ansible_collections.fleetcheck.gpu.plugins.module_utils import memtest
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.cuda.device import Cuda
from ansible_collections.fleetcheck.gpu.plugins.module_utils._patterns.cuda_backend import CudaBackend
from ansible_collections.fleetcheck.gpu.plugins.module_utils._patterns.kernels import LOGIC_PERIOD
from ansible_collections.fleetcheck.gpu.plugins.module_utils._patterns.region import ZEROS, Pass, Pattern, Region
from benchmarks.common import Table, first_gpu, isolated
from benchmarks.references import device_copy_gbs


def run(**options: object) -> dict[str, Any]:
    return first_gpu(memtest.run(gpus=[0], **options))


def worker_peak_mib(size: str) -> float:
    run(size=size)
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024


def kernel_seconds(pci_address: str, size_bytes: int) -> dict[str, float]:
    region = Region(CudaBackend(Cuda(pci_address, "nvrtc")), size_bytes)
    seconds = {}
    for kernel in ("logic_registers", "logic_local"):
        for repeats in (1, 4, 16, 64):
            seconds[f"{kernel} {repeats}"] = region.sweep(Pass(kernel, new=Pattern(a=1, b=repeats * LOGIC_PERIOD)))
    seconds["sound"] = region.sweep(Pass("check", ZEROS))
    seconds["all wrong"] = region.sweep(Pass("check", ~ZEROS))
    return seconds | {"bits counted": region.collect().bits / (8 * region.size_bytes)}


def run_memtestcl(path: str, size_mib: int) -> tuple[float, int]:
    """Return the seconds that memtestCL's tests took, without its start-up, and its count of errors."""
    with tempfile.TemporaryDirectory() as vendors:
        Path(vendors, "nvidia.icd").write_text("libnvidia-opencl.so.1\n")

        def output_of(*arguments: str) -> str:
            environment = os.environ | {"OCL_ICD_VENDORS": vendors}
            return subprocess.run([path, *arguments], env=environment, capture_output=True, text=True).stdout

        platforms = re.findall(r"(\d+): NVIDIA CUDA", output_of("2", "0"))
        output = output_of("-p", platforms[0] if platforms else "0", str(size_mib), "1")
    tests = re.findall(r": (\d+) errors \((\d+) ms\)", output)
    if len(tests) != len(memtest.suites()["classic"]):
        raise SystemExit(f"memtestCL did not finish:\n{output}")
    return sum(int(ms) for _errors, ms in tests) / 1000, sum(int(errors) for errors, _ms in tests)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memtestcl", metavar="PATH")
    parser.add_argument("--classic-mib", type=int, default=76000)
    arguments, table = parser.parse_args(), Table()

    copy_gbs, quick = isolated(device_copy_gbs), run()
    print(quick["name"])
    table.note("device-to-device copy, GB/s", copy_gbs)
    table.target("quick: share of the card", quick["tested_bytes"] / quick["total_bytes"], ">=", 0.97)
    table.target("quick: test time, s", quick["test_time_s"], "<=", 2)
    table.target("quick: bandwidth / copy", quick["bandwidth_gbs"] / copy_gbs, ">=", 0.95)

    classic_s = {}
    for backend in ("cuda", "opencl"):
        full = run(backend=backend, tests="full", size=arguments.classic_mib)
        for test in full["tests"]:
            if test["bandwidth_gbs"]:
                table.target(f"{backend} {test['name']} / copy", test["bandwidth_gbs"] / copy_gbs, ">=", 0.95)
            else:
                table.note(f"{backend} {test['name']}, s", test["duration_s"])
        classic_s[backend] = sum(t["duration_s"] for t in full["tests"] if t["name"] in memtest.suites()["classic"])
        table.note(f"{backend} classic over {full['tested_bytes'] >> 20} MiB, s", classic_s[backend])
        table.note(f"{backend} full, s", full["test_time_s"])
        table.target(f"{backend} full: errors", full["bit_errors"], "<=", 0)

    if arguments.memtestcl:
        peer_s, peer_errors = run_memtestcl(arguments.memtestcl, arguments.classic_mib)
        table.note("memtestCL, s", peer_s)
        table.note("memtestCL: errors", peer_errors)
        for backend, seconds in classic_s.items():
            table.target(f"memtestCL / {backend} classic", peer_s / seconds, ">=", 1.45)

    small, whole = isolated(worker_peak_mib, "1G"), isolated(worker_peak_mib, "max")
    table.note("worker's host memory at 1 GiB, MiB", small)
    table.target("worker's host memory: whole card / 1 GiB", whole / small, "<=", 1.05)

    seconds_of = isolated(kernel_seconds, quick["pci_address"], quick["tested_bytes"] // 2)
    for kernel in ("logic_registers", "logic_local"):
        table.note(f"{kernel}: time at 4 repeats / at 1", seconds_of[f"{kernel} 4"] / seconds_of[f"{kernel} 1"])
        growth = seconds_of[f"{kernel} 64"] / seconds_of[f"{kernel} 16"]
        table.target(f"{kernel}: time at 64 repeats / at 16", growth, ">=", 3)
    table.target("a pass with every bit wrong / a sound one", seconds_of["all wrong"] / seconds_of["sound"], "<=", 20)
    table.target("wrong bits counted / wrong bits", seconds_of["bits counted"], ">=", 1)
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
