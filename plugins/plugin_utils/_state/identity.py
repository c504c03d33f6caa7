"""Detects that several host names lead to one machine, and decides which host the machine belongs to.

A second name may be a harmless alias. But if that name used to lead to another machine, that machine went untested.
"""

from __future__ import annotations

from dataclasses import replace

from .._runs.past import HostIdentity, Machine, no_past
from .machines import gpu_slots, is_alias, is_proven_the_same
from .observation import Observation
from .state import Placement, State, host_names_of


def other_names(state: State, name: str, machine: Machine) -> list[str]:
    """Return the other hosts whose names led to this machine when they were last validated."""
    others = ((other, state.host(other)["machine"]) for other in host_names_of(state, machine) if other != name)
    return [other for other, other_machine in others if other_machine and is_alias(other_machine, machine)]


def _first_placement(state: State, name: str, machine: Machine) -> Placement | None:
    """Among the machine's GPUs that the state places in this host, return the stay in a slot that began first."""
    placements = (placement for uuid in gpu_slots(machine) for placement in state.part(uuid)["placements"])
    current = (placement for placement in placements if placement["host"] == name and not placement["departed"])
    return min(current, key=lambda placement: placement["arrived"][0], default=None)


def _had_machine_first(state: State, name: str, other: str, machine: Machine) -> bool:
    """Return whether the machine was seen under `name` in an earlier run than under `other`."""
    in_host, in_other = _first_placement(state, name, machine), _first_placement(state, other, machine)
    if not in_host or not in_other:
        return bool(in_host)
    return in_host["run"] != in_other["run"] and in_host["arrived"][0] < in_other["arrived"][0]


def host_identity(state: State, name: str, seen: Machine | None, others: list[str]) -> HostIdentity | None:
    """Return the other hosts that own the machine that answered to `name`, or None if it is this host's own."""
    if not seen:
        return None
    owners = [other for other in others if not _had_machine_first(state, name, other, seen)]
    if not owners:
        return None
    known = state.host(name)["machine"]
    had_another_machine = bool(known and gpu_slots(known) and not is_proven_the_same(known, seen))
    if known and not had_another_machine and not is_alias(known, seen):
        return None  # The host still has its own machine, and the other host's GPUs were moved into it.
    return {"same_as": owners, "is_displaced": had_another_machine}


def with_identity(state: State, observation: Observation) -> Observation:
    """Note in the observation which machine the host's name led to before, and the answering machine's other names.

    If the history filled in `Host.past`, that is left as it is: the run made it with the inventory and the waivers at
    hand, and they are not known here.
    """
    host, seen = observation.host, observation.seen_machine
    known, past = state.host(host.name)["machine"], host.past or no_past()
    if not past["from_history"]:
        others = other_names(state, host.name, seen) if seen else []
        identity = past["identity"] or host_identity(state, host.name, seen, others)
        if others and not known:
            known = state.host(others[0])["machine"]
        host = replace(host, past={**past, "identity": identity, "machine": known or past["machine"]})
    return replace(observation, host=host, known_machine=known)


def attributed_to_other_host(state: State, observation: Observation) -> Observation:
    """The host's name led to another host's machine. Return the observation under that other host's name."""
    identity = observation.host.past["identity"] if observation.host.past else None
    assert identity
    name = identity["same_as"][0]
    host = replace(observation.host, name=name, past=None)
    return replace(observation, host=host, known_machine=state.host(name)["machine"])
