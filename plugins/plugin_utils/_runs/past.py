"""What earlier runs knew of a host. It is saved in the later run, which can therefore be judged again without them."""

from __future__ import annotations

from typing import Any, Literal, TypedDict

from ...module_utils._core.comparison import Feature
from ...module_utils._core.finding import Finding
from ...module_utils._core.record import Record
from ...module_utils._core.status import Status
from ...module_utils._core.subject import Subject
from ...module_utils._core.untyped import Json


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
    former: list[str]  # the last GPUs that it had and has no more, by UUID


# binding: a fail under load, which stands everywhere. The others stand only where runs are merged.
# passing: an error, a drill or a passive probe's fail, which the next run would show again if it held.
# gap: a probe that never got to test.
Weight = Literal["binding", "passing", "gap"]


class Failure(TypedDict):
    """An unfit finding, with all that decides whether a later run clears it."""

    run: str
    at: str
    since: str  # when it was first found, in this run or an earlier one
    seen: str  # when it was last found. Only a run that began after that can clear it.
    host: str
    machine: Machine | None
    gpu_count: int | None
    finding: Finding
    probe: str
    parameters: Json | None  # None: any will do
    weight: Weight
    part: str | None  # the identity of the part that failed
    follows: bool  # It goes where the part goes. A second failure stays with the slot, for whatever is put there.
    log_read: bool
    check_skipped: bool
    shared: bool
    beside: list[str]  # the GPUs that were under load
    loaded: int  # how many they were, which is all that the gate's reason keeps. 0: unknown
    record: Record | None  # only for a probe that needs it to judge a retest


class Episode(TypedDict):
    """A failure, cleared or not, as far as it counts towards a repeat."""

    check: str
    host: str
    subject: Subject
    part: str | None
    follows: bool
    since: str
    until: str | None


class Swap(TypedDict):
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


class Count(TypedDict):
    at: str
    counts: dict[str, int]


# By subject and metric: the values as one text, the oldest first. JSON takes several times as long over numbers.
Recent = dict[str, dict[str, str]]


class Sight(TypedDict):
    """What one run saw in a slot. For the node itself, the serial number is the chassis's."""

    run: str
    at: str
    identity: str | None
    serial: str | None


# passed: the same part passed. warns: it now only warns. replaced: another part, or another machine, is in its place.
# moved: the GPU is in another slot of the same node.
# removed: the GPU is gone, and the new count was stated. relaxed: it passes only under other thresholds.
Outcome = Literal["passed", "warns", "replaced", "moved", "removed", "relaxed"]


class Ending(Sight):
    outcome: Outcome
    thresholds: list[str]  # for "relaxed": those of its check that were changed


class Terms(TypedDict):
    """What a fault was found under, and so what it takes to call it repaired."""

    failures: list[Failure]
    machine: Machine | None
    thresholds: Json
    model_thresholds: dict[str, Json]
    needs_others: bool  # It took other nodes or runs to find it, so one record cannot show it again.
    features: Json | None  # what the node had then, if it was found by comparing that with its twins'


class Fault(TypedDict):
    """An unfit finding, from the run that first had it to the one that cleared it."""

    finding: Finding
    found: Sight
    terms: Terms | None  # while it is open
    ending: Ending | None


class Replacement(TypedDict):
    subject: Subject
    before: str | None  # the serial number, or else the identity
    now: str | None
    run: str
    at: str


class Logbook(TypedDict):
    """What failed and what was replaced on a host. It is only told, and bears on no verdict."""

    faults: list[Fault]
    replacements: list[Replacement]
    digests: dict[str, str]  # by run: the SHA-256 of its results.jsonl


class Votes(TypedDict):
    """What like nodes that are not in the run had, of the features that a probe compares among twins."""

    voters: int
    counts: dict[str, list[tuple[Feature, int]]]  # by feature: each value, and how many had it


class _Additions(TypedDict, total=False):
    """Runs that were saved without these stay readable."""

    merged_machine: Machine  # in a merge: with the GPUs that only an earlier run saw. No rule reads it.
    logbook: Logbook
    twins: dict[str, Votes]  # by probe; only where they outnumber the run's own nodes
    fleet_size: int  # the inventory's hosts that the history knew, with those of this run


class Past(_Additions):
    runs: int
    last_run: str | None
    machine: Machine | None
    replaces: Machine | None  # another machine, which the name stood for
    failures: list[Failure]
    episodes: list[Episode]
    swaps: list[Swap]
    comparison: Comparison | None
    counts: dict[str, Count]  # by the probe and the counters' lifetime; only those that have changed
    recent: Recent


def no_past() -> Past:
    return {
        "runs": 0,
        "last_run": None,
        "machine": None,
        "replaces": None,
        "failures": [],
        "episodes": [],
        "swaps": [],
        "comparison": None,
        "counts": {},
        "recent": {},
    }
