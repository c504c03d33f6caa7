import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.stress.telemetry import throttled_percent
from tests.support.probes import checks, record, statuses


def test_the_power_cap_is_normal(node):
    node.gpu.answer("GetCurrentClocksEventReasons", 4)
    found = record("stress", node)
    gpu = found["gpus"][0]
    assert (found["status"], gpu["throttled_percent"]["power_cap"]) == ("pass", 100)
    assert (gpu["fp16_tflops"], gpu["fp32_tflops"], gpu["fp64_tflops"]) == (620, 51, 57)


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


def test_a_stated_floor_is_held(node):
    assert checks(record("stress", node, thresholds={"min_fp16_tflops": 700})) == [("stress.rate", "fail")]
