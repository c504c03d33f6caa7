"""What each host name last stood for."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection
from typing import NamedTuple

from .._fleet.machines import gpu_slots, is_alias, is_same_machine
from .._saved.past import Machine
from .database import unpacked
from .stays import last_host_of


class Known(NamedTuple):
    at: str = ""
    run: str | None = None
    runs: int = 0
    shown: str | None = None
    machine: Machine | None = None


def known_host(database: sqlite3.Connection, name: str) -> Known:
    row = database.execute("SELECT at, run, runs, shown, machine FROM hosts WHERE host = ?", [name]).fetchone()
    return Known(*row[:-1])._replace(machine=unpacked(row[-1])) if row else Known()


def known_machine(database: sqlite3.Connection, known: Known, now: Machine | None) -> Known:
    """What is known of the machine that the name stands for now, be it under another name."""
    if not now or (known.machine and is_same_machine(known.machine, now)):
        return known
    for name in filter(None, dict.fromkeys(last_host_of(database, uuid) for uuid in gpu_slots(now))):
        if (other := known_host(database, name)).machine and is_alias(other.machine, now):
            return other
    return Known() if known.machine else known


def fleet_size(database: sqlite3.Connection, names: Collection[str], inventory: Collection[str]) -> int:
    """These hosts, and the others that the history knows. One that a given inventory lacks is not of the fleet."""
    known = {name for (name,) in database.execute("SELECT host FROM hosts")}
    return len((known.intersection(inventory) if inventory else known).union(names))
