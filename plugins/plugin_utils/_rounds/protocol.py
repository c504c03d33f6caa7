"""What the rounds between nodes need from a probe that spans nodes. The play's steps know nothing else about it.

1. Discovery. In each node's first job, the probe's `measure` gets the user's options. It returns whatever the
   controller needs under the node's key `discovery`. A node without that key takes no part in the rounds.
2. Stages. Up to STAGES times, the probe's `RoundsPlanner` chooses pairings from the results so far, and turns them
   into options for each node. A new job on the node runs `measure` again, with those options added.
3. Records. The planner turns all the results into each node's measurements, which the probe's rules then judge.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, TypedDict, TypeVar, cast

from ...module_utils._core.log_events import KernelLog
from ...module_utils._core.probe import Probe
from ...module_utils._core.probe_context import Measurements
from ...module_utils._core.problem import SavedProblem
from ...module_utils._core.record import Record
from ...module_utils._core.untyped import Json
from ...module_utils._rules.judge import judge_record

STAGES = 4  # The role's file rounds.yml has a task for each stage.
DISCOVERY = "discovery"


class Pairing(TypedDict):
    """Two or more nodes that are tested together. A planner may add keys of its own."""

    hosts: list[str]


class RoundJobResult(NamedTuple):
    record: Record | None  # what the probe's `measure` gave. None if the job was lost.
    problem: SavedProblem | None


class NodeResults(NamedTuple):
    """All that one node has reported so far."""

    discovery: Record
    jobs: list[RoundJobResult]

    @property
    def problem(self) -> SavedProblem | None:
        """The first problem that kept a probe job of this node from working. The node then gets no more jobs."""
        return next((job.problem for job in self.jobs if job.problem), None)

    @property
    def job_records(self) -> list[Record]:
        return [job.record for job in self.jobs if job.record]


class NodeAssignment(NamedTuple):
    """The instructions for one node's next probe job."""

    options: Json  # added to the user's options for the probe
    expected_s: float
    longest_s: float  # The controller stops waiting for the job after this time.


class RoundsPlanner(Protocol):
    """Plans one probe's rounds. Every step makes a new planner from the results so far, so it must keep no state."""

    probe: ClassVar[Probe[Any]]

    def __init__(self, nodes: dict[str, NodeResults], pairings: list[Any]) -> None:
        """`nodes` are those that take part, in the inventory's order. `pairings` are those of the earlier stages."""

    def next_pairings(self, stage: int, batch_size: int) -> Sequence[Pairing]:
        """Return the pairings of a stage from 1 to STAGES, each of at most `batch_size` nodes. 0 means no limit."""

    def assignments(self, batch: list[Any], launch_s: float) -> dict[str, NodeAssignment]:
        """Return what each host must run for a batch of pairings. The hosts' jobs may start up to `launch_s` apart."""

    def measurements(self) -> dict[str, Measurements]:
        """Return what each host's record must hold, once the rounds are over or were stopped."""


_AnyPairing = TypeVar("_AnyPairing", bound=Pairing)


def hosts_in(batch: Sequence[Pairing]) -> set[str]:
    return {host for pairing in batch for host in pairing["hosts"]}


def in_batches(pairings: Sequence[_AnyPairing], batch_size: int) -> list[list[_AnyPairing]]:
    """Divide a stage's pairings into batches of at most `batch_size` nodes (0: no limit).

    Each node runs all its pairings of a batch in one probe job.
    """
    batches: list[list[_AnyPairing]] = []
    hosts: set[str] = set()  # the hosts in the last batch
    for pairing in pairings:
        if not batches or (batch_size and len(hosts.union(pairing["hosts"])) > batch_size):
            batches.append([])
            hosts = set()
        batches[-1].append(pairing)
        hosts.update(pairing["hosts"])
    return batches


def _merged_kernel_log(jobs: Sequence[Record]) -> KernelLog | None:
    """Join what the kernel logged during each of a node's jobs."""
    merged: Json = {}
    for job in jobs:
        for key, value in (job["node"]["kernel_log"] or {}).items():
            if isinstance(value, list):
                merged[key] = (merged.get(key) or []) + value
            else:
                merged[key] = merged.get(key) or value
    return cast(KernelLog, merged) or None


def _judged_record(probe: Probe[Any], discovery: Record, node_keys: Json, record_keys: Json) -> Record:
    node = {key: value for key, value in discovery["node"].items() if key != DISCOVERY}
    record = cast(Record, {**discovery, "findings": [], "node": node | node_keys, **record_keys})
    return judge_record(probe, record, record["thresholds"], record["model_thresholds"])


def record_of_the_rounds(
    probe: Probe[Any], node: NodeResults, measurements: Measurements, problem: SavedProblem | None
) -> Record:
    """Return the final, judged record of a node that took part in the rounds. It replaces the records of its jobs."""
    jobs = node.job_records
    node_keys = {"problem": problem, "tested": not problem, **measurements.node, "kernel_log": _merged_kernel_log(jobs)}
    record_keys: Json = {"duration_s": round(sum(job["duration_s"] for job in jobs), 2)}
    record_keys |= {f"{kind}s": entries for kind, entries in measurements.entries.items()}
    return _judged_record(probe, node.discovery, node_keys, record_keys)


def record_of_an_unfit_node(probe: Probe[Any], discovery: Record) -> Record:
    node_keys = {"skipped": "it was unfit before the rounds began", "tested": False, "problem": None}
    return _judged_record(probe, discovery, node_keys, {})
