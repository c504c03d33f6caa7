"""A record: what one probe measured on one node, and how that was judged.

A record has one entry for each subject. Each probe extends the entry types here with its own measurements:

    {"probe": ..., "status": "pass", "findings": [], "node": {...}, "gpus": [{"pci_address": ..., ...}], ...}
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, TypedDict, TypeVar, cast

from .event_order import RunOrder
from .finding import Finding, Status, shows_breakage, with_subject
from .info import Vendor
from .log_events import KernelLog
from .mig import Instance, instance_in_words
from .problem import SavedProblem
from .subject import Kind, Subject
from .telemetry import MemoryErrorsUnderLoad
from .untyped import Json

RECORD_SCHEMA = 1
CHECK_MODE = "check mode"  # the value of `skipped` for a load probe that did not run because of --check
NEEDS_CUDA = "it needs CUDA, and the GPUs are AMD's"  # a value of `not_applicable`


class Bounds(TypedDict):
    """The values past which a metric warns and fails. `nominal` is the value that the hardware is built for."""

    warn: float | None
    fail: float | None
    nominal: float | None


class _BoundsKey(TypedDict, total=False):
    bounds: dict[str, Bounds]  # by the metric's key


class _WhyUntested(TypedDict):
    problem: SavedProblem | None  # what stopped the test
    skipped: str | None  # why the test was not tried


class _JudgedKeys(_BoundsKey):
    name: str | None  # The subject's model. Only subjects of the same model are compared.
    status: Status | None
    tested: bool  # whether the test ran to its end


class Entry(_JudgedKeys, _WhyUntested):
    """The keys that a record has for every subject, such as a GPU or a port."""


class ParentKeys(TypedDict):
    """What a load's entry says of a GPU under MIG. The rest of the entry has only what the instances have in common."""

    layout: str  # such as "2 x 1g.10gb + 3g.40gb"
    leaves_nothing_out: bool  # whether the instances have all the SMs and memory that MIG can give out
    instances: list[Any]  # an entry with this probe's keys for each instance that was to be loaded


class _MigKeys(TypedDict, total=False):
    mig: ParentKeys  # only in the entry of a GPU whose MIG instances were loaded
    instance: Instance  # only in an instance's entry, whose `index` and `pci_address` are those of its parent


class _VendorKey(TypedDict, total=False):
    vendor: Vendor | None  # nvidia or amd; null for a MIG instance, and for a device that only OpenCL lists


class GpuEntry(Entry, _MigKeys, _VendorKey):
    index: int | None
    uuid: str | None
    pci_address: str | None


class UnderLoad(TypedDict, total=False):
    shared: bool | None  # Another process used the GPU during the test, so its rates are not judged.
    ecc: MemoryErrorsUnderLoad | None  # the memory error counters after the load


class LoadedGpu(GpuEntry, UnderLoad):
    """A GPU's entry in the record of a probe that puts the GPU under load."""


class PartEntry(Entry):
    """A record's entry for a link between GPUs, a network port, a pair of nodes or a group of GPUs."""

    id: str


class _NotApplicableKey(TypedDict, total=False):
    # Why the probe has nothing to test on this node. Unlike `skipped`, this does not count as a missing test.
    not_applicable: str


class NodeEntry(_WhyUntested, _NotApplicableKey):
    """What a record says about the node as a whole."""

    model: str | None
    driver_version: str | None
    cuda_version: str | None
    confidential_computing: bool | None
    gpu_count: int | None
    unselected: list[str]  # the PCI addresses of the node's GPUs that this record does not cover
    kernel_log: KernelLog | None


class JudgedNode(NodeEntry, _JudgedKeys):
    """The node's entry in the record of a probe that has rules about the node itself."""


class _PartLists(TypedDict, total=False):
    links: list[PartEntry]
    ports: list[PartEntry]
    pairs: list[PartEntry]
    groups: list[PartEntry]
    domains: list[PartEntry]


class _OriginKeys(TypedDict, total=False):
    order: RunOrder  # A pass clears only the faults that were known before it began.
    from_run: str  # In a merged report, the id of the earlier run that this record comes from.


class Record(_PartLists, _OriginKeys):
    schema: int  # the version of the format
    probe: str
    status: Status  # the worst status in the record, in the order fail, error, warn, pass, skip
    started_at: str  # in UTC
    duration_s: float
    parameters: Json  # the options that the probe used; `drill` is true if `inject` planted a fault
    thresholds: Json  # the thresholds that the user set
    model_thresholds: dict[str, Json]
    findings: list[Finding]  # one for each check that did not pass
    node: NodeEntry
    gpus: list[GpuEntry]


P = TypeVar("P")  # a probe's parameters
E = TypeVar("E", bound=Entry)  # a probe's entry for one kind of subject


class View(Generic[P, E]):
    """A record as a probe's rules see it, typed with that probe's own parameters and entries.

    `peers` holds all the record's entries of one kind, such as all its GPUs.
    """

    def __init__(self, record: Record, kind: Kind) -> None:
        self.record = record
        self.node = record["node"]
        self.parameters = cast(P, record["parameters"])
        self.peers = cast("list[E]", entries_of(record, kind))


def entries_of(record: Record, kind: Kind) -> Sequence[Entry]:
    """Return the record's entries of one kind. Ask for "node" only if the probe has rules about the node."""
    return cast("list[Entry]", [record["node"]] if kind == "node" else record.get(f"{kind}s", []))


def with_entries(record: Record, kind: Kind, entries: Sequence[Entry]) -> Record:
    return cast(Record, {**record, **({"node": entries[0]} if kind == "node" else {f"{kind}s": entries})})


G = TypeVar("G", bound=GpuEntry)


def instances_of(gpu: G) -> list[G]:
    """Return the entries of the GPU's MIG instances, or none if the whole GPU was loaded."""
    return gpu["mig"]["instances"] if "mig" in gpu else []


def loaded_entries(gpus: Sequence[G]) -> list[G]:
    """Return the entries that workers filled in: a whole GPU's own, and under MIG those of its instances."""
    return [entry for gpu in gpus for entry in instances_of(gpu) or [gpu]]


def subject_of(kind: Kind, entry: Entry) -> Subject:
    if "instance" in entry:
        return {"kind": "instance", "id": cast(GpuEntry, entry)["instance"]["id"]}
    return {"kind": kind, "id": cast("str | None", entry.get("pci_address" if kind == "gpu" else "id"))}


def about_entry(kind: Kind, entry: Entry, finding: Finding) -> Finding:
    """Return the finding with the entry as its subject. The message of a MIG instance's finding names the instance."""
    if "instance" in entry:
        words = instance_in_words(cast(GpuEntry, entry)["instance"])
        finding = {**finding, "message": f"{words}: {finding['message']}"}
    return with_subject(subject_of(kind, entry), finding)


def ids_of(kind: Kind, entries: Sequence[Entry]) -> list[str | None]:
    key = "pci_address" if kind == "gpu" else "id"
    return cast("list[str | None]", [entry.get(key) for entry in entries])


def instance_uuids(gpu: GpuEntry) -> list[str]:
    """Return the UUIDs of the GPU's MIG instances that were to be loaded, or none if the whole GPU was."""
    return [str(instance["uuid"]) for instance in instances_of(gpu)]


def loads_as_much(newer: GpuEntry, older_instances: Sequence[str]) -> bool:
    """Whether a load reached all that an older load of the same GPU did, which ran on these instances or on none.

    A fault may lie in SMs or memory that a later MIG layout leaves out. An instance's UUID follows from its place.
    The start of its UUID is enough to name an older instance.
    """
    if "mig" not in newer:
        return True
    has_the_same = all(any(uuid.startswith(older) for uuid in instance_uuids(newer)) for older in older_instances)
    return bool(older_instances) and (has_the_same or newer["mig"]["leaves_nothing_out"])


def is_cpu(gpu: GpuEntry) -> bool:
    """Whether the entry is really a CPU, which was tested through OpenCL because the machine has no GPU."""
    return gpu.get("device_type") == "cpu"


def faults_in(record: Record) -> set[tuple[str, str | None]]:
    """Return (check name, subject id) for each of the record's findings that shows something to be broken."""
    return {(found["check"], found["subject"]["id"]) for found in record["findings"] if shows_breakage(found)}
