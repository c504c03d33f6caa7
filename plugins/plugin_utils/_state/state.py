"""The fleet's state: machines and parts, their faults, their latest results, their trends and their peers.

The history is this state in a file. To merge runs, or to make a baseline, those runs are applied to an empty state. The
history stores the names of these fields and keys, so changing one needs a migration.
"""

from __future__ import annotations

from collections.abc import MutableMapping
from dataclasses import dataclass, field
from typing import TypedDict

from ...module_utils._core.event_order import Moment
from ...module_utils._core.finding import Status
from ...module_utils._core.subject import Subject
from .._runs.past import Fault, Hold, LateJob, Machine, Replacement
from .._runs.repairs import Repair
from .._runs.versions import Versions
from .cohorts import Cohorts
from .faults import is_a_failure, open_faults
from .host_status import HostStatus
from .machines import gpu_slots, identities_in
from .readings import Figures, SavedReadings, host_key
from .results import Records, Results

# How many ended faults, and how many replaced parts, a host keeps. Every run saves a copy, so the lists need a limit.
MAX_HOST_ENTRIES = 200


class HostState(TypedDict):
    """Which machine a host name leads to, and when the host was last validated."""

    machine: Machine | None
    runs: int
    last_run: str | None
    at: str  # the date of the last validation; empty if that date cannot be trusted
    began: Moment
    # When a load test was last attempted. The patrol takes the oldest first, so a node that can never be tested does
    # not always get picked.
    tried: str
    loaded: str  # when a load test last tested all the GPUs
    hold: Hold | None
    replacements: list[Replacement]
    digests: dict[str, str]  # by run id: the SHA-256 of each run that found or cleared one of the host's faults


class Placement(TypedDict):
    """One stay of a part in one slot. `arrived` and `departed` are each (`State.sequence`, date)."""

    host: str
    subject: Subject
    serial: str | None
    arrived: tuple[int, str]
    run: str  # the run that first saw the part in this slot
    departed: tuple[int, str] | None


class PartState(TypedDict):
    placements: list[Placement]
    # The names of the hosts that have had the part. After a rename, a machine's faults may be under any of these names.
    names: list[str]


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

    # True for the history, which learns the parts' usual values and remembers like parts' values. False for a merge of
    # runs, which reuses the comparisons that each run saved.
    is_a_history: bool = False
    counter: str | None = None  # the name under which `sequence` appears in a `Moment`; None in a merge
    sequence: int = 0  # how many observations have been applied
    # A saved run may carry sequence numbers from another history file, such as the one before a rebuild. This holds the
    # highest number seen from each such file.
    other_counters: Moment = field(default_factory=dict)
    hosts: MutableMapping[str, HostState] = field(default_factory=dict)
    statuses: MutableMapping[str, HostStatus] = field(default_factory=dict)  # by host; empty unless `is_a_history`
    parts: MutableMapping[str, PartState] = field(default_factory=dict)  # by the part's UUID or GUID
    faults: MutableMapping[str, list[Fault]] = field(default_factory=dict)  # by `owner_key`
    repairs: MutableMapping[str, list[Repair]] = field(default_factory=dict)  # by host, oldest first
    versions: MutableMapping[str, Versions] = field(default_factory=dict)  # by host
    late_jobs: MutableMapping[str, list[LateJob]] = field(default_factory=dict)  # by a GPU's UUID, oldest first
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
    """Store the host's name with each of its GPUs, so that the host's faults can be found after a rename."""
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


def open_failures(state: State, name: str, machine: Machine | None) -> list[Fault]:
    """Return the faults that make the host unfit and that no retest has cleared."""
    return list(filter(is_a_failure, open_faults(candidate_faults(state, name, machine), name, machine)))
