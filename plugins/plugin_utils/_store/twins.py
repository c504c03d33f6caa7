"""What each node last had of the features that twins should share. Without it, a node retested alone has no twins."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Hashable, Mapping

from ...module_utils._core.comparison import Feature
from ...module_utils._core.untyped import to_json
from .._judge.repeats import first_day
from .._judge.twins import Groups, features_by_host, like_nodes, votes_of
from .._runs.past import Votes
from .._runs.run import Run
from .._state.traits import traits_by_host
from .database import keep_memory, memory_of

_FRESH_DAYS = 90  # A node that has not been seen for longer has probably left the fleet.

_Seen = dict[str, tuple[str, Mapping[str, Feature]]]  # by host: when, and what it had


def _owner(group: Hashable) -> str:
    return f"twins {to_json(group)}"


def _load(database: sqlite3.Connection, group: Hashable, at: str) -> _Seen:
    known, fresh = memory_of(database, _owner(group)) or {}, first_day(at, _FRESH_DAYS)
    return {host: seen for host, seen in known.items() if seen[0] >= fresh}


def save_twins(database: sqlite3.Connection, groups: Groups, at: str) -> None:
    for group, nodes in groups.items():
        known = _load(database, group, at)
        known |= {host: (at, own) for host, own in nodes.items() if host not in known or known[host][0] <= at}
        keep_memory(database, _owner(group), known)


def twins_for(database: sqlite3.Connection, run: Run, at: str) -> dict[str, dict[str, Votes]]:
    """By host and probe."""
    found: dict[str, dict[str, Votes]] = defaultdict(dict)
    for group, nodes in like_nodes(features_by_host(run).items(), traits_by_host(run)).items():
        others = [own for host, (_at, own) in _load(database, group, at).items() if host not in run.hosts]
        if len(others) > len(nodes):
            votes = votes_of(others)
            for host in nodes:
                found[host][group[0]] = votes
    return found
