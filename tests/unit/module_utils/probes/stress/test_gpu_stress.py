from random import Random

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._loads.precisions import PRECISIONS
from ansible_collections.fleetcheck.gpu.plugins.module_utils._loads.products import exponents
from ansible_collections.fleetcheck.gpu.plugins.module_utils._loads.sensors import throttled_percent
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import parse_settings
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.stress.probe import STRESS
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.stress.schedule import phases
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import Runner
from tests.support.probes import checks, finding, record, statuses


def test_the_power_cap_is_normal(node):
    node.gpu.answer("GetCurrentClocksEventReasons", 4)
    found = record("stress", node)
    gpu = found["gpus"][0]
    assert (found["status"], gpu["throttled_percent"]["power_cap"]) == ("pass", 100)
    assert [gpu[f"{name}_tflops"] for name in PRECISIONS] == [620, 670, 345, 1220, 51, 57]
    assert gpu["memory_temperature_c"]["peak"] == node.gpu.fields["NVML_FI_DEV_MEMORY_TEMP"]["value"]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("wrong_words_per_product", ("stress.wrong_results", "fail")),
        ("wrong_in_reference", ("stress.wrong_results", "fail")),
        ("blind", ("stress.self_check", "error")),
    ],
)
def test_silent_corruption_costs_that_gpu_only(make_node, fault, expected):
    node = make_node(2)
    setattr(node.gpus[1], fault, 1)
    found = record("stress", node, precisions="FP16")
    assert (checks(found), statuses(found)) == ([expected], ["pass", expected[1]])


@pytest.mark.parametrize("mask", [0x08, 0x20, 0x40, 0x80])
def test_a_lasting_slowdown_fails(node, mask):
    node.gpu.answer("GetCurrentClocksEventReasons", mask)
    assert checks(record("stress", node)) == [("stress.slowdown", "fail")]


def test_a_hardware_slowdown_in_one_sample_is_a_clock_change():
    slow = ["hardware_slowdown"]
    assert throttled_percent([[], slow, [], slow])["hardware_slowdown"] == 0
    assert throttled_percent([[], slow, slow, []])["hardware_slowdown"] == 50


def test_it_stops_at_the_cards_own_slowdown_temperature(node):
    node.gpu.answer("GetTemperature(0)", 36, after=89)
    found = record("stress", node, duration="10m")
    assert ("stress.overheated", "fail") in checks(found)


def test_a_precision_that_never_ran_has_no_self_check_and_no_alarm_about_it(node):
    node.gpu.answer("GetTemperature(0)", 36, after=89)
    found = record("stress", node, duration="10m", precisions="fp16,fp64")
    last = found["gpus"][0]["precisions"]["fp64"]
    assert (last["products"], last["self_check"]) == (0, None)
    assert ("stress.no_work", "error") in checks(found)
    assert ("stress.self_check", "error") not in checks(found)


def test_a_stated_floor_is_held(node):
    assert checks(record("stress", node, thresholds={"min_fp16_tflops": 700})) == [("stress.rate", "fail")]


def test_a_card_runs_the_precisions_that_it_has(node):
    node.gpu.answer("GetCudaComputeCapability", [8, 0])
    gpu = record("stress", node)["gpus"][0]
    assert (gpu["status"], gpu["fp8_tflops"], set(PRECISIONS) - set(gpu["precisions"])) == ("pass", None, {"fp8"})
    assert "none of the precisions" in finding(record("stress", node, precisions="fp8"), "input.invalid")["message"]


def test_an_sm_that_is_wrong_only_when_hot_is_named(node):
    node.gpu.wrong_sms = [{"sm": 87, "units": ["tensor_bf16"], "when_hot": True}]
    assert record("compute", node, units="tensor_bf16")["status"] == "pass"
    found = record("stress", node, seed=5)
    assert checks(found) == [("stress.hot_sm", "fail")]
    assert found["findings"][0]["message"].startswith("SM 87 gives wrong BF16 tensor-core results in ")
    assert found["findings"][0]["message"].endswith("rounds (at full heat, seed 5).")


def test_the_l2_cache_is_checked_while_hot(node):
    node.gpu.l2_errors = {9: 1, 70: 1}
    assert checks(record("stress", node, precisions="fp16", duration="0.1s")) == [("stress.hot_l2", "fail")]


def test_a_bad_bit_in_the_free_memory_is_found_however_short_the_test(node):
    node.gpu.stuck_at_zero = [((70 << 30) + 4 * word, 3) for word in range(32)]
    found = record("stress", node, precisions="fp16", duration="0.1s")
    assert checks(found) == [("stress.hot_memory", "fail")]


def test_it_leaves_the_memory_of_a_shared_gpu_to_its_user(node):
    node.gpu.answer("GetComputeRunningProcesses", [{"pid": 4242, "usedGpuMemory": 1 << 30}])
    assert record("stress", node, allow_busy=True)["gpus"][0]["hot_memory"]["tested_bytes"] == 1 << 30


def test_without_cublas_it_says_so(node):
    node.missing.append("cublas")
    assert "cannot load cuBLAS" in finding(record("stress", node), "runtime.library")["message"]


@pytest.mark.parametrize("name", PRECISIONS)
def test_magnitudes_move_over_the_range_and_no_result_can_overflow(name):
    factors, result, *_ = PRECISIONS[name]
    drawn = [exponents(Random(seed), factors, result) for seed in range(300)]
    assert max(map(max, drawn)) - min(map(min, drawn)) >= factors.bias
    assert all(-factors.bias < each < factors.bias for pair in drawn for each in pair)
    assert all(-result.bias < sum(pair) <= result.bias - 13 for pair in drawn)


@pytest.mark.parametrize(("duration", "rests"), [("7m", 0), ("450s", 1), ("30m", 4)])
def test_a_soak_rests_for_minutes_apart_and_ends_under_load(duration, rests):
    parameters = STRESS.parameters({"duration": duration, **STRESS.options.levels["soak"]})
    planned = phases(parameters, ["fp16", "fp64"])
    assert [phase.precision for phase in planned] == ["fp16", "fp64", None] * rests + ["fp16", "fp64"]
    assert sum(phase.seconds for phase in planned) == pytest.approx(parameters["duration_s"])
    assert planned[-2].seconds + planned[-1].seconds >= 60


def test_a_rest_does_no_work_and_is_left_out_of_the_means(node):
    node.gpu.answer("GetCurrentClocksEventReasons", 4)
    parameters = STRESS.parameters({"duration": 2.2, "precisions": "fp16"}) | {"rest_s": 1.5, "rest_every_s": 0.3}
    with Runner() as runner:
        found = runner.run(STRESS, parameters, parse_settings(node.write().options))
    gpu = found["gpus"][0]
    assert (found["status"], gpu["rests"]) == ("pass", 1)
    assert gpu["precisions"]["fp16"]["duration_s"] < 0.7
