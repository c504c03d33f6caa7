"""Finds the port on which the job's NCCL answers, and asks it for its status again and again."""

from __future__ import annotations

import contextlib
import itertools
import random
import re
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from ..._core.untyped import Json
from ..._hardware.job_processes import Process
from ..._hardware.nccl.status import DEFAULT_PORT, Communicator, NoStatus, read_communicators, read_status
from ..._worker.child import Channel
from .nccl_tally import Tally
from .process_worker import is_the_jobs
from .record import NcclWatch, WatchParameters

_MEAN_PAUSE_S = 0.07
_IDLE_FACTOR = (
    4  # The pause is at least this many times as long as the queries, which a large job takes time to answer.
)
_PAUSE_AFTER_SILENCE_S = 2.0  # A job that lacks a rank stands still, so further samples tell little.
_T = TypeVar("_T")


class _Endpoint(NamedTuple):
    process: Process  # in whose network namespace to connect
    address: str
    port: int

    def ask(self, read: Callable[[str, int], _T]) -> _T:
        try:
            with self.process.in_its_network():
                return read(self.address, self.port)
        except OSError as error:
            raise NoStatus(f"the job's network namespace cannot be entered ({error.strerror}); run as root") from None


def _status_port(process: Process) -> int:
    """Only the port is taken from the job's NCCL_RAS_ADDR, so that a job cannot make us connect to another machine."""
    match = re.search(r":(\d{1,5})$", (process.environment or {}).get("NCCL_RAS_ADDR", ""), re.ASCII)
    return int(match[1]) if match else DEFAULT_PORT


def _find_endpoints(ours: list[Process], has_other_jobs: bool) -> list[_Endpoint]:
    """Return where the job's NCCL listens. A port on which another job might answer is left out."""
    if not ours:
        raise NoStatus("no process of the job uses a GPU")
    inodes = [process.socket_inodes() for process in ours]
    our_inodes = {inode for of_process in inodes for inode in of_process or ()}
    endpoints: dict[frozenset[str], _Endpoint] = {}
    why = "no process of the job listens for it, which takes NCCL 2.24 or later and NCCL_RAS_ENABLE left on"
    for process in ours:
        port = _status_port(process)
        if not (listener := process.listener(port)):
            continue
        if None in inodes and has_other_jobs:
            why = "only root can tell whether this job or another one answers"
        elif None in inodes or listener.inodes <= our_inodes:
            endpoints.setdefault(frozenset(listener.inodes), _Endpoint(process, listener.address, port))
        else:
            why = f"another job holds its port {port}; give each job its own in NCCL_RAS_ADDR"
    if not endpoints:
        raise NoStatus(why)
    return list(endpoints.values())


def _communicators(endpoint: _Endpoint) -> list[Communicator] | None:
    with contextlib.suppress(NoStatus):  # The text form is enough for an answer.
        return endpoint.ask(read_communicators)
    return None


def _watch(endpoints: list[_Endpoint], duration_s: float) -> NcclWatch:
    ends_at, tally = time.monotonic() + duration_s, Tally()
    next_endpoints = itertools.cycle(endpoints)
    endpoint, failure = next(next_endpoints), NoStatus("it did not answer in time")
    at_the_start = None
    while (began := time.monotonic()) < ends_at:
        try:
            tally.add(endpoint.ask(read_status), endpoint.ask(read_status), began)
            if tally.samples == 1:
                at_the_start = _communicators(endpoint)
        except NoStatus as error:
            endpoint, failure = next(next_endpoints), error
            time.sleep(_MEAN_PAUSE_S)
            continue
        # The pause is random, so that the samples do not keep meeting the same point of the job's step.
        pause_s = random.uniform(0.5, 1.5) * max(_MEAN_PAUSE_S, _IDLE_FACTOR * (time.monotonic() - began))
        if tally.silent:
            pause_s = _PAUSE_AFTER_SILENCE_S
        time.sleep(max(min(pause_s, ends_at - time.monotonic()), 0))
    if not tally.samples:
        raise failure
    return tally.result(at_the_start, _communicators(endpoint) if at_the_start else None)


def watch_nccl(channel: Channel[Json], arguments: Json) -> None:
    parameters: WatchParameters = arguments["parameters"]
    on_the_gpus = [Process(arguments["host_root"], pid) for pid in arguments["pids"]]
    visible = [process for process in on_the_gpus if process.stat()]
    ours = [process for process in visible if is_the_jobs(process, parameters) is not False]
    try:
        channel.report({"nccl": _watch(_find_endpoints(ours, len(ours) < len(visible)), parameters["duration_s"])})
    except NoStatus as why:
        channel.report({"why_no_nccl": str(why)})
