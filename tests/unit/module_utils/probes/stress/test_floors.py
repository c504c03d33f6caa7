"""The floors that the stress test derives. Each test edits one stand-in's record, and judges it again."""

import copy

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.stress.probe import STRESS
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.retests import options_for
from tests.support.history import Diary
from tests.support.node import Node
from tests.support.probes import checks, finding, record

# An H100's TFLOP/s, and its mean clock meanwhile.
MEASURED = {"fp16": (632, 1385), "bf16": (679, 1495), "tf32": (347, 1499), "fp8": (1217, 1271)}
MEASURED |= {"fp32": (50.9, 1980), "fp64": (53.1, 1628)}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return record("stress", Node(tmp_path_factory.mktemp("floors") / "node"))


def judged(sound, speed=1, clock=1, watts=690, rates=MEASURED, thresholds=None, **changes):
    gpu = copy.deepcopy(sound["gpus"][0]) | changes
    gpu["precisions"] = {name: gpu["precisions"][name] | {"sm_mhz": mhz * clock} for name, (_, mhz) in rates.items()}
    gpu |= {f"{name}_tflops": rates[name][0] * speed * clock if name in rates else None for name in MEASURED}
    gpu["sm_mhz"]["mean"], gpu["power_w"]["mean"] = 1480 * clock, watts
    return judge_record(STRESS, sound | {"gpus": [gpu]}, thresholds or {}, {})


def test_a_sound_card_passes_with_a_tenth_to_spare(sound):
    assert checks(judged(sound, speed=0.9), skips=True) == []


def test_half_speed_fails_in_every_precision_with_no_threshold_set(sound):
    found = judged(sound, speed=0.5)["findings"]
    assert [(each["check"], each["status"]) for each in found] == [("stress.rate", "fail")] * 6
    assert found[0]["message"] == "FP16 runs at 316.0 TFLOP/s, 42% of the 748.8 that 132 SMs can do at 1,385 MHz."


def test_half_the_clock_fails_unless_the_power_limit_explains_it(sound):
    slow = judged(sound, clock=0.5, watts=310)
    assert (
        finding(slow, "stress.clock")["message"] == "Under load the SMs run at 740 of 1,980 MHz, at only 310 of 700 W."
    )
    assert checks(slow) == [("stress.clock", "fail")]
    assert checks(judged(sound, clock=0.5, watts=348, power_limit_w=350)) == []
    assert checks(judged(sound, clock=0.95, watts=500)) == []


def test_a_cap_below_the_cards_own_limit_only_warns_and_a_missing_power_reading_hides_nothing(sound):
    capped = sound["gpus"][0]["throttled_percent"] | {"power_cap": 100}
    assert checks(judged(sound, clock=0.7, watts=500, throttled_percent=capped)) == [("stress.clock", "warn")]
    assert checks(judged(sound, clock=0.5, watts=None)) == [("stress.clock", "fail")]
    assert checks(judged(sound, watts=None, throttled_percent=None), skips=True) == [("stress.no_clock", "skip")]


def test_a_retest_that_cannot_read_the_clock_does_not_clear_a_low_rate(node, tmp_path):
    diary, options = Diary(tmp_path / "reports"), {"precisions": "fp16", "duration": "1.5s"}
    node.gpu.rates["fp16_tflops"] = 310
    assert checks(diary.host({"gpu_stress": record("stress", node, **options)})) == [("stress.rate", "fail")]
    node.gpu.answer("GetClockInfo(1)", code=3)
    assert checks(diary.host({"gpu_stress": record("stress", node, **options)})) == [("history.standing", "fail")]


@pytest.mark.parametrize("precisions", [["fp16", "fp32", "fp64"], list(MEASURED)])
def test_the_advised_options_clear_a_failure_at_the_default_level_and_in_the_module(precisions):
    failed = {"duration_s": 60.0, "precisions": precisions, "rest_s": None, "rest_every_s": None, "seed": None}
    advised = options_for(STRESS, failed)
    assert all(
        STRESS.retest.covers(STRESS.parameters(under | advised), failed)
        for under in ({}, STRESS.options.levels["standard"])
    )


@pytest.mark.parametrize(("floor", "expected"), [(0, []), (300, []), (320, [("stress.rate", "fail")])])
def test_a_stated_floor_takes_the_place_of_the_derived_one(sound, floor, expected):
    only = {"fp16": MEASURED["fp16"]}
    assert checks(judged(sound, 0.5, rates=only, thresholds={"min_fp16_tflops": floor})) == expected


@pytest.mark.parametrize(
    ("name", "capability", "sms", "rates"),
    [
        ("NVIDIA A100-SXM4-80GB", "8.0", 108, {"fp16": (270, 1380), "fp32": (18.5, 1410), "fp64": (18.5, 1410)}),
        ("NVIDIA H20", "9.0", 78, {"fp16": (138, 1980), "fp8": (270, 1980), "fp64": (0.9, 1980)}),
        ("NVIDIA H800", "9.0", 132, {"fp16": (630, 1400), "fp64": (0.9, 1980)}),
        ("NVIDIA L40", "8.9", 142, {"fp16": (150, 2300), "fp32": (40, 2200)}),
        ("NVIDIA GeForce GTX 1650", "7.5", 14, {"fp16": (0.4, 1700), "fp32": (2.6, 1700)}),
    ],
)
def test_models_whose_rates_differ_by_design_are_not_failed(sound, name, capability, sms, rates):
    assert checks(judged(sound, rates=rates, name=name, compute_capability=capability, sm_count=sms)) == []


@pytest.mark.parametrize(("tflops", "status"), [(135, "warn"), (70, "fail")])
def test_a_floor_that_never_met_hardware_warns_first(sound, tflops, status):
    found = judged(sound, rates={"fp16": (tflops, 1380)}, name="NVIDIA A100", compute_capability="8.0", sm_count=108)
    assert checks(found) == [("stress.rate", status)]


def test_an_unknown_architecture_is_said_to_be_unjudged(sound):
    found = judged(sound, speed=0.01, compute_capability="14.0")
    assert (found["status"], checks(found, skips=True)) == ("pass", [("stress.no_floor", "skip")])
    assert "unjudged" in found["findings"][0]["message"]
