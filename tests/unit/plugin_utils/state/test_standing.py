"""What clears a failure, and what does not."""

import copy
import random

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.decision import Decision
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.reason import Reason
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.unmet_demands import apply_demands
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.merge import load_merged
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.observations import observations_of
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.retests import options_for
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.run import Run
from tests.support.changed_facts import (
    FIRST,
    SECOND,
    as_a_guest,
    only,
    with_gpus,
    with_parameters,
    with_values,
    without_the_second,
)
from tests.support.history import DAY_S, finding, found
from tests.support.simulated import host_events

STANDS = [("history.standing", SECOND)]


def weaker(facts, probe, chance):
    """Return the facts of a random run that is too weak to retest the probe's failure on the second GPU."""
    less = {
        "stress": [{"duration_s": 0.6 * chance.random()}, {"precisions": ["fp16"], "duration_s": 900}],
        "memtest": [
            {"size_bytes": 2 << 30},
            {"size_percent": 99.0},
            {"tests": facts["sound"]["gpu_memtest"]["parameters"]["tests"][1:]},
        ],
    }
    lighter = chance.choice(less[probe])
    return chance.choice(
        [
            lambda: only(facts["sound"], *chance.sample(sorted({"health", "pcie", "memtest", "stress"} - {probe}), 2)),
            lambda: with_parameters(facts["sound"], probe, **lighter),
            lambda: with_parameters(facts[probe], probe, **lighter),
            lambda: with_parameters(with_gpus(facts["sound"], None, chance.randint(1, 2)), probe, **lighter),
            lambda: with_values(facts["sound"], probe, 1, tested=False, skipped="MIG is on"),
            lambda: with_values(facts["sound"], probe, 1, shared=True),
            lambda: without_the_second(facts["sound"]),
            dict,
        ]
    )()


def at_the_gate(facts, reason):
    """Return the gate's new reason for a node, when the old `reason` is all that the gate knows of the node's past."""
    run = Run({"id": "1", "started_at": "2026"}, ending={"partial": False}).apply(host_events("n", facts))
    (observation,) = observations_of(run, judge_fleet(run))
    status = observation.verdict["status"]
    decision = Decision(status, None if status in ("pass", "warn") else Reason("", status))
    hold = apply_demands("n", decision, reason and Reason.parse(reason), lambda _host: observation).hold
    return hold and str(hold)


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 40))])
def test_no_sequence_of_weaker_runs_clears_a_failure(facts, diary, seed):
    chance, probe = random.Random(seed), ("stress", "memtest")[seed % 2]
    diary.host(facts[probe])
    reason = at_the_gate(facts[probe], None)
    for _ in range(chance.randint(3, 8)):
        run = weaker(facts, probe, chance)
        assert diary.host(run, after_s=chance.choice([1, DAY_S]))["status"] in ("fail", "error")
        assert f"{probe}" in (reason := at_the_gate(run, reason)).partition("must pass")[2]
        if chance.random() < 0.2:
            (diary.folder / "history.sqlite").unlink()
    merged = load_merged([str(diary.folder / name) for name in diary.folders()])
    assert judge_fleet(merged).verdicts["n"]["status"] == diary.as_it_stands()["n"]["status"] == "fail"
    thorough = with_parameters(facts["sound"], "stress", duration_s=3600)
    assert found(diary.host(thorough), "fail") == []
    assert at_the_gate(thorough, reason) is None


def test_the_finding_has_the_date_the_run_and_what_to_run(facts, diary):
    first = diary.run({"n": with_parameters(facts["stress"], "stress", duration_s=900.0)})["run"]
    stands = finding(diary.host(facts["sound"]), "history.standing")
    assert stands["message"].startswith(f"stress.wrong_results on {first['started_at'][:10]} (run {first['id']})")
    assert 'gpu_validate_options: {"stress": {"duration": "900s"}}' in stands["action"]


def test_a_failure_follows_the_gpu_and_the_new_one_must_be_tested(facts, diary):
    diary.run({"a": with_gpus(facts["stress"], 1, 2), "b": with_gpus(facts["sound"], 3, 4)})
    moved = {"a": with_gpus(facts["sound"], 1, 3), "b": with_gpus(facts["sound"], 2, 4)}
    hosts = diary.run({name: only(own, "health") for name, own in moved.items()})["hosts"]
    assert [found(hosts[name], "fail") for name in "ab"] == [STANDS, [("history.standing", FIRST)]]
    assert "the new one has not passed" in finding(hosts["a"], "history.standing")["message"]
    assert (
        "serial S3 (GPU-3) in place of serial S2 (GPU-2). It came from b."
        in finding(hosts["a"], "history.swapped")["message"]
    )
    assert diary.host(moved["a"], "a")["status"] == "pass"
    assert diary.host(only(moved["b"], "health"), "b")["status"] == "fail"
    assert diary.host(moved["b"], "b")["status"] == "pass"


def test_gpus_that_share_a_serial_number_do_not_share_a_failure(facts, diary):
    failing, sound = copy.deepcopy([facts["stress"], only(facts["sound"], "health")])
    for gpu in (*failing["gpu_info"]["gpus"], *sound["gpu_info"]["gpus"]):
        gpu["serial"] = "0042"
    diary.host(failing)
    assert found(diary.host(sound)) == STANDS
    assert sum(line.startswith("GPU GPU-") for line in diary.history.describe(["42"])) == 2


def test_a_machine_under_two_names_has_one_fate(facts, diary):
    diary.run({"n": facts["stress"], "n.example": facts["sound"]})
    assert found(diary.host(only(facts["sound"], "health"), "n.example")) == STANDS
    assert found(diary.host(facts["sound"], "n.example")) == []
    assert found(diary.host(only(facts["sound"], "health"))) == []


@pytest.mark.parametrize("check", ["stress.wrong_results", "history.standing"])
def test_a_waiver_lifts_a_failure_for_as_long_as_it_lasts(facts, diary, check):
    diary.host(facts["stress"])
    waiver = {"check": check, "reason": "Known", "gpu": SECOND, "part": None, "expires": None}
    assert diary.host(only(facts["sound"], "health"), waivers=[waiver])["status"] == "pass"
    assert diary.host(only(facts["sound"], "health"), waivers=[waiver | {"expires": "2020-01-01"}])["status"] == "fail"


def test_drills_and_check_mode_leave_nothing(facts, diary):
    diary.host(facts["sound"])
    assert diary.host(with_parameters(facts["memtest"], "memtest", drill=True))["status"] == "fail"
    assert diary.host(facts["stress"], check_mode=True)["status"] == "fail"
    assert diary.as_it_stands()["n"]["status"] == "pass"
    assert found(diary.host(only(facts["sound"], "health"))) == []


def test_a_pass_that_began_before_the_failure_does_not_clear_it(facts, diary):
    slow = diary.start({"n": facts["sound"]})
    diary.host(facts["stress"])
    assert found(slow.finish(partial=False)[0]["hosts"]["n"]) == STANDS
    assert found(diary.host(only(facts["sound"], "health"))) == STANDS


def test_a_gpu_that_is_gone_fails_its_node_until_the_count_is_stated(facts, diary):
    diary.host(with_gpus(facts["sound"], 1, 2))
    fewer = without_the_second(with_gpus(only(facts["sound"], "health"), 1))
    for _ in range(2):
        assert f"had 2. Gone: {SECOND}, serial S2" in finding(diary.host(fewer), "history.gone")["message"]
    assert diary.host(fewer, thresholds={"expected_gpu_count": 1})["status"] == "pass"
    assert diary.host(fewer)["status"] == "pass"


def test_a_cloud_name_that_stands_for_another_machine_starts_anew(facts, diary):
    diary.host(as_a_guest(facts["stress"]))
    other = diary.host(as_a_guest(without_the_second(with_gpus(only(facts["sound"], "health"), 9))))
    assert (other["status"], finding(other, "history.swapped")["status"]) == ("pass", "skip")


def test_a_part_that_fails_again_after_a_pass_is_a_repeat_offender(facts, diary):
    def repeats(run, **more):
        return ("history.repeat", SECOND) in found(diary.host(facts[run], **more))

    runs = ("stress", "stress", "sound", "memtest", "sound")
    assert [repeats(run, after_s=DAY_S) for run in runs] == [False, False, False, True, True]
    assert not repeats("sound", after_s=10 * DAY_S, thresholds={"repeat_days": 5})


def test_a_pass_of_a_board_in_another_node_does_not_clear_its_old_slot(facts, diary):
    diary.run({"a": with_gpus(facts["stress"], 1, 2), "b": with_gpus(facts["sound"], 3, 4)})
    for _ in range(2):
        assert found(diary.host(with_gpus(facts["sound"], 1, 2), "b"), "fail") == []
    assert found(diary.host(with_gpus(only(facts["sound"], "health"), 3, 4), "a"), "fail") == STANDS


def test_a_crash_of_a_load_that_is_no_longer_run_can_be_waived(facts, diary):
    crashed = {"check": "worker.crashed", "message": "It died."}
    diary.host(rejudged(with_values(facts["sound"], "stress", 1, tested=False, problem=crashed)))
    assert diary.host(only(facts["sound"], "health"))["status"] == "error"
    assert diary.as_it_stands()["n"]["status"] == "error"
    assert "worker.crashed" in diary.history.describe([])[-1]
    waiver = {"check": "history.standing", "reason": "Dropped", "gpu": None, "part": None, "expires": None}
    diary.host(only(facts["sound"], "health"), waivers=[waiver])
    assert diary.as_it_stands()["n"]["status"] == "pass"


def rejudged(facts):
    return facts | {"gpu_stress": judge_record(PROBES["stress"], facts["gpu_stress"], {}, {})}


def test_a_slot_that_fails_with_different_gpus_is_named(facts, diary):
    diary.host(facts["stress"])
    repeat = finding(diary.host(with_gpus(facts["stress"], None, 7)), "history.repeat")
    assert (repeat["gpu"], repeat["message"][:42]) == (SECOND, "This slot has failed with 2 different GPUs")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("stress", {"duration": "60s"}),  # The module's default is longer than the standard level's.
        ("stress", {"duration": "1234.5678s", "precisions": ["fp64", "fp16"]}),
        ("memtest", {"tests": ["full"], "duration": "1800s"}),
        ("memtest", {"size": "12.5%", "iterations": 3}),
        ("memtest", {"size": "1000001B"}),
        ("pcie", {"size": "4MiB", "window_ms": 200, "memory_mode": "pageable"}),
        ("p2p", {"copies": 15}),
        ("nccl", {"repeats": 50, "loopback": False}),
        ("internode", {"size": "2GiB"}),
    ],
)
def test_the_options_that_are_named_are_those_that_were_given(name, options):
    assert options_for(PROBES[name], PROBES[name].parameters(options)) == options


def test_a_failure_that_comes_back_within_one_run_stands(facts, diary):
    recording = diary.start({})
    for run in ("stress", "sound", "stress"):
        diary.clock += 60
        recording.add(host_events("n", facts[run], at=diary.now))
    recording.finish(partial=False)
    assert found(diary.host(only(facts["sound"], "health")), "fail") == STANDS
