"""Migrates a history of format 1 or 2 to today's format. Nothing is lost, not even the values of deleted runs.

The old tables, and what they held:

    files      the saved runs that had been read
    visits     one row for each validation
    hosts      each host's machine and last run
    loads      when each host was last loaded (format 2 only)
    stays      the placements of parts
    failures   open failures, and the episodes of ended ones
    peers      cohorts of samples
    memories   everything else, keyed by owner: readings, logbooks, and cohorts of twins
"""

from __future__ import annotations

import base64
import bisect
import sqlite3
import struct
from typing import Any

from ...module_utils._core.units import is_in_the_future
from ...module_utils._core.untyped import Json
from .._runs.codec import decode
from .._runs.migrate import migrated_recent
from .._runs.migrate_faults import migrated_faults, migrated_machine
from .._runs.past import saved_sample
from .._state.cohorts import Cohort, cohort_key
from .._state.machines import gpu_slots
from .._state.readings import host_key, split_by_owner
from .._state.state import Placement, State, link_gpus_to_host, new_host, owner_key
from .._state.trends import Trends
from .tables import create_tables, load_state, save_state, unpacked

_OLD_TABLES = ("files", "visits", "hosts", "memories", "stays", "failures", "peers", "loads")
_PACKED_TREND = struct.Struct("<ffIfq")  # the fields of a `Trend`


def migrate(database: sqlite3.Connection) -> None:
    """Replace the old tables with today's. The caller must hold a transaction."""
    database.execute("CREATE TABLE IF NOT EXISTS loads (host TEXT, tried TEXT, loaded TEXT)")  # Format 1 had none.
    create_tables(database)
    state = load_state(database, writes=True)
    memories = {owner: unpacked(memory) for owner, memory in database.execute("SELECT owner, memory FROM memories")}
    dates = _migrate_validations(database, state)
    _migrate_hosts(database, state, memories)
    _migrate_placements(database, state, dates)
    _migrate_faults(database, state, memories)
    _migrate_readings(state, memories)
    _migrate_cohorts(database, state, memories)
    _migrate_runs(database)
    save_state(database, state)
    for table in _OLD_TABLES:
        database.execute(f"DROP TABLE {table}")


def _migrate_validations(database: sqlite3.Connection, state: State) -> list[str]:
    """Number the validations from 1 in order of date, and return their dates in that order."""
    dates = []
    query = "SELECT host, at, run, status, message, figures FROM visits ORDER BY at, rowid"
    for host, at, run, status, message, figures in database.execute(query):
        dates.append(at)
        state.sequence += 1
        validation = f"{run}/{host}"
        if validation in state.validations:  # The run validated the host twice. The later validation gets the plain id.
            state.validations[f"{validation}#{state.sequence}"] = state.validations[validation]
        summary = {"host": host, "sequence": state.sequence, "run": run, "at": at, "status": status}
        state.validations[validation] = {**summary, "message": decode(message), **unpacked(figures)}  # type: ignore[typeddict-item]
    return dates


def _migrate_hosts(database: sqlite3.Connection, state: State, memories: Json) -> None:
    loads = {host: (tried, loaded) for host, tried, loaded in database.execute("SELECT * FROM loads")}
    for name in memories.get("unreached hosts", ()):
        state.hosts[name] = new_host()
    for name, at, run, runs, machine in database.execute("SELECT host, at, run, runs, machine FROM hosts"):
        logbook = memories.get(f"logbook {name}", {})
        tried, loaded = loads.get(name, ("", ""))
        state.hosts[name] = {
            **new_host(),
            "machine": migrated_machine(unpacked(machine)),
            "runs": runs,
            "last_run": run,
            "at": "" if is_in_the_future(at) else at,
            "tried": tried,
            "loaded": loaded,
            "replacements": logbook.get("replacements", []),
            "digests": logbook.get("digests", {}),
        }


def _migrate_placements(database: sqlite3.Connection, state: State, dates: list[str]) -> None:
    def sequence_and_date(date: str) -> tuple[int, str]:
        return bisect.bisect_left(dates, date) + 1, date

    query = (
        "SELECT part, serial, host, kind, slot, arrived, departed, "
        "(SELECT run FROM visits WHERE visits.host = stays.host AND at = arrived) FROM stays ORDER BY arrived, rowid"
    )
    for identity, serial, host, kind, slot, arrived, departed, run in database.execute(query).fetchall():
        placement: Placement = {
            "host": host,
            "subject": {"kind": kind, "id": slot},
            "serial": serial,
            "run": run or "",
            "arrived": sequence_and_date(arrived),
            "departed": sequence_and_date(departed) if departed else None,
        }
        part = state.part(identity)
        names = list(dict.fromkeys([*part["names"], host]))
        state.parts[identity] = {"placements": [*part["placements"], placement], "names": names}


def _migrate_faults(database: sqlite3.Connection, state: State, memories: Json) -> None:
    failures = [unpacked(blob) for (blob,) in database.execute("SELECT failure FROM failures WHERE ended IS NULL")]
    query = "SELECT episode, run, ended_by, summary FROM failures WHERE cleared AND episode IS NOT NULL"
    episodes = [
        {**decode(episode), "run": run, "ended_by": ended_by, "message": decode(summary).partition(": ")[2]}
        for episode, run, ended_by, summary in database.execute(query)
    ]
    logbooks = {
        owner.removeprefix("logbook "): memory["faults"]
        for owner, memory in memories.items()
        if owner.startswith("logbook ")
    }
    for fault in migrated_faults(failures, episodes, logbooks):
        # Stamp the fault with the present sequence number. Any later test can then clear it, even if its date is wrong.
        fault = {**fault, "last_found": state.moment()}
        state.faults[owner_key(fault)] = [*state.faults.get(owner_key(fault), []), fault]
        state.applied_ids[fault["key"]] = True
        if fault["machine"]:
            link_gpus_to_host(state, fault["machine"], fault["host"])


def _migrate_readings(state: State, memories: Json) -> None:
    for owner, memory in memories.items():
        if owner in state.parts:  # The owner is a GPU that has left its host.
            _store_readings(state, "", memory, [owner])
    # A GPU that has moved may have readings under its old host too. Hosts go in order of date, so the newest win.
    for name in sorted(state.hosts, key=lambda name: state.hosts[name]["at"]):
        if memory := memories.get(host_key(name)):
            _store_readings(state, name, memory, list(gpu_slots(state.hosts[name]["machine"])))


def _store_readings(state: State, host: str, memory: list[Any], uuids: list[str]) -> None:
    packed_trends, counts, recent = memory
    trends = Trends(
        [
            [key, dict(zip(parts, _PACKED_TREND.iter_unpack(base64.b64decode(numbers))))]
            for key, parts, numbers in packed_trends
        ]
    )
    for owner, readings in split_by_owner(host, uuids, trends, counts, migrated_recent(recent)).items():
        if any(readings.values()):
            state.readings[owner] = readings


def _migrate_cohorts(database: sqlite3.Connection, state: State, memories: Json) -> None:
    for owner, memory in memories.items():
        if owner.startswith("twins "):
            state.cohorts[cohort_key(decode(owner.removeprefix("twins ")))] = memory
    for group, samples in database.execute("SELECT twins, samples FROM peers"):
        cohort: Cohort = {}
        for at, sample in reversed(unpacked(samples)):  # They were stored newest first.
            host = saved_sample(sample).host
            _, host_samples = cohort.get(host, ("", []))
            cohort[host] = at, [*host_samples, sample]
        state.cohorts[cohort_key(decode(group))] = cohort


def _migrate_runs(database: sqlite3.Connection) -> None:
    """Mark the old runs as read, except those that the history must read again.

    The old formats did not store records. So a run is read again if it is a host's latest run or latest load, or has an
    open failure. A finished run that tested no host is read again too, as the playbook `report` made it.
    """
    database.execute(
        "INSERT INTO runs SELECT path, size, run, finished, 0, NULL FROM files "
        "WHERE key NOT IN (SELECT shown FROM hosts WHERE shown IS NOT NULL) "
        "AND key NOT IN (SELECT key FROM visits JOIN loads USING (host) WHERE at = loaded) "
        "AND run NOT IN (SELECT run FROM failures WHERE ended IS NULL AND run IN (SELECT run FROM visits)) "
        "AND (key IN (SELECT key FROM visits) OR NOT finished)"
    )
