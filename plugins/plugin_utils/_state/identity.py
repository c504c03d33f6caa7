"""Which machine answered under a host's name, where other names lead to it too."""

from __future__ import annotations

from dataclasses import replace

from .._runs.past import HostIdentity, Machine, no_past
from .machines import gpu_slots, is_alias, is_proven_the_same
from .observation import Observation
from .state import Placement, State, host_names_of


def other_names(state: State, name: str, machine: Machine) -> list[str]:
    """The other hosts whose names, when last validated, led to this machine."""
    others = ((other, state.host(other)["machine"]) for other in host_names_of(state, machine) if other != name)
    return [other for other, known in others if known and is_alias(known, machine)]


def _first_placement(state: State, name: str, machine: Machine) -> Placement | None:
    parts = filter(None, map(state.parts.get, gpu_slots(machine)))
    current = (each for part in parts for each in part["placements"] if each["host"] == name and not each["departed"])
    return min(current, key=lambda each: each["arrived"][0], default=None)


def had_it_first(state: State, name: str, other: str, machine: Machine) -> bool:
    """Whether an earlier run found the machine under `name` than under `other`. It is then taken to be `name`'s."""
    own, others = _first_placement(state, name, machine), _first_placement(state, other, machine)
    if not own or not others:
        return bool(own)
    return own["run"] != others["run"] and own["arrived"][0] < others["arrived"][0]


def host_identity(state: State, name: str, seen: Machine | None, others: list[str]) -> HostIdentity | None:
    """`others` are the other names that lead to the machine that was seen."""
    known = state.host(name)["machine"]
    if not seen or not (others := [other for other in others if not had_it_first(state, name, other, seen)]):
        return None
    is_its_own = not (known and gpu_slots(known)) or is_proven_the_same(known, seen)
    if known and is_its_own and not is_alias(known, seen):
        return None  # It is the machine that it was, with GPUs that were moved to it.
    return {"same_as": others, "is_displaced": not is_its_own}


def with_identity(state: State, observation: Observation) -> Observation:
    """With the machine that its name stood for, and the other names of the one that answered.

    A past that the history gave is taken as it is, because the run knew its inventory and its waivers.
    """
    host, seen = observation.host, observation.seen_machine
    known, past = state.host(host.name)["machine"], host.past or no_past()
    if not past["from_history"]:
        others = other_names(state, host.name, seen) if seen else []
        identity = past["identity"] or host_identity(state, host.name, seen, others)
        if others and not known:
            known = state.host(others[0])["machine"]
        host = replace(host, past={**past, "identity": identity, "machine": known or past["machine"]})
    return replace(observation, host=host, known=known)


def attributed_to_other_host(state: State, observation: Observation) -> Observation:
    """What a displaced host's tests found is true of the other host's machine."""
    identity = observation.host.past and observation.host.past["identity"]
    assert identity
    name = identity["same_as"][0]
    host = replace(observation.host, name=name, past=None)
    return replace(observation, host=host, known=state.host(name)["machine"])
