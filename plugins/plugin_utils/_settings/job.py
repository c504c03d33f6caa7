"""Reads gpu_job, and describes the user's job that a run diagnoses."""

from __future__ import annotations

import itertools
import re
import time
from typing import NamedTuple, TypedDict

from ...module_utils._core.input import BadInput, is_unset, shown
from ...module_utils._core.untyped import Json
from .hostlists import expand_hostlist, split_list
from .variables import parse_structured

MAX_NODES = 20_000
_MAX_LENGTH = 1 << 16
_LOG_MARGIN_S = 300  # A node reads its log a while after the plan was made, and must still reach the job's start.
_SLURM_ID = re.compile(r"(?:[Jj]ob +)?(\d{1,10}(?:[_+]\d{1,10})?)", re.ASCII)
_NAMESPACE = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_NAMESPACE_AND_SELECTOR = re.compile(rf"({_NAMESPACE})(?:/|\s+(?=.*=))(\S.*)", re.DOTALL)
# A label selector, with the characters that Kubernetes allows in one.
_SELECTOR = re.compile(r"[\w!][\w./=!,() -]*", re.ASCII)
_HOSTLIST_ITEM = re.compile(r"(?:[\w.:@-]|\[\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*\]){1,255}")
_FORMS = "Give a Slurm job id (1234), a namespace and a label selector (ml/job-name=llama), or hosts (n[1-4])."


class SlurmJob(NamedTuple):
    id: str


class Pods(NamedTuple):
    namespace: str
    selector: str


class Hosts(NamedTuple):
    names: list[str]


class Period(TypedDict):
    """When a job ran, as Unix times."""

    start: float
    end: float
    state: str  # how it ended, in the scheduler's word


class UserJob(TypedDict):
    """The job that a run diagnoses, as one of its nodes needs to know it."""

    title: str  # such as "job 1234", or "the job on n[1-4]"
    period: Period | None  # None while the job runs
    slurm_ids: list[str] | None  # the ids that its processes carry. A heterogeneous job has several.
    pods: list[str] | None  # the UIDs of its pods on this node
    host_count: int  # how many of its nodes are in the run
    left_out: str  # its other nodes, folded
    asks_nccl: bool
    watch_at: float  # when all its nodes begin to watch, as a Unix time by the controller's clock


def job_probe_options(job: UserJob) -> Json:
    """Return the options of the probe that looks at the job. A node is told no date, because its clock may be wrong."""
    if period := job["period"]:
        return {"job": {"lookback_s": round(max(time.time() - period["start"], 0) + _LOG_MARGIN_S)}}
    return {"job": {"slurm_ids": job["slurm_ids"], "pods": job["pods"], "asks_nccl": job["asks_nccl"]}}


def nodes_in(hostlist: str) -> list[str]:
    """Return the names in a list such as n[1-4], once each. Raises BadInput if there are too many."""
    for item in split_list(hostlist):
        spans = re.findall(r"(\d+)-(\d+)(?=[,\]])", "".join(re.findall(r"\[.*?\]", item)))
        if not _HOSTLIST_ITEM.fullmatch(item) or any(int(first) > int(last) for first, last in spans):
            raise BadInput(f"{shown(item)} is no list of hosts. {_FORMS}")
    names = list(itertools.islice(expand_hostlist(hostlist), MAX_NODES + 1))
    if len(names) > MAX_NODES:
        raise BadInput(f"{shown(hostlist)} has more than {MAX_NODES:,} nodes, the most for one job.")
    return list(dict.fromkeys(names))


def _pods(namespace: object, selector: object) -> Pods:
    if not (re.fullmatch(_NAMESPACE, str(namespace or "")) and _SELECTOR.fullmatch(str(selector or "").strip())):
        raise BadInput(f"gpu_job has the namespace {shown(namespace)} and the selector {shown(selector)}. {_FORMS}")
    return Pods(str(namespace), str(selector).strip())


def parse_job(value: object) -> SlurmJob | Pods | Hosts:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        value = parse_structured(value, "gpu_job")
    if isinstance(value, dict):
        return _pods(value.get("namespace"), value.get("selector"))
    if is_unset(value) or isinstance(value, bool) or not value:
        raise BadInput(f"Name the job with -e gpu_job=... {_FORMS}")
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value).strip()
    if len(text) > _MAX_LENGTH:
        raise BadInput(f"gpu_job is longer than {_MAX_LENGTH:,} characters.")
    if slurm_id := _SLURM_ID.fullmatch(text):
        return SlurmJob(slurm_id[1])
    if re.fullmatch(r"\d+(?:[_+]\d+)?(?:\.\w+|(?:[, ]+\d+)+|_\[.*)", text):
        raise BadInput(f"The job is {shown(text)}. Give the id of one job or one task of an array, without a step.")
    if pods := _NAMESPACE_AND_SELECTOR.fullmatch(text):
        return _pods(*pods.groups())
    if "=" in text:
        raise BadInput(f"The selector {shown(text)} lacks its namespace. Write it as NAMESPACE/SELECTOR.")
    if not (names := nodes_in(text)):
        raise BadInput(f"gpu_job is {shown(text)}. {_FORMS}")
    return Hosts(names)
