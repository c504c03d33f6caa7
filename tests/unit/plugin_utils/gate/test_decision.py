"""Which verdicts the gate admits, holds or defers, and how it reports that."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.subject import NODE, gpu_subject
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.decision import GatedHost, decide
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.reconcile import SchedulerOutcome
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.results import gate_result, gate_summary
from tests.support.gate import gated, settings

PROBES = ["health", "pcie", "memtest"]


def found(check, status, gpu=None, **more):
    subject = gpu_subject(gpu) if gpu else NODE
    return {"check": check, "status": status, "subject": subject, "gpu": gpu, "message": "It ran at 27.3 GB/s.", **more}


def verdict(status, *findings, **more):
    tested = {"gpus": [{}], "tested": PROBES, "probes": PROBES, "check_mode": False, "sets_up": False}
    return {"status": status, "findings": list(findings), **tested, **more}


def hold_of(*arguments, **options):
    hold = decide(*arguments, **options).hold
    return hold and str(hold)


def dry(status, *findings):
    return verdict(status, *findings, found("coverage.untested", "warn"), tested=["health"], check_mode=True)


@pytest.mark.parametrize(
    ("given", "variables", "hold"),
    [
        (verdict("pass"), {}, None),
        (verdict("warn", found("fleet.drift", "warn")), {}, None),
        (verdict("warn", found("fleet.drift", "warn")), {"gpu_gate_admit_warn": False}, "warn: fleet.drift"),
        (verdict("fail", found("pcie.width", "fail", "0000:3b:00.0")), {}, "fail: pcie.width on 0000:3b:00.0"),
        (verdict("fail", found("a", "fail"), found("b", "fail", waived={}), found("c", "skip")), {}, "fail: a"),
        (verdict("fail", *(found(check, "fail") for check in "aabcd")), {}, "fail: a, b, c"),
        (verdict("fail", found("a", "fail", "$(id);\n`x`")), {}, "fail: a on idx"),
        (verdict("error"), {}, "error: not fully tested"),
        (verdict("skip"), {}, "skip: not fully tested"),
        (verdict("warn", gpus=[]), {"gpu_gate_require_probes": []}, "warn: no GPU"),
        (verdict("pass", tested=["pcie"]), {}, "pass: memtest did not run on every GPU"),
        (verdict("pass", tested=["pcie"]), {"gpu_gate_require_probes": "pcie"}, None),
        (None, {}, "error: no result from this run"),
    ],
)
def test_who_is_held_and_why(given, variables, hold):
    assert hold_of(given, settings(**variables)) == hold


NO_NCCL = found("runtime.no_nccl", "warn", probe="nccl")
GPU_LEFT_OUT = found("coverage.untested", "warn", "0000:3b:00.0", probe="nccl")
PORT_LEFT_OUT = found("coverage.untested", "warn", probe="nccl", subject={"kind": "port", "id": "mlx5_1/1"})


@pytest.mark.parametrize(
    ("findings", "hold"),
    [
        pytest.param([NO_NCCL, GPU_LEFT_OUT], "warn: runtime.no_nccl", id="no NCCL"),
        pytest.param([PORT_LEFT_OUT], "warn: coverage.untested on mlx5_1/1", id="a port"),
        pytest.param([GPU_LEFT_OUT, PORT_LEFT_OUT], None, id="MIG, so that no loopback can run either"),
    ],
)
def test_a_requested_test_that_did_not_run_holds_a_node_though_it_is_not_a_required_one(findings, hold):
    assert hold_of(verdict("warn", *findings), settings(gpu_gate_require_probes=[])) == hold


def test_a_patrol_neither_admits_nor_holds_a_node_without_nccl():
    decision = decide(
        verdict("warn", NO_NCCL, turn={"purpose": "patrol", "deferred": None, "obstacle": None}), settings()
    )
    assert (decision.hold, decision.deferred) == (None, "runtime.no_nccl")


def test_a_fit_host_that_left_the_play_is_held():
    assert hold_of(verdict("pass"), settings(), dropped=True) == "pass: the host failed a task before the gate"


@pytest.mark.parametrize("given", [dry("warn"), dry("error", found("coverage.nothing", "error"))])
def test_a_preview_assumes_that_the_load_probes_pass_but_admits_nobody(given):
    decision = decide(given, settings(gpu_gate_admit_warn=False), check_mode=True)
    assert (decision.status, decision.hold, decision.assumed, decision.deferred) == ("pass", None, True, None)
    assert not gate_result(GatedHost(settings(), decision), None)["admitted"]


def test_a_preview_holds_what_needs_no_load_to_be_seen():
    assert hold_of(dry("fail", found("gpu.count", "fail")), settings(), check_mode=True) == "fail: gpu.count"


def test_a_real_gate_assumes_nothing_of_a_dry_validation():
    assert hold_of(dry("warn"), settings()) == "warn: pcie, memtest did not run on every GPU"


@pytest.mark.parametrize(
    "outcome",
    [None, SchedulerOutcome(closed="drained"), SchedulerOutcome(trouble="down")],
)
def test_a_fit_node_is_admitted_only_if_its_scheduler_says_so(outcome):
    result = gate_result(gated(gpu_gate_scheduler="slurm"), outcome)
    assert not result["admitted"]
    assert result["reason"]


def test_the_summary_of_a_large_fleet_is_short_and_starts_with_the_trouble():
    results = {f"n{number}": gate_result(gated(hold="fail: gpu.lost"), None) for number in range(60)}
    results["last"] = gate_result(gated(gpu_gate_scheduler="slurm"), None)
    lines = gate_summary(results, check_mode=False).splitlines()
    assert (lines[0], lines[-1]) == ("GPU gate: 0 admitted, 60 would be held, 1 not gated", "  and 11 more")
    assert lines[1] == "  No scheduler is set for 60 of the hosts (gpu_gate_scheduler), so nothing was changed."
    assert lines[2].startswith("  last: NOT GATED")
    assert lines[3].startswith("  n0: would be held (fail: gpu.lost)")
