"""Recent values of like parts, so that a run of one or two nodes still has twins."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ...module_utils._core.untyped import to_json
from .._judge.repeats import first_day
from .._runs.baseline import Sample
from .._state.samples import Samples
from .._state.sheets import GroupKey
from .database import packed, unpacked

_ENOUGH = 64
_FRESH_DAYS = 30


def _groups(measured: Iterable[Samples]) -> dict[GroupKey, list[Sample]]:
    groups: dict[GroupKey, list[Sample]] = defaultdict(list)
    for samples in measured:
        for alike, own in samples.alike.items():
            groups[alike.group] += own
    return groups


def _saved(database: sqlite3.Connection, key: GroupKey) -> list[tuple[str, list[Any]]]:
    row = database.execute("SELECT samples FROM peers WHERE twins = ?", [to_json(key)]).fetchone()
    return unpacked(row[0]) if row else []


def save_peers(database: sqlite3.Connection, measured: Iterable[Samples], at: str) -> None:
    for key, samples in _groups(measured).items():
        retested = {sample.lasting_id for sample in samples}
        spread_over_the_fleet = samples[:: max(len(samples) // _ENOUGH, 1)]
        kept = [(at, list(sample)) for sample in spread_over_the_fleet]
        kept += [(when, sample) for when, sample in _saved(database, key) if Sample(*sample).lasting_id not in retested]
        newest = sorted(kept, key=lambda each: each[0], reverse=True)[:_ENOUGH]
        database.execute("INSERT OR REPLACE INTO peers VALUES (?, ?)", [to_json(key), packed(newest)])


def peers_for(database: sqlite3.Connection, measured: dict[str, Samples], at: str) -> list[list[Any]]:
    """None is of a host of the run, whose earlier parts may have been taken out for being slow."""
    small = (key for key, samples in _groups(measured.values()).items() if len(samples) < _ENOUGH)
    fresh = first_day(at, _FRESH_DAYS)
    return [
        sample for key in small for when, sample in _saved(database, key) if when >= fresh and sample[0] not in measured
    ]
