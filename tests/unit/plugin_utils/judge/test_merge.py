"""A retest clears only what it really tested again."""

import json

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.merge import load_merged
from tests.support.host import EDAC
from tests.support.node import Node
from tests.support.probes import checks, run_module
from tests.support.simulated import host_events, twin


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Return the facts of several runs on one node with two GPUs, keyed by a name for each run."""

    def facts(probe, count=2, fault=lambda gpu: None, **options):
        node = Node(tmp_path_factory.mktemp("node"), count)
        fault(node.gpus[-1])
        return run_module(probe, node, fail_on="never", **options)["ansible_facts"]

    return {
        "health": facts("health"),
        "sound": facts("uvm"),
        "broken": facts("uvm", fault=lambda gpu: setattr(gpu, "corrupts_managed", True)),
        "crashed": facts("uvm", fault=lambda gpu: gpu.cuda_faults.update(launch="crash")),
        "smaller": facts("uvm", size="1M"),
        "other_gpu": facts("uvm", gpus=[0]),
        "taken_out": facts("uvm", count=1),
    }


def merged(tmp_path, *runs, **plan):
    """Merge the runs, and return the verdicts and the warnings. Each run is a dict of facts by host."""
    sources, warnings = [], []
    for day, hosts in enumerate(runs, 1):
        header = {"schema": 1, "id": str(day), "started_at": f"2019-01-0{day}", "check_mode": False, "label": None}
        events = [event for name, facts in hosts.items() for event in host_events(name, facts, **plan)]
        sources.append(path := tmp_path / f"{day}.jsonl")
        path.write_text("".join(json.dumps(event) + "\n" for event in ({"event": "run", "run": header}, *events)))
    return judge_fleet(load_merged(list(map(str, sources)), warnings.append)).verdicts, " ".join(warnings)


@pytest.mark.parametrize(
    ("history", "status", "standing"),
    [
        ("broken sound", "pass", None),
        ("broken taken_out", "fail", "uvm.broken"),
        ("broken smaller", "fail", "uvm.broken"),
        ("broken broken", "fail", None),
        ("crashed sound", "pass", None),
        ("sound health", "pass", None),
        ("broken health", "fail", "uvm.broken"),
        ("broken other_gpu", "fail", "uvm.broken"),
        ("broken crashed", "fail", "uvm.broken"),
        ("broken crashed health", "fail", "uvm.broken"),
        ("broken health sound", "pass", None),
        ("crashed health", "error", "worker.crashed"),
    ],
)
def test_a_failure_or_an_error_stands_until_its_probe_has_tested_that_gpu_again(
    runs, tmp_path, history, status, standing
):
    verdicts, warnings = merged(tmp_path, *({"n": runs[name]} for name in history.split()))
    assert verdicts["n"]["status"] == status
    assert f"the earlier {standing} stands" in warnings if standing else "stands" not in warnings


def test_a_gpu_counts_as_taken_out_once_the_new_count_is_stated(runs, tmp_path):
    verdicts, _ = merged(
        tmp_path, {"n": runs["broken"]}, {"n": runs["taken_out"]}, thresholds={"expected_gpu_count": 1}
    )
    assert verdicts["n"]["status"] == "pass"


MOUNTED = {"site_checks": [{"name": "mounted", "command": "true"}]}
NOT_MOUNTED = {"site_checks": [{"name": "mounted", "command": "false"}]}


@pytest.mark.parametrize(
    ("logged", "first", "retest", "check_mode", "status"),
    [
        ("", NOT_MOUNTED, MOUNTED, False, "pass"),
        ("", NOT_MOUNTED, {}, False, "fail"),
        ("", NOT_MOUNTED, MOUNTED, True, "fail"),
        ("EDAC MC0: 1 UE memory read error", {}, {}, False, "pass"),
        ("EDAC MC0: 1 UE memory read error", {}, {"kernel_log": "/no/log"}, False, "fail"),
    ],
)
def test_a_retest_clears_only_what_it_looked_at(runs, node, tmp_path, logged, first, retest, check_mode, status):
    def facts(options, check_mode=False):
        return runs["health"] | run_probe(PROBES["host"], node.write().options | options, check_mode)

    later = facts(retest, check_mode)
    node.log += f"[ 4000.000000] {logged}\n"
    assert merged(tmp_path, {"n": facts(first)}, {"n": later})[0]["n"]["status"] == status


def test_a_repaired_dimm_is_cleared_on_a_node_whose_log_was_never_readable(runs, node, tmp_path):
    history = []
    for errors in ("1", "0"):
        node.files[f"{EDAC}/ue_count"] = errors
        history.append({"n": runs["health"] | run_probe(PROBES["host"], node.write().options | {"kernel_log": "/no"})})
    assert [merged(tmp_path, *history[:count])[0]["n"]["status"] for count in (1, 2)] == ["fail", "warn"]


def test_a_retest_on_a_shared_gpu_does_not_clear_a_rate(node, tmp_path):
    first = (
        run_module("health", node)["ansible_facts"]
        | run_module("stress", node, thresholds={"min_fp16_tflops": 10**6})["ansible_facts"]
    )
    retest = twin(first, "n")
    retest["gpu_stress"]["gpus"][0]["shared"] = True
    retest["gpu_stress"] = judge_record(PROBES["stress"], retest["gpu_stress"], {"min_fp16_tflops": 10**6}, {})
    assert checks(retest["gpu_stress"]) == []
    assert "the earlier stress.rate stands" in merged(tmp_path, {"n": twin(first, "n")}, {"n": retest})[1]


def test_a_failure_that_the_fleet_found_stands_too(eight, tmp_path):
    hosts = {name: twin(eight, name) for name in "ab"}
    hosts["a"]["gpu_pcie"]["gpus"][3]["h2d_gbs"] *= 0.9
    retest = {"a": {key: hosts["a"][key] for key in ("gpu_info", "gpu_health")}}
    verdicts, warnings = merged(tmp_path, hosts, retest, thresholds={"fail_on_outliers": True})
    assert (verdicts["a"]["status"], verdicts["b"]["status"]) == ("fail", "pass")
    assert "the earlier fleet.outlier stands, as pcie" in warnings
