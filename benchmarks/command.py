"""The wall time of the command fleetcheck-gpu, as the playbook setup installs it on this machine."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.cache import VARIABLE
from benchmarks.common import Table

_TARGETS_S = {"passive": 0.5, "prolog": 2.5}


def install(folder: Path) -> Path:
    variables = {"ansible_python_interpreter": sys.executable, "gpu_runtime_install": False}
    variables |= {"gpu_runtime_path": str(folder), "gpu_runtime_command": f"{folder}/bin/"}
    variables["gpu_validate_options"] = {"all": {"python": sys.executable}}
    playbook = [sys.executable, "-m", "ansible", "playbook", "fleetcheck.gpu.setup", "-i", "localhost,", "-c", "local"]
    subprocess.run([*playbook, "-e", json.dumps(variables)], input=b"", stdout=subprocess.DEVNULL, check=True)
    return folder / "bin/fleetcheck-gpu"


def check(command: Path, level: str) -> tuple[float, bool]:
    """As a prolog runs it, for a job that has the first GPU."""
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_GPUS": "0", VARIABLE: str(command.parent.parent)}
    started = time.perf_counter()
    ended = subprocess.run([command, "check", "--level", level, "--json"], capture_output=True, env=os.environ | job)
    seconds, found = time.perf_counter() - started, json.loads(ended.stdout)
    durations = {name: each["duration_s"] for name, each in found["probes"].items()}
    print(f"{level} {seconds:.2f} s", found["status"], found["msg"], durations, ended.stderr.decode())
    return seconds, found["status"] == "pass" and ("compute" in durations) == (level == "prolog")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    repeats, table = parser.parse_args().repeats, Table()
    with tempfile.TemporaryDirectory() as folder:
        command = install(Path(folder))
        for level, target_s in _TARGETS_S.items():
            table.note(f"{level}: a node's very first run, s", check(command, level)[0])
            seconds, passed = zip(*(check(command, level) for _ in range(repeats)))
            table.target(f"{level}: wall time, median of {repeats}, s", statistics.median(seconds), "<=", target_s)
            table.note(f"{level}: the longest, s", max(seconds))
            table.target(f"{level}: passed, of {repeats}", sum(passed), ">=", repeats)
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
