"""The life of a host or a part, in words."""

from __future__ import annotations

import itertools
import sqlite3
from collections.abc import Iterable, Iterator

from ...module_utils._core.finding import check_and_subject
from ...module_utils._core.input import BadInput, shown
from ...module_utils._core.subject import Kind, kind_noun, subject_label
from ...module_utils._core.units import plural
from ...module_utils._probes.declarations import METRICS
from .._judge.retests import what_must_pass
from .._runs.past import Fault
from .._state.faults import is_a_failure, is_a_warning, open_faults
from .._state.readings import host_key
from .._state.state import Placement, State, candidate_faults
from .tables import validations_of

Event = tuple[str, int, str]  # when, its order within that second, and what


def _label(placement: Placement) -> str:
    return subject_label(placement["subject"]) or ""


def _part_name(identity: str, placement: Placement) -> str:
    serial = f", serial {placement['serial']}" if placement["serial"] else ""
    return f"{kind_noun(placement['subject']['kind'])} {identity}{serial}"


def _timeline(events: Iterable[Event]) -> Iterator[str]:
    return (f"  {at[:16].replace('T', ' ')}  {what}" for at, _, what in sorted(set(events)))


def _runs(validations: Iterable[tuple[str, str, str]]) -> Iterator[Event]:
    """Each is (when, run, outcome). A row of equal outcomes is one line."""
    for outcome, alike in itertools.groupby(validations, key=lambda validation: validation[2]):
        (at, run, _), *more = alike
        yield at, 1, f"run {run}" + (f" and {len(more):,} more, to {more[-1][1]}" if more else "") + f": {outcome}"


def _failures(faults: Iterable[Fault]) -> Iterator[Event]:
    for fault in filter(is_a_failure, faults):
        finding, ending = fault["finding"], fault["ending"]
        if ending and ending["outcome"] == "withdrawn":
            continue
        yield fault["first"]["at"], 2, f"FAILED on {fault['host']}, {check_and_subject(finding)}: {finding['message']}"
        if ending:
            yield ending["at"], 2, f"cleared by run {ending['run']}: {check_and_subject(finding)}"


def _place(state: State, fault: Fault) -> str:
    """Where the fault is now, and its check. That of a part or a machine that has left is not put down to the host."""
    finding, host = fault["finding"], fault["host"]
    if fault["machine_replaced"]:
        serial = fault["machine"] and fault["machine"]["serial"]
        return f"The machine that was {host}{f' (serial {serial})' if serial else ''}, {check_and_subject(finding)}"
    placements = (
        state.parts[str(fault["part"])]["placements"]
        if fault["moves_with_part"] and fault["part"] in state.parts
        else []
    )
    if not placements:
        return f"{host}, {check_and_subject(finding)}"
    if current := next((each for each in reversed(placements) if not each["departed"]), None):
        return f"{current['host']}, {finding['check']} on {_label(current)}"
    last = placements[-1]
    name = f"serial {last['serial']} ({fault['part']})" if last["serial"] else fault["part"]
    kind = kind_noun(last["subject"]["kind"])
    return f"{kind[0].upper()}{kind[1:]} {name}, taken out of {last['host']}, {finding['check']}"


def _line(state: State, fault: Fault) -> str:
    return f"  {_place(state, fault)}, since {fault['first']['at'][:10]} (run {fault['run']})"


def _standing(state: State, faults: list[Fault]) -> Iterator[str]:
    """`faults` are open."""
    failures = [
        f"{_line(state, each)}. Must pass: {what_must_pass([each])}"
        for each in faults
        if each["probe"] and is_a_failure(each)
    ]
    yield "Standing failures:" if failures else "No failure stands."
    yield from dict.fromkeys(failures)
    if warnings := [_line(state, each) for each in faults if is_a_warning(each) and _is_in_the_fleet(state, each)]:
        yield "Standing warnings:"
        yield from dict.fromkeys(warnings)


def _is_in_the_fleet(state: State, fault: Fault) -> bool:
    part = state.parts.get(str(fault["part"])) if fault["moves_with_part"] else None
    return any(not each["departed"] for each in part["placements"]) if part else not fault["machine_replaced"]


def _of_a_host(database: sqlite3.Connection, state: State, name: str) -> Iterator[str]:
    validations = validations_of(database, name)
    events = list(_runs((each["at"], each["run"], f"{each['status']}, {each['message']}") for each in validations))
    for identity, part in state.parts.items():
        for placement in (each for each in part["placements"] if each["host"] == name):
            what = _part_name(identity, placement)
            events.append((placement["arrived"][1], 0, f"{_label(placement)} holds {what}"))
            if placement["departed"]:
                events.append((placement["departed"][1], -1, f"{_label(placement)} no longer holds {what}"))
    yield f"Host {name}: {plural(len(validations), 'run')}"
    yield from _timeline([*events, *_failures(state.faults.get(host_key(name), []))])
    machine = state.host(name)["machine"]
    yield from _standing(state, open_faults(candidate_faults(state, name, machine), name, machine))


def _figures(kind: Kind, values: dict[str, list[float]]) -> Iterator[str]:
    if values:
        yield "Figures:"
    for key, own in values.items():
        if metric := METRICS.get((kind, key)):
            first, last, lowest, highest = (f"{value:,.12g}" for value in (own[0], own[-1], min(own), max(own)))
            course = f" (at first {first}, and from {lowest} to {highest})" if lowest != highest else ""
            yield f"  {metric.label}: {last} {metric.unit}".rstrip() + course


def _of_a_part(database: sqlite3.Connection, state: State, identity: str, placements: list[Placement]) -> Iterator[str]:
    faults = state.faults.get(identity, [])
    events, outcomes, values = list(_failures(faults)), [], dict[str, list[float]]()
    for placement in placements:
        host, label, departed = placement["host"], _label(placement), placement["departed"]
        events.append((placement["arrived"][1], 0, f"is in {host} at {placement['subject']['id']}"))
        if departed:
            events.append((departed[1], -1, f"is no longer in {host} at {placement['subject']['id']}"))
        for each in validations_of(database, host):
            if each["sequence"] >= placement["arrived"][0] and not (departed and each["sequence"] >= departed[0]):
                outcomes.append((each["at"], each["run"], f"{each['statuses'].get(label, 'not tested')} on {host}"))
                for key, value in each["figures"].get(label, {}).items():
                    values.setdefault(key, []).append(value)
    name = _part_name(identity, placements[-1])
    yield f"{name[0].upper()}{name[1:]}: {plural(len(outcomes), 'run')}"
    yield from _timeline([*events, *_runs(outcomes)])
    yield from _figures(placements[0]["subject"]["kind"], values)
    yield from _standing(state, [fault for fault in faults if not fault["ending"]])


def _is_named(identity: str, placements: list[Placement], name: str) -> bool:
    # YAML reads a serial number as a number, and drops its leading zeros.
    serials = {each["serial"].lower().lstrip("0") for each in placements if each["serial"]}
    return identity.lower() in (name, f"gpu-{name}") or name.lstrip("0") in serials


def timeline_of(database: sqlite3.Connection, state: State, name: str) -> Iterator[str]:
    """`name` is a host's, a serial number, a GPU's UUID or a card's GUID. GPUs that share a serial are all told."""
    hosts = [host for host in state.hosts if host.lower() == name.lower() or host.startswith(f"{name}.")]
    placed = {identity: part["placements"] for identity, part in state.parts.items() if part["placements"]}
    parts = {identity: own for identity, own in placed.items() if _is_named(identity, own, name.lower())}
    if not (hosts or parts):
        raise BadInput(f"The history knows no host, serial number, UUID or GUID {shown(name)}.")
    for host in [name] if name in hosts else hosts:
        yield from (*_of_a_host(database, state, host), "")
    for identity, placements in parts.items():
        yield from (*_of_a_part(database, state, identity, placements), "")


def overview(state: State) -> Iterator[str]:
    hosts = [host for host in state.hosts.values() if host["runs"]]
    counts = f"{plural(len(hosts), 'host')}, {plural(sum(host['runs'] for host in hosts), 'validation')}"
    last = max((host["at"] for host in hosts), default="")
    yield f"{counts}, the last at {last}." if last else f"{counts}."
    faults = [fault for own in state.faults.values() for fault in own if not fault["ending"]]
    yield from _standing(state, faults)
    untested = {
        f"  {each['host']}, {check_and_subject(each['finding'])}, from {each['probe']} (run {each['run']})"
        for each in faults
        if each["persistence"] != "sticky"
        and each["probe"]
        and not each["moves_with_part"]
        and not each["machine_replaced"]
    }
    if untested:
        yield "Not tested since an error, and so in the way of an acceptance:"
        yield from sorted(untested)
