"""Playbook report, over saved runs and an inventory."""

import json

import pytest

from tests.support.simulated import measure, run_events, twin


def waiver(check, reason):
    return {"check": check, "reason": reason}


@pytest.mark.slow
@pytest.mark.versions
def test_what_is_given_wins_over_the_inventory_and_that_over_what_was_saved(fleet, node):
    facts = measure(node, ("health", "pcie"))
    events = list(run_events({name: twin(facts, name) for name in ("listed", "unlisted")}))
    for plan in (event["plan"] for event in events if event["event"] == "plan"):
        plan["model_thresholds"] = {"H100": {"min_h2d_gbs": 1, "min_d2h_gbs": 1, "min_fp16_tflops": 1}}
        plan["waivers"] = [waiver("pcie.width", "Saved") | {"gpu": None, "expires": None}]
    (saved := fleet.root / "saved.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    fleet.add(
        "listed",
        gpu_validate_min_h2d_gbs=70,
        gpu_validate_min_d2h_gbs=71,
        gpu_validate_model_thresholds={"H100": {"min_d2h_gbs": 72, "min_fp32_tflops": 2}},
        gpu_validate_waivers_own=[waiver("pcie.generation", "Own"), waiver("pcie.starved", "Own")],
    )
    ran = fleet.play(
        "report",
        gpu_report_from=str(saved),
        gpu_validate_thresholds={"min_d2h_gbs": 3},
        gpu_validate_waivers=[waiver("pcie.starved", "Given")],
    )
    assert (ran.returncode, fleet.verdicts()) == (0, {"listed": "fail", "unlisted": "pass"}), ran.stdout
    assert [found["limit"] for found in fleet.report()["hosts"]["listed"]["findings"]] == [70]
    written = map(json.loads, (fleet.latest / "results.jsonl").read_text().splitlines())
    plans = {event["host"]: event["plan"] for event in written if event["event"] == "plan"}
    assert plans["listed"]["thresholds"] == {"min_h2d_gbs": 70, "min_d2h_gbs": 3}
    assert plans["listed"]["model_thresholds"] == {"H100": {"min_fp16_tflops": 1, "min_fp32_tflops": 2}}
    assert plans["unlisted"]["model_thresholds"] == {"H100": {"min_h2d_gbs": 1, "min_fp16_tflops": 1}}
    assert [each["reason"] for each in plans["listed"]["waivers"]] == ["Own", "Given"]
    assert [each["reason"] for each in plans["unlisted"]["waivers"]] == ["Saved", "Given"]


@pytest.mark.slow
def test_a_host_that_only_the_history_knows_is_no_part_of_the_delivery(fleet):
    fleet.add("tried-first")
    fleet.play()
    fleet.nodes.clear()
    fleet.add("delivered")
    for playbook, variables in (("validate", {}), ("report", {"gpu_report_from": "history", "gpu_hosts": "all"})):
        assert fleet.play(playbook, **variables).returncode == 0
        assert "<h1>This node is fit for acceptance" in (fleet.latest / "acceptance.html").read_text()
