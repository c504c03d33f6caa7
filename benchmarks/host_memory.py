"""The host memory probe's rate against STREAM's copy on the same cores, and its time."""

from __future__ import annotations

import argparse
import os
import re
import statistics
import subprocess
import sys

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.host_memory.probe import HOST_MEMORY
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from benchmarks.common import Table


def stream_copy_gbs(program: str, cores: int) -> float:
    environment = os.environ | {"OMP_NUM_THREADS": str(cores), "OMP_PLACES": "cores", "OMP_PROC_BIND": "spread"}
    output = subprocess.run([program], env=environment, capture_output=True, text=True, check=True).stdout
    if not (rate := re.search(r"^Copy: +([\d.]+)", output, re.MULTILINE)):
        raise SystemExit(f"{program} printed no line for Copy.")
    return float(rate[1]) / 1000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stream", help="McCalpin's STREAM, built with OpenMP and arrays far larger than the caches")
    parser.add_argument("--repeats", type=int, default=7)
    arguments, table = parser.parse_args(), Table()
    ours, theirs, seconds = [], [], []
    for _ in range(arguments.repeats):  # The probe and STREAM take turns, as a shared host's rate drifts.
        record = run_probe(HOST_MEMORY, {"python": sys.executable})[HOST_MEMORY.fact]
        numa_nodes = record["node"]["numa_nodes"]
        if record["status"] != "pass" or any(each["unmeasured"] for each in numa_nodes):
            raise SystemExit(f"The probe did not pass on every NUMA node: {record['findings']}")
        ours.append(sum(each["copy_gbs"] for each in numa_nodes))
        seconds.append(record["duration_s"])
        theirs.append(stream_copy_gbs(arguments.stream, sum(each["threads"] for each in numa_nodes)))
        print(f"{ours[-1]:.1f} against {theirs[-1]:.1f} GB/s in {seconds[-1]} s", numa_nodes)
    table.note("checked copies on all NUMA nodes, GB/s", statistics.median(ours))
    table.note("STREAM's copy, GB/s", statistics.median(theirs))
    table.target("checked copies / STREAM's copy", statistics.median(ours) / statistics.median(theirs), ">=", 0.9)
    table.target("the probe with its survey of the GPUs, s", statistics.median(seconds), "<=", 2)
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
