"""A GPU's worker goes on from probe to probe, and what goes wrong in it still costs only one result."""

import os
import signal
from collections import Counter

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import parse_settings
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.prestart import (
    in_running_order,
    workers_to_prestart,
)
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import Runner
from tests.support.probes import BRIEF, checks, statuses
from tests.support.waiting import processes_of, wait_until

QUICK = ("pcie", "uvm", "memtest", "compute", "replay")


def run_in_turn(node, names=QUICK, between=lambda: None, **options):
    probes, records = in_running_order(PROBES[name] for name in names), {}
    settings = parse_settings(node.write().options | options)
    with Runner(probes) as runner:
        for probe in probes:
            records[probe.name] = runner.run(probe, probe.parameters(BRIEF.get(probe.name, {})), settings)
            between()
    assert not processes_of(node)
    return records


def workers(node):
    return sorted(Counter(node.loaded()).values())


@pytest.mark.parametrize("in_container", [False, True])
def test_one_worker_does_all_of_a_gpus_loads_and_each_finds_its_memory_free(node, in_container):
    node.in_container = in_container
    records = run_in_turn(node, (*QUICK, "stress"))
    assert ({record["status"] for record in records.values()}, workers(node)) == ({"pass"}, [1])
    assert [record["gpus"][0]["shared"] for record in records.values()] == [False] * len(records)
    assert records["memtest"]["gpus"][0]["tested_bytes"] == node.gpu.free_bytes - (48 << 20)


@pytest.mark.parametrize("in_container", [False, True])
def test_a_job_that_arrives_between_two_probes_is_not_taken_for_the_worker(node, in_container):
    node.in_container = in_container
    node.gpu.answer("GetComputeRunningProcesses", [], after=[{"pid": 4242, "usedGpuMemory": 1 << 30}])
    assert checks(run_in_turn(node, ("uvm", "memtest"))["memtest"]) == [("gpu.busy", "error")]


@pytest.mark.parametrize("in_container", [False, True])
@pytest.mark.parametrize(("stuck_bits", "status"), [([], "error"), ([(1 << 20, 3)], "fail")])
def test_a_job_that_comes_during_a_load_excuses_its_rate_but_not_wrong_data(node, in_container, stuck_bits, status):
    node.in_container, node.gpu.stuck_at_zero = in_container, stuck_bits
    node.gpu.rates["memory_gbs"] /= 4
    node.gpu.answer("GetComputeRunningProcesses", [], after=[{"pid": 4242, "usedGpuMemory": 1 << 30}])
    record = run_in_turn(node, ("memtest",))["memtest"]
    assert (record["status"], record["gpus"][0]["shared"]) == (status, True)
    assert ("gpu.busy", "error") in checks(record)
    assert "memtest.bandwidth" not in [check for check, found in checks(record) if found != "skip"]


def test_a_job_that_comes_to_one_gpu_of_several_does_not_make_the_others_look_broken(make_node):
    node = make_node(2, "switches")
    node.gpus[1].answer("GetComputeRunningProcesses", [], after=[{"pid": 4242, "usedGpuMemory": 1 << 30}])
    record = run_in_turn(node, ("p2p",))["p2p"]
    assert {check for check, status in checks(record) if status != "skip"} <= {"gpu.busy", "p2p.interrupted"}
    assert "refuses" not in str(record)


def test_a_probe_of_several_gpus_has_them_to_itself(make_node):
    node = make_node(2, "switches")
    records = run_in_turn(node, ("memtest", "p2p", "stress"))
    assert ({record["status"] for record in records.values()}, workers(node)) == ({"pass"}, [3, 3])


@pytest.mark.parametrize(("fault", "status"), [("crash", "error"), (700, "fail")])
def test_a_crash_costs_one_gpus_result_for_one_probe(make_node, fault, status):
    node = make_node(2)
    node.gpus[1].cuda_faults["hostAlloc"] = fault
    found = {name: statuses(record) for name, record in run_in_turn(node).items()}
    assert found == dict.fromkeys(QUICK, ["pass", "pass"]) | {"pcie": ["pass", status]}  # noqa: RUF024
    assert workers(node) == [1, 2]


def test_each_probe_has_its_own_deadline_and_a_hang_spares_the_other_gpus(make_node):
    node = make_node(2)
    node.gpus[1].cuda_faults["funcSetAttribute"] = "hang"
    records = run_in_turn(node, ("uvm", "memtest", "compute"), timeout="5s")
    assert [statuses(record) for record in records.values()] == [["pass", "pass"]] * 2 + [["pass", "fail"]]


def test_a_worker_that_dies_while_it_waits_is_replaced(node):
    def kill():
        pid = int((node.root / "loads").read_text().split()[-1])
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))

    assert [record["status"] for record in run_in_turn(node, ("uvm", "memtest"), kill).values()] == ["pass", "pass"]


def test_a_worker_in_which_cupti_failed_is_not_kept(node):
    node.gpu.cupti["result"] = 35
    assert (run_in_turn(node, ("uvm", "memtest"))["memtest"]["status"], workers(node)) == ("pass", [2])


def test_each_probe_names_the_library_that_its_worker_lacks(node):
    node.missing.append("cupy")
    assert [checks(record) for record in run_in_turn(node).values()] == [[("runtime.library", "error")]] * len(QUICK)


def test_workers_are_started_ahead_only_for_a_probe_that_needs_new_ones():
    order = in_running_order(probe for probe in PROBES.values() if "standard" in probe.options.levels)
    loads = [probe for probe in order if probe.loads]
    assert [probe.name for probe in loads] == [
        "uvm",
        "pcie",
        "memtest",
        "compute",
        "replay",
        "p2p",
        "nccl",
        "stress",
        "host_memory",
    ]
    assert (workers_to_prestart(order, 8), workers_to_prestart(order[:3], 8)) == (8, 0)
    assert [workers_to_prestart(loads[place + 1 :], 8, probe) for place, probe in enumerate(loads)] == [
        1,
        1,
        1,
        1,
        1,
        8,
        8,
        0,
        0,
    ]
    assert workers_to_prestart(loads[1:], 1, loads[0]) == 0
