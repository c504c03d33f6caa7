"""Asks Slurm or Kubernetes on which nodes a job runs or ran, and when. Every command here only reads."""

from __future__ import annotations

import re
import time
from collections import defaultdict
from typing import NamedTuple

from ...module_utils._core.input import BadInput, shown
from ...module_utils._core.units import unix_time
from .._settings.job import Period, Pods, SlurmJob, nodes_in
from .kubernetes import asks_for_gpus
from .scheduler import RunCommands
from .settings import SACCT, SQUEUE

# Neither listing has a field that the job's owner can write, such as its name.
_QUEUE = [SQUEUE, "--noheader", "--all", "--states=all", "--format=%i|%A|%T|%S|%e|%N"]
_ACCOUNTING = [SACCT, "--noheader", "--parsable2", "--allocations", "--duplicates"]
_ACCOUNTING += ["--format=JobID,JobIDRaw,State,Start,End,NodeList"]
_SLURM_ROW = re.compile(r"^([^|\s]+)\|(\d+)\|([A-Z_]+)[^|]*\|([^|]*)\|([^|]*)\|([^|\n]*)$", re.MULTILINE)
_RUNNING = ("RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING")
_NOT_STARTED = ("PENDING", "CONFIGURING", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT", "RESV_DEL_HOLD")
_POD_FIELDS = (
    "metadata.uid",
    "spec.nodeName",
    "status.phase",
    "status.startTime",
    "status.containerStatuses[*].state.terminated.finishedAt",
    "spec.containers[*].resources",
    "spec.resourceClaims",
)
_POD_LINE = r'{"\t"}'.join(f"{{.{field}}}" for field in _POD_FIELDS) + r'{"\n"}'
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")


class FoundJob(NamedTuple):
    title: str
    nodes: list[str]  # by their names in the scheduler
    period: Period | None = None  # None while the job runs
    slurm_ids: list[str] | None = None
    pods: dict[str, list[str]] | None = None  # their UIDs, by node


class SchedulerNotAsked(BadInput):
    """The scheduler's command failed."""


class _SlurmRow(NamedTuple):
    id: str  # as users write it, such as 1234_5 for a task of an array
    raw_id: str  # as the job's processes carry it
    state: str
    start: str
    end: str
    nodes: str

    @property
    def has_started(self) -> bool:
        return self.state not in _NOT_STARTED and self.start.isdecimal() and self.nodes not in ("", "None assigned")


def _slurm_rows(output: str, job: SlurmJob) -> list[_SlurmRow]:
    """Return the job's rows: one for each part of a heterogeneous job, and for each attempt of a requeued one."""
    rows = [_SlurmRow(*fields) for fields in _SLURM_ROW.findall(output)]
    if own := [row for row in rows if job.id in (row.id, row.id.partition("+")[0])]:
        return own
    if len({row.id for row in rows}) > 1:
        raise BadInput(
            f"Job {job.id} is an array. Name one of its tasks, such as {rows[0].id.partition('[')[0] or job.id}."
        )
    return rows


def _slurm_job(job: SlurmJob, rows: list[_SlurmRow]) -> FoundJob:
    rows = list({row.raw_id: row for row in sorted(rows, key=lambda row: int(row.start))}.values())
    nodes = nodes_in(",".join(row.nodes for row in rows))
    if any(row.state in _RUNNING for row in rows):
        return FoundJob(f"job {job.id}", nodes, slurm_ids=[row.raw_id for row in rows])
    end = max(int(row.end) if row.end.isdecimal() else time.time() for row in rows)
    state = next((row.state for row in rows if row.state != "COMPLETED"), "COMPLETED")
    period = Period(start=min(int(row.start) for row in rows), end=min(end, time.time()), state=state)
    return FoundJob(f"job {job.id}", nodes, period)


def find_slurm_job(run: RunCommands, job: SlurmJob) -> FoundJob:
    """Ask the queue, and then the accounting. For a job that waits after a requeue, this finds its last attempt."""
    (queue,) = run([[*_QUEUE, f"--jobs={job.id}"]])
    if queue["error"] and "Invalid job id" not in queue["error"]:
        raise SchedulerNotAsked(f"Slurm cannot be read: {queue['error']}")
    queued = _slurm_rows(queue["output"], job)
    started = [row for row in queued if row.has_started]
    # While a job completes, the queue lists only the nodes that have yet to finish, and not how it ended.
    if started and not any(row.state == "COMPLETING" for row in started):
        return _slurm_job(job, started)
    (accounting,) = run([[*_ACCOUNTING, f"--jobs={job.id}"]])
    if rows := [row for row in _slurm_rows(accounting["output"], job) if row.has_started] or started:
        return _slurm_job(job, rows)
    if queued:
        raise BadInput(f"Job {job.id} has not run on any node. It is {queued[0].state}.")
    why = f"sacct says: {accounting['error']}" if accounting["error"] else "Its accounting does not list it either."
    raise BadInput(f"Slurm's queue has no job {job.id}. {why}")


class _Pod(NamedTuple):
    uid: str
    node: str
    phase: str
    start: str
    ends: str  # of its containers that have ended
    resources: str
    claims: str

    @property
    def end(self) -> str:
        return max(_TIME.findall(self.ends), default="")


def find_pods(run: RunCommands, pods: Pods) -> FoundJob:
    command = ["get", "pods", f"--namespace={pods.namespace}", f"--selector={pods.selector}"]
    (answer,) = run([[*command, f"--output=jsonpath={{range .items[*]}}{_POD_LINE}{{end}}"]])
    if answer["error"]:
        raise SchedulerNotAsked(f"Kubernetes cannot be read: {answer['error']}")
    rows = (line.split("\t") for line in answer["output"].split("\n"))
    listed = [_Pod(*row) for row in rows if len(row) == len(_POD_FIELDS)]
    if not listed:
        raise BadInput(f"The namespace {pods.namespace} has no pod that matches {shown(pods.selector)}.")
    # A launcher's pod has no GPU, and often runs on a node that has none.
    listed = [pod for pod in listed if asks_for_gpus(pod.resources, pod.claims)] or listed
    if not (started := [pod for pod in listed if pod.node and pod.phase != "Pending" and _TIME.fullmatch(pod.start)]):
        raise BadInput(f"No pod that matches {shown(pods.selector)} has started.")
    title = f"job {pods.namespace}/{pods.selector}"
    if starts := [pod.start for pod in started if pod.phase == "Running"]:
        # A pod that ended while these ran may be the rank that they wait for. Older ones are from an earlier attempt.
        by_node = defaultdict(list)
        for pod in started:
            if pod.phase == "Running" or not pod.end or pod.end >= min(starts):
                by_node[pod.node].append(pod.uid)
        return FoundJob(title, list(by_node), pods=dict(by_node))
    end = max(pod.end for pod in started)
    period = Period(
        start=unix_time(min(pod.start for pod in started)),
        end=unix_time(end) if end else time.time(),
        state=next((pod.phase for pod in started if pod.phase != "Succeeded"), "Succeeded"),
    )
    return FoundJob(title, list(dict.fromkeys(pod.node for pod in started)), period)
