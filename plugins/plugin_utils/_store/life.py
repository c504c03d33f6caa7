"""The life of a host or a part, in words."""

from __future__ import annotations

import itertools
import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...module_utils._core.finding import check_and_subject
from ...module_utils._core.input import BadInput, shown
from ...module_utils._core.subject import Kind, noun, subject_label
from ...module_utils._core.units import plural
from ...module_utils._core.untyped import from_json
from ...module_utils._probes.vocabulary import METRICS
from .._judge.retests import what_must_pass
from .._runs.past import Failure
from .database import unpacked
from .failures import load_standing
from .hosts import known_host

Event = tuple[str, int, str]  # when, its order within that second, and what


class _Stay(NamedTuple):
    part: str
    serial: str | None
    host: str
    kind: Kind
    slot: str | None
    arrived: str
    departed: str | None

    @property
    def label(self) -> str:
        return subject_label({"kind": self.kind, "id": self.slot}) or ""

    @property
    def name(self) -> str:
        return f"{noun(self.kind)} {self.part}" + (f", serial {self.serial}" if self.serial else "")


def _timeline(events: Iterable[Event]) -> Iterator[str]:
    return (f"  {at[:16].replace('T', ' ')}  {what}" for at, _, what in sorted(set(events)))


def _runs(visits: Iterable[tuple[str, str, str]]) -> Iterator[Event]:
    """Each is (when, run, outcome). A row of equal outcomes is one line."""
    for outcome, alike in itertools.groupby(visits, key=lambda visit: visit[2]):
        (at, run, _), *more = alike
        yield at, 1, f"run {run}" + (f" and {len(more):,} more, to {more[-1][1]}" if more else "") + f": {outcome}"


def _failures(database: sqlite3.Connection, where: str, name: str) -> Iterator[Event]:
    query = f"SELECT at, host, summary, ended, ended_by, cleared FROM failures WHERE episode IS NOT NULL AND {where}"
    for at, host, summary, ended, by, cleared in database.execute(query, [name]):
        yield at, 2, f"FAILED on {host}, {from_json(summary)}"
        if cleared:
            yield ended, 2, f"cleared by run {by}: {from_json(summary).partition(': ')[0]}"


def _standing(failures: Iterable[Failure]) -> Iterator[str]:
    lines = dict.fromkeys(
        f"  {each['host']}, {check_and_subject(each['finding'])}, since {each['since'][:10]} (run {each['run']}). "
        f"Must pass: {what_must_pass([each])}"
        for each in failures
        if each["weight"] == "binding"
    )
    yield from ("Standing failures:", *lines) if lines else ("No failure stands.",)


def _of_a_host(database: sqlite3.Connection, name: str) -> Iterator[str]:
    visits = database.execute(
        "SELECT at, run, status, message FROM visits WHERE host = ? ORDER BY at", [name]
    ).fetchall()
    events = [*_runs((at, run, f"{status}, {from_json(message)}") for at, run, status, message in visits)]
    for stay in map(_Stay._make, database.execute("SELECT * FROM stays WHERE host = ?", [name])):
        events.append((stay.arrived, 0, f"{stay.label} holds {stay.name}"))
        events += [(stay.departed, -1, f"{stay.label} no longer holds {stay.name}")] if stay.departed else []
    yield f"Host {name}: {plural(len(visits), 'run')}"
    yield from _timeline([*events, *_failures(database, "host = ? AND part IS NULL", name)])
    yield from _standing(load_standing(database).concerning(name, known_host(database, name).machine))


def _figures(kind: Kind, values: dict[str, list[float]]) -> Iterator[str]:
    yield from ["Figures:"] * bool(values)
    for key, own in values.items():
        if metric := METRICS.get((kind, key)):
            first, last, lowest, highest = (f"{value:,.12g}" for value in (own[0], own[-1], min(own), max(own)))
            course = f" (at first {first}, and from {lowest} to {highest})" * (lowest != highest)
            yield f"  {metric.label}: {last} {metric.unit}".rstrip() + course


def _of_a_part(database: sqlite3.Connection, stays: list[_Stay]) -> Iterator[str]:
    events, visits, values = list(_failures(database, "part = ?", stays[0].part)), [], dict[str, list[float]]()
    for stay in stays:
        events.append((stay.arrived, 0, f"is in {stay.host} at {stay.slot}"))
        events += [(stay.departed, -1, f"is no longer in {stay.host} at {stay.slot}")] if stay.departed else []
        query = "SELECT at, run, figures FROM visits WHERE host = ? AND at >= ? AND at < ?"
        visits += [
            (at, run, blob, stay)
            for at, run, blob in database.execute(query, [stay.host, stay.arrived, stay.departed or "9"])
        ]
    outcomes = []
    for at, run, blob, stay in sorted(visits, key=lambda visit: visit[0]):
        kept = unpacked(blob)
        outcomes.append((at, run, f"{kept['statuses'].get(stay.label, 'not tested')} on {stay.host}"))
        for key, value in kept["figures"].get(stay.label, {}).items():
            values.setdefault(key, []).append(value)
    yield f"{stays[-1].name[0].upper()}{stays[-1].name[1:]}: {plural(len(visits), 'run')}"
    yield from _timeline([*events, *_runs(outcomes)])
    yield from _figures(stays[0].kind, values)
    open_ones = load_standing(database).open.values()
    yield from _standing(each for each in open_ones if each["follows"] and each["part"] == stays[0].part)


def life_of(database: sqlite3.Connection, name: str) -> Iterator[str]:
    """`name` is a host's, a serial number, a GPU's UUID or a card's GUID. GPUs that share a serial are all told."""
    query = "SELECT host FROM hosts WHERE host = :name COLLATE NOCASE OR instr(host, :name || '.') = 1"
    hosts = [host for (host,) in database.execute(query, {"name": name})]
    # YAML reads a serial number as a number, and drops its leading zeros.
    query = (
        "SELECT * FROM stays WHERE part IN (SELECT part FROM stays WHERE lower(part) IN (:name, 'gpu-' || :name) "
        "OR ltrim(lower(serial), '0') = ltrim(:name, '0')) ORDER BY part, arrived"
    )
    stays = list(map(_Stay._make, database.execute(query, {"name": name.lower()})))
    if not (hosts or stays):
        raise BadInput(f"The history knows no host, serial number, UUID or GUID {shown(name)}.")
    for host in [name] if name in hosts else hosts:
        yield from (*_of_a_host(database, host), "")
    for _, own in itertools.groupby(stays, key=lambda stay: stay.part):
        yield from (*_of_a_part(database, list(own)), "")


def overview(database: sqlite3.Connection) -> Iterator[str]:
    hosts, visits, last = database.execute("SELECT count(*), total(runs), max(at) FROM hosts").fetchone()
    yield f"{plural(hosts, 'host')}, {plural(int(visits), 'validation')}" + (f", the last at {last}." if last else ".")
    yield from _standing(failures := load_standing(database).open.values())
    if others := {
        f"  {each['host']}, {check_and_subject(each['finding'])}, from {each['probe']} (run {each['run']})"
        for each in failures
        if each["weight"] != "binding"
    }:
        yield from (
            "Also open in the report of the fleet as it stands, until that probe has run again:",
            *sorted(others),
        )
