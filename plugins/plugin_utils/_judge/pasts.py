"""Gives each host of a run its past: what the state holds of it, and what its journal adds to that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from ...module_utils._core.units import utc_now
from ...module_utils._rules.controller_checks import IDENTITY
from .._runs.past import Fault, HostIdentity, Machine, Past, Swap, no_past
from .._runs.run import Host, Run
from .._state.apply import apply
from .._state.cohorts import remembered_samples, remembered_votes
from .._state.faults import is_a_failure, open_faults, subject_on_host
from .._state.identity import host_identity, other_names
from .._state.lifecycle import mark_withdrawn
from .._state.machines import gpu_slots, is_same_machine, seen_machine, swaps_between, with_unseen_parts
from .._state.readings import Readings
from .._state.samples import Samples
from .._state.state import State, candidate_faults
from .fleet import observation_of
from .observations import fold, journal_observations, observations_of
from .verdict import judge_host, with_waiver


def faults_of(state: State, name: str, machine: Machine | None) -> list[Fault]:
    """All that were found under the host's name, and those of its machine and its parts that were found elsewhere."""
    near = candidate_faults(state, name, machine)
    return [fault for fault in near if fault["host"] == name or subject_on_host(fault, name, machine)]


class _Names:
    """Which host names lead to one machine, by this run and by the state."""

    def __init__(self, state: State, run: Run, inventory: Collection[str]) -> None:
        self._state, self._inventory = state, frozenset(inventory)
        self.seen_machine = {name: seen_machine(host) for name, host in run.hosts.items()}
        self._by_gpu: dict[str, list[str]] = defaultdict(list)
        for name, machine in self.seen_machine.items():
            for uuid in gpu_slots(machine) if machine else {}:
                self._by_gpu[uuid].append(name)

    def _still_leads_there(self, other: str) -> bool:
        """Not if it has left the inventory, or this run has found other GPUs under it."""
        seen = self.seen_machine.get(other)
        return (not self._inventory or other in self._inventory) and not (seen and gpu_slots(seen))

    def identity_of(self, host: Host) -> HostIdentity | None:
        name, seen, state = host.name, self.seen_machine[host.name], self._state
        if not seen or "waived" in with_waiver(IDENTITY.warn(""), host.plan["waivers"], [], utc_now()[:10]):
            return None
        known = state.host(name)["machine"]
        # A name does not leave an unfit machine behind unnoticed, even where the other host has moved too.
        own_machine_is_unfit = any(map(is_a_failure, open_faults(candidate_faults(state, name, known), name, known)))
        in_this_run = (other for uuid in gpu_slots(seen) for other in self._by_gpu[uuid] if other != name)
        earlier = other_names(state, name, seen)
        identity = host_identity(
            state, name, seen, list(dict.fromkeys([*in_this_run, *filter(self._still_leads_there, earlier)]))
        )
        if not identity and own_machine_is_unfit:
            identity = host_identity(state, name, seen, earlier)
            return identity if identity and identity["is_displaced"] else None
        return identity


def _known_machine(state: State, name: str, seen: Machine | None) -> tuple[str, Machine | None]:
    """What the state knows of the machine that answered, and under which name. None if it is new."""
    known = state.host(name)["machine"]
    if not seen:
        return name, known
    others = other_names(state, name, seen)
    if known and is_same_machine(known, seen):
        return name, known
    return (others[0], state.host(others[0])["machine"]) if others else (name, None)


def _swaps(state: State, earlier: Machine, seen: Machine, host: Host) -> list[Swap]:
    swaps = list(swaps_between(earlier, seen, host))
    for swap in swaps:
        part = state.parts.get(swap["now"])
        swap["came_from"] = part["placements"][-1]["host"] if part and part["placements"] else None
    return swaps


def _past(state: State, run: Run, host: Host, samples: Samples, names: _Names) -> Past:
    own, identity = state.host(host.name), names.identity_of(host)
    seen = None if identity and identity["is_displaced"] else names.seen_machine[host.name]
    known_as, earlier = _known_machine(state, host.name, seen)
    is_new, machine = bool(own["machine"] and not earlier), with_unseen_parts(seen, earlier, host)
    past: Past = {
        **no_past(),
        "runs": 0 if is_new else state.host(known_as)["runs"],
        "last_run": None if is_new else state.host(known_as)["last_run"],
        "machine": earlier,
        "replaces": own["machine"] if is_new else None,
        "identity": identity,
        "faults": faults_of(state, host.name, machine),
        "hold": own["hold"],
        "swaps": _swaps(state, earlier, seen, host) if earlier and seen else [],
        "replacements": own["replacements"],
        "digests": own["digests"],
        "waivers": host.past["waivers"] if host.past else [],
    }
    if any(fault["unconfirmed"] for fault in past["faults"]):
        past["faults"] = mark_withdrawn(past["faults"], observation_of(run, host, judge_host(host, [], ""), {}))
    if state.is_a_history:
        readings = Readings(state.readings, host, machine, is_new)
        past |= {"from_history": True, "moment": state.moment(1), "comparison": readings.trends.compare(samples)}
        past |= {"counts": readings.changed_counts(), "recent": readings.recent()}
    return past


def attach_pasts(state: State, run: Run, measured: dict[str, Samples], inventory: Collection[str] = ()) -> None:
    """Sets the run's peers, and the past of each host that has no verdict yet.

    It applies the nodes' journals, so the caller must not save the state afterwards.
    """
    hosts, sequence = [host for host in run.hosts.values() if not host.verdict], state.sequence
    fold(state, observations_of(run, None))
    for host in hosts:
        for told in journal_observations(state, host):
            apply(state, told)
    state.sequence = sequence
    at, names = min(map(run.began, hosts), default=None) or utc_now(), _Names(state, run, inventory)
    votes = remembered_votes(state.cohorts, run.hosts, at)
    for host in hosts:
        host.past = {**_past(state, run, host, measured[host.name], names), "twins": votes.get(host.name, {})}
    run.peers = remembered_samples(state.cohorts, measured, at)


def attach_standing_failures(state: State, run: Run) -> None:
    """For a saved run that was judged without the history: the failures that stood before it, and still do."""
    for host in run.hosts.values():
        past = host.past or no_past()
        if past["from_history"]:
            continue
        machine = seen_machine(host) or state.host(host.name)["machine"]
        failures = list(
            filter(is_a_failure, open_faults(candidate_faults(state, host.name, machine), host.name, machine))
        )
        if not failures:
            continue
        observation, known = (
            observation_of(run, host, judge_host(host, [], ""), {}),
            {each["key"] for each in past["faults"]},
        )
        for fault in failures:
            stood_before = observation.began_after(fault["last_found"], fault["at"]) and fault["run"] != observation.run
            if stood_before and fault["key"] not in known:
                host.past = past = {**past, "faults": [*past["faults"], fault]}


def hosts_left_out(state: State, hosts: Collection[str], inventory: Collection[str]) -> list[str]:
    """The other hosts that the state knows. One that a given inventory lacks is not of the fleet."""
    known = set(state.hosts)
    return sorted((known.intersection(inventory) if inventory else known).difference(hosts))
