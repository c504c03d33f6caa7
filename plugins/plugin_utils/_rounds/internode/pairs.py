"""Makes each node's record entry for every pair it was in, from both nodes' results and the other pairs' rates."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....module_utils._core.entries import part_entry
from ....module_utils._core.units import MIB
from ....module_utils._hardware.nccl.log import SOCKETS
from ....module_utils._probes.internode.diagnosis import graded_trials, summarize
from ....module_utils._probes.internode.record import InternodePair, Trial, TrialSummary
from ....module_utils._probes.internode.schedule import TrialResult
from .expected_rates import RatedTrial, add_typical_rates, capacity_gbs, comparison_keys
from .network_test import NetworkPairing, NetworkTest, PlannedTrial, RoundsNode, clearest_trouble, planned_trials

_FULL_RATE_FROM_BYTES = 256 * MIB
# A port is taken to have carried a trial if its counter rose by at least this share of the bytes sent.
_LEAST_COUNTED_SHARE = 0.5


class _TrialRun(NamedTuple):
    """A trial for which both nodes gave a result."""

    plan: PlannedTrial
    results: list[TrialResult]  # in the order of the pairing's hosts


def fell_back_to_sockets(trial: PlannedTrial, result: TrialResult) -> bool:
    return bool(trial.rails) and result["transport"] == SOCKETS


def _one_node_missed_the_plugin(run: _TrialRun) -> bool:
    """Return whether, in a trial without RDMA ports, one node used an NCCL network plugin and the other sockets."""
    transports = {result["transport"] for result in run.results} - {None}
    return not run.plan.rails and SOCKETS in transports and len(transports) > 1


def missed_plugins(test: NetworkTest) -> dict[str, str]:
    """For each host that used sockets while a partner used an NCCL plugin, return the name of that plugin's network."""
    missed: dict[str, str] = {}
    for pairing in test.pairings:
        trial = planned_trials(pairing, test.nodes)[-1]
        networks = {host: result["transport"] for host in pairing["hosts"] if (result := test.result(host, trial))}
        plugin = next((network for network in networks.values() if network and network != SOCKETS), None)
        if plugin and not trial.rails:
            missed |= {host: plugin for host, network in networks.items() if network == SOCKETS}
    return missed


def _ports_count_traffic(host: str, test: NetworkTest) -> bool:
    """Return whether the host's port counters rose in at least one trial. In a virtual machine they may never rise."""
    for result in test.results[host].values():
        counted_bytes = sum(load["sent_bytes"] or 0 for load in result["loads"].values())
        if result["sent_bytes"] and counted_bytes > _LEAST_COUNTED_SHARE * result["sent_bytes"]:
            return True
    return False


def _used_another_port(run: _TrialRun, hosts: list[str], test: NetworkTest) -> bool:
    """Return whether a trial of one rail used another port instead, as with a plugin that ignores NCCL_IB_HCA."""
    if run.plan.rail is None:
        return False
    for host, result in zip(hosts, run.results):
        counts = [load["sent_bytes"] for load in result["loads"].values() if load["sent_bytes"] is not None]
        counted_too_little = any(count < _LEAST_COUNTED_SHARE * result["sent_bytes"] for count in counts)
        if counted_too_little and not result["wrong_elements"] and _ports_count_traffic(host, test):
            return True
    return False


def rails_that_lead_nowhere(test: NetworkTest) -> set[tuple[str | None, int]]:
    """Return the rails that are not main rails and that worked for no pair, such as a port for storage.

    Each is given as (the nodes' gpu_validate_internode_group, rail number).
    """
    tried_by: dict[tuple[str | None, int], list[set[str]]] = defaultdict(list)  # the hosts of each pair
    worked: set[tuple[str | None, int]] = set()
    for pairing in test.pairings:
        node = test.nodes[pairing["hosts"][0]]
        for trial in planned_trials(pairing, test.nodes):
            result = test.result(node.name, trial)
            if result and result["met"] and trial.rail is not None and trial.rail not in node.main_rails:
                tried_by[node.group, trial.rail].append(set(pairing["hosts"]))
                if not result["trouble"]:
                    worked.add((node.group, trial.rail))
    # If one node was in all the failed pairs, the fault may be that node's and not the rail's.
    return {rail for rail, pairs in tried_by.items() if rail not in worked and not set.intersection(*pairs)}


class _PairOutcome(NamedTuple):
    counted: list[_TrialRun]  # the trials that say something about the network
    unmet: list[_TrialRun]  # the trials in which the two nodes could not connect
    reached: set[int]  # the indexes of the hosts that listened, and to which the partner could connect
    void: str | None  # why the pair gave no result at all


def _pair_outcome(pairing: NetworkPairing, trials: list[PlannedTrial], test: NetworkTest) -> _PairOutcome:
    hosts = pairing["hosts"]
    runs = [_TrialRun(trial, [result for host in hosts if (result := test.result(host, trial))]) for trial in trials]
    runs = [run for run in runs if len(run.results) == len(hosts)]
    finished = [run for run in runs if not any(result["trouble"] for result in run.results)]
    if (lost := [host for host in hosts if host in test.lost]) and len(finished) < len(trials):
        return _PairOutcome([], [], set(), f"{' and '.join(lost)} left the rounds before the pair had finished.")
    # A node that fell back to sockets gets a finding for that, and the trial says nothing about its partner.
    runs = [run for run in runs if not any(fell_back_to_sockets(run.plan, result) for result in run.results)]
    runs = [run for run in runs if not _one_node_missed_the_plugin(run)]
    # A trial has two connection steps: our own TCP rendezvous (`met`), then NCCL's set-up (`connected`). NCCL's TCP
    # connections are the same for every rail. So if any trial connected, no firewall is in the way, and a trial that
    # failed after the rendezvous counts against its rail.
    any_connected = any(all(result["connected"] for result in run.results) for run in runs)

    def nodes_met(run: _TrialRun) -> bool:
        # Over NVLink, NCCL's set-up is part of the test: it shares memory between the trays.
        if run.plan.over_nvlink:
            return all(result["met"] for result in run.results)
        return all(result["met"] if any_connected else result["connected"] for result in run.results)

    met, unmet = [run for run in runs if nodes_met(run)], [run for run in runs if not nodes_met(run)]
    counted = [run for run in met if not _used_another_port(run, hosts, test)]
    void = None if counted or unmet else "The pair did not run, or not over the network that jobs use."
    return _PairOutcome(counted, unmet, {run.plan.listener for run in met}, void)


def _why_unmet(run: _TrialRun) -> str:
    """Return why the nodes did not connect. Prefer the client's message: only it can tell a refusal from silence."""
    listener = run.plan.listener
    troubles = run.results[1 - listener]["trouble"], run.results[listener]["trouble"]
    return next(trouble["message"] for trouble in troubles if trouble)


def _rate_is_judged(run: _TrialRun, members: Sequence[RoundsNode]) -> bool:
    is_large = min(node.parameters["size_bytes"] for node in members) >= _FULL_RATE_FROM_BYTES
    return is_large and not any(result["shared"] for result in run.results)


def _nominal_gbs(run: _TrialRun, members: Sequence[RoundsNode]) -> float | None:
    """Return the ports' capacity in GB/s, or the rate of the links between a node's own GPUs if that is lower."""
    in_node_rates = filter(None, (result["in_node_gbs"] for result in run.results))
    if run.plan.over_nvlink:  # The trays are joined by the same links as each tray's own GPUs.
        return min(in_node_rates, default=None)
    return min([capacity_gbs(run.plan.rails, members), *in_node_rates]) or None


def _trial_for_both(run: _TrialRun, members: Sequence[RoundsNode]) -> Trial:
    """Return a trial's entry with the keys that are the same on both nodes. The other keys have placeholders."""
    results = run.results
    rates = [gbs for result in results if (gbs := result["gbs"])]
    return {
        "rail": run.plan.rail,
        "port": None,
        "gbs": round(sum(rates) / len(rates), 2) if len(rates) == len(results) else None,
        "nominal_gbs": _nominal_gbs(run, members) if _rate_is_judged(run, members) else None,
        "typical_gbs": None,
        "latency_us": max(filter(None, (result["latency_us"] for result in results)), default=None),
        "wrong_elements": sum(result["wrong_elements"] for result in results),
        "self_check": True,
        "transport": results[0]["transport"],
        "gpu_direct": None,
        "partner_gpu_direct": None,
        "trouble": clearest_trouble(results),
        "partner_elsewhere": [],
        "common_cause": None,
    }


def _pair_entries(
    pairing: NetworkPairing, planned: list[PlannedTrial], test: NetworkTest, rated_trials: list[RatedTrial]
) -> Iterator[InternodePair]:
    """Yield the pair's record entry for each of its two hosts. Add trials whose rate is judged to `rated_trials`."""
    members, outcome = [test.nodes[name] for name in pairing["hosts"]], _pair_outcome(pairing, planned, test)
    counted = [(run, _trial_for_both(run, members), comparison_keys(run.plan, members)) for run in outcome.counted]
    transports = {result["transport"] for run in outcome.counted for result in run.results}
    for index, (node, partner) in enumerate((members, members[::-1])):
        trials: list[Trial] = []
        for run, for_both, keys in counted:
            result, partners_result = run.results[index], run.results[1 - index]
            trial: Trial = {
                **for_both,
                "port": None if run.plan.rail is None else node.rails[run.plan.rail]["port"],
                "self_check": result["self_check"],
                "gpu_direct": result["gpu_direct"],
                "partner_gpu_direct": partners_result["gpu_direct"],
            }
            trials.append(trial)
            if _rate_is_judged(run, members):
                rated_trials.append(RatedTrial(node.name, pairing, trial, keys))
        yield {
            **part_entry(pairing["id"], node.model),
            "partner": partner.name,
            "partner_rack": partner.rack,
            "round": pairing["round"],
            "far": pairing["far"],
            "over_sockets": not planned[-1].rails and transports <= {SOCKETS, None},
            "trials": trials,
            "crossings": None,
            "void": outcome.void,
            "unmet": _why_unmet(outcome.unmet[0]) if outcome.unmet else None,
            "unmet_here": any(run.plan.listener == index for run in outcome.unmet),
            "reached_here": index in outcome.reached,
        }


def _add_partners_other_trials(by_host: dict[str, list[InternodePair]], test: NetworkTest) -> None:
    """Set each trial's `partner_elsewhere`: how the partner did on the same rail with other nodes."""
    # By host and rail: the partner and the summary of each trial.
    summaries: dict[tuple[str, int | None], list[tuple[str, TrialSummary]]] = defaultdict(list)
    for host, pairs in by_host.items():
        for pair in pairs:
            for graded in graded_trials(pair, test.nodes[host].limits):
                summaries[host, graded.trial["rail"]].append((pair["partner"], summarize(graded.trial)))
    for host, pairs in by_host.items():
        for pair in pairs:
            for trial in pair["trials"]:
                partners_trials = summaries[pair["partner"], trial["rail"]]
                trial["partner_elsewhere"] = [summary for other, summary in partners_trials if other != host]


def pairs_by_host(test: NetworkTest) -> dict[str, list[InternodePair]]:
    by_host: dict[str, list[InternodePair]] = {name: [] for name in test.nodes}
    rated_trials: list[RatedTrial] = []
    dead_ends = rails_that_lead_nowhere(test)
    for pairing in test.pairings:
        if pairing["group_label"]:
            continue
        group = test.nodes[pairing["hosts"][0]].group
        planned = [trial for trial in planned_trials(pairing, test.nodes) if (group, trial.rail) not in dead_ends]
        for host, entry in zip(pairing["hosts"], _pair_entries(pairing, planned, test, rated_trials)):
            by_host[host].append(entry)
    add_typical_rates(rated_trials)
    _add_partners_other_trials(by_host, test)
    return by_host
