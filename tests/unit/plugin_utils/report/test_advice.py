import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.finding import as_a_drill
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.subject import NODE, gpu_subject
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import all_checks
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.advice import (
    faults_by_part,
    with_consistent_actions,
)
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.causes import causes_of
from tests.support.amd import AmdNode
from tests.support.history import Diary, finding
from tests.support.simulated import as_run, measure

GPU, OTHER_GPU = gpu_subject("0000:3b:00.0"), gpu_subject("0000:5d:00.0")


def failure(check, subject=GPU):
    return all_checks()[check].fail("It went wrong.", subject=subject)


@pytest.mark.parametrize(
    ("cause", "other", "takes_its_action"),
    [
        ("compute.wrong_sm", "stress.hot_sm", True),
        ("memtest.errors", "mixed.wrong_memory", True),
        ("memory.remap_failed", "ecc.uncorrectable", True),
        ("memtest.errors", "stress.overheated", False),
        ("memtest.errors", "pcie.width", False),
        ("pcie.width", "pcie.bandwidth", False),
        ("gpu.lost", "gpu.slowdown", False),
    ],
)
def test_the_cause_gives_the_parts_step_and_only_its_symptoms_take_its_action(cause, other, takes_its_action):
    findings = [failure(other), failure(cause)]
    assert faults_by_part(findings) == [findings[::-1]]
    actions = [finding["action"] for finding in with_consistent_actions(findings)]
    assert actions == [findings[takes_its_action]["action"], findings[1]["action"]]


@pytest.mark.parametrize(
    "findings",
    [
        [failure("memtest.errors", OTHER_GPU), failure("stress.hot_memory")],
        [failure("memtest.errors") | {"waived": {}}, failure("stress.hot_memory")],
        [as_a_drill(failure("memtest.errors")), failure("stress.hot_memory")],
        [failure("memtest.errors"), as_a_drill(failure("stress.hot_memory"))],
        [failure("host.disk_errors", NODE), failure("xid.fatal", NODE)],
    ],
)
def test_another_part_a_waiver_a_drill_or_the_node_changes_no_action(findings):
    assert with_consistent_actions(findings) == findings


def test_each_kind_of_uncleared_failure_is_an_entry_of_its_own(tmp_path, make_node):
    node = make_node()
    diary, sound = Diary(tmp_path / "reports"), measure(node, ("health",))
    node.gpu.trained_at(5, 8)
    node.gpu.stuck_at_zero = [(4096, 3)]
    diary.host(measure(node, ("health", "pcie", "memtest")))
    titles = {cause.title for cause in causes_of(diary.run({"n": sound})) if cause.status == "fail"}
    assert titles >= {"history.standing: memtest.errors", "history.standing: pcie.width"}


def test_an_amd_card_that_hung_in_the_survey_is_advised_no_nvidia_step(tmp_path):
    info = measure(AmdNode(tmp_path / "n", 2), ("health",))["gpu_info"]
    info["gpus"][0]["problem"] = {"check": "gpu.hung", "message": "It did not answer."}
    verdict = judge_fleet(as_run({"n": {"gpu_info": info}})).verdicts["n"]
    assert finding(verdict, "gpu.hung")["repair"][0] == "reboot"
