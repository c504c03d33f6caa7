"""`apply`, the one function that changes the fleet's state.

It reads no file and no clock, so the same observations always give the same state.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ...module_utils._core.record import faults_in
from .._runs.past import Fault, no_past, record_id, topic_of
from .._runs.run import Host
from .faults import is_a_warning, subject_on_host
from .host_status import no_status, status_after
from .hosts import hold_after, summary_of, update_digests, update_host
from .identity import attributed_to_other_host, with_identity
from .lifecycle import (
    have_one_origin,
    mark_cleared,
    mark_withdrawn,
    new_ending,
    with_endings_of,
    with_moments_of,
    with_new_faults,
)
from .machines import gpu_slots, is_same_machine
from .observation import HISTORY_COUNTER, Observation
from .opening import faults_shown_by
from .readings import figures_of, host_key
from .results import as_observations, drop_results, no_results, with_results_of
from .state import MAX_HOST_ENTRIES, HostState, PartState, State, candidate_faults, owner_key


def _without_old_ended_faults(faults: list[Fault]) -> list[Fault]:
    """Keeps every open fault. Of the ended ones it keeps the newest of each kind, up to MOST_ENTRIES."""
    ended: dict[object, Fault] = {}
    for fault in (each for each in faults if each["ending"]):
        if is_a_warning(fault):
            key: object = topic_of(fault["finding"]), fault["probe"]
        elif fault["persistence"] == "sticky":
            key = fault["key"]
        else:
            key = topic_of(fault["finding"]), fault["first"]["run"]
        ended.pop(key, None)
        ended[key] = fault
    kept = sorted(ended.values(), key=lambda fault: not is_a_warning(fault))[-MAX_HOST_ENTRIES:]
    keys = {fault["key"] for fault in kept}
    return [fault for fault in faults if not fault["ending"] or fault["key"] in keys]


def _save_faults(state: State, before: list[Fault], after: list[Fault]) -> None:
    by_owner: dict[str, list[Fault]] = defaultdict(list)
    for fault in after:
        by_owner[owner_key(fault)].append(fault)
    read = {owner_key(fault) for fault in before}
    for owner, faults in by_owner.items():
        stored = state.faults.get(owner) or []
        faults = _without_old_ended_faults(faults if owner in read else [*stored, *faults])
        if faults != stored:
            state.faults[owner] = faults


def _with_the_saved_past(state: State, faults: list[Fault], observation: Observation) -> list[Fault]:
    """A saved past knows of runs that this state may never be given: unlisted, pruned, or another controller's."""
    saved = observation.host.past["faults"] if observation.host.past else []
    ended = [each for each in saved if each["ending"] and each["ending"]["validation"] not in state.applied_ids]
    known = faults = with_endings_of(faults, ended, but_for={each["key"] for each in saved if not each["ending"]})
    faults, keys = with_moments_of(faults, saved), {fault["key"] for fault in faults}
    for fault in saved:
        if fault["key"] in keys or fault["key"] in state.applied_ids:
            continue
        if fault["ending"]:
            is_known = any(have_one_origin(fault, other) for other in known)
        else:  # What the state has had from its source has been judged again, perhaps under other thresholds.
            is_known = fault["validation"] in state.applied_ids or (
                not fault["found_by_comparison"] and str(fault["record_id"]) in state.applied_ids
            )
            # A warning leaves no mark in `applied_ids`, as one may return in every run.
            is_known |= is_a_warning(fault) and fault["validation"] in state.validations
        if not is_known:
            state.applied_ids[fault["key"]] = True
            faults = [*faults, {**fault, "last_found": fault["last_found"] | state.moment()}]
    return faults


def _new_sightings(state: State, observation: Observation) -> Iterator[Fault]:
    if observation.source == "judged":  # The journal must not bring back a failure that the verdict has dismissed.
        failed = (record for record in observation.records if faults_in(record))
        state.applied_ids.update({record_id(record, observation.validation): True for record in failed})
    for fault in list(faults_shown_by(observation)):
        if fault["key"] in state.applied_ids:
            continue
        if not (is_a_warning(fault) and observation.source == "judged"):  # That is applied only once anyway.
            state.applied_ids[fault["key"]] = True
        if fault["record_id"] and not is_a_warning(fault):
            state.applied_ids[fault["record_id"]] = True
        yield {**fault, "last_found": fault["last_found"] | state.moment()}


def _apply_to_faults(state: State, observation: Observation, is_late: bool, may_clear: bool) -> list[Fault]:
    """Gives the faults that the observation has ended."""
    name, machine = observation.host.name, observation.machine
    before = candidate_faults(state, name, machine)
    faults = mark_withdrawn(_with_the_saved_past(state, before, observation), observation)
    faults = with_new_faults(faults, _new_sightings(state, observation), observation)
    was_open = {fault["key"] for fault in faults if not fault["ending"]}
    if may_clear:
        faults = mark_cleared(faults, observation)
    ended = [fault for fault in faults if fault["ending"] and fault["key"] in was_open]
    if faults != before and (is_late or observation.source != "judged"):
        # A fault that arrives late must not come back if a test that the state already has would have cleared it.
        for later in as_observations(state.results.get(name) or no_results(), state.records, observation):
            faults = mark_cleared(faults, later)
    _save_faults(state, before, faults)
    if machine and faults != before:
        for uuid in gpu_slots(machine):
            part = state.parts.get(uuid) or PartState(placements=[], names=[])
            if name not in part["names"]:
                state.parts[uuid] = {**part, "names": [*part["names"], name]}
    return ended


def _note_another_machine(state: State, observation: Observation) -> None:
    """The faults of the one that the name stood for stay open, in case it comes back."""
    name = observation.host.name

    def updated(fault: Fault) -> Fault:
        if not fault["ending"] and subject_on_host(fault, name, observation.machine):
            return {**fault, "machine_replaced": None}
        if fault["machine_replaced"] or fault["validation"] == observation.validation:
            return fault
        return {**fault, "machine_replaced": new_ending(observation, fault, "replaced")}

    if faults := state.faults.get(host_key(name)):
        state.faults[host_key(name)] = list(map(updated, faults))
    if results := state.results.get(name):
        drop_results(results, state.records)
        state.results[name] = {**results, "results": []}


def _as_shown(observation: Observation) -> Host:
    """The state has the faults as they are now, so the copy in the past is left out."""
    past = observation.host.past or no_past()
    return replace(observation.host, past={**past, "faults": [], "machine": observation.earlier_machine})


def _apply_to_results(state: State, observation: Observation, ended: list[Fault]) -> None:
    name, remeasured = observation.host.name, {fault["probe"] for fault in ended if "bars" in fault["finding"]}
    results = state.results.get(name) or no_results()
    state.results[name] = with_results_of(results, state.records, observation, _as_shown(observation), remeasured)


def _apply_again(state: State, observation: Observation, known: HostState) -> None:
    """Its run was read before it ended, so the gate's decision, some records and the run's digest can be new."""
    if known["last_run"] == observation.run:
        state.hosts[observation.host.name] = {**known, "hold": hold_after(observation, known["hold"])}
    latest = (state.results.get(observation.host.name) or no_results())["latest"]
    if not latest or not observation.began_before(latest["began"], latest["at"]):
        _apply_to_results(state, observation, [])
    update_digests(state, observation)


def _count(state: State, observation: Observation) -> None:
    state.sequence += 1
    for name, reading in observation.began.items():
        if name.startswith(HISTORY_COUNTER) and name != state.counter:
            state.other_counters[name] = max(state.other_counters.get(name, 0), int(reading))


def apply(state: State, observation: Observation) -> None:
    """Takes the observation into the state. Taking it a second time opens and clears nothing more."""
    name, host, known = observation.host.name, observation.host, state.host(observation.host.name)
    if not (host.records or host.unknown_records or host.problems):  # A stopped run never got to it.
        state.hosts[name] = known
        return
    observation = with_identity(state, observation)
    is_read_again = observation.source != "journal" and observation.validation in state.validations
    if is_read_again and observation.source == "kept":
        return
    _count(state, observation)
    is_late = observation.began_before(known["began"], known["at"])
    if state.is_a_history and observation.source == "judged":
        state.statuses[name] = status_after(
            state.statuses.get(name) or no_status(), observation, is_late, state.sequence
        )
    tested = attributed_to_other_host(state, observation) if observation.wrong_machine_answered else observation
    if is_read_again:
        # A later task of its playbook may have added a record.
        _apply_to_faults(state, replace(tested, source="unjudged"), is_late, may_clear=False)
        _apply_again(state, observation, known)
        return
    # A board that was moved whole can look like another host's machine, and its pass says nothing of the old slots.
    ended = _apply_to_faults(state, tested, is_late, may_clear=not observation.wrong_machine_answered)
    if observation.source == "journal":
        return
    before, now = known["machine"], observation.machine
    if before and now and not is_late and not is_same_machine(before, now):
        _note_another_machine(state, observation)
    _apply_to_results(state, observation, ended)
    if observation.source == "judged":
        figures = figures_of(observation.samples.tables)
        state.validations[observation.validation] = summary_of(state, observation, figures)
        if is_late:
            state.hosts[name] = {**known, "runs": known["runs"] + 1}
        else:
            update_host(state, observation, known, figures)
    else:
        state.hosts[name] = known
    update_digests(state, observation)
