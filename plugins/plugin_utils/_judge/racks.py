"""Finds trouble that a rack's nodes share.

`judge_rack_heat` warns on the nodes of a rack whose GPUs run hotter than like GPUs elsewhere. `rack_causes` points out
findings that are concentrated in one rack, and so probably have one cause; that changes no verdict.
"""

from __future__ import annotations

import bisect
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import Literal, TypedDict

from ...module_utils._core.finding import MissedLimit, affects_verdict, check_named
from ...module_utils._core.problem import CANCELLED
from ...module_utils._core.subject import gpu_subject
from ...module_utils._rules.controller_checks import DEFERRED, HOT_RACK, MAX_EXCESS, OVERDUE, SWAPPED
from ...module_utils._rules.peaks import PEAK_TEMPERATURE
from .._runs.run import Host, Run, Verdict
from .._state.samples import Samples
from .outliers import HostFinding, LimitsOf, PeerCounts

_MIN_NODES = 3  # If fewer nodes are affected, the cause is more likely in each node than in the rack.
_MIN_SHARE_OF_RACK = 0.25
# The highest accepted chance that randomly placed findings make some rack look like their cause.
_MAX_FALSE_ALARMS = 0.05
# These checks say nothing about a rack. A stopped run, for example, leaves whole racks untested.
_CHECKS_TO_IGNORE = {CANCELLED.name, DEFERRED.name, OVERDUE.name, SWAPPED.name}
_FAULT_ACTION = "Look first at what the rack's nodes share: its power, cooling and switches, and how they were set up."

_RackTemperatures = dict[str, dict[str, float]]  # by rack and host: the median of the GPUs' peak temperatures


def judge_rack_heat(
    run: Run, measured: dict[str, Samples], limits_of: LimitsOf, peers: PeerCounts
) -> Iterator[HostFinding]:
    by_conditions: dict[tuple[Hashable, ...], _RackTemperatures] = defaultdict(lambda: defaultdict(dict))
    for name, host in run.hosts.items():
        if (rack := host.rack) and (reading := _load_temperature(host, measured[name])):
            conditions, temperature = reading
            by_conditions[conditions][rack][name] = temperature
    for (model, *_other_conditions), racks in by_conditions.items():
        yield from _hot_rack_findings(racks, str(model), measured, limits_of, peers)


def _load_temperature(host: Host, samples: Samples) -> tuple[tuple[Hashable, ...], float] | None:
    """Return the conditions of the host's longest load, and its GPUs' median peak temperature under that load.

    Only nodes with equal conditions are compared. The first condition is the GPU model.
    """
    tables = [
        table for table in samples.tables if PEAK_TEMPERATURE in table.columns and "from_run" not in table.view.record
    ]
    if not tables:
        return None
    table = max(tables, key=lambda table: table.view.parameters.get("duration_s") or 0)
    seconds, turn = table.view.parameters.get("duration_s"), host.plan["turn"]
    if not seconds and turn and turn["purpose"] == "patrol":
        # A patrol's short load would mostly measure the heat that a user's job has left behind.
        return None
    all_peaks = zip(table.view.peers, table.columns[PEAK_TEMPERATURE])
    peaks = [(gpu, peak) for gpu, peak in all_peaks if peak is not None and not gpu.get("shared")]
    if not peaks:
        return None
    first_gpu, server = peaks[0][0], host.info["product"] if host.info else None
    conditions = first_gpu["name"], server, table.view.record["probe"], seconds, first_gpu.get("power_limit_w")
    return conditions, statistics.median(peak for _gpu, peak in peaks)


def _hot_rack_findings(
    racks: _RackTemperatures, model: str, measured: dict[str, Samples], limits_of: LimitsOf, peers: PeerCounts
) -> Iterator[HostFinding]:
    fleet = sorted(temperature for nodes in racks.values() for temperature in nodes.values())
    for rack, nodes in racks.items():
        if min(len(nodes), len(fleet) - len(nodes)) < _MIN_NODES:
            continue
        here, elsewhere = statistics.median(nodes.values()), _median_without(fleet, list(nodes.values()))
        limits = {name: elsewhere + limits_of(name, model)[MAX_EXCESS] for name in nodes}
        hot = [name for name, temperature in nodes.items() if min(here, temperature) > limits[name]]
        message = f"The GPUs of rack {rack} reach {here:.0f} °C under load, and like GPUs elsewhere {elsewhere:.0f} °C."
        for name in nodes:
            peers[name][f"{HOT_RACK.name} {PEAK_TEMPERATURE.key}"] = len(fleet)
            if name in hot and len(hot) >= _MIN_NODES:
                limit = round(limits[name], 1)
                finding = HOT_RACK.warn(message, measured=nodes[name], limit=limit)
                yield name, {**finding, "bars": _missed_limits(measured[name], limit)}


def _median_without(sorted_values: list[float], excluded: list[float]) -> float:
    """Return the median of the values without `excluded`.

    Of two middle values the higher is taken, so that one cool rack does not make the other racks look hot.
    """
    others = sorted_values.copy()
    for value in excluded:
        del others[bisect.bisect_left(others, value)]
    return others[len(others) // 2]


def _missed_limits(samples: Samples, limit: float) -> list[MissedLimit]:
    """Return `limit` for each GPU that was hotter under any load. A retest must stay within it to clear the finding."""
    columns = ((table.ids, table.columns.get(PEAK_TEMPERATURE, ())) for table in samples.tables)
    hot = dict.fromkeys(gpu for ids, peaks in columns for gpu, peak in zip(ids, peaks) if peak and peak > limit)
    return [MissedLimit(subject=gpu_subject(gpu), metric=PEAK_TEMPERATURE.key, limit=limit) for gpu in hot]


class RackCause(TypedDict):
    """One probable cause for several findings in a rack, as the report shows it."""

    rack: str
    kind: Literal["heat", "fault"]
    checks: list[str]  # the checks whose findings on these hosts it explains, the commonest first
    hosts: list[str]
    message: str
    action: str


def rack_causes(run: Run, verdicts: Mapping[str, Verdict]) -> Iterator[RackCause]:
    """Yield the probable causes in each rack. Hosts that have no rack are left out of all counts."""
    rack_of = {name: rack for name, host in sorted(run.hosts.items()) if (rack := host.rack)}
    rack_sizes, fleet_totals = Counter(rack_of.values()), Counter[str]()
    affected: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))  # hosts, by rack and check
    for name, rack in rack_of.items():
        findings = filter(affects_verdict, verdicts[name]["findings"])
        for check in dict.fromkeys(finding["check"] for finding in findings):
            if check not in _CHECKS_TO_IGNORE:
                affected[rack][check].append(name)
                fleet_totals[check] += 1
    for rack, hosts_by_check in affected.items():
        yield from _causes_in_rack(rack, hosts_by_check, fleet_totals, rack_sizes, len(rack_of))


def _causes_in_rack(
    rack: str, by_check: dict[str, list[str]], totals: Counter[str], rack_sizes: Counter[str], fleet_size: int
) -> list[RackCause]:
    """Return one rack's probable causes. `by_check` has its hosts with each finding; `totals` counts the fleet's."""
    size = rack_sizes[rack]
    concentrated = {
        check
        for check, hosts in by_check.items()
        if _is_concentrated(len(hosts), size, totals[check], fleet_size, len(rack_sizes))
    }
    causes: list[RackCause] = []
    heat_checks = sorted(filter(_is_a_sign_of_heat, by_check), key=lambda check: -len(by_check[check]))
    if HOT_RACK.name in heat_checks or concentrated.intersection(heat_checks):
        hosts = list(dict.fromkeys(host for check in heat_checks for host in by_check[check]))
        message = f"Rack {rack} runs hot: {len(hosts):,} of its {size:,} nodes in this run show it."
        causes.append(
            RackCause(rack=rack, kind="heat", checks=heat_checks, hosts=hosts, message=message, action=HOT_RACK.action)
        )
    for check in sorted(concentrated.difference(heat_checks), key=lambda check: (-len(by_check[check]), check)):
        hosts = by_check[check]
        if known_cause := next((cause for cause in causes if _explains(cause, check, hosts)), None):
            known_cause["checks"].append(check)
            continue
        message = (
            f"{check} gathers in rack {rack}: {len(hosts):,} of its {size:,} nodes in this run have it, "
            f"and {totals[check] - len(hosts):,} of the {fleet_size - size:,} in other racks."
        )
        causes.append(
            RackCause(rack=rack, kind="fault", checks=[check], hosts=hosts, message=message, action=_FAULT_ACTION)
        )
    return causes


def _is_a_sign_of_heat(check_name: str) -> bool:
    check = check_named(check_name)
    return bool(check and check.of_heat)


def _explains(cause: RackCause, check_name: str, hosts: list[str]) -> bool:
    """Return whether the cause also explains this check on these hosts, as heat explains slow GPUs."""
    check = check_named(check_name)
    if cause["kind"] == "heat" and not (check and check.may_follow_heat):
        return False
    return set(hosts) <= set(cause["hosts"])


def _is_concentrated(in_rack: int, rack_size: int, in_fleet: int, fleet_size: int, rack_count: int) -> bool:
    """Return whether too many of the fleet's affected nodes are in this rack for that to be chance."""
    if in_rack < max(_MIN_NODES, _MIN_SHARE_OF_RACK * rack_size) or in_rack / rack_size <= in_fleet / fleet_size:
        return False
    # A small fleet has too few nodes for the statistical test below. So it is also enough if most of this rack's nodes
    # are affected, and no others.
    if in_rack == in_fleet and 2 * in_rack > rack_size and fleet_size - rack_size >= _MIN_NODES:
        return True
    return rack_count * _chance_of_at_least(in_rack, rack_size, in_fleet, fleet_size) < _MAX_FALSE_ALARMS


def _chance_of_at_least(in_rack: int, rack_size: int, in_fleet: int, fleet_size: int) -> float:
    """Return the chance that the rack gets this many of the affected nodes or more, if they are placed at random."""
    log_all_ways = _log_combinations(fleet_size, rack_size)
    sound = fleet_size - in_fleet
    return sum(
        math.exp(_log_combinations(in_fleet, count) + _log_combinations(sound, rack_size - count) - log_all_ways)
        for count in range(in_rack, min(rack_size, in_fleet) + 1)
    )


def _log_combinations(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)
