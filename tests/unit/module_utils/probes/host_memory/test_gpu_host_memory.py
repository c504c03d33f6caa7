import ctypes
import os
import threading

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.host_memory.worker import BLOCK_BYTES, MemoryCopier
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from tests.support.acceptance import record_of
from tests.support.history import Diary, found
from tests.support.host import fit_one_real_cpu, make_a_server
from tests.support.node import Node
from tests.support.probes import checks, finding, record
from tests.support.simulated import as_run, measure, twin

TRAINING = [{"pid": 4242, "usedGpuMemory": 1 << 30}]


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    node = fit_one_real_cpu(make_a_server(Node(tmp_path_factory.mktemp("server"), 1, "direct")))
    return measure(node, ["health", "host_memory"])


def with_rates(measured, *rates, thresholds=None, name="n", virtual=False, **of_the_last):
    """Judge a real record after replacing its NUMA nodes with these."""
    facts = twin(measured, name)
    node = facts["gpu_host_memory"]["node"]
    sound = node["numa_nodes"][0] | {"threads": 56, "disturbed": None}
    node["numa_nodes"] = [
        sound | {"id": number, "socket": number, "copy_gbs": rate} for number, rate in enumerate(rates)
    ]
    node["numa_nodes"][-1] |= of_the_last
    node |= {"virtual": virtual, "shared": bool(of_the_last.get("disturbed"))}
    facts["gpu_host_memory"] = judge_record(PROBES["host_memory"], facts["gpu_host_memory"], thresholds or {}, {})
    return facts


def test_the_module_copies_real_memory(measured):
    result = measured["gpu_host_memory"]
    (numa,) = result["node"]["numa_nodes"]
    assert (result["status"], numa["threads"], numa["wrong_blocks"]) == ("pass", 1, 0)
    assert numa["copy_gbs"] > 0


@pytest.mark.parametrize("lost", ["a bit", "a copy"])
def test_one_fault_in_any_copy_shows_at_the_end(monkeypatch, lost):
    real, stop, copies = ctypes.memmove, threading.Event(), []

    def memmove(target, source, size):
        copies.extend([size] if size > BLOCK_BYTES else [])
        is_the_one = size > BLOCK_BYTES and len(copies) == 3
        if not (is_the_one and lost == "a copy"):
            real(target, source, size)
        if is_the_one:
            ctypes.c_uint8.from_address(target + 12345).value ^= 1
        if len(copies) == 9:
            stop.set()

    monkeypatch.setattr(ctypes, "memmove", memmove)
    monkeypatch.setattr(os, "sched_setaffinity", lambda *_arguments: None)
    assert MemoryCopier(0, 4 * BLOCK_BYTES, threading.Barrier(1), stop).run() == (1 if lost == "a bit" else 4)


def test_a_node_with_a_job_is_not_loaded(make_node):
    node = fit_one_real_cpu(make_a_server(make_node(2, "direct")))
    node.gpus[1].answer("GetComputeRunningProcesses", TRAINING)
    result = record("host_memory", node, gpus=[0])
    assert (result["status"], result["node"]["numa_nodes"]) == ("skip", [])
    assert "another process is using a GPU" in result["findings"][0]["message"]


def test_memory_that_is_not_free_is_not_taken(make_node):
    result = record("host_memory", fit_one_real_cpu(make_a_server(make_node(1, "direct")), free_gib=1))
    assert (result["status"], checks(result)) == ("skip", [])
    assert "Nothing was tested of NUMA node 0: it cannot spare" in result["findings"][0]["message"]


@pytest.mark.parametrize(
    ("rates", "more", "expected"),
    [
        ((240, 225), {}, []),
        ((240, 240, 241, 190), {}, ["warn"]),
        ((240, 110), {}, ["fail"]),
        ((240, 110), {"virtual": True}, ["warn"]),
        ((240, 110), {"threads": 24}, []),
        ((240, 110), {"disturbed": "other processes were using its CPUs"}, ["skip"]),
        ((110, 240), {"disturbed": "other processes were using its CPUs"}, ["fail", "skip"]),
        ((240, 110), {"thresholds": {"min_host_memory_balance_percent": 0}}, []),
    ],
)
def test_each_numa_node_is_held_to_the_fastest(measured, rates, more, expected):
    result = with_rates(measured, *rates, **more)["gpu_host_memory"]
    assert checks(result, skips=True) == [("host_memory.bandwidth", status) for status in expected]


def test_the_slow_socket_is_named(measured):
    message = finding(with_rates(measured, 240, 180)["gpu_host_memory"], "host_memory.bandwidth")["message"]
    assert message == "NUMA node 1 (socket 1) copies memory at 180.0 GB/s; NUMA node 0 (socket 0) at 240.0."


def test_a_host_that_is_slow_on_both_sockets_is_an_outlier_among_like_nodes(measured):
    hosts = {f"n{number}": with_rates(measured, 240 + number, 238, name=f"n{number}") for number in range(9)}
    hosts["slow"] = with_rates(measured, 190, 191, name="slow")
    hosts["other-cpu"] = with_rates(measured, 150, 150, name="other-cpu")
    hosts["other-cpu"]["gpu_host_memory"]["node"]["cpu_model"] = "An older one"
    hosts["busy"] = with_rates(measured, 238, 100, name="busy", disturbed="other processes were using its CPUs")
    verdicts = judge_fleet(as_run(hosts)).verdicts
    assert {name: found(verdict) for name, verdict in verdicts.items() if found(verdict)} == {
        "slow": [("fleet.outlier", None)]
    }


def test_guests_that_share_a_socket_are_not_compared(measured):
    hosts = {f"n{n}": with_rates(measured, 100 if n else 40, name=f"n{n}", virtual=True) for n in range(9)}
    assert {verdict["status"] for verdict in judge_fleet(as_run(hosts)).verdicts.values()} == {"pass"}


@pytest.mark.parametrize(
    "not_tested", [{"disturbed": "it was busy"}, {"unmeasured": "it had no room", "copy_gbs": None}, {"threads": 2}]
)
def test_a_slow_socket_stands_until_it_has_been_measured_again(measured, tmp_path, not_tested):
    diary = Diary(tmp_path)
    assert diary.host(with_rates(measured, 240, 100))["status"] == "fail"
    assert diary.host(with_rates(measured, 240, 240, **not_tested))["status"] == "fail"
    assert diary.host(with_rates(measured, 240, 240))["status"] == "pass"
    assert "Host memory bandwidth" in (tmp_path / "latest/report.json").read_text()
    assert "node_host_memory_bytes_per_second" in (tmp_path / "latest/metrics.prom").read_text()


def test_wrong_data_stands_while_its_socket_is_offline(measured, tmp_path):
    diary = Diary(tmp_path)
    diary.host(with_rates(measured, 240, 240, wrong_blocks=1))
    assert found(diary.host(with_rates(measured, 240))) == [("history.standing", None)]


def test_a_warning_stands_while_no_memory_is_free(measured, tmp_path):
    diary = Diary(tmp_path / "reports")
    diary.host(with_rates(measured, 240, 180))
    full = fit_one_real_cpu(make_a_server(Node(tmp_path / "node", 1, "direct")), free_gib=1)
    facts = twin(measured | {"gpu_host_memory": record("host_memory", full)}, "n")
    assert found(diary.host(facts)) == [("host_memory.bandwidth", None)]


def test_the_acceptance_record_says_that_the_rate_has_no_floor(measured):
    assert "the rate is compared only with peers" in record_of(as_run({"n": measured})).text("tests")
