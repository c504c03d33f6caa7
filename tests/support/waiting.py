"""Waits for conditions, and finds a stand-in node's processes."""

import contextlib
import time
from pathlib import Path

from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.job.launch import run_job
from ansible_collections.fleetcheck.gpu.plugins.module_utils._worker.bootstrap import name_of


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"{condition} never held"
        time.sleep(0.05)


def processes_of(node):
    """Return the process ids of this stand-in node's workers and detached jobs."""
    pids = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            arguments = (process / "cmdline").read_bytes().split(b"\0")
            is_job = name_of(run_job).encode() in arguments
            if is_job:
                file, mark = Path(arguments[-2].decode(), "plan.json"), f'"{node.root}"'
            else:
                file, mark = process / "environ", f"STAND_IN_NODE={node.root}\0"
            if mark.encode() in file.read_bytes():
                pids.append(int(process.name))
    return pids


def job_of(node):
    """Return the process id and the folder of the node's one detached job."""
    jobs = {}
    for pid in processes_of(node):
        with contextlib.suppress(OSError):
            arguments = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
            if name_of(run_job) in arguments:
                jobs[pid] = Path(arguments[-2])
    (folder,) = set(jobs.values())
    # The id comes from the folder, because a child that the job has just forked has the same arguments as the job.
    return int((folder / "process").read_text().split()[0]), folder
