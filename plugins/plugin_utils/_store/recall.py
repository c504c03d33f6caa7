"""Gives each host of a run its past."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable

from ...module_utils._core.units import utc_now
from ...module_utils._judging.history_checks import REPEAT_DAYS
from .._judge.judge import judge_fleet, visits_of
from .._judge.logbook import followed
from .._judge.machines import carried_forward, count_is_stated, seen_machine, swaps_between
from .._judge.repeats import episode_of, first_day
from .._judge.standing import Standing
from .._runs.past import Episode, Machine, Past, no_past
from .._runs.run import Host, Run
from .._state.limits import limits_of_host
from .._state.samples import Samples
from .database import transaction
from .failures import ended_episodes, load_standing
from .hosts import fleet_size, known_host, known_machine
from .logbooks import load_logbook
from .memories import Memories
from .peers import peers_for
from .stays import last_host_of
from .twins import twins_for


def _ended_by_owner(database: sqlite3.Connection, hosts: Iterable[Host], at: str) -> dict[str | None, list[Episode]]:
    days, found = max((limits_of_host(host)[REPEAT_DAYS] for host in hosts), default=0), defaultdict(list)
    for episode in ended_episodes(database, first_day(at, days)):
        found[episode["part"] if episode["follows"] else f"host {episode['host']}"].append(episode)
    return found


def _past(
    database: sqlite3.Connection,
    host: Host,
    samples: Samples,
    standing: Standing,
    ended: dict[str | None, list[Episode]],
) -> Past:
    now, named = seen_machine(host), known_host(database, host.name)
    known = known_machine(database, named, now)
    machine, is_new = (
        carried_forward(now, known.machine, count_is_stated(host)),
        bool(named.machine and not known.machine),
    )
    swaps = list(swaps_between(known.machine, now)) if known.machine and now else []
    for swap in swaps:
        swap["came_from"] = last_host_of(database, swap["now"])
    failures, memories = (
        standing.concerning(host.name, machine),
        Memories(database, host, named.machine, machine, is_new),
    )
    owners = [
        *(part["identity"] for part in (machine["parts"] if machine else ())),
        *[f"host {host.name}"] * (not is_new),
    ]
    return {
        "runs": known.runs,
        "last_run": known.run,
        "machine": known.machine,
        "replaces": named.machine if is_new else None,
        "failures": [failure for failure in failures if failure["weight"] == "binding"],
        "episodes": [
            *(each for owner in owners for each in ended.get(owner, ())),
            *filter(None, map(episode_of, failures)),
        ],
        "swaps": swaps,
        "comparison": memories.tracks.compare(samples),
        "counts": memories.changed_counts(),
        "recent": memories.recent(),
    }


def recall(database: sqlite3.Connection, run: Run, measured: dict[str, Samples], inventory: Collection[str]) -> None:
    """Sets the run's peers, and the past of each host that has no verdict yet."""
    hosts = [host for host in run.hosts.values() if not host.verdict]
    at = min(map(run.began, hosts), default=None) or utc_now()
    with transaction(database, writes=False):
        standing, ended = load_standing(database), _ended_by_owner(database, hosts, at)
        earlier_in_this_run = Run(run.header, replaced=run.replaced)
        logbooks = {host.name: load_logbook(database, host.name) for host in hosts}
        for visit in visits_of(earlier_in_this_run, judge_fleet(earlier_in_this_run)):
            standing.take(visit)
            if (name := visit.host.name) in logbooks:
                logbooks[name] = followed(logbooks[name], visit)
        size, twins = fleet_size(database, run.hosts, inventory), twins_for(database, run, at)
        for host in hosts:
            host.past = _past(database, host, measured[host.name], standing, ended)
            host.past |= {"logbook": logbooks[host.name], "fleet_size": size, "twins": twins.get(host.name, {})}
        run.peers = peers_for(database, measured, at)


def _machine_of(database: sqlite3.Connection, host: Host) -> Machine | None:
    return seen_machine(host) or known_host(database, host.name).machine


def recall_failures(database: sqlite3.Connection, run: Run) -> None:
    """For saved hosts that were judged without the history: what stood before their run, and still does."""
    standing = load_standing(database)
    for host in (host for host in run.hosts.values() if not host.past):
        failures = standing.concerning(host.name, _machine_of(database, host))
        earlier = [each for each in failures if each["at"] <= run.began(host) and each["run"] != run.header["id"]]
        if binding := [failure for failure in earlier if failure["weight"] == "binding"]:
            host.past = {**no_past(), "failures": binding}
