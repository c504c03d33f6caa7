"""Values are compared with the same part's earlier values, and error counters with their last reading."""

import copy
import random

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.controller_checks import BASELINE_SINCE
from tests.support.changed_facts import FIRST, as_a_guest, only, with_gpus, with_parameters, with_values
from tests.support.history import DAY_S, finding, found

SLOWER = [("fleet.regression", FIRST)]


@pytest.fixture
def fp16(facts):
    return lambda rate, **more: with_values(only(facts["sound"], "stress"), "stress", 0, fp16_tflops=rate, **more)


def test_a_loss_is_reported_until_it_is_mended_or_accepted(fp16, diary):
    diary.host(fp16(620.0))
    assert [found(diary.host(fp16(550.0), after_s=DAY_S)) for _ in range(3)] == [SLOWER] * 3
    assert found(diary.host(fp16(550.0), thresholds={"baseline_since": diary.now})) == []
    assert found(diary.host(fp16(550.0))) == []


@pytest.mark.slow
@pytest.mark.parametrize("percent_a_run", [0.3, 1, 2])
def test_a_slow_slide_cannot_hide(fp16, diary, percent_a_run):
    losses = [step * percent_a_run for step in range(int(14 / percent_a_run) + 1)]
    flagged = [bool(found(diary.host(fp16(620 * (1 - loss / 100))))) for loss in losses]
    assert flagged == sorted(flagged)
    assert 5 < losses[flagged.index(True)] <= 12


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_sound_gpu_on_a_noisy_host_is_not_flagged_but_a_slow_one_is(facts, diary, seed):
    chance, guest = random.Random(seed), as_a_guest(only(facts["sound"], "pcie"))

    def noisy(share):
        run = guest
        for place in (0, 1):
            run = with_values(run, "pcie", place, h2d_gbs=share * chance.gauss(50, 2.5), d2h_gbs=chance.gauss(50, 2.5))
        return run

    assert [each for _ in range(30) for each in found(diary.host(noisy(1)))] == []
    assert SLOWER[0] in found(diary.host(noisy(0.6)))


def test_a_gain_that_lasts_becomes_the_usual_value(fp16, diary):
    assert [found(diary.host(fp16(rate))) for rate in (310.0, 620.0, 620.0, 540.0)] == [[], [], [], SLOWER]


def test_a_change_of_state_is_named_and_not_skipped(fp16, diary):
    diary.host(fp16(620.0))
    assert "700 W is now 400 W" in finding(diary.host(fp16(450.0, power_limit_w=400)), "fleet.regression")["message"]


def test_another_duration_is_compared_with_a_wide_margin(fp16, diary):
    diary.host(fp16(620.0))
    halved = with_parameters(fp16(310.0), "stress", duration_s=60)
    assert [found(diary.host(halved)) for _ in range(2)] == [SLOWER] * 2
    assert found(diary.host(with_parameters(fp16(550.0), "stress", duration_s=60))) == []


def test_a_gpu_takes_its_past_to_another_node(fp16, diary):
    diary.host(with_gpus(fp16(620.0), 1, 2), "a")
    moved = diary.host(with_gpus(fp16(500.0), 1, 3), "b")
    assert (found(moved), moved["history"]["recent"][FIRST]["fp16_tflops"]) == (SLOWER, [620.0])


def test_what_was_not_compared_is_counted(facts, diary):
    diary.host(only(facts["sound"], "pcie"))
    later = with_parameters(only(facts["sound"], "pcie", "stress"), "pcie", memory_mode="pageable")
    changes = diary.run({"n": with_values(later, "stress", 0, shared=True)})["fleet"]["changes"]
    assert (changes["compared"], sorted(changes["not_compared"].values())) == (0, [4, 6, 6])
    assert "  None." not in (diary.folder / "latest/report.txt").read_text()


def test_a_node_that_is_retested_alone_still_has_twins(fp16, diary):
    fleet = {f"n{at}": with_gpus(fp16(500.0 if at == 0 else 620.0), f"a{at}", f"b{at}") for at in range(5)}
    diary.run(fleet)
    assert (diary.folder / "latest/retest.txt").read_text() == "n0\n"
    assert found(diary.host(fleet["n0"], "n0")) == [("fleet.outlier", FIRST)]


def counted(facts, **counts):
    facts = copy.deepcopy(only(facts["sound"], "health", "pcie"))
    for key, count in counts.items():
        gpu, totals = facts["gpu_health"]["gpus"][0], facts["gpu_pcie"]["gpus"][0]["counter_totals"]
        owner = next(
            each
            for each in (gpu["ecc"], gpu["nvlink"], totals)
            if key.removeprefix("pcie_") in each and (each is totals) == key.startswith("pcie_")
        )
        owner[key.removeprefix("pcie_")] = count
    return facts


@pytest.mark.parametrize(
    ("counter", "before", "after", "days", "status"),
    [
        ("corrected", 4_000_000, 4_000_000, 1, "pass"),
        ("corrected", 0, 4_000_000, 1, "fail"),
        ("corrected", 0, 500, 1, "warn"),
        ("corrected", 0, 500, 30, "pass"),
        ("corrected", 900_000, 3, 1, "pass"),
        ("corrected", 900_000, 50_000, 1, "fail"),
        ("lifetime_corrected", 900_000, 50_000, 1, "pass"),
        ("lifetime_uncorrected", 0, 1, 1, "warn"),
        ("corrected_rows", 3, 4, 1, "warn"),
        ("corrected_rows", 0, 40, 1, "fail"),
        ("crc_errors", 0, 5000, 1, "warn"),
        ("pcie_replays", 0, 1000, 1, "pass"),
        ("pcie_aer_correctable", 0, 1_000_000, 1, "fail"),
        ("pcie_aer_nonfatal", 0, 1, 1, "warn"),
    ],
)
def test_counters_are_judged_by_their_growth(facts, diary, counter, before, after, days, status):
    diary.host(counted(facts, **{counter: before}))
    host = diary.host(counted(facts, **{counter: after}), after_s=days * DAY_S)
    expected = [] if status == "pass" else [("history.growth", FIRST)]
    assert (host["status"], found(host)) == (status, expected)


@pytest.mark.parametrize(
    ("counter", "step", "hours", "statuses"),
    [
        ("corrected", 4000, 1, ["warn", "warn", "fail"]),
        ("corrected", 40, 1, ["pass", "pass", "warn"]),
        ("corrected", 40, 12, ["pass", "pass", "pass"]),
        ("crc_errors", 40, 1, ["pass", "pass", "warn"]),
    ],
)
def test_a_limit_per_day_counts_the_errors_of_all_runs_in_that_day(facts, diary, counter, step, hours, statuses):
    hosts = [diary.host(counted(facts, **{counter: run * step}), after_s=hours * 3600) for run in range(4)]
    assert [host["status"] for host in hosts[1:]] == statuses


def test_the_errors_that_failed_a_gpu_do_not_fail_it_again(facts, diary):
    for count in (0, 6000, 12_000):
        host = diary.host(counted(facts, corrected=count))
    assert "12,000 new corrected ECC errors in the 2 h up to this run." in [
        each["message"] for each in host["findings"]
    ]
    assert found(diary.host(facts["sound"] | counted(facts, corrected=12_001))) == []


def test_running_again_at_once_does_not_clear_a_failing_growth(facts, diary):
    diary.host(counted(facts, corrected=0))
    worn = counted(facts, corrected=4_000_000)
    diary.host(worn)
    assert found(diary.host(worn)) == [("history.standing", FIRST)]
    assert found(diary.host(facts["sound"] | worn)) == []


@pytest.mark.parametrize("mishap", ["the history was off", "the clock was set back"])
def test_growth_is_not_lost(facts, diary, mishap):
    diary.host(counted(facts, corrected=0))
    worn = counted(facts, corrected=4_000_000)
    if mishap == "the history was off":
        diary.variables["gpu_history"] = False
        assert found(diary.host(worn)) == []
        del diary.variables["gpu_history"]
    assert found(diary.host(worn, after_s=-60 if "clock" in mishap else 60)) == [("history.growth", FIRST)]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2027-1-31", "00:00:00"),
        ("20270131T093005Z", "09:30:05"),
        ("20270131T093005Z-2", "09:30:05"),
        (" 2027-01-31 09:30 ", "09:30:00"),
        ("2027-01-31T09:30:05+00:00", "09:30:05"),
    ],
)
def test_baseline_since_takes_a_run_a_date_or_a_time(typed, meant):
    assert BASELINE_SINCE.parse(typed, "baseline_since") == f"2027-01-31T{meant}Z"
