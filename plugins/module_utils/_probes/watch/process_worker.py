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
_MOST_CHILDREN = 64
_MOST_ADDRESSES = 4096  # Under IPVS, a Kubernetes node has an address for each service.
# The launchers' names for a rank's number. Under torchrun, SLURM_PROCID is only the number of the node.
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "SLURM_PROCID")


def belongs_by_pid(processes: list[Process], parameters: WatchParameters) -> dict[int, bool | None]:
    """Return whether each process belongs to the job, or None where no scheduler's id tells."""
    if (pods := parameters["pods"]) is not None:
        return {process.pid: process.pod() in pods for process in processes}
    if (ids := parameters["slurm_ids"]) is None:
        return dict.fromkeys(process.pid for process in processes)
    jobs = {process.pid: process.slurm_job() for process in processes}
    # A launcher that starts its ranks through ssh takes them out of the job. No process then has the job's id.
    unclear = (None,) if any(job in ids for job in jobs.values()) else (None, "")
    return {pid: None if job in unclear else job in ids for pid, job in jobs.items()}


def _rank_number(process: Process) -> int | None:
    values = ((process.environment or {}).get(name, "") for name in _RANK_VARIABLES)
    return next((int(value) for value in values if value.isdecimal() and len(value) < 9), None)


class _ProcessWatch:
    def __init__(self, process: Process, children: list[Process], belongs: bool | None, of_the_node: list[str]) -> None:
        self._process, self._children = process, children[:_MOST_CHILDREN]
        self._began, self._cpu_waits_s = time.monotonic(), process.cpu_waits_s()
        # These are read now, because the process may end during the watch.
        self.stat, self._own_pid = process.stat(), process.own_pid()
        self._belongs, self._rank = belongs, _rank_number(process)
        addresses = addresses_in(process.folder / "net")[:_MOST_ADDRESSES]
        self._addresses = None if addresses == of_the_node else addresses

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
            "belongs_to_job": self._belongs,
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
    addresses = addresses_in(Path(root, "proc/self/net"))[:_MOST_ADDRESSES]
    channel.report({"addresses": addresses})
    processes, children = [Process(root, pid) for pid in arguments["pids"]], children_by_parent(root)
    belongs = belongs_by_pid(processes, parameters)
    candidates = [_ProcessWatch(each, children.get(each.pid, []), belongs[each.pid], addresses) for each in processes]
    watches = [watch for watch in candidates if watch.stat]
    with sampling(lambda: {"processes": [watch.read() for watch in watches]}, _INTERVAL_S) as samples:
        time.sleep(parameters["duration_s"])
    results = [watch.result([sample["processes"][place] for sample in samples]) for place, watch in enumerate(watches)]
    channel.report({"processes": results})
