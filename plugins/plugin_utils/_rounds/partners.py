"""Chooses the sound nodes to retest together with unfit ones, because a test between nodes needs partners."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from ...module_utils._core.finding import UNFIT, makes_unfit
from ...module_utils._core.input import parse_label
from ...module_utils._probes.catalog import PROBES
from .._runs.run import Host, Run, Verdict

# Two partners can be tested against each other, which tells a fault of the node from a fault of a network path.
_FEWEST_PARTNERS = 2
_SPANNING_PROBES = [name for name, probe in PROBES.items() if probe.spans_nodes]


class NetworkLocation(NamedTuple):
    group: str | None  # gpu_validate_internode_group; nodes are paired only within their group
    rack: str | None


class _NodesByLocation:
    def __init__(self, names: Iterable[str], locations: Mapping[str, NetworkLocation]) -> None:
        self._in_rack: dict[NetworkLocation, list[str]] = defaultdict(list)
        self._in_group: dict[str | None, list[str]] = defaultdict(list)
        for name in names:
            self._in_rack[locations[name]].append(name)
            self._in_group[locations[name].group].append(name)

    def nearest(self, location: NetworkLocation, count: int) -> list[str]:
        """Return nodes of the same rack, then others of the same group, each in the order in which they were given."""
        names = self._in_rack[location][:count] + self._in_group[location.group][:count]
        return list(dict.fromkeys(names))[:count]


def partners_for(
    unfit: Collection[str], locations: Mapping[str, NetworkLocation], statuses: Mapping[str, str]
) -> list[str]:
    """Choose retest partners. For each rack with unfit nodes, take as many sound nodes as that, and at least two.

    They are from the same rack if possible. `statuses` has each host's status in the test between nodes. An unreachable
    host has a location but no status.
    """
    sound = [name for name, status in statuses.items() if name not in unfit and status in ("pass", "warn")]
    candidates = _NodesByLocation(sorted(sound, key=lambda name: statuses[name] != "pass"), locations)
    partners: list[str] = []
    for location, unfit_count in Counter(location for name, location in locations.items() if name in unfit).items():
        partners += candidates.nearest(location, max(_FEWEST_PARTNERS, unfit_count))
    return list(dict.fromkeys(partners))


def _location_of(host: Host) -> NetworkLocation | None:
    """Return the host's group and rack in the test between nodes, or None if no such test was planned for the host."""
    for record in host.records.values():
        if record["probe"] in _SPANNING_PROBES:
            parameters = record["parameters"]
            return NetworkLocation(parameters.get("group"), parameters.get("rack") or host.rack)
    planned = host.plan["probes"]
    for name in _SPANNING_PROBES:
        if isinstance(planned, Mapping) and name in planned:
            return NetworkLocation(parse_label(planned[name].get("group"), "group"), host.rack)
    return None


class Partners:
    """The hosts of a run that could be another host's partners in a retest."""

    def __init__(self, run: Run, verdicts: Mapping[str, Verdict]) -> None:
        self.locations = {name: location for name, host in run.hosts.items() if (location := _location_of(host))}
        # A run with no test between nodes can still report a standing network failure. Then any tested host may be a
        # partner.
        candidates = self.locations or {
            name: NetworkLocation(None, host.rack)
            for name, host in run.hosts.items()
            if not (host.plan["turn"] and host.plan["turn"]["deferred"])
        }
        best_first = sorted(candidates, key=lambda name: verdicts[name]["status"] != "pass")
        self._fit = _NodesByLocation((name for name in best_first if verdicts[name]["status"] not in UNFIT), candidates)
        self._unfit = _NodesByLocation((name for name in best_first if verdicts[name]["status"] in UNFIT), candidates)
        self._verdicts = verdicts
        self._trays: dict[str | None, list[str]] = defaultdict(list)  # by NVLink domain
        for name in candidates:
            if tray := run.hosts[name].tray:
                self._trays[tray["domain"]].append(name)

    def whole_domain_for(self, name: str) -> list[str]:
        """Return all trays of the host's NVLink domain if that domain has failed, as its retest may take them all."""
        subjects = (finding["subject"] for finding in self._verdicts[name]["findings"] if makes_unfit(finding))
        return [tray for subject in subjects if subject["kind"] == "domain" for tray in self._trays[subject["id"]]]

    def nearest(self, host: Host, count: int) -> list[str]:
        """Return partners for the host: fit hosts, nearest first, then unfit ones, which may be repaired in time."""
        location = self.locations.get(host.name, NetworkLocation(None, host.rack))
        names = self._fit.nearest(location, count + 1) + self._unfit.nearest(location, count + 1)
        return [name for name in names if name != host.name][:count]
