import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.compute.probe import COMPUTE
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.module_utils._vote.record import LABELS
from tests.support.probes import checks, finding, record, statuses

TWO = {"units": ["integer", "fp32"], "rounds": 40, "seed": 7}


def test_a_sound_gpu_runs_every_unit_on_every_sm(node):
    found = record("compute", node, units="all", rounds=70)
    gpu = found["gpus"][0]
    assert (checks(found, skips=True), gpu["units"], gpu["rounds"]) == ([], list(LABELS), 70)
    assert (gpu["sms_reached"], gpu["unnoticed_in"], gpu["unlike_the_host_in"]) == (132, [], [])


def test_an_older_gpu_runs_the_units_that_it_has(node):
    node.gpu.answer("GetCudaComputeCapability", [7, 5])
    asked = ["tensor_fp16", "tensor_bf16", "tensor_e4m3"]
    assert record("compute", node, units=asked)["gpus"][0]["units"] == ["tensor_fp16"]
    assert "none of the units" in finding(record("compute", node, units=asked[1:]), "input.invalid")["message"]


def test_fp8_is_said_to_be_untested_where_the_compiler_makes_fp16_of_it(make_node):
    # The last two are newer than the compiler.
    emulated = {(8, 9): False, (12, 0): False, (10, 0): True, (10, 3): True, (10, 7): True, (13, 0): True}
    node = make_node(len(emulated))
    for gpu, capability in zip(node.gpus, emulated):
        gpu.answer("GetCudaComputeCapability", capability)
    found = record("compute", node, units=["fp32", "tensor_e4m3"], rounds=1)
    assert [gpu["emulated_units"] for gpu in found["gpus"]] == [
        ["tensor_e4m3"] if each else [] for each in emulated.values()
    ]
    said = [each for each in found["findings"] if each["check"] == "compute.emulated"]
    assert (found["status"], [each["gpu"] for each in said]) == ("pass", [gpu.address for gpu in node.gpus[2:]])
    assert "FP8 (E4M3) tensor-core multipliers are untested" in said[0]["message"]


def test_a_wrong_sm_is_named_with_its_unit_and_the_seed(make_node):
    node = make_node(2)
    node.gpus[1].wrong_sms = [{"sm": 87, "units": ["fp32"], "every": 13}]
    found = record("compute", node, **TWO)
    assert (checks(found), statuses(found)) == ([("compute.wrong_sm", "fail")], ["pass", "fail"])
    assert found["findings"][0]["message"] == "SM 87 gives wrong FP32 results in 3 of 40 rounds (seed 7)."


def test_wrong_integers_are_blamed_for_the_units_that_they_spoil(node):
    node.gpu.wrong_sms = [{"sm": 0, "units": ["integer", "fp32"]}]
    message = finding(record("compute", node, **TWO), "compute.wrong_sm")["message"]
    assert message == "SM 0 gives wrong integer results in 40 of 40 rounds (seed 7)."


@pytest.mark.parametrize(
    ("sms", "check", "words"),
    [
        (50, "compute.wrong_sm", "50 SMs are wrong in all"),
        (66, "compute.wrong_everywhere", "Most SMs disagree on FP32"),
    ],
)
def test_many_wrong_sms_give_one_short_finding(node, sms, check, words):
    node.gpu.wrong_sms = [{"sm": sm, "units": ["fp32"]} for sm in range(sms)]
    (found,) = record("compute", node, **TWO)["findings"]
    assert (found["check"], found["status"], words in found["message"]) == (check, "fail", True)
    assert len(found["message"]) < 250


def test_a_fault_of_all_sms_is_found_by_the_host_and_casts_no_doubt_on_a_twin(make_node):
    node = make_node(2)
    node.gpus[0].wrong_units = ["fp32"]
    found = record("compute", node, **TWO)
    assert (checks(found), statuses(found)) == ([("compute.wrong_everywhere", "fail")], ["fail", "pass"])


@pytest.mark.parametrize(
    ("gpus", "check", "expected"),
    [(3, "compute.unlike_twins", ["fail", "pass", "pass"]), (2, "compute.undecided", ["error", "error"])],
)
def test_a_fault_that_the_host_cannot_see_is_found_by_the_other_gpus(make_node, gpus, check, expected):
    node = make_node(gpus)
    node.gpus[0].odd_units = ["special"]
    found = record("compute", node)
    assert (checks(found), statuses(found)) == ([(check, expected[0])], expected)
    assert "special-function" in found["findings"][0]["message"]


def test_a_gpu_without_a_twin_is_said_to_be_compared_with_none(make_node):
    node = make_node(2)
    node.gpus[0].odd_units = ["special"]
    assert checks(record("compute", node, gpus=[0]), skips=True) == [("compute.no_twin", "skip")]
    node.gpus[0].answer("GetName", "NVIDIA A100")
    assert statuses(record("compute", node)) == ["pass", "pass"]


@pytest.mark.parametrize(("factor", "expected"), [(1.1, []), (1.3, ["warn"]), (2, ["fail"])])
def test_a_slow_sm_is_named(node, factor, expected):
    node.gpu.slow_sms = {12: factor}
    found = record("compute", node)
    assert checks(found) == [("compute.slow_sm", status) for status in expected]
    assert all(
        each["message"].startswith(f"SM 12 takes {factor * 100 - 100:.0f}% longer") for each in found["findings"]
    )
    assert all("; " not in each["message"] for each in found["findings"])
    shared = found | {"gpus": [found["gpus"][0] | {"shared": True}]}
    assert checks(judge_record(COMPUTE, shared, {}, {}), skips=True) == [("compute.not_judged", "skip")]


@pytest.mark.parametrize(
    ("fault", "value", "check"), [("blind", True, "compute.self_check"), ("unreached_sms", [5], "compute.coverage")]
)
def test_a_vote_that_proves_nothing_is_no_pass(node, fault, value, check):
    setattr(node.gpu, fault, value)
    assert checks(record("compute", node)) == [(check, "error")]


def test_a_shared_gpu_whose_sms_are_partly_another_clients_only_warns(node):
    node.gpu.answer("GetComputeRunningProcesses", [{"pid": 4242, "usedGpuMemory": 1 << 30}])
    node.gpu.unreached_sms = list(range(66))
    assert checks(record("compute", node, allow_busy=True)) == [("compute.coverage", "warn")]


def test_a_drill_fails_and_says_that_it_is_one(node):
    found = record("compute", node, inject={"sm": 87, "unit": "FP32"}, **TWO)
    (only,) = found["findings"]
    assert (found["parameters"]["drill"], only["status"], only["action"][:4]) == (True, "fail", "None")
    assert only["message"] == "Drill: SM 87 gives wrong FP32 results in 40 of 40 rounds (seed 7)."


def test_drills_in_one_unit_take_turns_and_a_real_fault_is_not_called_a_drill(node):
    node.gpu.wrong_sms = [{"sm": 9, "units": ["integer"]}]
    found = record("compute", node, inject=[{"sm": sm, "unit": "fp32"} for sm in (1, 2)], **TWO)
    assert [(each["sm"], each["rounds"]) for each in found["gpus"][0]["wrong_sms"]] == [(1, 20), (2, 20), (9, 40)]
    assert "Drill" not in found["findings"][0]["message"]


def test_a_drill_on_an_sm_that_is_not_there_is_refused(node):
    found = record("compute", node, inject=[{"sm": 132, "unit": "integer"}])
    assert "SMs are 0 to 131" in finding(found, "input.invalid")["message"]


CACHES = {"units": ["integer", "l1_cache", "l2_cache"], "rounds": 4, "seed": 7}


def test_the_l1_cache_is_blamed_on_its_sm_and_the_l2_cache_on_none(make_node):
    node = make_node(5)
    node.gpus[4].l2_errors = {5: 1}
    node.gpus[0].wrong_sms = [{"sm": 5, "units": ["l1_cache"]}]
    node.gpus[1].l2_errors = {5: 2, 90: 1}
    # An SM that compares wrongly sees wrong words in a sound cache. It hides none that other SMs see.
    for gpu, errors in zip(node.gpus[2:], ({5: 1}, {5: 1, 6: 1})):
        gpu.wrong_sms, gpu.l2_errors = [{"sm": 5, "units": ["integer"]}], errors
    found = record("compute", node, **CACHES)
    said = [[each["message"] for each in found["findings"] if each["gpu"] == gpu.address] for gpu in node.gpus]
    integers = "SM 5 gives wrong integer results in 4 of 4 rounds (seed 7)."
    assert said == [
        ["SM 5 gives wrong L1-cache results in 4 of 4 rounds (seed 7)."],
        ["The L2 cache gives 12 wrong words to 2 SMs in 4 of 4 rounds (seed 7)."],
        [integers],
        [integers, "The L2 cache gives 8 wrong words to 2 SMs in 4 of 4 rounds (seed 7)."],
        ["SM 5 alone gets 4 wrong words over its path to the L2 cache in 4 of 4 rounds (seed 7)."],
    ]
    assert (statuses(found), found["gpus"][1]["wrong_sm_count"]) == (["fail"] * 5, 0)


def test_a_drill_in_the_l2_cache_names_no_sm_and_a_blind_check_is_no_pass(make_node):
    node = make_node(2)
    node.gpus[1].blind = True
    found = record("compute", node, inject={"unit": "l2_cache"}, **CACHES)
    assert (checks(found), statuses(found)) == (
        [("compute.self_check", "error"), ("compute.wrong_l2", "fail")],
        ["fail", "error"],
    )
    assert finding(found, "compute.wrong_l2")["message"].startswith("Drill: The L2 cache gives 4 wrong words to ")
    assert found["gpus"][1]["unnoticed_in"] == CACHES["units"]
    found["gpus"][0]["wrong_l2"]["words"] += 1
    assert "Drill" not in finding(judge_record(COMPUTE, found, {}, {}), "compute.wrong_l2")["message"]


@pytest.mark.parametrize("drill", [{"sm": 3, "unit": "l2_cache"}, {"unit": "l1_cache"}, {"sm": 3}])
def test_a_drill_names_an_sm_unless_it_is_in_the_l2_cache(drill):
    with pytest.raises(BadInput, match="belongs to no SM"):
        COMPUTE.parameters({"inject": drill})


def test_an_sm_that_is_far_from_the_l2_cache_is_not_slow(node):
    node.gpu.slow_sms = {12: 2}
    assert checks(record("compute", node, units=["l1_cache", "l2_cache"])) == []


def test_what_was_found_before_a_crash_is_kept(node):
    node.gpu.wrong_sms = [{"sm": 3, "units": ["integer"]}]
    node.gpu.cuda_faults["launch"] = {"after": 1100, "then": "crash"}
    found = record("compute", node, rounds=5000, units="integer")
    assert checks(found) == [("compute.wrong_sm", "fail"), ("worker.crashed", "error")]
