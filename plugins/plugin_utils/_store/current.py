"""The fleet as it stands: each host's latest run, with all that is still open."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from ...module_utils._core.input import BadInput
from ...module_utils._core.problem import CANCELLED, problem
from ...module_utils._core.units import utc_now
from .._judge.merge import merge
from .._runs.folder import RESULTS, load_run
from .._runs.past import no_past
from .._runs.run import Host, Run
from .failures import load_standing
from .hosts import fleet_size, known_host, other_name_of
from .logbooks import logbook_before, with_later_faults


def _latest_runs(database: sqlite3.Connection, home: Path, names: Collection[str]) -> list[Run]:
    hosts_of = defaultdict(list)
    for name, key in database.execute("SELECT host, shown FROM hosts WHERE shown IS NOT NULL"):
        if name in names:
            hosts_of[key].append(name)
    runs = []
    for key, hosts in hosts_of.items():
        folders = (home / path for (path,) in database.execute("SELECT path FROM files WHERE key = ?", [key]))
        if folder := next((each for each in folders if (each / RESULTS).is_file()), None):
            run = load_run(str(folder))
            # What stands is the history's to say, so the run needs no more than these hosts.
            run.hosts, run.replaced = {name: run.hosts[name] for name in hosts if name in run.hosts}, []
            # The history counts the hosts that a stopped run left. Of a killed one it cannot know them all.
            if run.ending and all(host.is_finished for host in run.hosts.values()):
                run.ending = {"partial": False}
            runs.append(run)
    return runs


def _was_renamed(database: sqlite3.Connection, name: str, inventory: Collection[str]) -> bool:
    """Only an inventory can tell this from two names that lead to one machine by mistake."""
    if not inventory or name in inventory:
        return False
    machine = known_host(database, name).machine
    return bool(machine and other_name_of(database, machine, name))


def fleet_as_it_stands(
    database: sqlite3.Connection, home: Path, wanted: Collection[str] | None, inventory: Collection[str]
) -> Run:
    """`wanted` names the hosts. By default they are all that the history knows."""
    tested = [name for (name,) in database.execute("SELECT host FROM hosts WHERE shown IS NOT NULL")]
    listed = frozenset(inventory)
    tested = [name for name in tested if not _was_renamed(database, name, listed)]
    if not (names := dict.fromkeys(tested if wanted is None else wanted)):
        raise BadInput("The history holds no host yet. Check gpu_report_dir and gpu_history.")
    runs, standing = _latest_runs(database, home, names), load_standing(database)
    run_of = {name: run.header["id"] for run in runs for name in run.hosts}
    header = {"id": "", "started_at": utc_now(), "sources": ["history"], "check_mode": False, "label": None}
    fleet = merge(runs) if runs else Run({**header, "origins": []}, ending={"partial": False})
    size = fleet_size(database, names, inventory)
    for name in names:
        known = known_host(database, name)
        if name not in fleet.hosts:
            why = f"The folder of its last run, {known.run}, is gone." if known.shown else "It has never been tested."
            fleet.hosts[name] = Host(name, problems=[problem(CANCELLED, why, "Validate it.")])
        host, failures = fleet.hosts[name], standing.concerning(name, known.machine)
        # The others of its own run are in its records, and may be judged again.
        failures = [each for each in failures if each["weight"] == "binding" or each["run"] != run_of.get(name)]
        host.past = {**(host.past or no_past()), "failures": failures}
        if "logbook" in host.past:
            host.past["logbook"] = with_later_faults(database, name, host.past["logbook"], fleet.began(host))
        else:  # Its run was judged without the history.
            host.past["logbook"] = logbook_before(database, name, run_of.get(name))
        host.past["fleet_size"] = size
        host.past["machine"] = host.past["machine"] or (None if host.records else known.machine)
    return fleet
