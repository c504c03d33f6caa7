"""What each host name last stood for."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection
from typing import NamedTuple

from .._judge.machines import gpu_slots, is_alias, is_same_machine
from .._runs.past import Machine
from .database import keep_memory, memory_of, unpacked
from .stays import last_host_of

_UNREACHED = "unreached hosts"


class Known(NamedTuple):
    at: str = ""
    run: str | None = None
    runs: int = 0
    shown: str | None = None
    machine: Machine | None = None


def known_host(database: sqlite3.Connection, name: str) -> Known:
    row = database.execute("SELECT at, run, runs, shown, machine FROM hosts WHERE host = ?", [name]).fetchone()
    return Known(*row[:-1])._replace(machine=unpacked(row[-1])) if row else Known()


def other_name_of(database: sqlite3.Connection, machine: Machine, name: str | None = None) -> Known | None:
    """The host, but for `name`, under which this machine was last seen."""
    for last in filter(None, dict.fromkeys(last_host_of(database, uuid) for uuid in gpu_slots(machine))):
        if last != name and (other := known_host(database, last)).machine and is_alias(other.machine, machine):
            return other
    return None


def known_machine(database: sqlite3.Connection, known: Known, now: Machine | None) -> Known:
    """What is known of the machine that the name stands for now, be it under another name."""
    if not now or (known.machine and is_same_machine(known.machine, now)):
        return known
    return other_name_of(database, now) or (Known() if known.machine else known)


def save_unreached(database: sqlite3.Connection, names: Collection[str]) -> None:
    """A stopped run never got to them. They belong to the fleet all the same."""
    if names:
        keep_memory(database, _UNREACHED, sorted({*names, *(memory_of(database, _UNREACHED) or ())}))


def fleet_size(database: sqlite3.Connection, names: Collection[str], inventory: Collection[str]) -> int:
    """These hosts, and the others that the history knows. One that a given inventory lacks is not of the fleet."""
    known = {name for (name,) in database.execute("SELECT host FROM hosts")}.union(
        memory_of(database, _UNREACHED) or ()
    )
    return len((known.intersection(inventory) if inventory else known).union(names))
