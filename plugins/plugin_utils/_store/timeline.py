"""The text that the playbook `history` prints: an overview of the fleet, or the timeline of one host or part."""

from __future__ import annotations

import itertools
import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...module_utils._core.finding import check_and_subject
from ...module_utils._core.input import BadInput, shown
from ...module_utils._core.subject import Kind, kind_noun, subject_label
from ...module_utils._core.units import plural
from ...module_utils._probes.declarations import METRICS
from .._judge.retests import what_must_pass
from .._runs.past import Fault
from .._runs.repair_wording import NEED_WORDS, attempt_text, faults_text, summary_text
from .._runs.repairs import Repair
from .._state.faults import is_a_failure, is_a_warning, open_faults
from .._state.readings import host_key
from .._state.state import Placement, State, candidate_faults
from .._state.versions import describe_changes, no_versions
from .tables import validations_of
from .version_lines import fleet_version_lines, host_version_lines


class _Event(NamedTuple):
    at: str
    rank: int  # breaks the tie between events with the same time; the lower comes first
    text: str


_DEPARTURE, _ARRIVAL, _RUN, _FAILURE, _REPAIR, _STEP, _HAND_OVER, _BACK = range(8)  # the values of `_Event.rank`


def overview(state: State) -> Iterator[str]:
    """Yield the lines about the whole fleet: how much was validated, and which faults are open."""
    hosts = [host for host in state.hosts.values() if host["runs"]]
    counts = f"{plural(len(hosts), 'host')}, {plural(sum(host['runs'] for host in hosts), 'validation')}"
    last = max((host["at"] for host in hosts), default="")
    yield f"{counts}, the last at {last}." if last else f"{counts}."
    faults = [fault for stored in state.faults.values() for fault in stored if not fault["ending"]]
    yield from _standing_lines(state, faults)
    untested = {
        f"  {fault['host']}, {check_and_subject(fault['finding'])}, from {fault['probe']} (run {fault['run']})"
        for fault in faults
        if fault["persistence"] != "sticky"
        and fault["probe"]
        and not fault["moves_with_part"]
        and not fault["machine_replaced"]
    }
    if untested:
        yield "Not tested since an error, and so in the way of an acceptance:"
        yield from sorted(untested)
    yield from fleet_version_lines(state)


def timeline_of(database: sqlite3.Connection, state: State, name: str) -> Iterator[str]:
    """Yield the timeline of each host or part with this name, serial number, UUID or GUID. Several may match."""
    hosts = [host for host in state.hosts if host.lower() == name.lower() or host.startswith(f"{name}.")]
    parts = {
        identity: part["placements"]
        for identity, part in state.parts.items()
        if part["placements"] and _part_has_name(identity, part["placements"], name.lower())
    }
    if not (hosts or parts):
        raise BadInput(f"The history knows no host, serial number, UUID or GUID {shown(name)}.")
    if name in hosts:
        hosts = [name]
    for host in hosts:
        yield from _host_lines(database, state, host)
        yield ""
    for identity, placements in parts.items():
        yield from _part_lines(database, state, identity, placements)
        yield ""


def _part_has_name(identity: str, placements: list[Placement], name: str) -> bool:
    # Leading zeros are ignored, because YAML reads a serial number as a number and drops them.
    serials = {placement["serial"].lower().lstrip("0") for placement in placements if placement["serial"]}
    return identity.lower() in (name, f"gpu-{name}") or name.lstrip("0") in serials


def _host_lines(database: sqlite3.Connection, state: State, name: str) -> Iterator[str]:
    validations = validations_of(database, name)
    events = list(
        _run_events((entry["at"], entry["run"], f"{entry['status']}, {entry['message']}") for entry in validations)
    )
    for identity, part in state.parts.items():
        for placement in part["placements"]:
            if placement["host"] == name:
                slot, part_name = _slot_label(placement), _part_name(identity, placement)
                events.append(_Event(placement["arrived"][1], _ARRIVAL, f"{slot} holds {part_name}"))
                if placement["departed"]:
                    events.append(_Event(placement["departed"][1], _DEPARTURE, f"{slot} no longer holds {part_name}"))
    for repair in state.repairs.get(name, []):
        events += _repair_events(repair)
    versions = state.versions.get(name) or no_versions()
    for upgrade in versions["upgrades"]:
        events.append(_Event(upgrade["at"], _ARRIVAL, f"changed: {describe_changes(upgrade['changes'])}"))
    yield f"Host {name}: {plural(len(validations), 'run')}"
    yield from _event_lines([*events, *_failure_events(state.faults.get(host_key(name), []))])
    yield from host_version_lines(versions)
    machine = state.host(name)["machine"]
    yield from _standing_lines(state, open_faults(candidate_faults(state, name, machine), name, machine))


def _part_lines(
    database: sqlite3.Connection, state: State, identity: str, placements: list[Placement]
) -> Iterator[str]:
    faults = state.faults.get(identity, [])
    events, outcomes = list(_failure_events(faults)), []
    values: dict[str, list[float]] = {}  # by metric
    for placement in placements:
        host, slot = placement["host"], _slot_label(placement)
        (first_sequence, arrived_at), departed = placement["arrived"], placement["departed"]
        events.append(_Event(arrived_at, _ARRIVAL, f"is in {host} at {placement['subject']['id']}"))
        if departed:
            events.append(_Event(departed[1], _DEPARTURE, f"is no longer in {host} at {placement['subject']['id']}"))
        for validation in validations_of(database, host):
            if validation["sequence"] < first_sequence or (departed and validation["sequence"] >= departed[0]):
                continue
            status = validation["statuses"].get(slot, "not tested")
            outcomes.append((validation["at"], validation["run"], f"{status} on {host}"))
            for metric, value in validation["figures"].get(slot, {}).items():
                values.setdefault(metric, []).append(value)
    yield f"{_capitalized(_part_name(identity, placements[-1]))}: {plural(len(outcomes), 'run')}"
    yield from _event_lines([*events, *_run_events(outcomes)])
    yield from _figure_lines(placements[0]["subject"]["kind"], values)
    yield from _standing_lines(state, [fault for fault in faults if not fault["ending"]])


def _capitalized(text: str) -> str:
    """Unlike `str.capitalize`, this leaves the other letters alone, as in "GPU"."""
    return text[0].upper() + text[1:]


def _slot_label(placement: Placement) -> str:
    return subject_label(placement["subject"]) or ""


def _part_name(identity: str, placement: Placement) -> str:
    serial = f", serial {placement['serial']}" if placement["serial"] else ""
    return f"{kind_noun(placement['subject']['kind'])} {identity}{serial}"


def _event_lines(events: Iterable[_Event]) -> Iterator[str]:
    return (f"  {event.at[:16].replace('T', ' ')}  {event.text}" for event in sorted(set(events)))


def _run_events(validations: Iterable[tuple[str, str, str]]) -> Iterator[_Event]:
    """Turn (date, run, outcome) tuples into events. Successive validations with the same outcome make one event."""
    for outcome, group in itertools.groupby(validations, key=lambda validation: validation[2]):
        (at, run, _), *others = group
        later = list(dict.fromkeys(each[1] for each in others if each[1] != run))  # A run may validate a host twice.
        more = f" and {len(later):,} more, to {later[-1]}" if later else ""
        yield _Event(at, _RUN, f"run {run}{more}: {outcome}")


def _failure_events(faults: Iterable[Fault]) -> Iterator[_Event]:
    for fault in filter(is_a_failure, faults):
        finding, ending = fault["finding"], fault["ending"]
        if ending and ending["outcome"] == "withdrawn":
            continue
        what = check_and_subject(finding)
        yield _Event(fault["first"]["at"], _FAILURE, f"FAILED on {fault['host']}, {what}: {finding['message']}")
        if ending:
            yield _Event(ending["at"], _FAILURE, f"cleared by run {ending['run']}: {what}")


def _repair_events(repair: Repair) -> Iterator[_Event]:
    yield _Event(repair["at"], _REPAIR, f"repair began: {faults_text(repair['faults'])}")
    latest = repair["at"]
    for attempt in repair["attempts"]:
        yield _Event(attempt["at"], _STEP, f"repair step in run {attempt['run']}, {attempt_text(attempt)}")
        latest = attempt["ended_at"] or attempt["at"]
    if repair["needs"]:  # A hand-over has no time of its own, so it follows the last step.
        yield _Event(latest, _HAND_OVER, f"needs {NEED_WORDS[repair['needs']]}. {repair['why']}")
    if repair["back_at"]:
        yield _Event(repair["back_at"], _BACK, f"repair ended: {summary_text(repair)}")


def _figure_lines(kind: Kind, values: dict[str, list[float]]) -> Iterator[str]:
    if values:
        yield "Figures:"
    for key, series in values.items():
        if metric := METRICS.get((kind, key)):
            first, last, lowest, highest = (
                f"{value:,.12g}" for value in (series[0], series[-1], min(series), max(series))
            )
            line = f"  {metric.label}: {last} {metric.unit}".rstrip()
            if lowest != highest:
                line += f" (at first {first}, and from {lowest} to {highest})"
            yield line


def _standing_lines(state: State, faults: list[Fault]) -> Iterator[str]:
    """Yield a line for each failure and warning among these open faults."""
    failures = [
        f"{_fault_line(state, fault)}. Must pass: {what_must_pass([fault])}"
        for fault in faults
        if fault["probe"] and is_a_failure(fault)
    ]
    yield "Standing failures:" if failures else "No failure stands."
    yield from dict.fromkeys(failures)
    warnings = [_fault_line(state, fault) for fault in faults if is_a_warning(fault) and _is_in_the_fleet(state, fault)]
    if warnings:
        yield "Standing warnings:"
        yield from dict.fromkeys(warnings)


def _is_in_the_fleet(state: State, fault: Fault) -> bool:
    """Return whether the fault's part is still fitted somewhere, or its machine is still in use."""
    part = state.parts.get(str(fault["part"])) if fault["moves_with_part"] else None
    if part:
        return any(not placement["departed"] for placement in part["placements"])
    return not fault["machine_replaced"]


def _fault_line(state: State, fault: Fault) -> str:
    return f"  {_location_and_check(state, fault)}, since {fault['first']['at'][:10]} (run {fault['run']})"


def _location_and_check(state: State, fault: Fault) -> str:
    """Say where the faulty hardware is now. A host is not named as faulty for a part or a machine that has left it."""
    finding, host = fault["finding"], fault["host"]
    if fault["machine_replaced"]:
        machine = fault["machine"]
        serial = f" (serial {machine['serial']})" if machine and machine["serial"] else ""
        return f"The machine that was {host}{serial}, {check_and_subject(finding)}"
    placements = state.part(str(fault["part"]))["placements"] if fault["moves_with_part"] else []
    if not placements:
        return f"{host}, {check_and_subject(finding)}"
    if current := next((placement for placement in reversed(placements) if not placement["departed"]), None):
        return f"{current['host']}, {finding['check']} on {_slot_label(current)}"
    last = placements[-1]
    name = f"serial {last['serial']} ({fault['part']})" if last["serial"] else fault["part"]
    return f"{_capitalized(kind_noun(last['subject']['kind']))} {name}, taken out of {last['host']}, {finding['check']}"
