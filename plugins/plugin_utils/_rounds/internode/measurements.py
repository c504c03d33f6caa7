"""Makes each node's measurements after the rounds: entries for its pairs, its ports and its many-node all-reduces.

Whatever needs other nodes' results is worked out here, because the checks see only one node's record.
"""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from ....module_utils._core.entries import part_entry
from ....module_utils._core.probe_context import Measurements
from ....module_utils._probes.internode.diagnosis import GradedTrial, graded_trials, sound_gbs
from ....module_utils._probes.internode.rail_rules import slow_across_the_fleet
from ....module_utils._probes.internode.record import (
    CommonCause,
    Crossing,
    InternodeGroup,
    InternodePair,
    InternodePort,
)
from ....module_utils._rules.gpu_direct import PortUse, ports_lacking_gpu_direct
from .network_test import (
    NetworkPairing,
    NetworkTest,
    RoundsNode,
    by_group,
    clearest_trouble,
    planned_crossings,
    planned_trials,
)
from .node_status import NodeStatus, statuses_by_host

_FEWEST_BAD_PATHS = 2
_LEAST_BAD_SHARE = 0.25  # If one of a rack's four uplinks is bad, this share of the paths out of the rack is bad.


def measurements_by_host(test: NetworkTest) -> dict[str, Measurements]:
    statuses = statuses_by_host(test)
    for nodes in by_group(test.nodes.values()):
        _add_common_causes({node.name: statuses[node.name] for node in nodes})
    lacking_gpu_direct = _rails_lacking_gpu_direct(statuses, test)
    pairings = {pairing["id"]: pairing for pairing in test.pairings}
    groups: dict[str, list[InternodeGroup]] = {name: [] for name in statuses}
    for pairing in test.pairings:
        if pairing["group_label"]:
            for host, entry in group_entries(pairing, test, statuses):
                groups[host].append(entry)

    by_host = {}
    for name, status in statuses.items():
        node = status.node
        if node.parameters["cross_rails"]:
            for pair in status.pairs:
                pair["crossings"] = list(_crossings(name, pair, pairings[pair["id"]], test))
        ports = list(_port_entries(status, test, lacking_gpu_direct[name]))
        node_keys = {
            "rack": node.rack,
            "address": node.discovery["address"],
            "ports_left_out": node.discovery["ports_left_out"],
            "plugin": node.discovery["plugin"],
            "partners_network": status.missed_plugin,
            "rack_mates": node.rack_mates,
            "ecc": test.memory_errors[name],
        }
        by_host[name] = Measurements({"pair": status.pairs, "port": ports, "group": groups[name]}, node_keys)
    return by_host


def _port_entries(status: NodeStatus, test: NetworkTest, lacking_gpu_direct: set[int]) -> Iterator[InternodePort]:
    results = test.results[status.node.name].values()
    # A node that finished no pair gets one finding for that, and not an untested entry for each of its ports.
    lists_untested_ports = status.finished_pairs and not status.has_dropped_out
    for number, rail in status.node.rails.items():
        loads = [result["loads"][rail["port"]] for result in results if rail["port"] in result["loads"]]
        trials = status.rails[number].trials if number in status.rails else []
        over_sockets, leads_nowhere = number in status.rails_over_sockets, number in status.rails_leading_nowhere
        ran_with_all_rails = status.node.is_efa(number) and None in status.rails
        tested = bool(trials) or over_sockets or leads_nowhere or ran_with_all_rails
        if tested or lists_untested_ports or any(load["new_errors"] for load in loads):
            yield {
                **part_entry(rail["port"], rail["model"]),
                "tested": tested,
                "skipped": None if tested else "no partner has that rail, or the port did not count the traffic",
                "rail": number,
                "rail_gbs": max(filter(None, (sound_gbs(graded.trial) for graded in trials)), default=None),
                "over_sockets": over_sockets,
                "lacks_gpu_direct": number in lacking_gpu_direct,
                "leads_nowhere": leads_nowhere,
                "new_errors": dict(sum((Counter(load["new_errors"]) for load in loads), Counter[str]())),
                "watched_s": round(sum(load["watched_s"] for load in loads), 1),
            }


def _mean_if_complete(values: list[float | None]) -> float | None:
    return round(statistics.fmean(filter(None, values)), 2) if all(values) else None


def group_entries(
    pairing: NetworkPairing, test: NetworkTest, statuses: Mapping[str, NodeStatus]
) -> Iterator[tuple[str, InternodeGroup]]:
    """For an all-reduce over a group of nodes, yield each host that stayed to the end, with its entry."""
    (trial,), hosts = planned_trials(pairing, test.nodes), pairing["hosts"]
    results = {host: result for host in hosts if (result := test.result(host, trial))}
    trouble = clearest_trouble(results.values())
    finished = len(results) == len(hosts) and not trouble
    gone = [host for host in hosts if host in test.lost or host not in results]
    all_rails = (statuses[host].rails[None] for host in hosts if None in statuses[host].rails)
    good_trials = (graded.trial for rail in all_rails for graded in rail.good)
    pair_rates = [good["gbs"] for good in good_trials if good["typical_gbs"] and good["gbs"]]
    rate_is_judged = pair_rates and not any(result["shared"] for result in results.values())
    same_for_all = {
        "nodes": len(hosts),
        "internode_gbs": _mean_if_complete([result["gbs"] for result in results.values()]) if finished else None,
        "internode_us": _mean_if_complete([result["latency_us"] for result in results.values()]) if finished else None,
        "typical_gbs": round(statistics.median(pair_rates), 2) if rate_is_judged else None,
        "trouble": trouble,
        "void": f"{gone[0]} left the rounds." if gone and not finished else None,
    }
    for host, result in results.items():
        if host not in gone:
            entry = part_entry(pairing["group_label"] or "", test.nodes[host].model)
            checked = {"wrong_elements": result["wrong_elements"], "self_check": result["self_check"]}
            yield host, {**entry, **same_for_all, **checked}  # type: ignore[typeddict-item]


def _crossings(host: str, pair: InternodePair, pairing: NetworkPairing, test: NetworkTest) -> Iterator[Crossing]:
    """Yield a pair's crossings: trials from a rail on one node to a different rail on the other.

    Both rails must have passed their own trials. Otherwise a bad crossing says nothing about the route between them.
    """
    hosts = pairing["hosts"]
    if any(name in test.lost for name in hosts):
        return
    index, trials = hosts.index(host), graded_trials(pair, test.nodes[host].limits)
    good = {graded.trial["rail"]: graded.trial for graded in trials if graded.grade == "pass"}
    for crossing in planned_crossings(pairing, test.nodes):
        results = [result for name in hosts if (result := test.result(name, crossing)) and result["met"]]
        (rail,), (partner_rail,) = crossing.rails_of(index), crossing.rails_of(1 - index)
        if len(results) < 2 or rail not in good or partner_rail not in good:
            continue
        trouble = clearest_trouble(results)
        rate_is_judged = good[rail]["typical_gbs"] and not any(result["shared"] for result in results)
        yield {
            "rail": rail,
            "partner_rail": partner_rail,
            "gbs": None if trouble else round(statistics.fmean(result["gbs"] or 0 for result in results), 2),
            "rails_gbs": min(good[rail]["gbs"] or 0, good[partner_rail]["gbs"] or 0) if rate_is_judged else None,
            "wrong_elements": sum(result["wrong_elements"] for result in results),
            "self_check": results[index]["self_check"],
            "trouble": trouble,
        }


# Finding bad uplinks. A path is one pair's route on one rail. Bad paths that leave the same rack on the same rail point
# to that rack's uplink.


class _Uplink(NamedTuple):
    rack: str | None
    rail: int | None


class _BadUplink(NamedTuple):
    rail: int | None
    bad_pair_ids: set[str]
    paths: int  # how many pairs ran over the uplink


def _trials_by_uplink(statuses: Mapping[str, NodeStatus]) -> dict[_Uplink, list[GradedTrial]]:
    """Return the trials between racks in which neither node is at fault. Each is listed under both nodes' uplinks."""

    def is_cleared(host: str, rail: int | None) -> bool:
        rails = statuses[host].rails
        return rail in rails and rails[rail].is_cleared

    by_uplink: dict[_Uplink, list[GradedTrial]] = defaultdict(list)
    for status in statuses.values():
        for number, rail in status.rails.items():
            by_uplink[_Uplink(status.node.rack, number)] += [
                graded
                for graded in rail.trials
                if graded.pair["far"] and rail.is_cleared and is_cleared(graded.pair["partner"], number)
            ]
    return by_uplink


def _bad_uplinks_by_racks(by_uplink: Mapping[_Uplink, list[GradedTrial]]) -> dict[tuple[str, ...], list[_BadUplink]]:
    """Find the bad uplinks: blame the one with the largest share of bad paths, drop those paths, and repeat."""
    paths = {uplink: {graded.pair["id"] for graded in trials} for uplink, trials in by_uplink.items()}
    bad = {
        uplink: {graded.pair["id"] for graded in trials if graded.grade != "pass"}
        for uplink, trials in by_uplink.items()
    }

    def is_suspect(uplink: _Uplink) -> bool:
        return len(bad[uplink]) >= max(_FEWEST_BAD_PATHS, _LEAST_BAD_SHARE * len(paths[uplink]))

    by_racks: dict[tuple[str, ...], list[_BadUplink]] = defaultdict(list)
    while suspects := list(filter(is_suspect, bad)):
        worst = max(suspects, key=lambda uplink: (len(bad[uplink]) / len(paths[uplink]), len(bad[uplink])))
        bad_ids = bad[worst]
        # Two racks that were paired only with each other cannot be told apart, so both are named.
        tied = [up for up in suspects if up.rail == worst.rail and bad[up] == bad_ids and paths[up] == paths[worst]]
        racks = tuple(sorted(uplink.rack or "" for uplink in tied)) if worst.rack else ()
        by_racks[racks].append(_BadUplink(worst.rail, bad_ids, len(paths[worst])))
        bad = {uplink: ids - bad_ids if uplink.rail == worst.rail else ids for uplink, ids in bad.items()}
    return by_racks


def _add_common_causes(statuses: Mapping[str, NodeStatus]) -> None:
    """Set `common_cause` in the trials that a bad uplink explains. `statuses` must be of nodes on the same fabric."""
    by_uplink = _trials_by_uplink(statuses)
    causes: dict[tuple[str, int | None], CommonCause] = {}  # by pair id and rail
    for racks, uplinks in _bad_uplinks_by_racks(by_uplink).items():
        cause: CommonCause = {
            "racks": [rack for rack in racks if rack],
            "rails": sorted(uplink.rail for uplink in uplinks if uplink.rail is not None),
            "bad_paths": sum(len(uplink.bad_pair_ids) for uplink in uplinks),
            "paths": sum(uplink.paths for uplink in uplinks),
        }
        causes |= {(pair_id, uplink.rail): cause for uplink in uplinks for pair_id in uplink.bad_pair_ids}
    for trials in by_uplink.values():
        for graded in trials:
            graded.trial["common_cause"] = causes.get((graded.pair["id"], graded.trial["rail"]))


# Ports that should have used GPUDirect RDMA, and did not.


def _gpu_direct_by_rail(status: NodeStatus) -> dict[int, bool]:
    """Return whether each rail ever used GPUDirect RDMA. A rail that never connected over RDMA is left out."""
    efa_rails = [number for number in status.node.main_rails if status.node.is_efa(number)]
    used: dict[int, bool] = {}
    for pair in status.pairs:
        for trial in pair["trials"]:
            if trial["gpu_direct"] is not None:
                numbers = efa_rails if trial["rail"] is None else [trial["rail"]]
                used |= {number: used.get(number) or trial["gpu_direct"] for number in numbers}
    return used


def _rail_kind(node: RoundsNode, number: int) -> Hashable:
    """Return a key that is the same for the same rail on like nodes."""
    rail = node.rails[number]
    return node.group, node.model, number, rail["model"], rail["distance"]


def _rails_lacking_gpu_direct(statuses: Mapping[str, NodeStatus], test: NetworkTest) -> dict[str, set[int]]:
    """Return the numbers of the rails that should have used GPUDirect RDMA and did not, keyed by host name."""
    used = {host: _gpu_direct_by_rail(status) for host, status in statuses.items()}
    kinds_that_use_it = {
        _rail_kind(test.nodes[host], number) for host, by_rail in used.items() for number in by_rail if by_rail[number]
    }
    by_host = {}
    for host, status in statuses.items():
        node = status.node
        # Missing GPUDirect RDMA explains a slow rail only if like nodes are as slow. A node that is even slower than
        # they are has some other fault.
        slow_rails = slow_across_the_fleet(status.rails, node.limits)
        uses = {
            number: PortUse(
                node.rails[number]["port"],
                used_gpu_direct=was_used,
                shares_a_switch=node.rails[number]["distance"] == "switch",
                is_efa=node.is_efa(number),
                is_slow=(None if node.is_efa(number) else number) in slow_rails,
                like_ports_use_it=_rail_kind(node, number) in kinds_that_use_it,
            )
            for number, was_used in used[host].items()
        }
        has_nvswitches = any(result["over_nvswitches"] for result in test.results[host].values())
        lacking = ports_lacking_gpu_direct(list(uses.values()), node.model, node.gpu_count, has_nvswitches)
        by_host[host] = {number for number, use in uses.items() if use.id in lacking}
    return by_host
