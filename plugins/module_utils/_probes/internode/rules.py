"""Names the port, the node or the path that a node's pairs point to.

Whether NCCL ran over the network that jobs use.

What the trials from one rail to another mean. Both rails were sound, so a low rate or a hang fails no node.

What an all-reduce over many nodes means. Its pairs were sound, so a low rate fails no node.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import cast

from ..._core.finding import Finding, Status, with_subject
from ..._core.metric import Metric, floors
from ..._core.problem import NO_NCCL, RANKS_UNREACHABLE
from ..._core.record import Bounds
from ..._core.subject import NODE, Subject, gpu_subject
from ..._core.threshold import Limits
from ..._core.units import plural
from ..._core.untyped import Json
from ..._rules.ports import port_errors
from ..._rules.shared_rules import memory_errors_under_load
from . import checks
from .checks import GROUP_PERCENT
from .diagnosis import GradedTrial, RailDiagnoses, closed_meeting, floors_of, is_finished, rate_of, standings
from .rail_rules import (
    below_line_rate,
    is_slow_on_all_partners,
    lost_gpu_direct,
    slow_like_all_others,
    slow_without_gpu_direct,
)
from .record import (
    CommonCause,
    Crossing,
    GroupView,
    InternodeGroup,
    InternodeNode,
    InternodePair,
    InternodeParameters,
    InternodePort,
    NodeView,
    PortView,
)

_CHECK_THE_PLUGIN = "Check that NCCL finds its network plugin here, and give its settings in nccl_environment."


def _in_place_of_ports(node: InternodeNode, ports: Sequence[InternodePort]) -> Iterator[Finding]:
    if left_out := node["ports_left_out"]:
        yield checks.TRANSPORT.error(
            f"NCCL runs over sockets, as NCCL_IB_HCA selects none of the node's RDMA ports: {', '.join(left_out)}.",
            action="Correct NCCL_IB_HCA. List ports that are not meant for jobs in gpu_validate_ignore_ports.",
        )
    fell_back = [port for port in ports if port["over_sockets"]]
    if fell_back and len(fell_back) == len(ports):
        yield checks.TRANSPORT.error(
            f"NCCL runs over sockets, and not over the node's {plural(len(ports), 'RDMA port')}."
        )
        return
    for port in fell_back:
        action, subject = "Check that ibv_devinfo lists this port as active.", {"kind": "port", "id": port["id"]}
        yield checks.TRANSPORT.fail("NCCL runs over sockets, and not over this port.", subject=subject, action=action)


def judge_transport(
    node: InternodeNode, ports: Sequence[InternodePort], pairs: Sequence[InternodePair]
) -> Iterator[Finding]:
    tried = [pair for pair in pairs if pair["trials"]]
    if found := list(_in_place_of_ports(node, ports)):
        yield from found
    elif network := node["partners_network"]:
        message = f"NCCL runs over sockets, and on its partner over {network}."
        yield checks.TRANSPORT.error(message, action=_CHECK_THE_PLUGIN)
    elif tried and all(pair["over_sockets"] for pair in tried):
        if plugin := node["plugin"]:
            message = f"NCCL ran over TCP sockets, though its settings name {plugin}."
            yield checks.TRANSPORT.warn(message, action=_CHECK_THE_PLUGIN)
        else:
            yield checks.OVER_SOCKETS.skip("The test between nodes ran over TCP sockets.")


_BETWEEN_RAILS: Subject = {"kind": "group", "id": "paths between rails"}


def _crossing_symptom(crossing: Crossing, limits: Limits) -> str | None:
    if trouble := crossing["trouble"]:
        return f"the ranks did not finish ({trouble['message'].rstrip('.')})"
    if (crossing["gbs"] or 0) < (crossing["rails_gbs"] or 0) * limits[GROUP_PERCENT] / 100:
        return f"the rate was {crossing['gbs']:,.1f} GB/s, where each rail reaches {crossing['rails_gbs']:,.1f}"
    return None


def _between(crossing: Crossing) -> str:
    return "rails {} and {}".format(*sorted((crossing["rail"], crossing["partner_rail"])))


def judge_crossings(pairs: Sequence[InternodePair], limits: Limits) -> Iterator[Finding]:
    crossings = [(pair, crossing) for pair in pairs for crossing in pair["crossings"] or ()]
    if not crossings:
        why = "No trial crossed rails. That takes two sound main rails of one plane on both nodes, and not EFA."
        yield checks.CROSS_RAILS.skip(why, subject=_BETWEEN_RAILS)
    if bad := [(pair, each, symptom) for pair, each in crossings if (symptom := _crossing_symptom(each, limits))]:
        pair, first, symptom = bad[0]
        message = (
            f"{len(bad)} of {plural(len(crossings), 'path')} between rails did badly, though the rails do well. "
            f"With {pair['partner']}, between {_between(first)}, {symptom}."
        )
        yield checks.CROSS_RAILS.warn(message, subject=_BETWEEN_RAILS)
    for pair in pairs:
        if spoiled := [each for each in pair["crossings"] or () if each["wrong_elements"]]:
            wrong = sum(each["wrong_elements"] for each in spoiled)
            yield checks.WRONG.fail(
                f"Between {_between(spoiled[0])}, {plural(wrong, 'element')} came out wrong.",
                subject={"kind": "pair", "id": pair["id"]},
                measured=wrong,
                limit=0,
                action="Read the error counters of the switches that join these rails, and retest these two nodes.",
            )


_MANY_NODES = 128  # Past this, even 8 GiB leaves each rank too little to reach the plateau.


def _bounds(group: InternodeGroup, _view: GroupView, limits: Limits) -> Bounds | None:
    if not group["typical_gbs"]:
        return None
    share = limits[GROUP_PERCENT] / 100 / (2 if group["nodes"] > _MANY_NODES else 1)
    return floors(warn=round(group["typical_gbs"] * share, 2), nominal=group["typical_gbs"])


RATE: Metric[InternodeParameters, InternodeGroup] = Metric(
    "internode_gbs", "All-reduce between nodes", "GB/s", comparable_when=None, bounds=_bounds
)
LATENCY: Metric[InternodeParameters, InternodeGroup] = Metric(
    "internode_us", "All-reduce latency between nodes", "µs", better="lower", comparable_when=None
)


def judge_group(group: InternodeGroup, view: GroupView, _limits: Limits) -> Iterator[Finding]:
    what = f"The all-reduce over {group['nodes']:,} nodes"
    if wrong := group["wrong_elements"]:
        action = "Retest, and halve the group with --limit until the nodes or the switch behind it are found."
        yield checks.WRONG.fail(
            f"{what} gave {plural(wrong, 'wrong element')} here.", measured=wrong, limit=0, action=action
        )
    if not group["self_check"]:
        yield checks.SELF_CHECK.error("An element that was spoiled on purpose was not noticed.")
    if group["void"]:
        yield checks.GROUP.warn(f"{what} did not finish. {group['void']}", action="Mend that node, and run again.")
    elif group["trouble"]:
        yield checks.GROUP.warn(f"{what} did not finish, though their pairs did. {group['trouble']['message']}")
    elif (reading := RATE.read(group, view)) and reading.crossed:
        message = f"{what} reaches {reading.value:,.1f} GB/s, though their pairs reach {reading.nominal:,.1f}."
        yield checks.GROUP.warn(message, measured=reading.value, limit=reading.warn)


def _symptom(leg: GradedTrial) -> str:
    trial = leg.trial
    if trial["wrong_elements"]:
        return f"{plural(trial['wrong_elements'], 'element')} came out wrong"
    if trial["trouble"]:
        return f"the ranks did not finish ({trial['trouble']['message'].rstrip('.')})"
    others = [f"like pairs reach {trial['typical_gbs']:,.1f}"] if trial["typical_gbs"] else []
    others += [f"the ports can carry {trial['nominal_gbs']:,.1f}"] if trial["nominal_gbs"] else []
    return f"the rate was {trial['gbs']:,.1f} GB/s, where {' and '.join(others)}"


def _figures(leg: GradedTrial, limits: Limits) -> Json:
    if leg.trial["wrong_elements"] or leg.trial["trouble"]:
        return {"measured": leg.trial["wrong_elements"], "limit": 0} if leg.trial["wrong_elements"] else {}
    return {
        "measured": leg.trial["gbs"],
        "limit": floors_of(rate_of(leg.trial), leg.pair["over_sockets"], limits)[
            "fail" if leg.grade == "fail" else "warn"
        ],
    }


def _telling(legs: Sequence[GradedTrial]) -> GradedTrial:
    """Wrong data says most. Of rates the best is the fairest, as a partner may have lowered the others."""
    return max(legs, key=lambda leg: (bool(leg.trial["wrong_elements"]), leg.trial["gbs"] or 0))


def _where(leg: GradedTrial) -> Subject:
    return {"kind": "port", "id": leg.trial["port"]} if leg.trial["port"] else NODE


def _on_which_rails(legs: Sequence[GradedTrial], rails: int) -> str:
    if len(legs) > 1:
        return f" on {sum(leg.trial['rail'] is not None for leg in legs)} of its {rails} rails"
    return " with all rails together" if legs[0].trial["rail"] is None and rails else ""


def _folded(legs: list[GradedTrial], rails: int) -> list[list[GradedTrial]]:
    """One for each rail. Where most of a node's rails are bad, the node is."""
    alone = sum(leg.trial["rail"] is not None for leg in legs)
    return [legs] if alone > 1 and 2 * alone > rails else [[leg] for leg in legs]


def _blamed(found: RailDiagnoses, rails: int, rack: str | None, limits: Limits) -> Iterator[Finding]:
    for legs in _folded([_telling(each.proof) for each in found.values() if each.proof], rails):
        leg = min(legs, key=lambda each: (not each.trial["wrong_elements"], each.grade != "fail"))
        check = (
            checks.WRONG
            if leg.trial["wrong_elements"]
            else checks.UNFINISHED
            if leg.trial["trouble"]
            else checks.BANDWIDTH
        )
        subject = _where(leg) if len(legs) == 1 else NODE
        partners = len({each.pair["partner"] for each in found[leg.trial["rail"]].bad})
        message = (
            f"It did badly with {partners} partners{_on_which_rails(legs, rails)}. "
            f"With {leg.pair['partner']}, which does well with others, {_symptom(leg)}."
        )
        action = checks.CHECK_THE_NODE if subject == NODE else None
        if rack and all(each.pair["far"] for each in found[leg.trial["rail"]].proof):
            message += f" No other node of rack {rack} took part, so that rack's uplink may be the cause."
            action = f"Retest with another node of rack {rack}, if it has one. {action or check.action}"
        yield check.finding(leg.grade, message, subject=subject, action=action, **_figures(leg, limits))


def _undecided(found: RailDiagnoses, rails: int, limits: Limits) -> Iterator[Finding]:
    for legs in _folded([_telling(each.bad) for each in found.values() if each.is_undecided], rails):
        leg = min(legs, key=lambda each: each.grade != "fail")
        status: Status = "error" if leg.grade == "fail" else "warn"
        message = (
            f"With {leg.pair['partner']}{_on_which_rails(legs, rails)}, {_symptom(leg)}. "
            "The rounds cannot tell which of the two is at fault."
        )
        if leg.trial["gpu_direct"] and leg.trial["partner_gpu_direct"] is False:
            message += f" Only {leg.pair['partner']} did without GPUDirect RDMA."
        subject, action = _where(leg) if len(legs) == 1 else NODE, None
        if subject != NODE and is_slow_on_all_partners(found[leg.trial["rail"]]):
            message = f"Rail {leg.trial['rail']} is slow with every partner, and between those and their partners too."
            action = "Look at that rail's switches and their settings, and at what its cards have in common."
        yield checks.UNDECIDED.finding(status, message, subject=subject, action=action, **_figures(leg, limits))


def cause_in_words(cause: CommonCause) -> str:
    racks = " and ".join(cause["racks"])
    where = (
        f"between racks {racks}" if len(cause["racks"]) > 1 else f"out of rack {racks}" if racks else "between nodes"
    )
    rails = (
        f" on rail{'s' if len(cause['rails']) > 1 else ''} {', '.join(map(str, cause['rails']))}"
        if cause["rails"]
        else ""
    )
    return where + rails


def _on_paths(found: RailDiagnoses) -> Iterator[GradedTrial]:
    """The bad legs of rails that are sound, less those that the partner's own finding explains."""
    for standing in found.values():
        yield from standing.unexplained
        looks_guilty = len(standing.bad) > len(standing.good)
        for leg in standing.bad if standing.good and not standing.proof else ():
            is_explained = not leg.partner_passed or (leg.is_the_partners_fault and not looks_guilty)
            if not (is_explained or leg.trial["wrong_elements"]):
                yield leg


def _paths(legs: list[GradedTrial], rack: str | None, limits: Limits) -> Iterator[Finding]:
    causes: dict[str, CommonCause] = {}
    by_pair: dict[str, list[GradedTrial]] = {}
    for leg in legs:
        if (cause := leg.trial["common_cause"]) and not leg.trial["wrong_elements"]:
            causes |= {cause_in_words(cause): cause} if not cause["racks"] or rack in cause["racks"] else {}
        else:
            by_pair.setdefault(leg.pair["id"], []).append(leg)
    for words, cause in causes.items():
        how_many = f"{cause['bad_paths']:,} of {cause['paths']:,}"
        message = f"{how_many} paths {words} did badly, though their ports do well elsewhere."
        yield checks.PATH.warn(message, subject={"kind": "group", "id": f"paths {words}"})
    for pair_id, own in by_pair.items():
        leg, subject = _telling(own), cast(Subject, {"kind": "pair", "id": pair_id})
        numbers = [str(each.trial["rail"]) for each in own if each.trial["rail"] is not None]
        rails = f"On rail{'s' if len(numbers) > 1 else ''} {', '.join(numbers)}" if numbers else "Between the two,"
        message = f"{rails} {_symptom(leg)}."
        if leg.trial["wrong_elements"]:
            message += " The rounds cannot tell whether a node or the path between them is at fault."
            action = "Run these two nodes again with --limit, and read the error counters of the switches between them."
            yield checks.WRONG.fail(message, subject=subject, action=action, **_figures(leg, limits))
        else:
            message += " Both nodes did well with others."
            yield checks.PATH.warn(message, subject=subject, **_figures(leg, limits))


def _set_aside(pairs: Sequence[InternodePair], found: RailDiagnoses, named: list[Finding]) -> Iterator[Finding]:
    """So that a pair or a port which was not good does not read as passed."""
    for standing in found.values():
        port = _where(standing.bad[0]) if standing.proof or standing.is_undecided else NODE
        if port != NODE and all(finding["subject"] != port for finding in named):
            yield checks.SET_ASIDE.skip("The port did badly. A finding on its node says why.", subject=port)
    bad = {leg.pair["id"] for standing in found.values() for leg in standing.bad}
    for pair in pairs:
        subject: Subject = {"kind": "pair", "id": pair["id"]}
        if why := pair["void"] or pair["unmet"]:
            yield checks.SET_ASIDE.skip(why, subject=subject)
        elif pair["id"] in bad and all(finding["subject"] != subject for finding in named):
            yield checks.SET_ASIDE.skip(
                "The pair did badly. A finding on a port, a node or a path says why.", subject=subject
            )


def _not_tested(node: InternodeNode, pairs: Sequence[InternodePair], view: NodeView) -> Finding | None:
    if closed := closed_meeting(pairs):
        first, last = view.parameters["ports"]
        own = f" This node listens at {node['address']}, ports {first}-{last}."
        return RANKS_UNREACHABLE.error(f"With {closed['partner']}: {closed['unmet']}{own}")
    if any(map(is_finished, pairs)):
        return None
    why = pairs[-1]["void"] if pairs else "No other node was there to pair with, or the rounds were stopped."
    return checks.UNTESTED.error(f"The node took part in no finished pair. {why or ''}".strip())


def judge_node(node: InternodeNode, view: NodeView, limits: Limits) -> Iterator[Finding | None]:
    if node["skipped"]:
        return
    pairs = cast("list[InternodePair]", view.record.get("pairs", []))
    ports = cast("list[InternodePort]", view.record.get("ports", []))
    found = standings(pairs, bool(node["rack_mates"]), limits)
    rails, trials = len(set(found) - {None}), [trial for pair in pairs for trial in pair["trials"]]
    rack = view.parameters["rack"]
    without_gpu_direct = slow_without_gpu_direct(found, ports)
    explained = without_gpu_direct | slow_like_all_others(found, limits)
    others = {rail: standing for rail, standing in found.items() if rail not in explained}
    named = [*_blamed(others, rails, rack, limits), *_undecided(others, rails, limits)]
    named += [*lost_gpu_direct(found, ports, limits), *below_line_rate(found, without_gpu_direct, limits)]
    named += [*judge_transport(node, ports, pairs), *_paths(list(_on_paths(found)), rack, limits)]
    if view.parameters["cross_rails"]:
        named += judge_crossings(pairs, limits)
    yield from named
    yield from _set_aside(pairs, found, named)
    is_explained = any(finding["status"] in ("fail", "error") for finding in named)
    if not (is_explained or (node["problem"] and node["problem"]["check"] != NO_NCCL.name)):
        yield _not_tested(node, pairs, view)
    crossings = [crossing for pair in pairs for crossing in pair["crossings"] or ()]
    if not all(each["self_check"] for each in trials) or not all(each["self_check"] for each in crossings):
        yield checks.SELF_CHECK.error("An element that was spoiled on purpose was not noticed.")
    if trials and not any(trial["typical_gbs"] or trial["trouble"] for trial in trials):
        why = "Rates are not judged: a GPU was shared, or the size is under 256 MiB."
        yield from (checks.NOT_JUDGED.skip(why, subject=subject) for subject in (NODE, *map(_port_subject, ports)))
    for address, ecc in (node["ecc"] or {}).items():
        yield from (with_subject(gpu_subject(address), finding) for finding in memory_errors_under_load(ecc, limits))


def _port_subject(port: InternodePort) -> Subject:
    return {"kind": "port", "id": port["id"]}


def judge_port(port: InternodePort, _view: PortView, limits: Limits) -> Iterator[Finding]:
    if port["leads_nowhere"]:
        yield checks.NO_PATH.warn("No two nodes could exchange data over this port.")
    yield from port_errors(port["new_errors"], port["watched_s"], limits, "under load between nodes")
