"""The network test's rules for a node, a port and a group of nodes. rail_rules.py judges the results of pairs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import cast

from ..._core.finding import Finding, with_subject
from ..._core.problem import NO_NCCL, RANKS_UNREACHABLE
from ..._core.subject import NODE, Subject, gpu_subject
from ..._core.threshold import Limits
from ..._core.units import plural
from ..._rules.ports import port_errors
from ..._rules.shared_rules import memory_errors_under_load
from . import checks, display
from .diagnosis import RailDiagnoses, diagnose_rails, is_finished, pair_showing_unreachable
from .nvlink_rules import judge_nvlink
from .rail_rules import judge_paths, judge_rails, subject_of
from .record import Crossing, GroupView, InternodeGroup, InternodeNode, InternodePair, InternodePort, NodeView, PortView

_CHECK_THE_PLUGIN = "Check that NCCL finds its network plugin here, and give its settings in nccl_environment."
_SELF_CHECK_FAILED = "An element that was spoiled on purpose was not noticed."
_BETWEEN_RAILS: Subject = {"kind": "group", "id": "paths between rails"}


def judge_node(node: InternodeNode, view: NodeView, limits: Limits) -> Iterator[Finding | None]:
    if node["skipped"] or node.get("not_applicable"):
        return
    pairs = cast("list[InternodePair]", view.record.get("pairs", []))
    ports = cast("list[InternodePort]", view.record.get("ports", []))
    rails, rack = diagnose_rails(pairs, bool(node["rack_mates"]), limits), display.rack_in(view)
    findings = [
        *judge_rails(rails, ports, rack, limits),
        *_judge_transport(node, ports, pairs),
        *judge_paths(rails, rack, limits),
    ]
    if view.parameters["cross_rails"]:
        findings += _judge_crossings(pairs, limits)
    yield from findings
    yield from _set_aside(pairs, rails, findings)

    is_unfit = any(finding["status"] in ("fail", "error") for finding in findings)
    has_problem = node["problem"] and node["problem"]["check"] != NO_NCCL.name
    if not (is_unfit or has_problem):
        yield _not_tested(node, pairs, view)
    if (nvlink := node.get("nvlink")) and not has_problem:
        yield from judge_nvlink(nvlink, view.record, any(map(is_finished, pairs)), limits)
    trials = [trial for pair in pairs for trial in pair["trials"]]
    crossings = [crossing for pair in pairs for crossing in pair["crossings"] or ()]
    if not all(trial["self_check"] for trial in trials) or not all(crossing["self_check"] for crossing in crossings):
        yield checks.SELF_CHECK.error(_SELF_CHECK_FAILED)
    if trials and not any(trial["typical_gbs"] or trial["trouble"] for trial in trials):
        why = "Rates are not judged: a GPU was shared, or the size is under 256 MiB."
        yield from (checks.NOT_JUDGED.skip(why, subject=subject) for subject in (NODE, *map(_port_subject, ports)))
    for address, ecc in (node["ecc"] or {}).items():
        yield from (with_subject(gpu_subject(address), finding) for finding in memory_errors_under_load(ecc, limits))


def judge_port(port: InternodePort, _view: PortView, limits: Limits) -> Iterator[Finding]:
    if port["leads_nowhere"]:
        yield checks.NO_PATH.warn("No two nodes could exchange data over this port.")
    yield from port_errors(port["new_errors"], port["watched_s"], limits, "under load between nodes")


def judge_group(group: InternodeGroup, view: GroupView, _limits: Limits) -> Iterator[Finding]:
    """Judge an all-reduce over many nodes. They have all passed in pairs, so a low rate or a hang is only a warning."""
    what = f"The all-reduce over {group['nodes']:,} nodes"
    if wrong := group["wrong_elements"]:
        message = f"{what} gave {plural(wrong, 'wrong element')} here."
        action = "Retest, and halve the group with --limit until the nodes or the switch behind it are found."
        yield checks.WRONG.fail(message, measured=wrong, limit=0, action=action)
    if not group["self_check"]:
        yield checks.SELF_CHECK.error(_SELF_CHECK_FAILED)
    if group["void"]:
        yield checks.GROUP.warn(f"{what} did not finish. {group['void']}", action="Mend that node, and run again.")
    elif group["trouble"]:
        yield checks.GROUP.warn(f"{what} did not finish, though their pairs did. {group['trouble']['message']}")
    elif (reading := display.GROUP_RATE.read(group, view)) and reading.crossed:
        message = f"{what} reaches {reading.value:,.1f} GB/s, though their pairs reach {reading.nominal:,.1f}."
        yield checks.GROUP.warn(message, measured=reading.value, limit=reading.warn)


def _port_subject(port: InternodePort) -> Subject:
    return {"kind": "port", "id": port["id"]}


def _set_aside(pairs: Sequence[InternodePair], rails: RailDiagnoses, findings: list[Finding]) -> Iterator[Finding]:
    """Mark as skipped each bad port and bad pair that has no finding of its own, so that it does not read as passed."""
    with_findings = [finding["subject"] for finding in findings]
    for rail in rails.values():
        if rail.proof or rail.is_undecided:
            port = subject_of(rail.bad[0].trial)
            if port != NODE and port not in with_findings:
                yield checks.SET_ASIDE.skip("The port did badly. A finding on its node says why.", subject=port)
    bad_pair_ids = {graded.pair["id"] for rail in rails.values() for graded in rail.bad}
    for pair in pairs:
        subject: Subject = {"kind": "pair", "id": pair["id"]}
        if why := pair["void"] or pair["unmet"]:
            yield checks.SET_ASIDE.skip(why, subject=subject)
        elif pair["id"] in bad_pair_ids and subject not in with_findings:
            why = "The pair did badly. A finding on a port, a node or a path says why."
            yield checks.SET_ASIDE.skip(why, subject=subject)


def _not_tested(node: InternodeNode, pairs: Sequence[InternodePair], view: NodeView) -> Finding | None:
    if pair := pair_showing_unreachable(pairs):
        first, last = view.parameters["ports"]
        listens_at = f"This node listens at {node['address']}, ports {first}-{last}."
        return RANKS_UNREACHABLE.error(f"With {pair['partner']}: {pair['unmet']} {listens_at}")
    if any(map(is_finished, pairs)):
        return None
    why = pairs[-1]["void"] if pairs else "No other node was there to pair with, or the rounds were stopped."
    return checks.UNTESTED.error(f"The node took part in no finished pair. {why or ''}".strip())


def _sockets_in_place_of_ports(node: InternodeNode, ports: Sequence[InternodePort]) -> Iterator[Finding]:
    if left_out := node["ports_left_out"]:
        yield checks.TRANSPORT.error(
            f"NCCL runs over sockets, as NCCL_IB_HCA selects none of the node's RDMA ports: {', '.join(left_out)}.",
            action="Correct NCCL_IB_HCA. List ports that are not meant for jobs in gpu_validate_ignore_ports.",
        )
    unused = [port for port in ports if port["over_sockets"]]
    if unused and len(unused) == len(ports):
        message = f"NCCL runs over sockets, and not over the node's {plural(len(ports), 'RDMA port')}."
        yield checks.TRANSPORT.error(message)
        return
    for port in unused:
        action, subject = "Check that ibv_devinfo lists this port as active.", _port_subject(port)
        yield checks.TRANSPORT.fail("NCCL runs over sockets, and not over this port.", subject=subject, action=action)


def _judge_transport(
    node: InternodeNode, ports: Sequence[InternodePort], pairs: Sequence[InternodePair]
) -> Iterator[Finding]:
    """Yield a finding if NCCL ran over TCP sockets, and not over the network that jobs should use."""
    pairs_that_ran = [pair for pair in pairs if pair["trials"]]
    if findings := list(_sockets_in_place_of_ports(node, ports)):
        yield from findings
    elif network := node["partners_network"]:
        message = f"NCCL runs over sockets, and on its partner over {network}."
        yield checks.TRANSPORT.error(message, action=_CHECK_THE_PLUGIN)
    elif pairs_that_ran and all(pair["over_sockets"] for pair in pairs_that_ran):
        if plugin := node["plugin"]:
            message = f"NCCL ran over TCP sockets, though its settings name {plugin}."
            yield checks.TRANSPORT.warn(message, action=_CHECK_THE_PLUGIN)
        else:
            yield checks.OVER_SOCKETS.skip("The test between nodes ran over TCP sockets.")


def _crossing_symptom(crossing: Crossing, limits: Limits) -> str | None:
    if trouble := crossing["trouble"]:
        return f"the ranks did not finish ({trouble['message'].rstrip('.')})"
    if (crossing["gbs"] or 0) < (crossing["rails_gbs"] or 0) * limits[checks.GROUP_PERCENT] / 100:
        return f"the rate was {crossing['gbs']:,.1f} GB/s, where each rail reaches {crossing['rails_gbs']:,.1f}"
    return None


def _name_crossed_rails(crossing: Crossing) -> str:
    low, high = sorted((crossing["rail"], crossing["partner_rail"]))
    return f"rails {low} and {high}"


def _judge_crossings(pairs: Sequence[InternodePair], limits: Limits) -> Iterator[Finding]:
    """Judge the trials from one rail to another. Each rail has passed alone, so a low rate or a hang only warns."""
    crossings = [(pair, crossing) for pair in pairs for crossing in pair["crossings"] or ()]
    if not crossings:
        why = "No trial crossed rails. That takes two sound main rails of one plane on both nodes, and not EFA."
        yield checks.CROSS_RAILS.skip(why, subject=_BETWEEN_RAILS)
    if bad := [(pair, crossing) for pair, crossing in crossings if _crossing_symptom(crossing, limits)]:
        pair, first = bad[0]
        message = (
            f"{len(bad)} of {plural(len(crossings), 'path')} between rails did badly, though the rails do well. "
            f"With {pair['partner']}, between {_name_crossed_rails(first)}, {_crossing_symptom(first, limits)}."
        )
        yield checks.CROSS_RAILS.warn(message, subject=_BETWEEN_RAILS)
    for pair in pairs:
        if with_wrong_data := [crossing for crossing in pair["crossings"] or () if crossing["wrong_elements"]]:
            wrong = sum(crossing["wrong_elements"] for crossing in with_wrong_data)
            yield checks.WRONG.fail(
                f"Between {_name_crossed_rails(with_wrong_data[0])}, {plural(wrong, 'element')} came out wrong.",
                subject={"kind": "pair", "id": pair["id"]},
                measured=wrong,
                limit=0,
                action="Read the error counters of the switches that join these rails, and retest these two nodes.",
            )
