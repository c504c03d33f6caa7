"""The fleet's state: machines and parts, their faults, their latest results, their trends and their peers.

The history is this state in a file. A merge and a baseline fold the runs that they name into an empty one.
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

MAX_HOST_ENTRIES = (
    200  # of ended faults, and of replacements, for a host. Every run saves them, so they must not add up.
)


class HostState(TypedDict):
    """What a host name leads to, and when it was last validated."""

    machine: Machine | None
    runs: int
    last_run: str | None
    at: str  # empty if its date cannot be trusted
    began: Moment
    tried: str  # when a load was last attempted. A node that cannot be loaded must not take every turn of a patrol.
    loaded: str  # when one last tested all its GPUs
    hold: Hold | None
    replacements: list[Replacement]
    digests: dict[str, str]  # of the runs that found or cleared its faults


class Placement(TypedDict):
    """A time that a part has spent in one slot. The numbers are the state's sequence numbers."""

    host: str
    subject: Subject
    serial: str | None
    arrived: tuple[int, str]
    run: str  # the one that first found it there
    departed: tuple[int, str] | None


class PartState(TypedDict):
    placements: list[Placement]
    names: list[str]  # the hosts under whose names a fault of its machine may be kept


class Validation(TypedDict):
    """What outlives a run's folder."""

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
    """A value is changed by assigning it, so that a store can tell what to save."""

    is_a_history: bool = False  # Only a history learns trends and cohorts. A merge has each run's own comparisons.
    counter: str | None = None  # the name of its sequence number in a moment. A merge's has none.
    sequence: int = 0  # how many observations it has taken
    # How far other histories had counted in the runs that it has taken, such as the one that it was rebuilt from.
    other_counters: Moment = field(default_factory=dict)
    hosts: MutableMapping[str, HostState] = field(default_factory=dict)
    statuses: MutableMapping[str, HostStatus] = field(default_factory=dict)  # by host; only in a history
    parts: MutableMapping[str, PartState] = field(default_factory=dict)  # by identity
    faults: MutableMapping[str, list[Fault]] = field(default_factory=dict)  # by the part's identity, or by host_key
    results: MutableMapping[str, Results] = field(default_factory=dict)  # by host
    records: Records = field(default_factory=dict)
    readings: MutableMapping[str, SavedReadings] = field(default_factory=dict)
    cohorts: Cohorts = field(default_factory=dict)
    validations: MutableMapping[str, Validation] = field(default_factory=dict)  # by id
    # The ids of the faults, records and validations that it has had from their source, so that no copy counts again.
    applied_ids: MutableMapping[str, bool] = field(default_factory=dict)

    def moment(self, steps_ahead: float = 0) -> Moment:
        return {self.counter: self.sequence + steps_ahead} if self.counter else {}

    def next_moment(self) -> Moment:
        """For a run that begins now: after all that the state has taken, and before whatever it takes next.

        After 7 observations that is 7.5. If it has taken another history's run that began at 7.5, it is 7.75 there.
        """
        return self.moment(0.5) | {name: sequence + 0.75 for name, sequence in self.other_counters.items()}

    def host(self, name: str) -> HostState:
        return self.hosts.get(name) or new_host()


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
    return str(fault["part"]) if fault["moves_with_part"] else host_key(fault["host"])


def host_names_of(state: State, machine: Machine | None) -> list[str]:
    """The hosts in which any of its GPUs has been seen."""
    parts = filter(None, map(state.parts.get, gpu_slots(machine) if machine else ()))
    return list(dict.fromkeys(name for part in parts for name in part["names"]))


def candidate_faults(state: State, name: str, machine: Machine | None) -> list[Fault]:
    """All that are kept under the host's name, its machine's other names, and its parts."""
    owners = [host_key(each) for each in dict.fromkeys([name, *host_names_of(state, machine)])]
    if machine:
        owners += sorted(identities_in(machine))
    return [fault for owner in owners for fault in state.faults.get(owner) or ()]
