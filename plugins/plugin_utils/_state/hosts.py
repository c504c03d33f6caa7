"""Updates a host's state after a validation: its machine, its parts' slots, the gate's hold and its last load test."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._core.subject import NODE, Subject, subject_label
from .._runs.past import Demand, Fault, Hold, Machine, Replacement
from .cohorts import join_cohorts
from .faults import is_a_warning, open_failures_here
from .lifecycle import faults_after
from .machines import identities_in, is_same_machine, parts_of, swaps_between
from .observation import Observation
from .readings import Figures, Readings, host_key
from .state import MAX_HOST_ENTRIES, HostState, Placement, State, Validation


def update_host(state: State, observation: Observation, previous: HostState, figures: Figures) -> None:
    """Update the host's state from its latest judged validation."""
    host, machine = observation.host, _machine_with_statuses(observation)
    earlier = observation.earlier_machine
    is_new_machine = bool(previous["machine"] and machine and not (earlier and is_same_machine(earlier, machine)))
    if not observation.wrong_machine_answered:
        if state.is_a_history:
            versions = state.versions.get(host.name)
            upgrades = versions["upgrades"] if versions else []
            Readings(state.readings, host, machine, is_new_machine).learn(observation, figures, upgrades)
            join_cohorts(state.cohorts, host, observation.samples, observation.at)
        _update_placements(state, observation, previous["machine"])
    # A run may validate a host several times, as a repair does.
    runs = previous["runs"] if previous["last_run"] == observation.run else previous["runs"] + 1
    state.hosts[host.name] = {
        **_with_last_load(previous, observation),
        "machine": machine,
        "runs": 1 if is_new_machine else runs,
        "last_run": observation.run,
        "at": observation.trusted_date,
        "began": observation.began,
        "hold": hold_after(observation, None if is_new_machine else previous["hold"]),
        "replacements": replacements_after(observation, previous["replacements"]),
    }


def _machine_with_statuses(observation: Observation) -> Machine | None:
    """Return the host's machine, with each GPU's status from the verdict."""
    machine = observation.machine
    if not machine or observation.wrong_machine_answered:
        return machine
    statuses = {gpu["pci_address"]: gpu["status"] for gpu in observation.verdict["gpus"]}
    return {
        **machine,
        "parts": [{**part, "status": statuses.get(part["subject"]["id"], part["status"])} for part in machine["parts"]],
    }


def _slots_and_serials(machine: Machine | None) -> dict[str, tuple[Subject, str | None]]:
    return {part["identity"]: (part["subject"], part["serial"]) for part in parts_of(machine) if part["identity"]}


def _update_placements(state: State, observation: Observation, old_machine: Machine | None) -> None:
    """Note which parts have left their slots and which have arrived. A placement is one part's stay in one slot."""
    name, now = observation.host.name, (state.sequence, observation.at)
    before, after = _slots_and_serials(old_machine), _slots_and_serials(observation.machine)
    for identity in dict.fromkeys([*before, *after]):
        if before.get(identity) == after.get(identity):
            continue
        part = state.part(identity)
        placements: list[Placement] = [
            {**placement, "departed": now} if placement["host"] == name and not placement["departed"] else placement
            for placement in part["placements"]
        ]
        if identity in after:
            subject, serial = after[identity]
            placements.append(
                Placement(host=name, subject=subject, serial=serial, arrived=now, run=observation.run, departed=None)
            )
        state.parts[identity] = {"placements": placements, "names": list(dict.fromkeys([*part["names"], name]))}


def _with_last_load(previous: HostState, observation: Observation) -> HostState:
    """Update when a load test was last attempted and last completed. The patrol chooses its nodes by these dates."""
    if not observation.tried_a_load:
        return previous
    loaded = observation.at if observation.completed_a_load else previous["loaded"]
    return {**previous, "tried": observation.at, "loaded": loaded}


def hold_after(observation: Observation, hold: Hold | None) -> Hold | None:
    """Return the retests that the host must pass before the gate releases it. `hold` has the earlier demands."""
    gate = observation.host.gate
    if not gate or gate["trouble"]:
        return hold
    if gate["admitted"]:
        return None
    if gate["must_pass"] and not (hold and hold["must_pass"] == gate["must_pass"]):
        failures = open_failures_here(faults_after(observation), observation)
        return {"must_pass": gate["must_pass"], "tracked": [_demand_for(failure) for failure in failures]}
    return hold


def _demand_for(failure: Fault) -> Demand:
    check, subject = failure["finding"]["check"], failure["finding"]["subject"]
    return Demand(probe=failure["probe"], check=check, subject=subject, parameters=failure["parameters"])


def replacements_after(observation: Observation, known: list[Replacement]) -> list[Replacement]:
    """Return the host's replaced parts, once each: from `known`, from `Host.past`, and from this validation."""
    saved = observation.host.past["replacements"] if observation.host.past else []
    unique: dict[object, Replacement] = {}
    for replacement in (*known, *saved, *_new_replacements(observation)):
        unique.setdefault((replacement["subject"]["id"], replacement["before"], replacement["now"]), replacement)
    return list(unique.values())[-MAX_HOST_ENTRIES:]


def _new_replacements(observation: Observation) -> Iterator[Replacement]:
    past, run, at = observation.host.past, observation.run, observation.at
    earlier = past["replaces"] if past and past["replaces"] else observation.earlier_machine
    now = observation.seen_machine
    if not (earlier and now) or observation.wrong_machine_answered:
        return
    if earlier["serial"] and now["serial"] and earlier["serial"] != now["serial"]:
        yield Replacement(subject=NODE, before=earlier["serial"], now=now["serial"], run=run, at=at)
    elif not is_same_machine(earlier, now):
        yield Replacement(subject=NODE, before=None, now=None, run=run, at=at)
    for swap in swaps_between(earlier, now, observation.host):
        if swap["before"] in identities_in(now):  # The part only moved to another slot.
            continue
        old, new = swap["before_serial"], swap["now_serial"]
        if not (old and new) or old == new:
            old, new = swap["before"], swap["now"]
        yield Replacement(subject=swap["subject"], before=old, now=new, run=run, at=at)


def update_digests(state: State, observation: Observation) -> None:
    """Keep the SHA-256 of each run that found or ended one of the host's failures, or saw a part replaced.

    The acceptance record (the report for signing off hardware) cites these, even after the run's folder is deleted.
    """
    name, past = observation.host.name, observation.host.past
    host = state.host(name)
    faults = [fault for fault in state.faults.get(host_key(name)) or () if not is_a_warning(fault)]
    cited_runs = {fault["first"]["run"] for fault in faults}
    cited_runs |= {fault["ending"]["run"] for fault in faults if fault["ending"]}
    cited_runs |= {replacement["run"] for replacement in host["replacements"]}
    digests = (past["digests"] if past else {}) | host["digests"]
    if not observation.run_was_killed:  # A run with no "end" event may still be going, so its SHA-256 may change.
        digests |= {origin["id"]: origin["sha256"] for origin in observation.origins if origin["sha256"]}
    digests = {run: digest for run, digest in digests.items() if run in cited_runs}
    if digests != host["digests"]:
        state.hosts[name] = {**host, "digests": digests}


def summary_of(state: State, observation: Observation, figures: Figures) -> Validation:
    verdict = observation.verdict
    ports = (part for part in verdict["parts"] if part["subject"]["kind"] == "port")
    statuses = {subject_label(port["subject"]): port["status"] for port in ports}
    statuses |= {gpu["pci_address"]: gpu["status"] for gpu in verdict["gpus"]}
    return {
        "host": observation.host.name,
        "sequence": state.sequence,
        "run": observation.run,
        "at": observation.at,
        "status": verdict["status"],
        "message": verdict["msg"],
        "statuses": {label: status for label, status in statuses.items() if label},
        "figures": figures,
    }
