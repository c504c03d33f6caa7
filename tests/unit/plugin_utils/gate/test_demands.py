"""What the gate writes into a reason, and reads back."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.demands import demanded_faults, must_pass_text
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.reason import Reason
from tests.support.changed_facts import SECOND, only, with_parameters, with_values, without_the_second
from tests.unit.plugin_utils.state.test_standing import at_the_gate


@pytest.mark.parametrize(
    "text",
    [
        f"stress(duration=900s,precisions=fp16+fp64) for stress.rate@{SECOND}; 8 GPUs",
        f"memtest for memtest.errors@{SECOND}(GPU-1a2b3c4d=MIG-0a0b0c0d+MIG-5e6f7a8b); 2 GPUs",
        "memtest(tests=full) for gpu.fault; pcie(any) for pcie.width@0000:3b:00.0; ? GPUs",
        "internode for internode.group@group:rack%20%22A%22%3B; nccl for nccl.loopback@port:mlx5_3/1; 8 GPUs",
        f"p2p for fleet.outlier@{SECOND}[link:{SECOND}>0000:3b:00.0=p2p_gbs=350.5]; 2 GPUs",
    ],
)
def test_a_demand_reads_back_as_it_was_written(text):
    assert must_pass_text(Reason("fail", "x"), demanded_faults(Reason("fail", "x", text), "n")) == text


@pytest.mark.parametrize(
    "text", ["stress for stress.ra", "fusion for fusion.cold; 2 GPUs", "stress(heat=9) for a.b; 2 GPUs", ""]
)
def test_a_demand_that_cannot_be_read_holds_the_node(facts, text):
    assert at_the_gate(facts["sound"], reason := f"fail: x; must pass: {text}") == reason


@pytest.mark.parametrize(
    ("reason", "needs"),
    [
        (f"fail: stress.wrong_results on {SECOND}", {"stress"}),
        (f"fail: xid.fatal, memtest.errors on {SECOND}", {"memtest"}),
        (f"fail: gpu.fault on {SECOND}", {"pcie", "memtest"}),
        ("fail: ecc.uncorrectable", set()),
        ("error: host.unreachable", set()),
        ("warn: pcie.bandwidth", set()),
    ],
)
def test_the_reasons_of_release_110_are_recognised(facts, reason, needs):
    assert {failure["probe"] for failure in demanded_faults(Reason.parse(reason), "n")} == needs
    held = at_the_gate(only(facts["sound"], "health"), reason)
    assert bool(held) == bool(needs)
    assert at_the_gate(facts["sound"], reason) is at_the_gate(facts["sound"], held) is None


@pytest.mark.parametrize(
    "retest", [lambda facts: with_parameters(facts, "memtest", size_bytes=2 << 30), without_the_second]
)
def test_a_memory_fault_of_release_110_needs_all_memory_of_that_gpu(facts, retest):
    assert at_the_gate(retest(facts["sound"]), f"fail: memtest.errors on {SECOND}")


def test_a_drill_demands_nothing():
    must_pass = must_pass_text(Reason("fail", "memtest.errors"), [])
    assert demanded_faults(Reason("fail", "memtest.errors", must_pass), "n") == []


def test_a_gpu_that_the_failing_test_had_left_out_need_not_be_tested(facts):
    under_mig = with_values(facts["sound"], "stress", 0, tested=False, skipped="MIG is on")
    reason = "fail: x; must pass: stress(duration=0.6s) for stress.wrong_results; "
    assert at_the_gate(under_mig, reason + "2 GPUs")
    assert at_the_gate(under_mig, reason + "1 of 2 GPUs") is None
    assert at_the_gate(with_values(facts["stress"], "stress", 0, tested=False, skipped="MIG"), None).endswith(
        "1 of 2 GPUs"
    )
