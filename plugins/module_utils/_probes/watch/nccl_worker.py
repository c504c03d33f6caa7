"""Finds the port on which the job's NCCL answers, and asks it for its status again and again."""

from __future__ import annotations

import contextlib
import functools
import itertools
import random
import re
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from ..._core.untyped import Json
from ..._hardware.job_processes import Process
from ..._hardware.nccl import status
from ..._hardware.nccl.status import Communicator, NoStatus
from ..._worker.child import Channel
from .nccl_tally import Tally
from .process_worker import belongs_by_pid
from .record import NcclWatch, WatchParameters

_MEAN_PAUSE_S = 0.07
_PAUSE_OVER_QUERIES = 4  # A large job takes time to answer, so its pauses are longer.
_PAUSE_AFTER_FAILURE_S = 0.3
_PAUSE_AFTER_SILENCE_S = 2.0  # A job that lacks a rank stands still, so further samples tell little.
# The time that a rank takes to write the JSON form grows with the square of its entries.
_MOST_JSON_ENTRIES = 4096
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
    return int(match[1]) if match else status.DEFAULT_PORT


def _find_endpoints(ours: list[Process], has_other_jobs: bool, is_named: bool) -> list[_Endpoint]:
    """Return where the job's NCCL listens. A port on which another job might answer is left out."""
    if not ours:
        raise NoStatus("no process of the job uses a GPU")
    if len({process.slurm_job() for process in ours} - {None, ""}) > 1 and not is_named:
        raise NoStatus("several Slurm jobs run here; name one by its id")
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


@functools.cache
def _release_of(process: Process) -> tuple[int, ...] | None:
    library = process.library("libnccl.so")
    return status.release_in(library) if library else None


def _require_a_safe_release(process: Process) -> None:
    if not (release := _release_of(process)):
        raise NoStatus("its release cannot be told, and a query can crash a job before NCCL 2.27.3")
    if release < status.FIRST_SAFE_RELEASE:
        raise NoStatus(f"a query can crash a job on NCCL {'.'.join(map(str, release))}; from 2.27.3 on it is safe")


class _Sampler:
    def __init__(self, endpoints: list[_Endpoint], allow_old_nccl: bool) -> None:
        self._endpoints, self._allow_old_nccl = itertools.cycle(endpoints), allow_old_nccl
        self._endpoint, self._tally = next(self._endpoints), Tally()
        self._has_json: bool | None = None
        self._at_the_start: list[Communicator] | None = None

    def _communicators(self) -> list[Communicator] | None:
        if self._has_json and self._tally.latest.membership_count <= _MOST_JSON_ENTRIES:
            with contextlib.suppress(NoStatus):  # The text form is enough for an answer.
                return self._endpoint.ask(status.read_communicators)
        return None

    def _take_a_sample(self) -> float:
        """Return how long to pause. That is random, so that the samples do not keep meeting one point of the step."""
        if self._has_json is None:
            has_json = self._endpoint.ask(status.has_the_json_form)
            if not (has_json or self._allow_old_nccl):
                _require_a_safe_release(self._endpoint.process)
            self._has_json = has_json
        began = time.monotonic()
        self._tally.add(self._endpoint.ask(status.read_status), self._endpoint.ask(status.read_status), began)
        pause_s = max(_MEAN_PAUSE_S, _PAUSE_OVER_QUERIES * (time.monotonic() - began)) * random.uniform(0.5, 1.5)
        if self._tally.samples == 1:
            self._at_the_start = self._communicators()
        return _PAUSE_AFTER_SILENCE_S if self._tally.silent else pause_s

    def watch(self, duration_s: float) -> NcclWatch:
        ends_at, failure = time.monotonic() + duration_s, NoStatus("it did not answer in time")
        while time.monotonic() < ends_at:
            try:
                pause_s = self._take_a_sample()
            except NoStatus as error:  # The process that answers may be the stopped one, so try again.
                self._endpoint, failure, pause_s = next(self._endpoints), error, _PAUSE_AFTER_FAILURE_S
            time.sleep(max(min(pause_s, ends_at - time.monotonic()), 0))
        if not self._tally.samples:
            raise failure
        return self._tally.result(self._at_the_start, self._communicators() if self._at_the_start else None)


def watch_nccl(channel: Channel[Json], arguments: Json) -> None:
    parameters: WatchParameters = arguments["parameters"]
    on_the_gpus = [Process(arguments["host_root"], pid) for pid in arguments["pids"]]
    visible = [process for process in on_the_gpus if process.stat()]
    belongs = belongs_by_pid(visible, parameters)
    ours = [process for process in visible if belongs[process.pid] is not False]
    try:
        endpoints = _find_endpoints(ours, len(ours) < len(visible), is_named=any(belongs.values()))
        channel.report({"nccl": _Sampler(endpoints, parameters["allow_old_nccl"]).watch(parameters["duration_s"])})
    except NoStatus as why:
        channel.report({"why_no_nccl": str(why)})
