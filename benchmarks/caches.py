"""The hit rates of the vote's cache units, by NVIDIA's profiler ncu. It needs the right to read the GPU's counters."""

from __future__ import annotations

import argparse
import csv
import subprocess
import sys

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.cuda.device import Cuda
from ansible_collections.fleetcheck.gpu.plugins.module_utils._vote.launcher import VoteLaunch, VoteLauncher
from ansible_collections.fleetcheck.gpu.plugins.module_utils._vote.record import L1_CACHE, L2_CACHE
from benchmarks.common import Table

_SECTOR_BYTES = 32  # The caches count their traffic in sectors.
_COUNTERS = {
    "l1_reads": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "l1_hits": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld_lookup_hit.sum",
    "l2_reads": "lts__t_sectors_srcunit_tex_op_read.sum",
    "l2_hits": "lts__t_sectors_srcunit_tex_op_read_lookup_hit.sum",
    "dram_bytes": "dram__bytes_read.sum",
    "nanoseconds": "gpu__time_duration.sum",
    "blocks_per_sm": "launch__occupancy_limit_shared_mem",
}


def launch_each_unit() -> None:
    """Launch each unit as a round does, and print the size of its slices and how many bytes it is meant to read."""
    with Cuda(None, "nvrtc") as cuda:
        launcher = VoteLauncher(cuda, [L1_CACHE, L2_CACHE], seed=1)
        for name, unit in launcher.units.items():
            launcher.run([VoteLaunch(name, 1, 0, unit.steps)])
            slice_bytes = launcher.slice_bytes[name]
            print("launched", name, slice_bytes, slice_bytes * launcher.sm_count * unit.steps)


def profile(ncu: str) -> dict[str, dict[str, float]]:
    """Return each unit's counters. ncu empties the caches before a launch, so the first misses count too."""
    command = [ncu, "--clock-control", "none", "--csv", "--page", "raw", "--print-units", "base"]
    command += ["--metrics", ",".join(_COUNTERS.values()), sys.executable, "-m", "benchmarks.caches", "--launch"]
    ended = subprocess.run(command, capture_output=True, text=True)
    if ended.returncode:
        raise SystemExit(f"ncu failed: {ended.stdout}{ended.stderr}")
    lines = ended.stdout.splitlines()
    launched = [line.split()[1:] for line in lines if line.startswith("launched ")]
    _units, *rows = csv.DictReader(line for line in lines if line.startswith('"'))
    return {
        name: {key: float(row[counter].replace(",", "")) for key, counter in _COUNTERS.items()}
        | {"slice_bytes": float(slice_bytes), "meant_bytes": float(meant_bytes)}
        for (name, slice_bytes, meant_bytes), row in zip(launched, rows, strict=True)
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ncu", default="ncu", help="the profiler's path")
    parser.add_argument("--launch", action="store_true", help="only launch the kernels, as the profiler's child")
    arguments, table = parser.parse_args(), Table()
    if arguments.launch:
        launch_each_unit()
        return 0
    for name, counted in profile(arguments.ncu).items():
        level, meant_bytes = name.removesuffix("_cache"), counted["meant_bytes"]
        reads, hits = counted[f"{level}_reads"], counted[f"{level}_hits"]
        table.note(f"{name}: an SM's slice, KiB", counted["slice_bytes"] / 1024)
        table.note(f"{name}: a launch, microseconds", counted["nanoseconds"] / 1000)
        table.target(f"{name}: blocks that fit on an SM", counted["blocks_per_sm"], "<=", 1)
        table.target(f"{name}: % of the loads that reach it", 100 * reads * _SECTOR_BYTES / meant_bytes, ">=", 99.9)
        table.target(f"{name}: % of those that hit", 100 * hits / reads, ">=", 99)
        table.target(f"{name}: % of the bytes that come from DRAM", 100 * counted["dram_bytes"] / meant_bytes, "<=", 1)
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
