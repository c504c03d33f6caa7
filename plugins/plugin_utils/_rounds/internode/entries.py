"""Finds the paths that fail together: those out of one rack, or on one rail.

Finds the ports that did without GPUDirect RDMA, though they are built for it.

Joins what the two ends of a pair measured from one rail to another.

Each node's entries in its record, once the rounds are over.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from ....module_utils._core.probe_context import part_entry
from ....module_utils._probes.internode.diagnosis import GradedTrial, legs_of, rate_of
from ....module_utils._probes.internode.rail_rules import slow_like_all_others
from ....module_utils._probes.internode.record import (
    CommonCause,
    Crossing,
    InternodeGroup,
    InternodePair,
    InternodePort,
)
from ....module_utils._rules.gpu_direct import PortUse, ports_lacking_gpu_direct
from .network_test import NetworkPairing, NetworkTest, RoundsNode, bouts_of, by_group, crossings_of
from .node_status import NodeStatus, forms_of, ports_over_sockets
from .pairs import partners_networks

_FEWEST_PATHS = 2
_LEAST_SHARE = 0.25  # One bad uplink of four spoils this many of a rack's paths.

_Place = tuple["str | None", "int | None"]  # a rack, and a rail


def _far_legs(forms: Mapping[str, NodeStatus]) -> dict[_Place, list[GradedTrial]]:
    """Of the pairs whose ends are both sound on that rail, as each end sees them."""

    def is_sound(name: str, rail: int | None) -> bool:
        standing = forms[name].rails.get(rail)
        return bool(standing and standing.good and not standing.proof)

    found: dict[_Place, list[GradedTrial]] = defaultdict(list)
    for name, form in forms.items():
        for rail, standing in form.rails.items():
            legs = (leg for leg in (*standing.good, *standing.bad) if leg.pair["far"])
            found[form.entrant.rack, rail] += [
                leg for leg in legs if is_sound(name, rail) and is_sound(leg.pair["partner"], rail)
            ]
    return found


def add_common_causes(forms: Mapping[str, NodeStatus]) -> None:
    """For the nodes of one group. The rack with the largest share of bad paths takes them, until none has enough."""
    legs = _far_legs(forms)
    paths = {place: {leg.pair["id"] for leg in own} for place, own in legs.items()}
    bad = {place: ids for place, own in legs.items() if (ids := {leg.pair["id"] for leg in own if leg.grade != "pass"})}
    taken: dict[tuple[str | None, ...], list[tuple[int | None, set[str], int]]] = defaultdict(list)
    while likely := [
        place for place, ids in bad.items() if len(ids) >= max(_FEWEST_PATHS, _LEAST_SHARE * len(paths[place]))
    ]:
        rack, rail = worst = max(likely, key=lambda place: (len(bad[place]) / len(paths[place]), len(bad[place])))
        ids = bad[worst]
        # Two racks that met only each other cannot be told apart.
        racks = [place[0] for place in likely if place[1] == rail and (bad[place], paths[place]) == (ids, paths[worst])]
        taken[tuple(sorted(racks, key=str)) if rack else ()].append((rail, ids, len(paths[worst])))
        bad = {place: own - ids if place[1] == rail else own for place, own in bad.items()}

    causes: dict[tuple[str, int | None], CommonCause] = {}
    for racks_of_cause, parts in taken.items():
        cause: CommonCause = {
            "racks": [rack for rack in racks_of_cause if rack],
            "rails": sorted(rail for rail, _ids, _paths in parts if rail is not None),
            "bad_paths": sum(len(ids) for _rail, ids, _paths in parts),
            "paths": sum(count for _rail, _ids, count in parts),
        }
        causes |= {(pair_id, rail): cause for rail, ids, _paths in parts for pair_id in ids}
    for leg in (leg for own in legs.values() for leg in own):
        leg.trial["common_cause"] = causes.get((leg.pair["id"], leg.trial["rail"]))


def _use_by_rail(form: NodeStatus) -> dict[int, bool]:
    """Whether it was ever used. EFA cards run only together, and a rail that never connected is left out."""
    with_efa = [number for number in form.entrant.main_rails if form.entrant.rails[number]["fabric"] == "EFA"]
    used: dict[int, bool] = {}
    for trial in (trial for pair in form.pairs for trial in pair["trials"] if trial["gpu_direct"] is not None):
        for number in with_efa if trial["rail"] is None else [trial["rail"]]:
            used[number] = used.get(number) or bool(trial["gpu_direct"])
    return used


def _rail_likeness(node: RoundsNode, number: int) -> Hashable:
    rail = node.rails[number]
    return node.group, node.model, number, rail["model"], rail["distance"]


def _lacking(form: NodeStatus, used: Mapping[int, bool], proven: set[Hashable], has_nvswitches: bool) -> set[int]:
    node = form.entrant
    # A node that is slower than like nodes which do without it too has another fault.
    slow = slow_like_all_others(form.rails, node.limits)
    uses = {}
    for number, was_used in used.items():
        rail = node.rails[number]
        is_efa = rail["fabric"] == "EFA"
        uses[number] = PortUse(
            rail["port"],
            used_gpu_direct=was_used,
            shares_a_switch=rail["distance"] == "switch",
            is_efa=is_efa,
            is_slow=(None if is_efa else number) in slow,
            like_ports_use_it=_rail_likeness(node, number) in proven,
        )
    lacking = ports_lacking_gpu_direct(list(uses.values()), node.model, len(node.roll_call["gpus"]), has_nvswitches)
    return {number for number, use in uses.items() if use.id in lacking}


def rails_that_lack_gpu_direct(forms: Mapping[str, NodeStatus], contest: NetworkTest) -> dict[str, set[int]]:
    """By host."""
    uses = {name: _use_by_rail(form) for name, form in forms.items()}
    proven = {
        _rail_likeness(forms[name].entrant, number) for name, own in uses.items() for number in own if own[number]
    }

    def has_nvswitches(name: str) -> bool:
        return any(sitting["over_nvswitches"] for sitting in contest.sittings.get(name, {}).values())

    return {name: _lacking(form, uses[name], proven, has_nvswitches(name)) for name, form in forms.items()}


def crossings_for(host: str, pair: InternodePair, meeting: NetworkPairing, contest: NetworkTest) -> list[Crossing]:
    """Only those between two rails that did well in this pair say something of the routes between rails."""
    if any(name in contest.lost for name in meeting["hosts"]):
        return []
    place, legs = meeting["hosts"].index(host), legs_of(pair, contest.entrants[host].limits)
    sound = {leg.trial["rail"]: leg.trial for leg in legs if leg.grade == "pass"}
    found: list[Crossing] = []
    for bout in crossings_of(meeting, contest.entrants):
        sittings = [each for name in meeting["hosts"] if (each := contest.sitting(name, bout.trial)) and each["met"]]
        (rail,), (partner_rail,) = bout.rails_of(place), bout.rails_of(1 - place)
        if len(sittings) < 2 or rail not in sound or partner_rail not in sound:
            continue
        troubles = sorted(filter(None, (each["trouble"] for each in sittings)), key=lambda each: each["kind"])
        is_rated = sound[rail]["typical_gbs"] and not any(each["shared"] for each in sittings)
        found.append(
            {
                "rail": rail,
                "partner_rail": partner_rail,
                "gbs": None if troubles else round(statistics.fmean(each["gbs"] or 0 for each in sittings), 2),
                "rails_gbs": min(sound[each]["gbs"] or 0 for each in (rail, partner_rail)) if is_rated else None,
                "wrong_elements": sum(each["wrong_elements"] for each in sittings),
                "self_check": sittings[place]["self_check"],
                "trouble": troubles[0] if troubles else None,
            }
        )
    return found


class Entries(NamedTuple):
    pairs: list[InternodePair]
    ports: list[InternodePort]
    groups: list[InternodeGroup]
    partners_network: str | None


def _ports(
    form: NodeStatus, contest: NetworkTest, over_sockets: set[int], lacking: set[int]
) -> Iterator[InternodePort]:
    sittings = contest.sittings.get(form.entrant.name, {}).values()
    together = form.rails.get(None)
    for number, rail in form.entrant.rails.items():
        loads = [sitting["loads"][rail["port"]] for sitting in sittings if rail["port"] in sitting["loads"]]
        standing = form.rails.get(number)
        rates = [rate_of(leg.trial)[0] for leg in (*standing.good, *standing.bad)] if standing else []
        tested = bool(
            standing or number in over_sockets | form.leading_nowhere or (together and rail["fabric"] == "EFA")
        )
        # A node that finished no pair has one finding for that, and not one for each port.
        if tested or (form.finished and not form.has_left) or any(load["new_errors"] for load in loads):
            yield {
                **part_entry(rail["port"], rail["model"]),
                "tested": tested,
                "skipped": None if tested else "no partner has that rail, or the port did not count the traffic",
                "rail": number,
                "rail_gbs": max(filter(None, rates), default=None),
                "over_sockets": number in over_sockets,
                "lacks_gpu_direct": number in lacking,
                "leads_nowhere": number in form.leading_nowhere,
                "new_errors": dict(sum((Counter(load["new_errors"]) for load in loads), Counter[str]())),
                "watched_s": round(sum(load["watched_s"] for load in loads), 1),
            }


def _mean(values: list[float | None]) -> float | None:
    return round(statistics.fmean(filter(None, values)), 2) if all(values) else None


def _groups(
    meeting: NetworkPairing, contest: NetworkTest, forms: dict[str, NodeStatus]
) -> Iterator[tuple[str, InternodeGroup]]:
    (bout,), hosts = bouts_of(meeting, contest.entrants), meeting["hosts"]
    sittings = {host: sitting for host in hosts if (sitting := contest.sitting(host, bout.trial))}
    troubles = sorted(filter(None, (each["trouble"] for each in sittings.values())), key=lambda each: each["kind"])
    is_whole = len(sittings) == len(hosts) and not troubles
    gone = [host for host in hosts if host in contest.lost or host not in sittings]
    standings = filter(None, (forms[host].rails.get(None) for host in hosts))
    of_pairs = [
        leg.trial["gbs"] for each in standings for leg in each.good if leg.trial["typical_gbs"] and leg.trial["gbs"]
    ]
    is_rated = of_pairs and not any(each["shared"] for each in sittings.values())
    joint = {
        "nodes": len(hosts),
        "internode_gbs": _mean([each["gbs"] for each in sittings.values()]) if is_whole else None,
        "internode_us": _mean([each["latency_us"] for each in sittings.values()]) if is_whole else None,
        "typical_gbs": round(statistics.median(of_pairs), 2) if is_rated else None,
        "trouble": troubles[0] if troubles else None,
        "void": f"{gone[0]} left the rounds." if gone and not is_whole else None,
    }
    for host, sitting in sittings.items():
        own = {"wrong_elements": sitting["wrong_elements"], "self_check": sitting["self_check"]}
        if host not in gone:
            yield host, {**part_entry(meeting["label"] or "", contest.entrants[host].model), **joint, **own}  # type: ignore[typeddict-item]


def entries_by_host(contest: NetworkTest) -> dict[str, Entries]:
    forms, over_sockets = forms_of(contest), ports_over_sockets(contest)
    for group in by_group(contest.entrants.values()):
        add_common_causes({node.name: forms[node.name] for node in group})
    lacking, networks = rails_that_lack_gpu_direct(forms, contest), partners_networks(contest)
    meetings = {meeting["id"]: meeting for meeting in contest.meetings}
    entries = {}
    for name, form in forms.items():
        if form.entrant.parameters["cross_rails"]:
            for pair in form.pairs:
                pair["crossings"] = crossings_for(name, pair, meetings[pair["id"]], contest)
        ports = list(_ports(form, contest, over_sockets[name], lacking[name]))
        entries[name] = Entries(form.pairs, ports, [], networks.get(name))
    for meeting in contest.meetings:
        for host, entry in _groups(meeting, contest, forms) if meeting["label"] else ():
            entries[host].groups.append(entry)
    return entries
