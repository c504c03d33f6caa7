"""Brings a history of format 1 or 2 to today's. It keeps all that they hold, the figures of pruned runs too."""

from __future__ import annotations

import base64
import bisect
import sqlite3
import struct
from collections import defaultdict
from typing import Any

from ...module_utils._core.units import is_in_the_future
from ...module_utils._core.untyped import Json
from .._runs.codec import decode
from .._runs.upgrade import upgraded_recent
from .._runs.upgrade_faults import upgraded_faults, upgraded_machine
from .._state.cohorts import cohort_key
from .._state.machines import gpu_slots
from .._state.readings import host_key, split_by_owner
from .._state.state import PartState, State, new_host, owner_key
from .._state.trends import Trends
from .tables import create_tables, load_state, save_state, unpacked

_OLD_TABLES = ("files", "visits", "hosts", "memories", "stays", "failures", "peers", "loads")
_PACKED_TREND = struct.Struct("<ffIfq")


def _validations(database: sqlite3.Connection, state: State) -> list[str]:
    """Gives their dates. A validation's sequence number is its place among those, from 1."""
    dates = []
    query = "SELECT host, at, run, status, message, figures FROM visits ORDER BY at, rowid"
    for host, at, run, status, message, figures in database.execute(query):
        dates.append(at)
        state.sequence += 1
        validation = f"{run}/{host}"
        if validation in state.validations:  # The run validated the host twice. The id is that of the last time.
            state.validations[f"{validation}#{state.sequence}"] = state.validations[validation]
        about = {"host": host, "sequence": state.sequence, "run": run, "at": at, "status": status}
        state.validations[validation] = {**about, "message": decode(message), **unpacked(figures)}  # type: ignore[typeddict-item]
    return dates


def _hosts(database: sqlite3.Connection, state: State, memories: Json) -> None:
    loads = {host: (tried, loaded) for host, tried, loaded in database.execute("SELECT * FROM loads")}
    for name in memories.get("unreached hosts", ()):
        state.hosts[name] = new_host()
    for name, at, run, runs, machine in database.execute("SELECT host, at, run, runs, machine FROM hosts"):
        logbook, (tried, loaded) = memories.get(f"logbook {name}", {}), loads.get(name, ("", ""))
        state.hosts[name] = {
            **new_host(),
            "machine": upgraded_machine(unpacked(machine)),
            "runs": runs,
            "last_run": run,
            "at": "" if is_in_the_future(at) else at,
            "tried": tried,
            "loaded": loaded,
            "replacements": logbook.get("replacements", []),
            "digests": logbook.get("digests", {}),
        }


def _parts(database: sqlite3.Connection, state: State, dates: list[str]) -> None:
    query = (
        "SELECT part, serial, host, kind, slot, arrived, departed, "
        "(SELECT run FROM visits WHERE visits.host = stays.host AND at = arrived) FROM stays ORDER BY arrived, rowid"
    )
    for identity, serial, host, kind, slot, arrived, departed, run in database.execute(query).fetchall():
        part = state.parts.get(identity) or PartState(placements=[], names=[])
        part["placements"].append(
            {
                "host": host,
                "subject": {"kind": kind, "id": slot},
                "serial": serial,
                "run": run or "",
                "arrived": (bisect.bisect_left(dates, arrived) + 1, arrived),
                "departed": (bisect.bisect_left(dates, departed) + 1, departed) if departed else None,
            }
        )
        state.parts[identity] = {**part, "names": list(dict.fromkeys([*part["names"], host]))}


def _faults(database: sqlite3.Connection, state: State, memories: Json) -> None:
    failures = [unpacked(blob) for (blob,) in database.execute("SELECT failure FROM failures WHERE ended IS NULL")]
    query = "SELECT episode, run, ended_by, summary FROM failures WHERE cleared AND episode IS NOT NULL"
    episodes = [
        {**decode(episode), "run": run, "ended_by": ended_by, "message": decode(summary).partition(": ")[2]}
        for episode, run, ended_by, summary in database.execute(query)
    ]
    logbooks = {
        owner.removeprefix("logbook "): own["faults"] for owner, own in memories.items() if owner.startswith("logbook ")
    }
    for fault in upgraded_faults(failures, episodes, logbooks):
        # Every later test begins after it, whatever its date says.
        state.faults[owner_key(fault)] = [
            *state.faults.get(owner_key(fault), []),
            {**fault, "last_found": state.moment()},
        ]
        state.applied_ids[fault["key"]] = True
        if fault["machine"]:
            for uuid in gpu_slots(fault["machine"]):
                part = state.parts.get(uuid) or PartState(placements=[], names=[])
                state.parts[uuid] = {**part, "names": list(dict.fromkeys([*part["names"], fault["host"]]))}


def _readings(state: State, owner: str, memory: list[Any], uuids: list[str]) -> None:
    packed_trends, counts, recent = memory
    trends = Trends(
        [
            [alike, dict(zip(names, _PACKED_TREND.iter_unpack(base64.b64decode(numbers))))]
            for alike, names, numbers in packed_trends
        ]
    )
    for key, readings in split_by_owner(owner, uuids, trends, counts, upgraded_recent(recent)):
        if any(readings.values()):
            state.readings[key] = readings


def _readings_and_cohorts(database: sqlite3.Connection, state: State, memories: Json) -> None:
    for owner, memory in memories.items():
        if owner.startswith("twins "):
            state.cohorts[cohort_key(decode(owner.removeprefix("twins ")))] = memory
        elif owner in state.parts:  # a GPU that has left its host
            _readings(state, "", memory, [owner])
    # A GPU that has moved is in the memory of each host that has not been validated since. The last one's counts.
    for name in sorted(state.hosts, key=lambda name: state.hosts[name]["at"]):
        if memory := memories.get(host_key(name)):
            machine = state.hosts[name]["machine"]
            _readings(state, name, memory, list(gpu_slots(machine)) if machine else [])
    for group, samples in database.execute("SELECT twins, samples FROM peers"):
        by_host: dict[str, list[tuple[str, list[object]]]] = defaultdict(list)
        for at, sample in reversed(unpacked(samples)):
            by_host[sample[0]].append((at, sample))
        cohort = {host: (own[-1][0], [sample for _, sample in own]) for host, own in by_host.items()}
        state.cohorts[cohort_key(decode(group))] = cohort


def _runs(database: sqlite3.Connection) -> None:
    """These formats left each host's results in its runs' folders.

    So the runs that hold them are entered as unread. So are those that tested no host: the playbook report made them.
    """
    database.execute(
        "INSERT INTO runs SELECT path, size, run, finished, 0, NULL FROM files "
        "WHERE key NOT IN (SELECT shown FROM hosts WHERE shown IS NOT NULL) "
        "AND key NOT IN (SELECT key FROM visits JOIN loads USING (host) WHERE at = loaded) "
        "AND run NOT IN (SELECT run FROM failures WHERE ended IS NULL AND run IN (SELECT run FROM visits)) "
        "AND (key IN (SELECT key FROM visits) OR NOT finished)"
    )


def migrate(database: sqlite3.Connection) -> None:
    """Call it within a transaction."""
    database.execute("CREATE TABLE IF NOT EXISTS loads (host TEXT, tried TEXT, loaded TEXT)")  # Format 1 lacks it.
    create_tables(database)
    state = load_state(database, writes=True)
    memories = {owner: unpacked(memory) for owner, memory in database.execute("SELECT owner, memory FROM memories")}
    dates = _validations(database, state)
    _hosts(database, state, memories)
    _parts(database, state, dates)
    _faults(database, state, memories)
    _readings_and_cohorts(database, state, memories)
    _runs(database)
    save_state(database, state)
    for table in _OLD_TABLES:
        database.execute(f"DROP TABLE {table}")
