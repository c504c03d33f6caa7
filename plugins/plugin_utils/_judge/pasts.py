"""Gives each host of a run its *past*: its earlier faults, parts and values, from the history and its node's journal.

This happens before the fleet is judged. The past is saved in the run, so the judging rules never read the history.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from ...module_utils._core.units import utc_now
from ...module_utils._rules.controller_checks import IDENTITY
from .._runs.past import Fault, HostIdentity, Machine, Past, Swap, no_past
from .._runs.run import Host, Run
from .._runs.versions import Versions
from .._state.apply import apply
from .._state.cohorts import remembered_samples, remembered_votes
from .._state.faults import subject_on_host
from .._state.identity import host_identity, other_names
from .._state.lifecycle import mark_withdrawn
from .._state.machines import gpu_slots, is_same_machine, seen_machine, swaps_between, with_unseen_parts
from .._state.observation import Observation
from .._state.readings import Readings
from .._state.samples import Samples
from .._state.state import State, candidate_faults, open_failures
from .._state.traits import versions_of
from .._state.versions import changes_between, with_rates, with_versions_seen
from .fleet import observation_of
from .observations import apply_all, journal_observations, replaced_observations
from .rack_pasts import rack_pasts
from .verdict import judge_host, with_waiver


def attach_pasts(state: State, run: Run, measured: dict[str, Samples], inventory: Collection[str] = ()) -> None:
    """Set the past of each host that has no verdict yet, and add the history's values of like parts to the run.

    This adds the nodes' journal entries to `state` ahead of time, so the caller must not save `state` afterwards.
    """
    hosts, sequence = [host for host in run.hosts.values() if not host.verdict], state.sequence
    _apply_earlier_validations(state, run)
    for host in hosts:
        for entry in journal_observations(state, host):
            apply(state, entry)
    state.sequence = sequence
    at = min(map(run.began, hosts), default=None) or utc_now()
    aliases = _Aliases(state, run, inventory)
    votes = remembered_votes(state.cohorts, run.hosts, at)
    racks = rack_pasts(state, run, inventory, at)
    for host in hosts:
        host.past = {**_past_of(state, run, host, measured[host.name], aliases), "twins": votes.get(host.name, {})}
        if host.name in racks:
            host.past["rack"] = racks[host.name]
    run.peers = remembered_samples(state.cohorts, measured, at)


def _apply_earlier_validations(state: State, run: Run) -> None:
    """Apply this run's earlier validations of its hosts, but do not count this run among the hosts' earlier runs."""
    before = {host.name: state.host(host.name) for host in run.replaced}
    apply_all(state, replaced_observations(run))
    for name, earlier in before.items():
        state.hosts[name] = {**state.host(name), "runs": earlier["runs"], "last_run": earlier["last_run"]}


def attach_standing_failures(state: State, run: Run) -> None:
    """Add to a saved run that was judged without the history the older failures that are still uncleared."""
    for host in run.hosts.values():
        past = host.past or no_past()
        if past["from_history"]:
            continue
        failures = _open_failures(state, host.name, seen_machine(host) or state.host(host.name)["machine"])
        if not failures:
            continue
        observation = _uncompared_observation(run, host)
        known_keys = {fault["key"] for fault in past["faults"]}
        for fault in failures:
            was_open_before = observation.began_after(fault["last_found"], fault["at"])
            if was_open_before and fault["run"] != observation.run and fault["key"] not in known_keys:
                host.past = past = {**past, "faults": [*past["faults"], fault]}


def faults_of(state: State, name: str, machine: Machine | None) -> list[Fault]:
    """Return the faults found under the host's name, and those of its machine or parts found under other names."""
    candidates = candidate_faults(state, name, machine)
    return [fault for fault in candidates if fault["host"] == name or subject_on_host(fault, name, machine)]


def hosts_left_out(state: State, hosts: Collection[str], inventory: Collection[str]) -> list[str]:
    """Return the hosts that the history knows, but that are not among this run's `hosts`.

    If an inventory is given, a host that has been removed from it is not returned.
    """
    known = set(state.hosts)
    return sorted((known.intersection(inventory) if inventory else known).difference(hosts))


def _open_failures(state: State, name: str, machine: Machine | None) -> list[Fault]:
    return open_failures(state, name, machine)


def _uncompared_observation(run: Run, host: Host) -> Observation:
    """Return the host's observation as it is before any comparison with other hosts or with its past."""
    return observation_of(run, host, judge_host(host, [], ""), {})


class _Aliases:
    """Finds the host names that lead to one machine, from what this run saw and what the state remembers."""

    def __init__(self, state: State, run: Run, inventory: Collection[str]) -> None:
        self._state, self._inventory = state, frozenset(inventory)
        self.machines = {name: seen_machine(host) for name, host in run.hosts.items()}
        self._hosts_by_gpu: dict[str, list[str]] = defaultdict(list)
        for name, machine in self.machines.items():
            for uuid in gpu_slots(machine):
                self._hosts_by_gpu[uuid].append(name)

    def identity_of(self, host: Host) -> HostIdentity | None:
        """Return the other host names that lead to the machine that answered for `host`.

        Return None if there are none, or if the user has waived the identity check.
        """
        name, seen, state = host.name, self.machines[host.name], self._state
        if not seen or "waived" in with_waiver(IDENTITY.warn(""), host.plan["waivers"], [], utc_now()[:10]):
            return None
        in_this_run = [other for uuid in gpu_slots(seen) for other in self._hosts_by_gpu[uuid] if other != name]
        in_the_state = other_names(state, name, seen)
        others = list(dict.fromkeys([*in_this_run, *filter(self._may_be_unchanged, in_the_state)]))
        if identity := host_identity(state, name, seen, others):
            return identity
        # If this host's own machine has uncleared failures, also count names that no longer lead to the machine that
        # answered. Otherwise pointing this host's name at another host's old machine would hide those failures.
        if _open_failures(state, name, state.host(name)["machine"]):
            identity = host_identity(state, name, seen, in_the_state)
            if identity and identity["is_displaced"]:
                return identity
        return None

    def _may_be_unchanged(self, other: str) -> bool:
        """Return whether the name `other` may still lead to the machine that the history remembers for it.

        It does not count if it has left the inventory, or if this run has seen which GPUs it has now.
        """
        is_in_inventory = not self._inventory or other in self._inventory
        return is_in_inventory and not gpu_slots(self.machines.get(other))


def _past_of(state: State, run: Run, host: Host, samples: Samples, aliases: _Aliases) -> Past:
    stored, identity = state.host(host.name), aliases.identity_of(host)
    seen = None if identity and identity["is_displaced"] else aliases.machines[host.name]
    known_as, earlier = _known_machine(state, host.name, seen)
    is_new_machine = bool(stored["machine"] and not earlier)
    machine = with_unseen_parts(seen, earlier, host)
    past: Past = {
        **no_past(),
        "runs": 0 if is_new_machine else state.host(known_as)["runs"],
        "last_run": None if is_new_machine else state.host(known_as)["last_run"],
        "machine": earlier,
        "replaces": stored["machine"] if is_new_machine else None,
        "identity": identity,
        "faults": faults_of(state, host.name, machine),
        "hold": stored["hold"],
        "swaps": _swaps_with_origins(state, earlier, seen, host) if earlier and seen else [],
        "replacements": stored["replacements"],
        "digests": stored["digests"],
        "waivers": host.past["waivers"] if host.past else [],
    }
    if repairs := state.repairs.get(host.name):
        past["repairs"] = repairs
    if late_jobs := {uuid: jobs for uuid in gpu_slots(machine) if (jobs := state.late_jobs.get(uuid))}:
        past["late_jobs"] = late_jobs
    if any(fault["unconfirmed"] for fault in past["faults"]):
        past["faults"] = mark_withdrawn(past["faults"], _uncompared_observation(run, host))
    versions = None if is_new_machine else state.versions.get(known_as)
    if versions and seen:
        versions = _with_new_upgrade(versions, run, host)
    if state.is_a_history:
        readings = Readings(state.readings, host, machine, is_new_machine)
        comparison = readings.trends.compare(samples, versions["upgrades"] if versions and seen else [])
        past |= {"from_history": True, "moment": state.moment(1), "comparison": comparison}
        past |= {"counts": readings.changed_counts(), "recent": readings.recent()}
    if versions and versions["upgrades"]:
        past["versions"] = with_rates(versions, past["comparison"], run.probed_by(host))
    return past


def _with_new_upgrade(versions: Versions, run: Run, host: Host) -> Versions:
    if any(changes_between(versions["known"], versions_of(host.info, host.own_records))):
        return with_versions_seen(versions, _uncompared_observation(run, host))
    return versions


def _known_machine(state: State, name: str, seen: Machine | None) -> tuple[str, Machine | None]:
    """Look up the machine that answered. Return its host name in the state, and its stored data (None if new)."""
    known = state.host(name)["machine"]
    if not seen or (known and is_same_machine(known, seen)):
        return name, known
    if others := other_names(state, name, seen):
        return others[0], state.host(others[0])["machine"]
    return name, None


def _swaps_with_origins(state: State, earlier: Machine, seen: Machine, host: Host) -> list[Swap]:
    swaps = list(swaps_between(earlier, seen, host))
    for swap in swaps:
        if placements := state.part(swap["now"])["placements"]:
            swap["came_from"] = placements[-1]["host"]
    return swaps
