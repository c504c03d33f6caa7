"""Joins what the two ends of each pair measured, and sets it beside the other pairs' results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....module_utils._core.probe_context import part_entry
from ....module_utils._core.units import MIB
from ....module_utils._hardware.nccl.log import SOCKETS
from ....module_utils._probes.internode.diagnosis import legs_of, rate_of
from ....module_utils._probes.internode.record import InternodePair, Trial, TrialRate
from ....module_utils._probes.internode.schedule import TrialResult
from .expected_rates import Rated, add_typical_rates, capacity_gbs, likeness_and_kinship
from .network_test import NetworkPairing, NetworkTest, PlannedTrial, RoundsNode, bouts_of

_PLATEAU_FROM_BYTES = 256 * MIB
_LEAST_CARRIED = 0.5  # of the bytes that were sent


class Played(NamedTuple):
    bout: PlannedTrial
    sittings: list[TrialResult]  # in the order of the meeting's hosts


def fell_back(bout: PlannedTrial, sitting: TrialResult) -> bool:
    return bool(bout.rails) and sitting["transport"] == SOCKETS


def _missed_the_plugin(played: Played) -> bool:
    """With no RDMA port, one end ran over the site's plugin and the other over sockets."""
    networks = {sitting["transport"] for sitting in played.sittings} - {None}
    return not played.bout.rails and SOCKETS in networks and len(networks) > 1


def partners_networks(contest: NetworkTest) -> dict[str, str]:
    """For each host that ran over sockets where its partner ran over a plugin, that plugin's network."""
    found: dict[str, str] = {}
    for meeting in contest.meetings:
        bout = bouts_of(meeting, contest.entrants)[-1]
        networks = {host: each["transport"] for host in meeting["hosts"] if (each := contest.sitting(host, bout.trial))}
        plugin = next((network for network in networks.values() if network != SOCKETS and network), None)
        if plugin and not bout.rails:
            found |= {host: plugin for host, network in networks.items() if network == SOCKETS}
    return found


def _has_counters(host: str, contest: NetworkTest) -> bool:
    """In a guest, none of the ports may count."""
    sittings = contest.sittings[host].values()
    return any(
        sum(load["sent_bytes"] or 0 for load in each["loads"].values()) > _LEAST_CARRIED * each["sent_bytes"] > 0
        for each in sittings
    )


def _went_elsewhere(played: Played, hosts: list[str], contest: NetworkTest) -> bool:
    """A plugin that ignores NCCL_IB_HCA would give one port's rate for all."""
    return played.bout.rail is not None and any(
        load["sent_bytes"] is not None
        and load["sent_bytes"] < _LEAST_CARRIED * sitting["sent_bytes"]
        and not sitting["wrong_elements"]
        and _has_counters(host, contest)
        for host, sitting in zip(hosts, played.sittings)
        for load in sitting["loads"].values()
    )


def rails_that_lead_nowhere(contest: NetworkTest) -> set[tuple[str | None, int]]:
    """By group and number, those beside the main rails that worked for no pair, whoever was in it."""
    tried: dict[tuple[str | None, int], list[set[str]]] = defaultdict(list)
    worked: set[tuple[str | None, int]] = set()
    for meeting in contest.meetings:
        first = contest.entrants[meeting["hosts"][0]]
        for bout in bouts_of(meeting, contest.entrants):
            sitting = contest.sitting(first.name, bout.trial)
            if sitting and sitting["met"] and bout.rail is not None and bout.rail not in first.main_rails:
                tried[first.group, bout.rail].append(set(meeting["hosts"]))
                worked |= set() if sitting["trouble"] else {(first.group, bout.rail)}
    return {rail for rail, pairs in tried.items() if rail not in worked and not set.intersection(*pairs)}


def _nominal_gbs(played: Played, members: Sequence[RoundsNode]) -> float | None:
    """A ring is no faster than the node's own links."""
    inner = filter(None, (sitting["inner_gbs"] for sitting in played.sittings))
    return min([capacity_gbs(played.bout.rails, members), *inner]) or None


def _trial(played: Played, members: Sequence[RoundsNode]) -> Trial:
    """As both see it. `_entries` adds what differs between them."""
    sittings = played.sittings
    rates, latencies = ([each for sitting in sittings if (each := sitting[key])] for key in ("gbs", "latency_us"))
    troubles = sorted(filter(None, (sitting["trouble"] for sitting in sittings)), key=lambda each: each["kind"])
    return {
        "rail": played.bout.rail,
        "port": None,
        "gbs": round(sum(rates) / len(rates), 2) if len(rates) == len(sittings) else None,
        "nominal_gbs": _nominal_gbs(played, members) if _is_rated(played, members) else None,
        "typical_gbs": None,
        "latency_us": max(latencies, default=None),
        "wrong_elements": sum(sitting["wrong_elements"] for sitting in sittings),
        "self_check": True,
        "transport": sittings[0]["transport"],
        "gpu_direct": None,
        "partner_gpu_direct": None,
        "trouble": troubles[0] if troubles else None,
        "partner_elsewhere": [],
        "common_cause": None,
    }


def _is_rated(played: Played, members: Sequence[RoundsNode]) -> bool:
    is_large = min(each.parameters["size_bytes"] for each in members) >= _PLATEAU_FROM_BYTES
    return is_large and not any(sitting["shared"] for sitting in played.sittings)


class _Outcome(NamedTuple):
    counted: list[Played]  # those that say something of the network
    unmet: list[Played]
    reached: set[int]  # the places of the hosts that listened, and were met
    void: str | None


def _outcome(meeting: NetworkPairing, bouts: list[PlannedTrial], contest: NetworkTest) -> _Outcome:
    heard = [(bout, [contest.sitting(host, bout.trial) for host in meeting["hosts"]]) for bout in bouts]
    played = [Played(bout, [each for each in both if each]) for bout, both in heard if all(both)]
    clean = [each for each in played if not any(sitting["trouble"] for sitting in each.sittings)]
    if (gone := [host for host in meeting["hosts"] if host in contest.lost]) and len(clean) < len(bouts):
        return _Outcome([], [], set(), f"{' and '.join(gone)} left the rounds before the pair had finished.")
    # Where one end fell back to sockets, its own finding says so, and the trial says nothing of the other.
    played = [each for each in played if not any(fell_back(each.bout, sitting) for sitting in each.sittings)]
    played = [each for each in played if not _missed_the_plugin(each)]
    # NCCL's own TCP connections are the same for every rail. If one rail could connect, no firewall stopped another.
    is_open = any(all(sitting["connected"] for sitting in each.sittings) for each in played)
    unmet = [each for each in played if not all(one["met" if is_open else "connected"] for one in each.sittings)]
    met = [each for each in played if each not in unmet]
    counted = [each for each in met if not _went_elsewhere(each, meeting["hosts"], contest)]
    void = None if counted or unmet else "The pair did not run, or not over the network that jobs use."
    return _Outcome(counted, unmet, {each.bout.listener for each in met}, void)


def _why_unmet(unmet: Played) -> str:
    """The guest knows more than the listener: whether it was refused, or got no answer."""
    troubles = [sitting["trouble"] for place, sitting in enumerate(unmet.sittings) if place != unmet.bout.listener]
    return next(
        trouble["message"] for trouble in (*troubles, unmet.sittings[unmet.bout.listener]["trouble"]) if trouble
    )


def _entries(
    meeting: NetworkPairing, bouts: list[PlannedTrial], contest: NetworkTest, rated: list[Rated]
) -> Iterator[InternodePair]:
    members, outcome = [contest.entrants[name] for name in meeting["hosts"]], _outcome(meeting, bouts, contest)
    joint = [(each, _trial(each, members), likeness_and_kinship(each.bout, members)) for each in outcome.counted]
    networks = {sitting["transport"] for each in outcome.counted for sitting in each.sittings}
    for place, (own, partner) in enumerate((members, members[::-1])):
        trials: list[Trial] = []
        for played, trial, classes in joint:
            port = None if trial["rail"] is None else own.rails[trial["rail"]]["port"]
            here, there = played.sittings[place], played.sittings[1 - place]
            trials.append(
                {
                    **trial,
                    "port": port,
                    "self_check": here["self_check"],
                    "gpu_direct": here["gpu_direct"],
                    "partner_gpu_direct": there["gpu_direct"],
                }
            )
            if _is_rated(played, members):
                rated.append(Rated(own.name, meeting, trials[-1], *classes))
        yield {
            **part_entry(meeting["id"], own.model),
            "partner": partner.name,
            "partner_rack": partner.rack,
            "round": meeting["round"],
            "far": meeting["far"],
            "over_sockets": not bouts[-1].rails and networks <= {SOCKETS, None},
            "trials": trials,
            "crossings": None,
            "void": outcome.void,
            "unmet": _why_unmet(outcome.unmet[0]) if outcome.unmet else None,
            "unmet_here": any(each.bout.listener == place for each in outcome.unmet),
            "reached_here": place in outcome.reached,
        }


def _add_the_partners_other_results(by_host: dict[str, list[InternodePair]], contest: NetworkTest) -> None:
    rates: dict[tuple[str, int | None], list[tuple[str, TrialRate]]] = defaultdict(list)
    for host, pairs in by_host.items():
        for leg in (leg for pair in pairs for leg in legs_of(pair, contest.entrants[host].limits)):
            rates[host, leg.trial["rail"]].append((leg.pair["partner"], rate_of(leg.trial)))
    for host, pairs in by_host.items():
        for pair in pairs:
            for trial in pair["trials"]:
                trial["partner_elsewhere"] = [
                    rate for other, rate in rates[pair["partner"], trial["rail"]] if other != host
                ]


def pairs_by_host(contest: NetworkTest) -> dict[str, list[InternodePair]]:
    by_host: dict[str, list[InternodePair]] = {name: [] for name in contest.entrants}
    rated: list[Rated] = []
    nowhere = rails_that_lead_nowhere(contest)
    for meeting in (meeting for meeting in contest.meetings if not meeting["label"]):
        group = contest.entrants[meeting["hosts"][0]].group
        bouts = [bout for bout in bouts_of(meeting, contest.entrants) if (group, bout.rail) not in nowhere]
        for host, entry in zip(meeting["hosts"], _entries(meeting, bouts, contest, rated)):
            by_host[host].append(entry)
    add_typical_rates(rated)
    _add_the_partners_other_results(by_host, contest)
    return by_host
