"""Each host's logbook. It is a row of its own among the memories, which only a host with something to tell has."""

from __future__ import annotations

import sqlite3

from .._judge.logbook import empty_logbook, followed, with_new_faults
from .._judge.visit import Visit
from .._runs.past import Logbook
from .database import keep_memory, memory_of


def load_logbook(database: sqlite3.Connection, host: str) -> Logbook:
    logbook: Logbook = memory_of(database, f"logbook {host}") or empty_logbook()
    return logbook


def logbook_before(database: sqlite3.Connection, host: str, run: str | None) -> Logbook:
    """Without what that run found, as its records may be judged again."""
    logbook = load_logbook(database, host)
    return {**logbook, "faults": [fault for fault in logbook["faults"] if fault["found"]["run"] != run]}


def with_later_faults(database: sqlite3.Connection, host: str, saved: Logbook, began: str) -> Logbook:
    """A run that was killed is no host's latest, but what it found counts."""
    faults = load_logbook(database, host)["faults"]
    later = [each for each in faults if each["found"]["at"] > began and each not in saved["faults"]]
    return {**saved, "faults": [*saved["faults"], *later]}


def keep_logbook(database: sqlite3.Connection, visit: Visit, sha256: str | None, is_whole: bool) -> None:
    """A validation that was cut short can find a fault, but clears none."""
    before = load_logbook(database, visit.host.name)
    now = (followed if is_whole else with_new_faults)(before, visit)
    if now != before:
        now["digests"] = now["digests"] | ({visit.run: sha256} if sha256 else {})
        keep_memory(database, f"logbook {visit.host.name}", now)
