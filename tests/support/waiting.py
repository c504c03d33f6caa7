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
    """The workers of this stand-in node, and the detached jobs that were started for it."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            arguments = (process / "cmdline").read_bytes().split(b"\0")
            is_job = name_of(run_job).encode() in arguments
            about = Path(arguments[-2].decode(), "plan.json") if is_job else process / "environ"
            if (f'"{node.root}"' if is_job else f"STAND_IN_NODE={node.root}\0").encode() in about.read_bytes():
                found.append(int(process.name))
    return found


def job_of(node):
    """The id and the folder of the node's one detached job."""
    jobs = {}
    for pid in processes_of(node):
        with contextlib.suppress(OSError):
            arguments = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
            if name_of(run_job) in arguments:
                jobs[pid] = Path(arguments[-2])
    (folder,) = set(jobs.values())
    # A child that has just been forked has the same arguments.
    return int((folder / "process").read_text().split()[0]), folder
