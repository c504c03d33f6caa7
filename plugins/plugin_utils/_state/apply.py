"""`apply`, the one function that changes the fleet's state.

It takes in one observation: a validation of one host, or one entry of a node's journal. In order, it

1. works out which machine answered under the host's name;
2. opens a fault for each new bad finding, and ends the open faults that the rule in clearing.py clears;
3. keeps the records as the host's latest results;
4. updates what is known of the host: its repairs, late jobs and versions, its machine, its parts and their trends.

It reads no file and no clock, so the same observations always give the same state. An observation may arrive twice,
or late (after one that began later). Neither changes which faults are open.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ...module_utils._core.record import faults_in
from .._runs.past import Fault, no_past, record_id, topic_of
from .faults import is_a_warning, subject_on_host
from .host_status import no_status, status_after
from .hosts import hold_after, summary_of, update_digests, update_host
from .identity import attributed_to_other_host, with_identity
from .late_jobs import late_jobs_after
from .lifecycle import (
    have_one_origin,
    mark_cleared,
    mark_withdrawn,
    new_ending,
    with_new_faults,
    with_saved_endings,
    with_saved_moments,
)
from .machines import is_same_machine
from .observation import HISTORY_COUNTER, Observation
from .opening import faults_shown_by
from .readings import figures_of, host_key
from .repairs import repairs_after
from .results import no_results, stored_observations, with_results_of
from .state import MAX_HOST_ENTRIES, HostState, State, candidate_faults, link_gpus_to_host, owner_key
from .versions import versions_after, with_load


def apply(state: State, observation: Observation) -> None:
    """Update the state with one observation."""
    host = observation.host
    previous = state.host(host.name)
    if not (host.records or host.unknown_records or host.problems):
        state.hosts[host.name] = previous  # The run was stopped before it reached the host. Only the name is noted.
        return

    observation = with_identity(state, observation)
    was_applied_before = observation.source != "journal" and observation.validation in state.validations
    if was_applied_before and observation.source == "kept":
        return
    _advance_counters(state, observation)
    is_late = observation.began_before(previous["began"], previous["at"])
    if state.is_a_history and observation.source == "judged":
        status = state.statuses.get(host.name) or no_status()
        state.statuses[host.name] = status_after(status, observation, is_late, state.sequence)
    _update_repairs(state, observation)
    state.late_jobs.update(late_jobs_after(observation, state.late_jobs))
    if observation.source == "judged":
        _update_versions(state, observation, previous, is_late)
    if was_applied_before:
        _apply_again(state, observation, previous, is_late)
        return

    ended_faults = _update_faults(state, observation, is_late)
    if observation.source == "journal":  # A journal's entries only open and clear faults.
        return
    old_machine, machine = previous["machine"], observation.machine
    if old_machine and machine and not is_late and not is_same_machine(old_machine, machine):
        _mark_machine_replaced(state, observation)
    _update_results(state, observation, ended_faults)
    if observation.source == "judged":
        _record_validation(state, observation, previous, is_late)
    else:
        state.hosts[host.name] = previous
    update_digests(state, observation)


def _advance_counters(state: State, observation: Observation) -> None:
    """Count this observation in the state's sequence number.

    If its run used another history file, also note that file's sequence number, so that later runs can sort after it.
    """
    state.sequence += 1
    for counter, reading in observation.began.items():
        if counter.startswith(HISTORY_COUNTER) and counter != state.counter:
            state.other_counters[counter] = max(state.other_counters.get(counter, 0), int(reading))


def _update_repairs(state: State, observation: Observation) -> None:
    known = state.repairs.get(observation.host.name) or []
    if (repairs := repairs_after(observation, known)) != known:
        state.repairs[observation.host.name] = repairs


def _update_versions(state: State, observation: Observation, previous: HostState, is_late: bool) -> None:
    name, old_machine, machine = observation.host.name, previous["machine"], observation.machine
    stored = state.versions.get(name)
    is_another_machine = bool(old_machine and machine and not is_same_machine(old_machine, machine))
    # After a migration, some old runs are read again. The trends are those of the last load, so an older run's versions
    # would put an upgrade after values that were measured under the new versions.
    if is_late and (is_another_machine or (not stored and observation.at < previous["loaded"])):
        return
    if observation.wrong_machine_answered:
        if stored:
            state.versions[name] = with_load(stored, observation)
        return
    state.versions[name] = versions_after(observation, None if is_another_machine else stored)


def _apply_again(state: State, observation: Observation, previous: HostState, is_late: bool) -> None:
    """Take in what is new in a validation that was first read while its run was still going.

    Since that first reading the run may have added records, or the gate's decision, or ended and so got its SHA-256.
    """
    name = observation.host.name
    _update_faults(state, replace(observation, source="unjudged"), is_late, may_clear=False)
    if previous["last_run"] == observation.run:
        state.hosts[name] = {**previous, "hold": hold_after(observation, previous["hold"])}
    latest = (state.results.get(name) or no_results())["latest"]
    if not latest or not observation.began_before(latest["began"], latest["at"]):
        _update_results(state, observation, [])
    update_digests(state, observation)


def _update_faults(state: State, observation: Observation, is_late: bool, may_clear: bool = True) -> list[Fault]:
    """Open and clear the faults of the observed machine. Return the faults that the observation has cleared."""
    if observation.wrong_machine_answered:
        # The host's name led to another host's machine, so the new faults belong to that other host. Nothing is
        # cleared: only that host's GPU board may be here, in another chassis, and a good result then says nothing of
        # the old slots.
        observation, may_clear = attributed_to_other_host(state, observation), False
    name, machine = observation.host.name, observation.machine

    before = candidate_faults(state, name, machine)
    faults = _with_faults_of_saved_past(state, before, observation)
    faults = mark_withdrawn(faults, observation)
    faults = with_new_faults(faults, _faults_not_applied_yet(state, observation), observation)
    open_keys = {fault["key"] for fault in faults if not fault["ending"]}
    if may_clear:
        faults = mark_cleared(faults, observation)
    cleared = [fault for fault in faults if fault["ending"] and fault["key"] in open_keys]

    if faults != before and (is_late or observation.source != "judged"):
        # A fault can reach the state after the retest that cleared it. So try the stored results on the faults.
        for stored in stored_observations(state.results.get(name) or no_results(), state.records, observation):
            faults = mark_cleared(faults, stored)
    _save_faults(state, before, faults)
    if machine and faults != before:
        link_gpus_to_host(state, machine, name)
    return cleared


def _with_faults_of_saved_past(state: State, faults: list[Fault], observation: Observation) -> list[Fault]:
    """Add the faults, open and ended, that the run knew of from earlier runs and saved in `Host.past`.

    They may come from runs that this state never reads: pruned runs, another controller's, or runs outside a merge.
    """
    saved = observation.host.past_faults
    ended = [fault for fault in saved if fault["ending"] and fault["ending"]["validation"] not in state.applied_ids]
    still_open = {fault["key"] for fault in saved if not fault["ending"]}
    known = with_saved_moments(with_saved_endings(faults, ended, still_open), saved)
    known_keys = {fault["key"] for fault in known}
    added: list[Fault] = []
    for fault in saved:
        if fault["key"] not in known_keys and _saved_fault_is_new(state, fault, known):
            state.applied_ids[fault["key"]] = True
            added.append({**fault, "last_found": fault["last_found"] | state.moment()})
    return [*known, *added]


def _saved_fault_is_new(state: State, saved: Fault, known: list[Fault]) -> bool:
    if saved["key"] in state.applied_ids:
        return False
    if saved["ending"]:
        return not any(have_one_origin(saved, fault) for fault in known)
    # Skip the saved copy if the state has read the validation or record that found the fault. The state has then drawn
    # its own conclusion, perhaps under other thresholds.
    if saved["validation"] in state.applied_ids:
        return False
    if not saved["found_by_comparison"] and str(saved["record_id"]) in state.applied_ids:
        return False
    # Warnings can recur in every run, so `applied_ids` does not list them. A warning is known if its validation is.
    return not (is_a_warning(saved) and saved["validation"] in state.validations)


def _faults_not_applied_yet(state: State, observation: Observation) -> Iterator[Fault]:
    """Yield the faults that the observation opens and the state has never had, and note their ids as applied."""
    is_judged = observation.source == "judged"
    if is_judged:
        # The controller may have dismissed a record's failure after comparing the node with like nodes. Mark the record
        # as applied, so that its copy in the node's journal does not open that failure later.
        for record in observation.records:
            if faults_in(record):
                state.applied_ids[record_id(record, observation.validation)] = True
    for fault in faults_shown_by(observation):
        if fault["key"] in state.applied_ids:
            continue
        # A judged validation's warnings are not noted here, as `state.validations` shows that they were applied.
        if not (is_a_warning(fault) and is_judged):
            state.applied_ids[fault["key"]] = True
        if fault["record_id"] and not is_a_warning(fault):
            state.applied_ids[fault["record_id"]] = True
        yield {**fault, "last_found": fault["last_found"] | state.moment()}


def _save_faults(state: State, before: list[Fault], after: list[Fault]) -> None:
    """Store each fault under its part or its host. `before` are the faults that were read from the state."""
    by_owner: dict[str, list[Fault]] = defaultdict(list)
    for fault in after:
        by_owner[owner_key(fault)].append(fault)
    owners_read = {owner_key(fault) for fault in before}
    for owner, faults in by_owner.items():
        stored = state.faults.get(owner) or []
        if owner not in owners_read:
            faults = [*stored, *faults]
        faults = _without_old_ended_faults(faults)
        if faults != stored:
            state.faults[owner] = faults


def _without_old_ended_faults(faults: list[Fault]) -> list[Fault]:
    """Keep every open fault, and up to MAX_HOST_ENTRIES ended faults. Ended warnings are the first to be dropped."""
    newest: dict[object, Fault] = {}  # If the same fault has ended several times, only the newest is kept.
    for fault in faults:
        if not fault["ending"]:
            continue
        if is_a_warning(fault):
            key: object = topic_of(fault["finding"]), fault["probe"]
        elif fault["persistence"] == "sticky":
            key = fault["key"]
        else:
            key = topic_of(fault["finding"]), fault["first"]["run"]
        newest.pop(key, None)
        newest[key] = fault
    warnings_first = sorted(newest.values(), key=lambda fault: not is_a_warning(fault))
    kept_keys = {fault["key"] for fault in warnings_first[-MAX_HOST_ENTRIES:]}
    return [fault for fault in faults if not fault["ending"] or fault["key"] in kept_keys]


def _mark_machine_replaced(state: State, observation: Observation) -> None:
    """The host's name now leads to another machine. Drop the old machine's results, and mark its faults.

    The old machine's faults stay open, in case that machine comes back.
    """
    name = observation.host.name

    def marked(fault: Fault) -> Fault:
        applies_to_new_machine = subject_on_host(fault, name, observation.machine)
        if applies_to_new_machine and not fault["ending"]:
            return {**fault, "machine_replaced": None}
        if fault["machine_replaced"] or fault["validation"] == observation.validation:
            return fault
        return {**fault, "machine_replaced": new_ending(observation, fault, "replaced")}

    if faults := state.faults.get(host_key(name)):
        state.faults[host_key(name)] = [marked(fault) for fault in faults]
    if results := state.results.get(name):
        for result in results["results"]:
            del state.records[result["key"]]
        state.results[name] = {**results, "results": []}


def _update_results(state: State, observation: Observation, cleared: list[Fault]) -> None:
    name, past = observation.host.name, observation.host.past or no_past()
    # Store the host without its list of past faults, since `state.faults` has them up to date.
    host_to_store = replace(observation.host, past={**past, "faults": [], "machine": observation.earlier_machine})
    recovered_probes = {fault["probe"] for fault in cleared if "bars" in fault["finding"]}
    results = state.results.get(name) or no_results()
    state.results[name] = with_results_of(results, state.records, observation, host_to_store, recovered_probes)


def _record_validation(state: State, observation: Observation, previous: HostState, is_late: bool) -> None:
    """Store a validation's summary. One that arrives after a newer one only adds to the host's count of runs."""
    figures = figures_of(observation.samples.tables)
    state.validations[observation.validation] = summary_of(state, observation, figures)
    if is_late:
        state.hosts[observation.host.name] = {**previous, "runs": previous["runs"] + 1}
    else:
        update_host(state, observation, previous, figures)
