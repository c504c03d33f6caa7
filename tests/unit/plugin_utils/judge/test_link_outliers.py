"""Slow links are blamed on the smallest part that explains them. A failing outlier stands until it is remeasured."""

import copy
import json

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.subject import link_id, subject_label
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.baseline import baseline_from
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.merge import load_merged
from tests.support.joined import register, with_links
from tests.support.simulated import as_run, host_events, twin

SLOWER = {"push_gbs": 368.0, "swap_gbs": 717.6}  # by 8%
FAULTS = {
    "gpu": lambda *ends: SLOWER if 3 in ends else {},
    "sender": lambda source, _target: SLOWER if source == 3 else {},
    "node": lambda *_: SLOWER,
    "pair": lambda *ends: SLOWER if set(ends) == {2, 5} else {},
    "one way": lambda *ends: SLOWER if ends == (5, 2) else {},
    "gpu, on its few bridges": lambda *ends: (
        {"size": "bridged"} | (SLOWER if 3 in ends else {}) if max(ends) < 4 else {}
    ),
    "one of two switches": lambda source, target: (
        {"size": "near"} | (SLOWER if source < 4 else {}) if source // 4 == target // 4 else {}
    ),
    "gpu and pair": lambda *ends: SLOWER if 3 in ends or set(ends) == {2, 5} else {},
}


@pytest.fixture
def linked(monkeypatch, eight):
    register(monkeypatch.setitem)
    health = {key: eight[key] for key in ("gpu_info", "gpu_health")}
    return lambda name, *changes: with_links(twin(health, name), *changes)


def merged(tmp_path, *runs):
    """Merge the runs, with fail_on_outliers set, and return the verdict of the host `a`."""
    for day, hosts in enumerate(runs, 1):
        header = {"schema": 1, "id": str(day), "started_at": f"2019-01-0{day}", "check_mode": False, "label": None}
        events = [{"event": "run", "run": header}]
        for name, facts in hosts.items():
            events += host_events(name, facts, thresholds={"fail_on_outliers": True})
        (tmp_path / f"{day}.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    return judge_fleet(load_merged(list(map(str, tmp_path.glob("*.jsonl"))))).verdicts["a"]


@pytest.mark.parametrize("check", ["fleet.outlier", "fleet.regression"])
@pytest.mark.parametrize("fault", FAULTS)
def test_one_fault_is_one_finding(linked, eight, fault, check):
    def sound(*ends):
        return {key: value for key, value in FAULTS[fault](*ends).items() if key not in SLOWER}

    earlier = as_run({name: linked(name, sound) for name in "abc"})
    earlier.header["sources"] = ["earlier"]
    run = as_run({name: linked(name, FAULTS[fault] if name == "a" else sound) for name in "abc"})
    run.baseline = baseline_from(earlier, judge_fleet(earlier).verdicts)
    verdicts = judge_fleet(run).verdicts

    gpus = [gpu["pci_address"] for gpu in eight["gpu_info"]["gpus"]]
    pair, one_way = f"link {link_id(gpus[2], gpus[5])}", f"link {link_id(gpus[5], gpus[2])}"
    named = {"node": [None], "pair": [pair], "one way": [one_way], "gpu and pair": [gpus[3], pair]}
    named["one of two switches"] = [None]
    found = [subject_label(each["subject"]) for each in verdicts["a"]["findings"] if each["check"] == check]
    assert found == named.get(fault, [gpus[3]])
    assert verdicts["b"]["findings"] == []


@pytest.mark.parametrize(("lag_us", "checks"), [(2.5, []), (2.7, ["fleet.outlier", "fleet.regression"])])
def test_a_difference_within_a_metrics_noise_is_not_reported(linked, lag_us, checks):
    earlier = as_run({"a": linked("a")})
    earlier.header["sources"] = ["earlier"]
    run = as_run({"a": linked("a", lambda *ends: {"lag_us": lag_us} if ends == (0, 1) else {})})
    run.baseline = baseline_from(earlier, judge_fleet(earlier).verdicts)
    assert [found["check"] for found in judge_fleet(run).verdicts["a"]["findings"]] == checks


@pytest.mark.parametrize("fault", ["gpu", "node", "pair"])
@pytest.mark.parametrize(
    ("retest", "status"),
    [
        (lambda *_: {}, "pass"),
        (lambda source, target: {} if source < target else None, "fail"),
        (lambda *_: {"swap_gbs": None}, "fail"),
    ],
    ids=["whole", "half of the links", "one metric absent"],
)
def test_a_folded_failure_is_cleared_only_by_a_retest_of_its_links(linked, tmp_path, fault, retest, status):
    first = {"a": linked("a", FAULTS[fault]), "b": linked("b"), "c": linked("c")}
    assert merged(tmp_path, first, {"a": linked("a", retest)})["status"] == status


def test_a_slow_node_is_not_cleared_by_a_retest_that_compares_it_only_with_itself(linked, tmp_path):
    first = {"a": linked("a", FAULTS["node"]), "b": linked("b"), "c": linked("c")}
    assert merged(tmp_path, first, {"a": linked("a", lambda *_: SLOWER | {"size": "small"})})["status"] == "fail"


def test_an_outlier_stands_though_its_twins_were_retested_under_other_conditions(linked, tmp_path):
    first = {"a": linked("a", FAULTS["node"]), "b": linked("b"), "c": linked("c")}
    retest = {name: linked(name, lambda *_: {"size": "small"}) for name in "bc"}
    assert merged(tmp_path, first, retest | {"a": linked("a", lambda *_: None)})["status"] == "fail"


def _fourth(facts, probe):
    return facts[f"gpu_{probe}"]["gpus"][3]


RETESTS = {
    "sound": (lambda facts: None, "pass"),
    "vanished": (lambda facts: [fact["gpus"].pop(3) for fact in facts.values()], "fail"),
    "still slow": (lambda facts: _fourth(facts, "stress").update(fp16_tflops=500.0), "fail"),
    "shared": (lambda facts: _fourth(facts, "stress").update(shared=True), "fail"),
    "not comparable": (lambda facts: _fourth(facts, "stress").update(overheated=True), "fail"),
    "absent": (lambda facts: _fourth(facts, "stress").update(fp16_tflops=None), "fail"),
    "slow, without twins": (lambda facts: _fourth(facts, "stress").update(power_limit_w=123, fp16_tflops=500), "fail"),
    "only the other probe": (lambda facts: facts.pop("gpu_stress"), "fail"),
}


@pytest.mark.parametrize("retest", RETESTS)
def test_a_gpus_outlier_is_cleared_only_by_a_value_that_was_compared(eight, tmp_path, retest):
    rates = {key: eight[key] for key in ("gpu_info", "gpu_pcie", "gpu_stress")}
    first = {name: twin(rates, name) for name in "ab"}
    later, (change, status) = copy.deepcopy(first["a"]), RETESTS[retest]
    _fourth(first["a"], "stress")["fp16_tflops"] = 500.0
    _fourth(first["a"], "pcie")["h2d_gbs"] *= 0.9
    change(later)
    assert merged(tmp_path, first, {"a": later})["status"] == status
