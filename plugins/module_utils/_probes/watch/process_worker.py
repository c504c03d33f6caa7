"""Finds out whose the processes on the node's GPUs are, and what they wait for."""

from __future__ import annotations

import time
from pathlib import Path

from ..._core.untyped import Json
from ..._hardware.job_processes import Process, addresses_in, children_by_parent
from ..._worker.child import Channel
from ..._worker.sampler import mean, sampling
from .record import JobProcess, WatchParameters

_INTERVAL_S = 0.2
_MOST_CHILDREN = _MOST_ADDRESSES = 64
# The launchers' names for a rank's number. Under torchrun, SLURM_PROCID is only the number of the node.
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "SLURM_PROCID")


def is_the_jobs(process: Process, parameters: WatchParameters) -> bool | None:
    """Return whether the process belongs to the job, or None if no scheduler's id tells."""
    if parameters["pods"] is not None:
        return process.pod() in parameters["pods"]
    if parameters["slurm_ids"] is not None and (job := process.slurm_job()) is not None:
        return job in parameters["slurm_ids"]
    return None


def _rank_number(process: Process) -> int | None:
    values = ((process.environment or {}).get(name, "") for name in _RANK_VARIABLES)
    return next((int(value) for value in values if value.isdecimal() and len(value) < 9), None)


class _ProcessWatch:
    def __init__(self, process: Process, children: list[Process], parameters: WatchParameters) -> None:
        self._process, self._children = process, children[:_MOST_CHILDREN]
        self._began, self._cpu_waits_s = time.monotonic(), process.cpu_waits_s()
        # These are read now, because the process may end during the watch.
        self.stat, self._own_pid = process.stat(), process.own_pid()
        self._is_the_jobs, self._rank = is_the_jobs(process, parameters), _rank_number(process)
        self._addresses = addresses_in(process.folder / "net")[:_MOST_ADDRESSES]

    def read(self) -> Json:
        stat = self._process.stat()
        return {
            "stopped": bool(stat and stat.state in "Tt"),
            "storage": self._process.main_thread_waits_for_storage(),
            "children": any(child.main_thread_waits_for_storage() for child in self._children),
        }

    def result(self, samples: list[Json]) -> JobProcess:
        assert self.stat
        now, before = self._process.stat(), self._cpu_waits_s
        waited_s = [wait_s - before.get(thread, wait_s) for thread, wait_s in self._process.cpu_waits_s().items()]
        return {
            "pid": self._process.pid,
            "own_pid": self._own_pid,
            "parent": self.stat.parent,
            "started": self.stat.started,
            "is_the_jobs": self._is_the_jobs,
            "rank": self._rank,
            "addresses": self._addresses,
            "has_ended": not now or now.state in "ZX",
            "stopped": mean(samples, "stopped") or 0,
            "waiting_for_cpu": round(max(waited_s, default=0) / (time.monotonic() - self._began), 2),
            "waiting_for_storage": mean(samples, "storage") or 0,
            "children_waiting_for_storage": mean(samples, "children") or 0,
        }


def watch_processes(channel: Channel[Json], arguments: Json) -> None:
    root, parameters = arguments["host_root"], arguments["parameters"]
    channel.report({"addresses": addresses_in(Path(root, "proc/self/net"))[:_MOST_ADDRESSES]})
    children = children_by_parent(root)
    candidates = {
        pid: _ProcessWatch(Process(root, pid), children.get(pid, []), parameters) for pid in arguments["pids"]
    }
    watches = {str(pid): watch for pid, watch in candidates.items() if watch.stat}
    with sampling(lambda: {pid: watch.read() for pid, watch in watches.items()}, _INTERVAL_S) as samples:
        time.sleep(parameters["duration_s"])
    channel.report({"processes": [watch.result([each[pid] for each in samples]) for pid, watch in watches.items()]})
