"""The nodes that a retest needs beside the unfit ones."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from ...module_utils._core.finding import UNFIT
from ...module_utils._core.input import parse_label
from ...module_utils._probes.internode.probe import INTERNODE
from .._runs.run import Host, Run, Verdict

_PARTNERS = 2  # They prove each other, and can then tell a suspect's fault from a path's.


class Place(NamedTuple):
    group: str | None  # Nodes are paired only within their group.
    rack: str | None


class _ByPlace:
    """Nodes in the order in which they were given."""

    def __init__(self, names: Iterable[str], places: Mapping[str, Place]) -> None:
        self._in_rack: dict[Place, list[str]] = defaultdict(list)
        self._in_group: dict[str | None, list[str]] = defaultdict(list)
        for name in names:
            self._in_rack[places[name]].append(name)
            self._in_group[places[name].group].append(name)

    def nearest(self, place: Place, count: int) -> list[str]:
        return list(dict.fromkeys(self._in_rack[place][:count] + self._in_group[place.group][:count]))[:count]


def partners_for(unfit: Collection[str], places: Mapping[str, Place], statuses: Mapping[str, str]) -> list[str]:
    """One for each unfit node of a rack, and two at least; from that rack if it has them.

    `statuses` are those of the records of the test between nodes. A node that was unreachable has only a place.
    """
    sound = (name for name, status in statuses.items() if name not in unfit and status in ("pass", "warn"))
    by_place = _ByPlace(sorted(sound, key=lambda name: statuses[name] != "pass"), places)
    suspects = Counter(place for name, place in places.items() if name in unfit)
    chosen = (name for place, count in suspects.items() for name in by_place.nearest(place, max(_PARTNERS, count)))
    return list(dict.fromkeys(chosen))


def _place_of(host: Host) -> Place | None:
    """None if the test between nodes was not asked of it."""
    for record in host.records.values():
        if record["probe"] == INTERNODE.name:
            return Place(record["parameters"]["group"], record["parameters"]["rack"])
    planned = host.plan["probes"]
    if isinstance(planned, Mapping) and INTERNODE.name in planned:
        return Place(parse_label(planned[INTERNODE.name].get("group"), "group"), host.plan["rack"])
    return None


class Partners:
    """The hosts of a run that can be paired with another."""

    def __init__(self, run: Run, verdicts: Mapping[str, Verdict]) -> None:
        self.places = {name: place for name, host in run.hosts.items() if (place := _place_of(host))}
        # A network failure also stands in a run that did not test it. Then any host that was not deferred will do.
        candidates = self.places or {
            name: Place(None, host.plan["rack"])
            for name, host in run.hosts.items()
            if not (host.plan["turn"] and host.plan["turn"]["deferred"])
        }
        best_first = sorted(candidates, key=lambda name: verdicts[name]["status"] != "pass")
        self._sound = _ByPlace((name for name in best_first if verdicts[name]["status"] not in UNFIT), candidates)
        self._unfit = _ByPlace((name for name in best_first if verdicts[name]["status"] in UNFIT), candidates)

    def nearest(self, host: Host, count: int) -> list[str]:
        """Sound ones first, and of those its own rack's. Unfit ones may be repaired before the retest."""
        place = self.places.get(host.name, Place(None, host.plan["rack"]))
        names = self._sound.nearest(place, count + 1) + self._unfit.nearest(place, count + 1)
        return [name for name in names if name != host.name][:count]
