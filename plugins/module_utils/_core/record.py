"""A record: what one probe measured on one node, and how that was judged.

It has an entry for each subject. The GPUs' are under `gpus`, the ports' under `ports` and so on; the node's is `node`.
A probe extends these types with its own measurements.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic, TypedDict, TypeVar, cast

from .event_order import RunOrder
from .finding import Finding, Status, is_a_fault
from .log_events import KernelLog
from .problem import SavedProblem
from .subject import Kind, Subject
from .telemetry import MemoryErrorsUnderLoad
from .untyped import Json

RECORD_SCHEMA = 1
CHECK_MODE = "check mode"  # the value of `skipped` for a load that a preview left out


class Bounds(TypedDict):
    """The values past which a metric warns and fails, and what the hardware is built for."""

    warn: float | None
    fail: float | None
    nominal: float | None


class _Bounded(TypedDict, total=False):
    bounds: dict[str, Bounds]  # by the metric's key


class _Obstacles(TypedDict):
    problem: SavedProblem | None
    skipped: str | None


class _Judged(_Bounded):
    name: str | None  # the model: only subjects of one model are compared
    status: Status | None
    tested: bool


class Entry(_Judged, _Obstacles):
    """What every subject's entry has."""


class GpuEntry(Entry):
    index: int | None
    uuid: str | None
    pci_address: str | None


class UnderLoad(TypedDict, total=False):
    shared: bool | None  # others used the GPU too, so its rates say nothing
    ecc: MemoryErrorsUnderLoad | None


class LoadedGpu(GpuEntry, UnderLoad):
    """A GPU's entry in the record of a probe that loads it."""


class PartEntry(Entry):
    """The entry of a link, a port, a pair or a group."""

    id: str


class _Needless(TypedDict, total=False):
    not_applicable: str  # why the probe has nothing to test on this node. Unlike `skipped`, that leaves no gap.


class NodeEntry(_Obstacles, _Needless):
    model: str | None
    driver_version: str | None
    cuda_version: str | None
    confidential_computing: bool | None
    gpu_count: int | None
    unselected: list[str]
    kernel_log: KernelLog | None


class JudgedNode(NodeEntry, _Judged):
    """The node's entry in the record of a probe that has rules about the node itself."""


class _Parts(TypedDict, total=False):
    links: list[PartEntry]
    ports: list[PartEntry]
    pairs: list[PartEntry]
    groups: list[PartEntry]


class _Origin(TypedDict, total=False):
    order: RunOrder
    from_run: str  # In a merge: it is of this earlier run, and no later one has measured the same.


class Record(_Parts, _Origin):
    schema: int
    probe: str
    status: Status
    started_at: str
    duration_s: float
    parameters: Json
    thresholds: Json
    model_thresholds: dict[str, Json]
    findings: list[Finding]
    node: NodeEntry
    gpus: list[GpuEntry]


P = TypeVar("P")
E = TypeVar("E", bound=Entry)


class View(Generic[P, E]):
    """A record, with the types of one probe's parameters and entries. `peers` are all entries of one kind."""

    def __init__(self, record: Record, kind: Kind) -> None:
        self.record = record
        self.node = record["node"]
        self.parameters = cast(P, record["parameters"])
        self.peers = cast("list[E]", entries_of(record, kind))


def entries_of(record: Record, kind: Kind) -> Sequence[Entry]:
    """Only for a kind that the record's probe has a scope for."""
    return cast("list[Entry]", [record["node"]] if kind == "node" else record.get(f"{kind}s", []))


def with_entries(record: Record, kind: Kind, entries: Sequence[Entry]) -> Record:
    return cast(Record, {**record, **({"node": entries[0]} if kind == "node" else {f"{kind}s": entries})})


def subject_of(kind: Kind, entry: Entry) -> Subject:
    return {"kind": kind, "id": cast("str | None", entry.get("pci_address" if kind == "gpu" else "id"))}


def ids_of(kind: Kind, entries: Sequence[Entry]) -> list[str | None]:
    key = "pci_address" if kind == "gpu" else "id"
    return cast("list[str | None]", [entry.get(key) for entry in entries])


def is_cpu(gpu: GpuEntry) -> bool:
    """An OpenCL CPU device that was tested because the machine has no GPU."""
    return gpu.get("device_type") == "cpu"


def faults_in(record: Record) -> set[tuple[str, str | None]]:
    """Each one's check, and the id of its subject."""
    return {(found["check"], found["subject"]["id"]) for found in record["findings"] if is_a_fault(found)}
