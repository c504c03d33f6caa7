"""Findings that gather in one rack, and so probably have one cause. This changes no verdict.

Racks whose GPUs run hotter than like GPUs elsewhere.

MERGED: rewrite this docstring.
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

FEWEST_NODES = 3  # With fewer, each node's own cooling is the likelier cause.

_Racks = dict[str, dict[str, float]]  # by rack and host: the median of its GPUs' peaks


def _temperature(host: Host, samples: Samples) -> tuple[tuple[Hashable, ...], float] | None:
    """Under its longest load, after what must be equal for two nodes to be compared."""
    sheets = [
        each for each in samples.tables if PEAK_TEMPERATURE in each.columns and "from_run" not in each.view.record
    ]
    if not (sheet := max(sheets, key=lambda each: each.view.parameters.get("duration_s") or 0, default=None)):
        return None
    seconds, turn = sheet.view.parameters.get("duration_s"), host.plan["turn"]
    if not seconds and turn and turn["purpose"] == "patrol":  # A short load shows the heat of the job before it.
        return None
    measured = zip(sheet.view.peers, sheet.columns[PEAK_TEMPERATURE])
    if not (own := [(gpu, peak) for gpu, peak in measured if peak is not None and not gpu.get("shared")]):
        return None
    gpu, server = own[0][0], host.info and host.info["product"]
    alike = gpu["name"], server, sheet.view.record["probe"], seconds, gpu.get("power_limit_w")
    return alike, statistics.median(peak for _gpu, peak in own)


def _median_without(everyone: list[float], own: list[float]) -> float:
    """`everyone` is sorted. The higher of two middle values counts, so that one cool rack of three blames no other."""
    others = everyone.copy()
    for value in own:
        del others[bisect.bisect_left(others, value)]
    return others[len(others) // 2]


def _bars(samples: Samples, limit: float) -> list[MissedLimit]:
    """One for each GPU that was hotter than the limit, under any load."""
    columns = ((sheet.ids, sheet.columns.get(PEAK_TEMPERATURE, ())) for sheet in samples.tables)
    hot = (address for ids, peaks in columns for address, peak in zip(ids, peaks) if peak and peak > limit)
    return [
        MissedLimit(subject=gpu_subject(each), metric=PEAK_TEMPERATURE.key, limit=limit) for each in dict.fromkeys(hot)
    ]


def _hot_nodes(
    racks: _Racks, model: str, measured: dict[str, Samples], limits_of: LimitsOf, peers: PeerCounts
) -> Iterator[HostFinding]:
    everyone = sorted(value for nodes in racks.values() for value in nodes.values())
    for rack, nodes in racks.items():
        if min(len(nodes), len(everyone) - len(nodes)) < FEWEST_NODES:
            continue
        here, elsewhere = statistics.median(nodes.values()), _median_without(everyone, list(nodes.values()))
        limits = {name: elsewhere + limits_of(name, model)[MAX_EXCESS] for name in nodes}
        hot = [name for name, value in nodes.items() if min(here, value) > limits[name]]
        message = f"The GPUs of rack {rack} reach {here:.0f} °C under load, and like GPUs elsewhere {elsewhere:.0f} °C."
        for name in nodes:
            peers[name][f"{HOT_RACK.name} {PEAK_TEMPERATURE.key}"] = len(everyone)
            if name in hot and len(hot) >= FEWEST_NODES:
                limit = round(limits[name], 1)
                finding = HOT_RACK.warn(message, measured=nodes[name], limit=limit)
                yield name, {**finding, "bars": _bars(measured[name], limit)}


def judge_rack_heat(
    run: Run, measured: dict[str, Samples], limits_of: LimitsOf, peers: PeerCounts
) -> Iterator[HostFinding]:
    groups: dict[tuple[Hashable, ...], _Racks] = defaultdict(lambda: defaultdict(dict))
    for name, host in run.hosts.items():
        if (rack := host.plan["rack"]) and (found := _temperature(host, measured[name])):
            groups[found[0]][rack][name] = found[1]
    for (model, *_rest), racks in groups.items():
        yield from _hot_nodes(racks, str(model), measured, limits_of, peers)


# A run that is stopped leaves whole racks out, as it takes the hosts in their order.
_NO_FAULTS = {CANCELLED.name, DEFERRED.name, OVERDUE.name, SWAPPED.name}
_LEAST_SHARE = 0.25  # of the rack's nodes
_BY_CHANCE = 0.05  # Findings that fall at random gather like this in at most so many fleets.
_ACTION = "Look first at what the rack's nodes share: its power, cooling and switches, and how they were set up."


class RackCause(TypedDict):
    rack: str
    kind: Literal["heat", "fault"]
    checks: list[str]  # It stands for these checks' findings on these hosts. The first is the commonest.
    hosts: list[str]
    message: str
    action: str


def _log_ways(of: int, chosen: int) -> float:
    return math.lgamma(of + 1) - math.lgamma(chosen + 1) - math.lgamma(of - chosen + 1)


def _chance(here: int, size: int, everywhere: int, fleet: int) -> float:
    """That a rack of this size gets so many or more of the affected nodes, if they fall at random."""
    return sum(
        math.exp(_log_ways(everywhere, count) + _log_ways(fleet - everywhere, size - count) - _log_ways(fleet, size))
        for count in range(here, min(size, everywhere) + 1)
    )


def _is_concentrated(here: int, size: int, everywhere: int, fleet: int, racks: int) -> bool:
    if here < max(FEWEST_NODES, _LEAST_SHARE * size) or here / size <= everywhere / fleet:
        return False
    # In a small fleet nothing is unlikely enough, but most of one rack and no other node still points at the rack.
    if here == everywhere and 2 * here > size and fleet - size >= FEWEST_NODES:
        return True
    return racks * _chance(here, size, everywhere, fleet) < _BY_CHANCE


def _is_of_heat(check: str) -> bool:
    return bool((known := check_named(check)) and known.of_heat)


def _explains(cause: RackCause, check: str, hosts: list[str]) -> bool:
    """One fault often trips several checks. A hot GPU is also slow, and a narrow link has a low rate."""
    if cause["kind"] == "heat" and not ((known := check_named(check)) and known.may_follow_heat):
        return False
    return set(hosts) <= set(cause["hosts"])


def _causes(
    rack: str, by_check: dict[str, list[str]], totals: Counter[str], sizes: Counter[str], fleet: int
) -> list[RackCause]:
    size = sizes[rack]
    gathered = [
        check for check, own in by_check.items() if _is_concentrated(len(own), size, totals[check], fleet, len(sizes))
    ]
    causes: list[RackCause] = []
    heat = sorted(filter(_is_of_heat, by_check), key=lambda check: -len(by_check[check]))
    if HOT_RACK.name in heat or set(heat) & set(gathered):
        hosts = list(dict.fromkeys(host for check in heat for host in by_check[check]))
        message = f"Rack {rack} runs hot: {len(hosts):,} of its {size:,} nodes in this run show it."
        causes.append(
            RackCause(rack=rack, kind="heat", checks=heat, hosts=hosts, message=message, action=HOT_RACK.action)
        )
    for check in sorted(set(gathered) - set(heat), key=lambda check: (-len(by_check[check]), check)):
        hosts = by_check[check]
        if wider := next((cause for cause in causes if _explains(cause, check, hosts)), None):
            wider["checks"].append(check)
            continue
        message = (
            f"{check} gathers in rack {rack}: {len(hosts):,} of its {size:,} nodes in this run have it, "
            f"and {totals[check] - len(hosts):,} of the {fleet - size:,} in other racks."
        )
        causes.append(RackCause(rack=rack, kind="fault", checks=[check], hosts=hosts, message=message, action=_ACTION))
    return causes


def rack_causes(run: Run, verdicts: Mapping[str, Verdict]) -> Iterator[RackCause]:
    """Hosts that have no rack are left out of all counts."""
    racks = {name: rack for name, host in sorted(run.hosts.items()) if (rack := host.plan["rack"])}
    sizes, totals = Counter(racks.values()), Counter[str]()
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, rack in racks.items():
        checks = dict.fromkeys(finding["check"] for finding in verdicts[name]["findings"] if affects_verdict(finding))
        for check in (check for check in checks if check not in _NO_FAULTS):
            found[rack][check].append(name)
            totals[check] += 1
    for rack, by_check in found.items():
        yield from _causes(rack, by_check, totals, sizes, len(racks))
