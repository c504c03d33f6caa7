"""The comparisons across a fleet: outliers, drift, and regressions against a baseline."""

import random

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import parse_thresholds
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.baseline import baseline_from
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet, rejudge
from tests.support.probes import checks, finding
from tests.support.simulated import as_run, simulated_hosts, twin

METRICS = [
    ("gpu_pcie", "h2d_gbs"),
    ("gpu_pcie", "d2h_gbs"),
    ("gpu_memtest", "bandwidth_gbs"),
    ("gpu_stress", "fp16_tflops"),
]


def twins(facts, count):
    return {f"n{number}": twin(facts, f"n{number}") for number in range(count)}


def judged(hosts, baseline=None, **thresholds):
    run = as_run(hosts)
    if baseline:
        earlier = as_run(baseline)
        earlier.header["sources"] = ["earlier"]
        run.baseline = baseline_from(earlier, judge_fleet(earlier).verdicts)
    if thresholds:
        for host in run.hosts.values():
            rejudge(host, {"thresholds": parse_thresholds(thresholds), "model_thresholds": {}, "waivers": []})
    return judge_fleet(run)


def flagged(fleet):
    return {name: checks(verdict) for name, verdict in fleet.verdicts.items() if verdict["status"] != "pass"}


@pytest.mark.slow
def test_every_straggler_among_8000_gpus_is_flagged_and_no_other(eight):
    hosts, rng, planted = simulated_hosts(eight, 1000, seed=1, noise=0.01), random.Random(2), set()
    for name in rng.sample(sorted(hosts), 40):
        fact, metric = rng.choice(METRICS)
        gpu = rng.choice(hosts[name][fact]["gpus"])
        gpu[metric] *= 0.92
        planted.add((name, gpu["pci_address"], "fleet.outlier", "warn"))
    verdicts = judged(hosts).verdicts
    found = {(name, f["gpu"], f["check"], f["status"]) for name in hosts for f in verdicts[name]["findings"]}
    assert {each for each in found if each[-1] != "skip"} == planted


def test_an_outlier_must_be_both_far_and_materially_worse(eight):
    hosts = twins(eight, 3)
    hosts["n0"]["gpu_pcie"]["gpus"][0]["h2d_gbs"] *= 0.96
    hosts["n1"]["gpu_pcie"]["gpus"][0]["h2d_gbs"] *= 1.2
    assert flagged(judged(hosts)) == {}
    assert flagged(judged(simulated_hosts(eight, 12, noise=0.05))) == {}


def test_outliers_fail_on_request_and_need_a_large_enough_group(eight):
    hosts = twins(eight, 2)
    hosts["n0"]["gpu_memtest"]["gpus"][3]["bandwidth_gbs"] *= 0.9
    assert flagged(judged(hosts, fail_on_outliers=True)) == {"n0": [("fleet.outlier", "fail")]}
    assert flagged(judged(hosts, outlier_min_gpus=17)) == {}


def test_gpus_on_another_platform_are_not_compared(eight):
    hosts = twins(eight, 4)
    hosts["n0"]["gpu_info"]["product"] = "An older server"
    for gpu in hosts["n0"]["gpu_pcie"]["gpus"]:
        gpu["h2d_gbs"] *= 0.8
    assert flagged(judged(hosts)) == {}


@pytest.mark.parametrize(("nodes", "odd", "warning_count"), [(5, 1, 1), (4, 1, 0), (8, 2, 2), (8, 3, 0)])
def test_drift_needs_five_nodes_of_which_three_quarters_agree(eight, nodes, odd, warning_count):
    hosts = twins(eight, nodes)
    for facts in list(hosts.values())[:odd]:
        facts["gpu_info"]["driver_version"] = "575.57.08"
    assert list(flagged(judged(hosts)).values()) == [[("fleet.drift", "warn")]] * warning_count


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("vbios_version", "96.00.74"),
        ("ecc_enabled", False),
        ("power_limit_w", 500.0),
        ("max_pcie_gen", 4),
        ("max_pcie_width", 8),
    ],
)
def test_one_odd_gpu_makes_its_node_drift(eight, key, value):
    hosts = twins(eight, 5)
    hosts["n2"]["gpu_info"]["gpus"][6][key] = value
    assert flagged(judged(hosts)) == {"n2": [("fleet.drift", "warn")]}


def test_a_stated_version_fails_the_majority_even_without_health(eight):
    hosts = twins({key: fact for key, fact in eight.items() if key != "gpu_health"}, 5)
    hosts["n0"]["gpu_info"]["driver_version"] = "590.1"
    expected = {name: [("config.expected", "fail")] for name in hosts if name != "n0"}
    assert flagged(judged(hosts, expected_driver_version="590")) == expected


def test_a_slow_node_does_not_pass_by_being_retested_alone(eight):
    everyone = twins(eight, 6)
    for gpu in everyone["n0"]["gpu_stress"]["gpus"]:
        gpu["fp16_tflops"] *= 0.9
    assert flagged(judged({"n0": everyone["n0"]})) == {}
    assert flagged(judged({"n0": everyone["n0"]}, everyone)) == {"n0": [("fleet.outlier", "warn")]}


def test_the_baseline_shows_what_got_slower_and_what_was_swapped(eight):
    before, now = twins(eight, 2), twins(eight, 2)
    moved, replaced = (before[name]["gpu_info"]["gpus"][0]["uuid"] for name in ("n0", "n1"))
    for fact in now["n1"].values():
        fact["gpus"][0]["uuid"] = moved
    now["n1"]["gpu_memtest"]["gpus"][0]["bandwidth_gbs"] *= 0.9
    fleet = judged({"n1": now["n1"]}, before)
    assert [(each["uuid"], each["metric"]) for each in fleet.changes["slower"]] == [(moved, "bandwidth_gbs")]
    assert [(each["before"], each["came_from"]) for each in fleet.changes["swapped"]] == [(replaced, "n0")]
    assert [(each["before"], each["now"]) for each in fleet.changes["worse"]] == [("pass", "warn")]
    assert finding(fleet.verdicts["n1"], "fleet.regression")["status"] == "warn"
