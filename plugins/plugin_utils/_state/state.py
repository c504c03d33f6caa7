"""The fleet's state: machines and parts, their faults, their latest results, their trends and their peers.

The history is this state in a file. A merge and a baseline apply the runs that they name to an empty state.
The history stores the names of these fields and keys, so changing one needs a migration.
"""

from __future__ import annotations

from collections.abc import MutableMapping
from dataclasses import dataclass, field
from typing import TypedDict

from ...module_utils._core.event_order import Moment
from ...module_utils._core.finding import Status
from ...module_utils._core.subject import Subject
from .._runs.past import Fault, Hold, Machine, Replacement
from .cohorts import Cohorts
from .host_status import HostStatus
from .machines import gpu_slots, identities_in
from .readings import Figures, SavedReadings, host_key
from .results import Records, Results

# How many ended faults, and how many replacements, a host keeps. Every run saves a copy, so the lists must be bounded.
MAX_HOST_ENTRIES = 200


class HostState(TypedDict):
    """Which machine a host name leads to, and when the host was last validated."""

    machine: Machine | None
    runs: int
    last_run: str | None
    at: str  # the date of the last validation; empty if that date cannot be trusted
    began: Moment
    tried: str  # when a load test was last attempted; it keeps the patrol from always picking an unloadable node
    loaded: str  # when a load test last tested all the GPUs
    hold: Hold | None
    replacements: list[Replacement]
    digests: dict[str, str]  # by run id: the SHA-256 of each run that found or cleared one of the host's faults


class Placement(TypedDict):
    """A period that a part has spent in one slot. Each end is the state's sequence number and the date."""

    host: str
    subject: Subject
    serial: str | None
    arrived: tuple[int, str]
    run: str  # the run that first saw the part in this slot
    departed: tuple[int, str] | None


class PartState(TypedDict):
    placements: list[Placement]
    names: list[str]  # the hosts that have had the part. Faults of its machine may be stored under any of these names.


class Validation(TypedDict):
    """The summary of a validation, which the history keeps even after the run's folder is pruned."""

    host: str
    sequence: int
    run: str
    at: str
    status: Status
    message: str
    statuses: dict[str, Status]  # by the part's label
    figures: Figures


@dataclass
class State:
    """The fleet's state. Never change a mapping's value in place: the history saves only values that were assigned."""

    is_a_history: bool = False  # Only a history learns trends and cohorts. A merge reuses each run's own comparisons.
    counter: str | None = None  # the name under which `sequence` appears in a `Moment`; None in a merge
    sequence: int = 0  # how many observations have been applied
    # Saved runs may have been ordered by another history, such as the file before a rebuild. This holds the highest
    # sequence number seen of each such history.
    other_counters: Moment = field(default_factory=dict)
    hosts: MutableMapping[str, HostState] = field(default_factory=dict)
    statuses: MutableMapping[str, HostStatus] = field(default_factory=dict)  # by host; only in a history
    parts: MutableMapping[str, PartState] = field(default_factory=dict)  # by the part's UUID or GUID
    faults: MutableMapping[str, list[Fault]] = field(default_factory=dict)  # by `owner_key`
    results: MutableMapping[str, Results] = field(default_factory=dict)  # by host
    records: Records = field(default_factory=dict)  # the records to which `results` refers
    readings: MutableMapping[str, SavedReadings] = field(default_factory=dict)  # by a GPU's UUID, or by `host_key`
    cohorts: Cohorts = field(default_factory=dict)
    validations: MutableMapping[str, Validation] = field(default_factory=dict)  # by id
    # A set of the ids of faults, records and validations that were applied, so that a copy of one is not applied again.
    applied_ids: MutableMapping[str, bool] = field(default_factory=dict)

    def moment(self, steps_ahead: float = 0) -> Moment:
        """Return the state's sequence number as a `Moment`."""
        return {self.counter: self.sequence + steps_ahead} if self.counter else {}

    def next_moment(self) -> Moment:
        """Return the moment for a run that begins now: after every applied observation, and before the next.

        After 7 observations that is 7.5. If a saved run began at 7.5 on another history's counter, the new run gets
        7.75 on that counter, so that the new run sorts after the saved run by either counter.
        """
        return self.moment(0.5) | {counter: sequence + 0.75 for counter, sequence in self.other_counters.items()}

    def host(self, name: str) -> HostState:
        return self.hosts.get(name) or new_host()

    def part(self, identity: str) -> PartState:
        return self.parts.get(identity) or PartState(placements=[], names=[])


def new_host() -> HostState:
    return {
        "machine": None,
        "runs": 0,
        "last_run": None,
        "at": "",
        "began": {},
        "tried": "",
        "loaded": "",
        "hold": None,
        "replacements": [],
        "digests": {},
    }


def owner_key(fault: Fault) -> str:
    """Return the key under which `State.faults` stores the fault: its part's identity, or its host's key."""
    return str(fault["part"]) if fault["moves_with_part"] else host_key(fault["host"])


def link_gpus_to_host(state: State, machine: Machine, name: str) -> None:
    """Note the host's name on each of its GPUs, so that its faults are still found if the machine is renamed."""
    for uuid in gpu_slots(machine):
        part = state.part(uuid)
        if name not in part["names"]:
            state.parts[uuid] = {**part, "names": [*part["names"], name]}


def host_names_of(state: State, machine: Machine | None) -> list[str]:
    """Return the names of the hosts in which any of the machine's GPUs has been seen."""
    return list(dict.fromkeys(name for uuid in gpu_slots(machine) for name in state.part(uuid)["names"]))


def candidate_faults(state: State, name: str, machine: Machine | None) -> list[Fault]:
    """Return every fault that might apply to the host: those stored under its name, its other names and its parts."""
    names = dict.fromkeys([name, *host_names_of(state, machine)])
    owners = [*map(host_key, names), *sorted(identities_in(machine))]
    return [fault for owner in owners for fault in state.faults.get(owner) or ()]
