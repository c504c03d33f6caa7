"""The wall time of the real playbook on this machine, whose libraries must be installed already."""

from __future__ import annotations

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.cache import VARIABLE
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.drivers import open_driver
from ansible_collections.fleetcheck.gpu.plugins.module_utils._worker import sampler
from benchmarks.common import Table, first_gpu, isolated
from benchmarks.eight_gpus import added_seconds
from benchmarks.references import device_copy_gbs, pinned_copy_gbs

FULL_HEAT = 0.95  # of the power limit
_SAMPLES_A_SECOND = 10


class Played(NamedTuple):
    seconds: float
    passed: bool
    records: dict[str, Any]

    @property
    def probes_s(self) -> float:
        return float(sum(record["duration_s"] for record in self.records.values()))


def play(level: str, cache: str) -> Played:
    """Validate this machine, and time the whole playbook up to the written report."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {
            "ansible_python_interpreter": sys.executable,
            "gpu_runtime_install": False,
            "gpu_validate_level": level,
            "gpu_report_dir": folder,
        }
        command = [sys.executable, "-m", "ansible", "playbook", "fleetcheck.gpu.validate", "-i", "localhost,"]
        command += ["-c", "local", "-e", json.dumps(variables)]
        started = time.perf_counter()
        subprocess.run(command, input=b"", capture_output=True, env=os.environ | {VARIABLE: cache})
        seconds = time.perf_counter() - started
        host = json.loads(Path(folder, "latest/report.json").read_text())["hosts"]["localhost"]
    durations = {name: each["duration_s"] for name, each in host["probes"].items() if each["duration_s"]}
    print(f"{level} {seconds:.2f} s", host["status"], host["msg"], durations)
    return Played(seconds, host["status"] == "pass", host["probes"])


def ping_seconds() -> float:
    """Time a playbook that only calls Ansible's smallest module once. No validation can add less than that."""
    with tempfile.NamedTemporaryFile("w", suffix=".yml") as playbook:
        json.dump([{"hosts": "all", "gather_facts": False, "tasks": [{"ansible.builtin.ping": None}]}], playbook)
        playbook.flush()
        command = [sys.executable, "-m", "ansible", "playbook", playbook.name, "-i", "localhost,", "-c", "local"]
        command += ["-e", f"ansible_python_interpreter={sys.executable}"]
        started = time.perf_counter()
        subprocess.run(command, input=b"", capture_output=True, check=True)
        return time.perf_counter() - started


def quick(table: Table, cache: str, repeats: int) -> None:
    table.note("quick: wall time of a node's very first run, s", play("quick", cache).seconds)
    for kernel in Path(cache).rglob("*.kernel"):
        kernel.unlink()
    table.target("quick: wall time with no kernel cache, s", play("quick", cache).seconds, "<=", 8)
    runs = [play("quick", cache) for _ in range(repeats)]
    seconds, records = statistics.median(run.seconds for run in runs), runs[-1].records
    table.target(f"quick: wall time, median of {repeats}, s", seconds, "<=", 6)
    ratio = statistics.median(run.seconds / run.probes_s for run in runs)
    table.target("quick: wall time over the probes' own time", ratio, "<=", 1.35)
    table.note("quick: time outside the probes, s", statistics.median(run.seconds - run.probes_s for run in runs))
    table.note("a playbook with one ping, s", statistics.median(ping_seconds() for _ in range(3)))
    table.target(f"quick: passed, of {repeats} in a row", sum(run.passed for run in runs), ">=", repeats)
    memory, link = first_gpu(records["memtest"]), first_gpu(records["pcie"])
    table.target("quick: % of the card", 100 * memory["tested_bytes"] / memory["total_bytes"], ">=", 99.25)
    table.target("quick: bandwidth / copy", memory["bandwidth_gbs"] / isolated(device_copy_gbs), ">=", 0.95)
    for way, plain in isolated(pinned_copy_gbs).items():
        table.target(f"quick: {way} against a plain copy, %", abs(link[f"{way}_gbs"] / plain - 1) * 100, "<=", 3)
    added = added_seconds(link["pci_address"], link["uuid"])
    for what, more in added.items():
        table.note(f"eight GPUs add: {what}, s", more)
    table.target("quick: eight GPUs over one, modelled", 1 + sum(added.values()) / seconds, "<=", 2)


def seconds_at_full_heat(shares: list[float]) -> int:
    """Return the length of the longest stretch that begins and ends at full heat, and is at full heat on average.

    Single seconds scatter by a twentieth, because the card's regulator swings around the limit.
    """
    hot = [second for second, share in enumerate(shares) if share >= FULL_HEAT]
    stretches = (shares[first : last + 1] for first, last in itertools.combinations(hot, 2))
    return max((len(stretch) for stretch in stretches if statistics.fmean(stretch) >= FULL_HEAT), default=0)


def standard(table: Table, cache: str) -> None:
    """Measure the standard level. This process reads the power itself, so that every probe's load counts."""
    device = open_driver().device_at(0)
    with sampler.sampling(lambda: dict(device.power_and_temperature()), 1 / _SAMPLES_A_SECOND) as samples:
        run = play("standard", cache)
    watts, limit_w = sampler.known_values(samples, "power_w"), device.enforced_power_limit_w() or 1
    each_second = [
        statistics.fmean(watts[at : at + _SAMPLES_A_SECOND]) for at in range(0, len(watts), _SAMPLES_A_SECOND)
    ]
    print("watts in each second:", *map(round, each_second))
    memory, stress = first_gpu(run.records["memtest"]), first_gpu(run.records["stress"])
    table.target("standard: passed", run.passed, ">=", 1)
    table.target("standard: wall time, s", run.seconds, "<=", 75)
    table.target(
        "standard: seconds at full heat", seconds_at_full_heat([each / limit_w for each in each_second]), ">=", 60
    )
    table.target("standard: stress's mean power / limit", stress["power_w"]["mean"] / limit_w, ">=", FULL_HEAT)
    table.target("standard: % of the card", 100 * memory["tested_bytes"] / memory["total_bytes"], ">=", 99.25)
    table.target("standard: bandwidth / copy", memory["bandwidth_gbs"] / isolated(device_copy_gbs), ">=", 0.95)
    print("while hot:", stress["hot_memory"], stress["hot_vote"]["rounds"], "rounds;", stress["memory_temperature_c"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--level", action="append", choices=["quick", "standard"])
    parser.add_argument("--repeats", type=int, default=10, help="of the quick level")
    arguments, table = parser.parse_args(), Table()
    levels = arguments.level or ["quick", "standard"]
    with tempfile.TemporaryDirectory() as cache:
        if "quick" in levels:
            quick(table, cache, arguments.repeats)
        if "standard" in levels:
            if "quick" not in levels:
                play("quick", cache)
            standard(table, cache)
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
