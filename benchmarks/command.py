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
_HOOKS = {"passive": "epilog", "prolog": "prolog"}
_JOB = {"SLURM_JOB_ID": "1", "SLURM_JOB_GPUS": "0"}


def install(folder: Path) -> Path:
    variables = {"ansible_python_interpreter": sys.executable, "gpu_runtime_install": False}
    variables |= {"gpu_runtime_path": str(folder), "gpu_runtime_command": f"{folder}/bin/"}
    variables["gpu_hooks_observe_only"] = True
    variables["gpu_validate_options"] = {"all": {"python": sys.executable}}
    inventory = folder / "hosts.json"
    inventory.write_text(json.dumps({"all": {"hosts": {"localhost": variables}}}))
    playbook = [sys.executable, "-m", "ansible", "playbook", "fleetcheck.gpu.setup"]
    playbook += ["-i", str(inventory), "-c", "local"]
    subprocess.run(playbook, input=b"", stdout=subprocess.DEVNULL, check=True)
    return folder / "bin/fleetcheck-gpu"


def check(command: Path, level: str) -> tuple[float, bool]:
    """Run the command as a prolog would for a job on the first GPU. Return the seconds, and whether it passed."""
    job = _JOB | {VARIABLE: str(command.parent.parent)}
    started = time.perf_counter()
    ended = subprocess.run([command, "check", "--level", level, "--json"], capture_output=True, env=os.environ | job)
    seconds, verdict = time.perf_counter() - started, json.loads(ended.stdout)
    durations = {name: record["duration_s"] for name, record in verdict["probes"].items()}
    print(f"{level} {seconds:.2f} s", verdict["status"], verdict["msg"], durations, ended.stderr.decode())
    return seconds, verdict["status"] == "pass" and ("compute" in durations) == (level == "prolog")


def hook_seconds(command: Path, hook: str) -> float:
    folder = command.parent.parent
    job = _JOB | {VARIABLE: str(folder), "FLEETCHECK_GPU_JOURNAL": str(folder)}
    started = time.perf_counter()
    subprocess.run([command, "hook", hook], env=os.environ | job, check=True)
    seconds = time.perf_counter() - started
    if trouble := next(folder.rglob("*.trouble"), None):
        raise SystemExit(f"The hook {hook} could not check the node. {trouble.read_text()}")
    return seconds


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
            as_a_hook = statistics.median(hook_seconds(command, _HOOKS[level]) for _ in range(repeats))
            table.target(f"{level}: as the hook {_HOOKS[level]}, s", as_a_hook, "<=", target_s)
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
