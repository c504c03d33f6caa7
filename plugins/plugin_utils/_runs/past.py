"""What the fleet's state held of a host. It is saved in the later run, so that it can be judged again alone.

An earlier run, boiled down to what a later one is compared with. It is saved in the later run.

MERGED: rewrite this docstring.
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


class _Position(TypedDict, total=False):
    """Where a GPU sits, as far as the node tells. A lost one no longer does."""

    slot: str
    module_id: int


class Part(_Position):
    """A GPU or a network card's port: something that can move to another slot or node."""

    subject: Subject  # its slot
    identity: str | None  # a GPU's UUID, or a card's GUID with the port's number
    serial: str | None
    status: Status | None


class Machine(TypedDict):
    """What tells whether a host name still stands for the same machine."""

    server: str | None
    serial: str | None
    guest: bool
    gpu_count: int | None  # It counts those that are gone, until the user states the new count.
    parts: list[Part]
    gone: list[Part]
    journal: str | None  # the name of its journal's counter. It tells a machine whose serial number is not known.
    former: list[str]  # the last GPUs that it had and has no more, by UUID


# sticky: it counts in every verdict until it is cleared. These are failures, warnings, and a load that never ended.
# transient: an error, or a failure that every run would see again.
# gap: a probe that never got to test. This and a transient fault bear only on the acceptance record.
Persistence = Literal["sticky", "transient", "gap"]

# passed: the same part passed. warns: it now only warns. replaced: another part, or another machine, is in its place.
# moved: the GPU is in another slot of the same node. removed: the GPU is gone, and the new count was stated.
# relaxed: it passes only under other thresholds. withdrawn: the node's journal shows that it did not die after all.
FaultOutcome = Literal["passed", "warns", "replaced", "moved", "removed", "relaxed", "withdrawn"]


class SlotContents(TypedDict):
    """What one validation saw in a slot. For the node itself, the serial number is the chassis's."""

    validation: str
    run: str
    at: str
    identity: str | None
    serial: str | None


class Ending(SlotContents):
    began: Moment
    outcome: FaultOutcome
    thresholds: list[str]  # for "relaxed": those of its check that were changed


class Fault(TypedDict):
    """A finding, from the validation that first had it to the one that cleared it.

    A failure of a part gives two: one goes where the part goes, and one stays with the slot, for whatever is put there.
    """

    key: str
    finding: Finding
    persistence: Persistence
    host: str
    part: str | None  # the identity of the part that had it
    moves_with_part: bool
    first: SlotContents
    episode: str  # Faults of one part that were open at the same time share it.
    ending: Ending | None
    machine_replaced: Ending | None  # The host's name has since gone to another machine.

    # When it was last found. Only a test that began after that can clear it.
    last_found: Moment
    last_found_at: str

    # The hardest test that has found it, and so what a retest must do.
    validation: str
    run: str
    at: str
    record_id: str | None
    probe: str | None  # None if every validation looks for it
    parameters: Json | None  # None: any will do
    machine: Machine | None
    gpu_count: int | None
    gpus_under_load: list[str]  # by address
    loaded: int  # how many they were, which is all that the gate's reason keeps. 0: unknown
    log_read: bool
    check_skipped: bool
    shared: bool
    record: Record | None  # only for a probe that needs it to judge a retest
    thresholds: Json
    model_thresholds: dict[str, Json]
    found_by_comparison: bool  # It took other nodes or runs to find it, so one record cannot show it again.
    peers: int  # how many it was compared with
    features: Json | None  # what the node had then, if it was found by comparing that with like nodes
    unconfirmed: bool  # The controller lost the node under this load, and has not heard what became of it.


class _InAMerge(TypedDict, total=False):
    was_reported: bool  # by an earlier run of the merge, so it warns no more


class Swap(_InAMerge):
    subject: Subject
    before: str
    now: str
    before_serial: str | None
    now_serial: str | None
    came_from: str | None


class Loss(TypedDict):
    """A value that is worse than the part's earlier ones by more than they scatter."""

    sample: list[Any]
    before: float
    noise: float
    platform: str  # the conditions of the earlier values


class Comparison(TypedDict):
    compared: int
    not_compared: dict[str, int]  # by reason
    losses: list[Loss]


class SavedCounts(TypedDict):
    at: str
    counts: dict[str, int]


RecentValues = dict[str, dict[str, list[float]]]  # by subject and metric, the oldest first


class Replacement(TypedDict):
    subject: Subject
    before: str | None  # the serial number, or else the identity
    now: str | None
    run: str
    at: str


class FeatureVotes(TypedDict):
    """What like nodes that are not in the run had, of the features that a probe compares among twins."""

    voters: int
    counts: dict[str, list[tuple[Feature, int]]]  # by feature: each value, and how many had it


class HostIdentity(TypedDict):
    """The other host names that lead to the machine that answered."""

    same_as: list[str]
    is_displaced: bool  # The name stood for another machine, which has therefore not been tested.


class Demand(TypedDict):
    probe: str | None
    check: str
    subject: Subject
    parameters: Json | None


class Hold(TypedDict):
    """What the gate has demanded of the node."""

    must_pass: str
    tracked: list[Demand]  # those for which the state had a failure, and so can tell whether it still stands


class Past(TypedDict):
    from_history: bool  # Otherwise it holds only what the node's journal, or the merged runs, told.
    moment: Moment  # the earliest at which the history can have taken this validation in
    runs: int
    last_run: str | None
    machine: Machine | None
    replaces: Machine | None  # another machine, which the name stood for
    identity: HostIdentity | None
    faults: list[Fault]  # open and ended
    hold: Hold | None
    swaps: list[Swap]
    replacements: list[Replacement]
    digests: dict[str, str]  # by run: the SHA-256 of its results.jsonl
    comparison: Comparison | None
    counts: dict[str, SavedCounts]  # by the probe and the counters' lifetime; only those that have changed
    recent: RecentValues
    twins: dict[str, FeatureVotes]  # by probe; only where they outnumber the run's own nodes
    waivers: list[Waiver]  # for earlier faults, where a play calls the modules itself and so has no plan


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


def fault_key(source: str, finding: Finding, probe: str | None, moves_with_part: bool) -> str:
    """`source` is the id of the record, or else of the validation. A finding that is read twice has one key."""
    return hashlib.sha256(encode([source, probe, moves_with_part, *topic_of(finding)])).hexdigest()[:24]


def topic_of(finding: Finding) -> tuple[object, ...]:
    """Equal for two findings that say the same of the same part, whatever they measured."""
    metrics = tuple(sorted({bar["metric"] for bar in finding.get("bars", ())}))
    return finding["check"], finding["status"], subject_label(finding["subject"]), metrics, finding.get("trait")


def record_id(record: Record, validation: str) -> str:
    return record["order"]["id"] if "order" in record else f"{validation}/{record['probe']}"


def bare_fault(host: str, finding: Finding, probe: str | None, parameters: Json | None) -> Fault:
    """For a fault of which no more is known. The other fields have the value that is hardest to clear."""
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


Traits = dict[str, Any]  # a node's `model`, and each of its versions and settings as text or None
Features = dict[str, dict[str, Feature]]  # by probe, what its twin rules compare


class Sample(NamedTuple):
    """One subject's value of one metric. It is saved as a list, so new fields go last and have a default."""

    host: str
    id: str | None
    lasting_id: str | None  # the same from run to run: a GPU's UUID, or else the host and the id
    model: str
    metric: str
    platform: str  # all else that must be equal for two values to be compared
    value: float
    kind: Kind = "gpu"
    method: str = ""  # the conditions that the test's options set
    sort: str = ""  # what must be equal of them for the part's own values to be compared at all

    @property
    def subject(self) -> Subject:
        return {"kind": self.kind, "id": self.id}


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


class Baseline(TypedDict):
    runs: list[str]
    samples: list[list[Any]]
    traits: dict[str, Traits]
    gpus: list[EarlierGpu]
    features: dict[str, Features]  # by host
    counts: dict[str, dict[str, BaselineCounts]]  # by host, and then by probe
    serials: dict[str, str | None]  # by UUID


def saved_samples(saved: list[list[Any]]) -> list[Sample]:
    return [Sample(*fields[: len(Sample._fields)]) for fields in saved]
