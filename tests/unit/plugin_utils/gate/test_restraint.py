"""The limit on held nodes, shared faults, and the text of a reason."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate import limit
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.decision import decide
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.limit import (
    OtherNodes,
    spare_if_shared,
    within_the_limit,
)
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.node_plan import NodePlan, plan_for
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.reason import Reason
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.scheduler import NodeState
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.settings import node_count
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.slurm import Slurm
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.slurm_reason import for_slurm, parse_our_reason
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.turns import initial_turn
from tests.support.gate import gated
from tests.unit.plugin_utils.gate.test_decision import found, verdict


def failing(name, check="pcie.bandwidth", held_for=None, purpose="onboard", **variables):
    host, reason = gated(name, f"fail: {check}", **variables), Reason.parse(held_for) if held_for is not None else None
    decision = replace(host.decision, checks=(check,))
    return NodePlan(host.settings, decision, purpose == "patrol", was_closed=bool(reason), reason=reason)


def spared(plans, others=(0, 0), shared=()):
    limited = within_the_limit([spare_if_shared(plan, shared) for plan in plans], OtherNodes(*others), shared)
    return [plan.settings.host for plan in limited if plan.over_limit]


@pytest.mark.parametrize(("purpose", "count"), [("onboard", 0), ("patrol", 18)])
def test_only_a_patrol_has_a_limit_by_default(purpose, count):
    assert len(spared([failing(f"n{number}", purpose=purpose) for number in range(20)])) == count


@pytest.mark.parametrize(
    ("held_for", "counts"),
    [
        ("fail: gpu.lost", True),
        ("fail: gpu.lost; at the limit", True),
        ("prolog: memtest.errors", True),
        ("fail: gpu.lost; was closed", False),
        ("", False),  # the taint of a new node
    ],
)
def test_the_nodes_that_were_taken_out_of_service_count_towards_the_limit(held_for, counts):
    assert bool(spared([failing("old", held_for=held_for), failing("new", gpu_gate_max_held=1)])) == counts


def test_a_node_that_is_released_makes_room():
    old = failing("old", held_for="fail: gpu.lost")
    assert spared([replace(old, decision=gated("old").decision), failing("new", gpu_gate_max_held=1)]) == []


@pytest.mark.parametrize(("max_held", "left_open"), [(2, ["n1"]), (3, []), ("10%", ["n1"]), ("15%", [])])
def test_the_limit_is_for_the_whole_cluster(max_held, left_open):
    assert spared([failing("n1", gpu_gate_max_held=max_held)], others=(19, 2)) == left_open


@pytest.mark.parametrize(("checks", "status"), [(("site.a",), "healthcheck"), (("site.a", "pcie.width"), "fail")])
def test_a_hooks_reason_stays_unless_the_gate_finds_more(checks, status):
    host = gated("n", "fail: site.a", gpu_gate_scheduler="slurm")
    host = replace(host, decision=replace(host.decision, status="fail", checks=checks))
    state = NodeState(frozenset(["DRAIN"]), for_slurm("healthcheck: site.a"))
    assert plan_for(Slurm(), host, state, lambda _host: None).decision.hold.status == status


SLOW = found("pcie.bandwidth", "fail")
SLOW_EARLIER = found("history.standing", "fail", earlier={"check": "pcie.bandwidth"})
CRASH = found("worker.crashed", "error")


def planned(*findings, turn=None, **variables):
    """Return the plan for an open node whose verdict is `fail` with these findings."""
    host = gated("n", turn=turn, gpu_gate_scheduler="slurm", **variables)
    host = replace(host, decision=decide(verdict("fail", *findings, turn=turn), host.settings))
    return plan_for(Slurm(), host, NodeState(frozenset(["IDLE"]), ""), lambda _host: None)


@pytest.mark.parametrize(
    ("findings", "is_drained"),
    [
        ([SLOW_EARLIER], False),
        ([SLOW_EARLIER, found("coverage.overdue", "warn")], False),
        ([SLOW_EARLIER, CRASH], True),
        ([SLOW_EARLIER, found("history.standing", "error", earlier={"check": "worker.crashed"})], True),
        ([SLOW], True),  # It fails the new threshold too.
    ],
)
def test_a_changed_threshold_excuses_only_the_earlier_failure(findings, is_drained):
    turn = initial_turn("patrol", "it is not its turn") | {"to_retest": ["pcie.bandwidth"]}
    assert planned(*findings, turn=turn).leaves_service == is_drained


def test_a_shared_failure_does_not_excuse_an_error_beside_it():
    assert spared([planned(SLOW)], shared=["pcie.bandwidth"]) == ["n"]
    assert spared([planned(SLOW, CRASH)], shared=["pcie.bandwidth"]) == []


@pytest.mark.parametrize(("error", "status"), [("fabric.not_ready", "healthcheck"), ("worker.crashed", "fail")])
def test_a_hooks_reason_gives_way_to_an_error_that_needs_a_retest(error, status):
    host = gated("n", gpu_gate_scheduler="slurm")
    decision = decide(verdict("fail", found("site.a", "fail"), found(error, "error")), host.settings)
    state = NodeState(frozenset(["DRAIN"]), for_slurm("healthcheck: site.a"))
    assert plan_for(Slurm(), replace(host, decision=decision), state, lambda _host: None).decision.hold.status == status


@pytest.mark.parametrize(("fourth", "shared"), [("fail", {"pcie.bandwidth"}), ("warn", set())])
def test_a_node_that_only_warns_of_a_check_shows_that_its_failure_is_not_shared(monkeypatch, fourth, shared):
    monkeypatch.setattr(limit, "_first_failed_at", lambda *_: "2027-01-01T00:00:00Z")
    loaded = initial_turn("patrol")
    verdicts = [verdict(status, found("pcie.bandwidth", status)) for status in ("fail", "fail", "fail", fourth)]
    hosts = [replace(gated(turn=loaded), decision=decide(each, gated().settings)) for each in verdicts]
    assert limit.shared_faults(hosts, lambda _host: SimpleNamespace(verdict=verdict("pass"))) == shared


def test_an_error_beside_a_failure_can_ask_for_a_review():
    assert planned(SLOW, CRASH, gpu_gate_review="worker").decision.hold.until_reviewed


def test_earlier_holds_keep_no_node_with_wrong_data_in_service_unless_all_nodes_have_it():
    plans = [failing("old", held_for="fail: gpu.lost", gpu_gate_max_held=1), failing("slow")]
    plans += [failing("wrong", "memtest.errors")]
    assert spared(plans) == ["slow"]
    assert spared(plans, shared=["memtest.errors"]) == ["slow", "wrong"]
    assert spared([failing("wrong", "memtest.errors", gpu_gate_max_held=0)]) == ["wrong"]


def test_a_shared_fault_leaves_a_node_open_unless_it_is_wrong_data():
    plans = [failing("slow"), failing("narrow", "pcie.width"), failing("wrong", "memtest.errors")]
    assert spared(plans, shared=["pcie.bandwidth", "memtest.errors"]) == ["slow"]


@pytest.mark.parametrize(("share", "size", "nodes"), [("5%", 3, 1), ("7%", 100, 7), ("0", 9, 0), ("4", 2, 4)])
def test_a_share_is_rounded_up(share, size, nodes):
    assert node_count(share, size) == nodes


@pytest.mark.parametrize(
    "reason", ["fail: pcie.width on 0000:3b:00.0; must pass: a retest; until reviewed", "error: host.unreachable"]
)
def test_a_slurm_reason_starts_with_the_fault_and_reads_back(reason):
    text = for_slurm(reason)
    assert text.startswith(reason.split()[1])
    assert parse_our_reason(text) == parse_our_reason(f"fleetcheck.gpu {reason}") == reason
    assert parse_our_reason(f"bob: {text}") is None


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("error: host.unreachable; at the limit", Reason("error", "host.unreachable", at_the_limit=True)),
        ("fail: a, b; must pass: pcie for a; 1 GPU; until reviewed", Reason("fail", "a, b", "pcie for a; 1 GPU", True)),
        ("fail: a; was closed; until reviewed", Reason("fail", "a", until_reviewed=True, was_closed=True)),
        ("fail: a; must pass: ", Reason("fail", "a", "")),
        ("edited by hand", Reason("", "edited by hand")),
    ],
)
def test_a_reason_is_read_into_its_parts_and_written_back_unchanged(text, reason):
    assert (Reason.parse(text), str(reason)) == (reason, text)
