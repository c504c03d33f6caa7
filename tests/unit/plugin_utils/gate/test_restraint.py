import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.reason import Reason
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.restraint import NodePlan, within_the_limit
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.shares import nodes_in
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.slurm_reason import for_slurm, from_slurm
from tests.support.gate import gated


def failing(name, closed=False, reason="fail: gpu.lost", purpose="onboard", **variables):
    host = gated(name, reason, **variables)
    return NodePlan(host.settings, host.decision, in_a_patrol=purpose == "patrol", was_closed=closed)


def spared(plans):
    return [plan.settings.host for plan in within_the_limit(plans) if plan.over_limit]


@pytest.mark.parametrize(("purpose", "count"), [("onboard", 0), ("patrol", 18)])
def test_only_a_patrol_has_a_limit_by_default(purpose, count):
    assert len(spared([failing(f"n{number}", purpose=purpose) for number in range(20)])) == count


def test_closed_nodes_count_only_if_they_were_held_at_the_limit():
    new = failing("new", gpu_gate_max_held=1)
    assert spared([failing("old", closed=True), new]) == []
    assert spared([failing("old", closed=True, reason="fail: gpu.lost; at the limit"), new]) == ["new"]


@pytest.mark.parametrize(("share", "size", "nodes"), [("5%", 3, 1), ("7%", 100, 7), ("0", 9, 0), ("4", 2, 4)])
def test_a_share_is_rounded_up(share, size, nodes):
    assert nodes_in(share, size) == nodes


@pytest.mark.parametrize(
    "reason", ["fail: pcie.width on 0000:3b:00.0; must pass: a retest; until reviewed", "error: host.unreachable"]
)
def test_a_slurm_reason_starts_with_the_fault_and_reads_back(reason):
    text = for_slurm(reason)
    assert text.startswith(reason.split()[1])
    assert from_slurm(text) == from_slurm(f"fleetcheck.gpu {reason}") == reason
    assert from_slurm(f"bob: {text}") is None


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("error: host.unreachable; at the limit", Reason("error", "host.unreachable", at_the_limit=True)),
        ("fail: a, b; must pass: pcie for a; 1 GPU; until reviewed", Reason("fail", "a, b", "pcie for a; 1 GPU", True)),
        ("fail: a; must pass: ", Reason("fail", "a", "")),
        ("edited by hand", Reason("", "edited by hand")),
    ],
)
def test_a_reason_is_read_into_its_parts_and_written_back_unchanged(text, reason):
    assert (Reason.parse(text), str(reason)) == (reason, text)
