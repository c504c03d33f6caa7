"""What earlier runs contribute to a later run: each host's past with its faults, and the baseline.

The later run saves both, so that it can be judged again without the history or the earlier runs. The keys of these
types are therefore part of the saved format.
"""

from __future__ import annotations

import hashlib
from typing import Any, Literal, NamedTuple, TypedDict

from ...module_utils._core.comparison import Feature
from ...module_utils._core.event_order import Moment
from ...module_utils._core.finding import Finding, Status
from ...module_utils._core.record import Record
from ...module_utils._core.subject import Kind, Subject, subject_label
from ...module_utils._core.untyped import Json
from .._settings.policy import Waiver
from .codec import encode
from .repairs import Repair
from .versions import PartVersions, RateChange, Versions


class _Position(TypedDict, total=False):
    """Where a GPU sits in the chassis, if the node can tell. A GPU that has fallen off the bus has none of these."""

    slot: str
    module_id: int
    rack_position: str  # of its tray in an NVLink rack


class Part(_Position):
    """A GPU or a network card's port: something that can move to another slot or node."""

    subject: Subject  # where the part is, such as a GPU's PCI address
    identity: str | None  # a GPU's UUID, or a card's GUID with the port's number
    serial: str | None
    status: Status | None


class Machine(TypedDict):
    """The hardware behind a host name. Comparing two of these tells whether the name still leads to the same node."""

    server: str | None  # the server's model
    serial: str | None  # the chassis's serial number
    guest: bool
    gpu_count: int | None  # Missing GPUs are counted too, until the user states the new count.
    parts: list[Part]
    gone: list[Part]  # the missing GPUs
    journal: str | None  # the random id of the node's journal, which identifies a machine that has no serial number
    former: list[str]  # the UUIDs of GPUs that the machine once had


# How a fault affects later runs:
# sticky: a failure, a warning or a load that never ended. It counts in every verdict until it is cleared.
# transient: an error, or a failure that every run would find again by itself.
# gap: a probe that could not start its test.
# Transient faults and gaps count in no later verdict. Only acceptance.html lists them.
Persistence = Literal["sticky", "transient", "gap"]

FaultOutcome = Literal[
    "passed",  # The same part passed its retest.
    "warns",  # The check that failed now only warns.
    "replaced",  # Another part, or another machine, has taken the faulty hardware's place.
    "moved",  # The GPU is in another slot of the same node.
    "removed",  # The GPU is gone, and the user has stated the new count.
    "relaxed",  # The part passes only because a threshold was changed.
    "withdrawn",  # The node seemed to die under a load, but its journal later showed that it did not.
]


class SlotContents(TypedDict):
    """Which part one validation (one test of a host) saw in a slot. For the node itself, the part is the chassis."""

    validation: str
    run: str
    at: str
    identity: str | None
    serial: str | None


class Ending(SlotContents):
    """How a fault ended, and what the validation that ended it saw in the slot."""

    began: Moment
    outcome: FaultOutcome
    thresholds: list[str]  # for the outcome "relaxed": the names of the thresholds that were changed


class _MigKey(TypedDict, total=False):
    instances: list[str]  # the UUIDs of the MIG instances that a retest must load; see `instances_to_load`
    # A fault that is read back from the scheduler's reason has only the start of each of these UUIDs. It has no `part`,
    # but this start of the UUID of the GPU that had the instances.
    parent: str


class Fault(_MigKey):
    """A bad finding, followed from the validation that first had it to the validation that cleared it.

    A part's failure gives two faults. One moves with the part. The other stays with the slot, so that the next part
    in that slot must pass the same test.
    """

    key: str  # see `fault_key`
    finding: Finding
    persistence: Persistence
    host: str
    part: str | None  # the UUID or GUID of the faulty part
    moves_with_part: bool
    first: SlotContents  # the validation that first found the fault
    episode: str  # an id shared by the faults of one part that were open at the same time
    ending: Ending | None  # None while the fault is open
    machine_replaced: Ending | None  # set once the host's name leads to a different machine

    # When the fault was last found. Only a test that began after that can clear it.
    last_found: Moment
    last_found_at: str

    # The remaining keys describe the hardest test that has found the fault. A retest must match that test.
    validation: str
    run: str
    at: str
    record_id: str | None
    probe: str | None  # None if no probe is needed, because every validation looks for the fault
    parameters: Json | None  # None if a retest may have any parameters
    machine: Machine | None
    gpu_count: int | None
    gpus_under_load: list[str]  # their PCI addresses
    # How many GPUs were under load, or 0 if unknown. A fault that is read back from the scheduler's drain reason has
    # only this count, and no addresses.
    loaded: int
    log_read: bool  # The test could read the kernel log.
    check_skipped: bool  # That test also reported the check as skipped, so a retest may skip it too.
    shared: bool  # The test shared the GPU with a user's job.
    record: Record | None  # kept only if the probe needs the failing record to judge a retest
    thresholds: Json
    model_thresholds: dict[str, Json]
    found_by_comparison: bool  # Other nodes or runs were needed to find the fault, so one record cannot show it again.
    peers: int  # how many parts or nodes that comparison had
    # The node's properties, such as port rates, if the fault was found by comparing them with like nodes.
    features: Json | None
    unconfirmed: bool  # The controller lost the node during this load, and does not know whether the load finished.


class _OnlyInAMerge(TypedDict, total=False):
    was_reported: bool  # When runs are merged: an earlier one of them has already warned of this swap.


class Swap(_OnlyInAMerge):
    """A slot that holds another part than it did in the host's last validation."""

    subject: Subject
    before: str  # the old part's UUID or GUID
    now: str
    before_serial: str | None
    now_serial: str | None
    came_from: str | None  # the host that had the new part before


class Replacement(TypedDict):
    """A part, or a whole machine, that has left the host and been replaced. The acceptance record lists these."""

    subject: Subject
    before: str | None  # the serial number, or else the UUID or GUID
    now: str | None
    run: str
    at: str


class _OptionalLossKeys(TypedDict, total=False):
    after_upgrade: str  # the change of versions with which the loss began


class Loss(_OptionalLossKeys):
    """A drop in performance: a value that is worse than the same part's usual value by more than normal scatter."""

    sample: list[Any]  # a `Sample`, as a list
    before: float  # the usual value
    noise: float  # the largest loss that scatter could explain
    platform: str  # the conditions, such as the server's model, under which the usual value was measured


class _OptionalComparisonKeys(TypedDict, total=False):
    rates: list[RateChange]  # the rates that were measured for the first time since an upgrade


class Comparison(_OptionalComparisonKeys):
    """The result of comparing a host's values with its parts' usual values."""

    compared: int
    not_compared: dict[str, int]  # how many values could not be compared, by reason
    losses: list[Loss]


class DatedCounts(TypedDict):
    """One part's error counters, and when they were read."""

    at: str
    counts: dict[str, int]


class SavedCounts(DatedCounts, total=False):
    """The latest reading of a part's error counters."""

    day_start: DatedCounts  # the last reading before they began to grow, if that was less than a day earlier


RecentValues = dict[str, dict[str, list[float]]]  # the last few values, oldest first, by subject and then by metric


class FeatureVotes(TypedDict):
    """How many like nodes had each value of each feature. A feature is a property of a node, such as a port's rate."""

    voters: int
    counts: dict[str, list[tuple[Feature, int]]]  # by feature: each value, and how many nodes had it


class HostIdentity(TypedDict):
    """Set if this host's name led to a machine that belongs to other host names, which are in `same_as`."""

    same_as: list[str]
    is_displaced: bool  # This name used to lead to another machine, which was therefore not tested.


class Demand(TypedDict):
    """A retest that the gate asks for before it releases a node."""

    probe: str | None
    check: str
    subject: Subject
    parameters: Json | None


class Hold(TypedDict):
    """What the gate demanded when it held the node."""

    must_pass: str
    # The demands that match a fault in the history, so that the history can tell when they are met.
    tracked: list[Demand]


class LateJob(TypedDict):
    """A user's job that waited for one GPU."""

    job: str  # the same whenever one job is diagnosed again
    at: str


class KnownTray(TypedDict):
    """A tray of an NVLink rack, as it was last read."""

    rack: str
    domain: str | None
    model: str | None  # of its GPUs


class RackPast(TypedDict):
    """What was known of a rack's other trays when one tray was judged."""

    other_trays: dict[str, KnownTray]  # by host: those of its rack or domain that only the history knew
    usual_size: int | None  # how many trays like domains have
    unread_hosts: int  # how many of the inventory's hosts may be trays that no run has read
    unreachable_trays: int  # how many of the domain's known trays were in the run, and could not be read
    faulty_trays: dict[str, list[str]]  # by check: the domain's trays that found such a fault in themselves in that run
    trays_with_fabric_failures: list[str]  # those of its rack, in that run or still uncleared


class _OptionalPastKeys(TypedDict, total=False):
    rack: RackPast  # only for a tray
    late_jobs: dict[str, list[LateJob]]  # by the GPU's UUID; left out if no GPU of the host was ever late
    repairs: list[Repair]  # oldest first; left out if the host has had none
    versions: Versions  # with the upgrade and the rates that this validation found; left out if there was never one


class Past(_OptionalPastKeys):
    """What was known of a host from earlier runs when one of its validations was judged."""

    from_history: bool  # If false, all this comes from the node's journal or from merged runs.
    moment: Moment  # the lowest sequence number with which this validation can have been added to the history
    runs: int
    last_run: str | None
    machine: Machine | None  # as it was before this validation
    replaces: Machine | None  # the machine that the host's name led to before, if that was a different one
    identity: HostIdentity | None
    faults: list[Fault]  # open and ended
    hold: Hold | None
    swaps: list[Swap]
    replacements: list[Replacement]
    digests: dict[str, str]  # by run id: the SHA-256 of the run's results.jsonl
    comparison: Comparison | None
    counts: dict[str, SavedCounts]  # the earlier error counts that differ from this validation's, by `count_key`
    recent: RecentValues
    # By probe: the features of like nodes from earlier runs, if there are more of those than in this run.
    twins: dict[str, FeatureVotes]
    # Waivers for earlier faults. Set only by a user's play that calls the probes' modules directly, as it has no plan
    # to hold them.
    waivers: list[Waiver]


def no_past() -> Past:
    return {
        "from_history": False,
        "moment": {},
        "runs": 0,
        "last_run": None,
        "machine": None,
        "replaces": None,
        "identity": None,
        "faults": [],
        "hold": None,
        "swaps": [],
        "replacements": [],
        "digests": {},
        "comparison": None,
        "counts": {},
        "recent": {},
        "twins": {},
        "waivers": [],
    }


class Topic(NamedTuple):
    """What a finding is about, without its message and measured value. Findings of one defect have equal topics."""

    check: str
    status: Status
    subject: str | None  # the subject's label
    metrics: tuple[str, ...]  # the metrics that missed a limit
    trait: str | None


def topic_of(finding: Finding) -> Topic:
    metrics = tuple(sorted({missed["metric"] for missed in finding.get("bars", ())}))
    return Topic(finding["check"], finding["status"], subject_label(finding["subject"]), metrics, finding.get("trait"))


def fault_key(source_id: str, finding: Finding, probe: str | None, moves_with_part: bool) -> str:
    """Return a fault's id, which is the same whenever the finding is read again. `source_id` is where it was found."""
    return hashlib.sha256(encode([source_id, probe, moves_with_part, *topic_of(finding)])).hexdigest()[:24]


def part_or_slot(fault: Fault) -> tuple[str | None, ...]:
    """Return a value that is equal for two faults if they belong to the same part, or to the same slot of a host."""
    if fault["moves_with_part"]:
        return (fault["part"],)
    return fault["host"], subject_label(fault["finding"]["subject"])


def record_id(record: Record, validation: str) -> str:
    """Return the id that all copies of a record share. For a record without one, make one from the validation's id."""
    return record["order"]["id"] if "order" in record else f"{validation}/{record['probe']}"


def end_moment(record: Record) -> Moment:
    """Return when the probe ended on the node, as a `Moment`. It is empty if the record does not say."""
    return record["order"]["ended"] if "order" in record else {}


def bare_fault(host: str, finding: Finding, probe: str | None, parameters: Json | None) -> Fault:
    """Return a fault of which only the arguments are known. Its other fields have the values hardest to clear."""
    return {
        "key": "",
        "finding": finding,
        "persistence": "sticky",
        "host": host,
        "part": None,
        "moves_with_part": False,
        "first": {"validation": "", "run": "", "at": "", "identity": None, "serial": None},
        "episode": "",
        "ending": None,
        "machine_replaced": None,
        "last_found": {},
        "last_found_at": "",
        "validation": "",
        "run": "",
        "at": "",
        "record_id": None,
        "probe": probe,
        "parameters": parameters,
        "machine": None,
        "gpu_count": None,
        "gpus_under_load": [],
        "loaded": 0,
        "log_read": True,
        "check_skipped": False,
        "shared": False,
        "record": None,
        "thresholds": {},
        "model_thresholds": {},
        "found_by_comparison": False,
        "peers": 0,
        "features": None,
        "unconfirmed": False,
    }


# The baseline: the earlier runs that the user named, reduced to what a later run is compared with.

Traits = dict[str, Any]  # a node's `model` and `server`, and each of its versions and settings as text or None
Features = dict[str, dict[str, Feature]]  # by probe: a node's properties that are compared with like nodes


class Sample(NamedTuple):
    """One measured value of one part, such as a GPU's bandwidth. It is saved as a list, so new fields go last."""

    host: str
    id: str | None
    lasting_id: str | None  # identifies the part from run to run: a GPU's UUID, or else the host and the id
    model: str
    metric: str
    platform: str  # the other conditions, such as the server's model, that must be equal to compare two values
    value: float
    kind: Kind = "gpu"
    method: str = ""  # the conditions that come from the test's options, such as its size
    sort: str = ""  # the part of `method` that must be equal even to compare a part with its own earlier values

    @property
    def subject(self) -> Subject:
        return {"kind": self.kind, "id": self.id}


def saved_sample(fields: list[Any]) -> Sample:
    """Rebuild a sample from its saved list. Fields that a later release has added are dropped."""
    return Sample(*fields[: len(Sample._fields)])


class EarlierGpu(TypedDict):
    host: str
    pci_address: str | None
    uuid: str
    status: Status


class BaselineCounts(TypedDict):
    """The error counters that one probe read on one host."""

    at: str
    ended: Moment
    by_lifetime: dict[str, dict[str, int]]


class _OptionalBaselineKeys(TypedDict, total=False):
    versions: dict[str, PartVersions]  # by host


class Baseline(_OptionalBaselineKeys):
    runs: list[str]
    samples: list[list[Any]]  # each a `Sample`, as a list
    traits: dict[str, Traits]  # by host
    gpus: list[EarlierGpu]
    features: dict[str, Features]  # by host
    counts: dict[str, dict[str, BaselineCounts]]  # by host, and then by probe
    serials: dict[str, str | None]  # by UUID
