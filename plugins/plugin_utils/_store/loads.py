"""When each host was last under load, which gives the order of a patrol's turns."""

from __future__ import annotations

import sqlite3
from typing import NamedTuple

from ...module_utils._core.probe import BESIDE_JOBS
from ...module_utils._probes.catalog import PROBES
from .._judge.visit import Visit


class Loads(NamedTuple):
    """Empty for never. A node that cannot be loaded must not take every turn, so attempts are kept too."""

    tried: str = ""
    loaded: str = ""


def save_loads(database: sqlite3.Connection, visit: Visit) -> None:
    host = visit.host
    asked = {*host.plan["probes"], *(record["probe"] for record in host.records.values())}
    loads = {name for name in asked if name in PROBES and PROBES[name].loads and PROBES[name].tests_gpus}
    is_deferred = host.plan["turn"] and host.plan["turn"]["deferred"]  # at a level that loads: once it had its turn
    if (loads or is_deferred) and host.plan["level"] not in BESIDE_JOBS:
        ran = any(entry["tested"] for each in host.records.values() if each["probe"] in loads for entry in each["gpus"])
        loaded = visit.at if ran and loads <= set(visit.verdict["tested"]) else ""
        database.execute(
            "INSERT INTO loads VALUES (?, ?, ?) ON CONFLICT (host) "
            "DO UPDATE SET tried = max(tried, excluded.tried), loaded = max(loaded, excluded.loaded)",
            [host.name, visit.at, loaded],
        )


def all_loads(database: sqlite3.Connection) -> dict[str, Loads]:
    return {host: Loads(*times) for host, *times in database.execute("SELECT host, tried, loaded FROM loads")}
