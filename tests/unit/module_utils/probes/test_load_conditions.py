"""What changes the verdict of a load: a shared GPU, a Grace machine, a missing library, a new GPU, another run."""

import shutil
from pathlib import Path

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.problem import Problem
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.module_utils._worker.lock import holder, node_lock
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.migrate_records import migrate_record
from tests.support.probes import checks, finding, record

GIB = 1 << 30


def judged_with(found, **changes):
    altered = found | {"gpus": [found["gpus"][0] | changes]}
    return checks(judge_record(PROBES[found["probe"]], altered, found["thresholds"], {}))


def test_memory_that_serves_the_host_as_a_numa_node_is_no_coverage_error(node):
    node.gpu.attributes["PageableMemoryAccessUsesHostPageTables"], node.gpu.free_bytes = 1, 50 * GIB
    node.files |= {"sys/devices/system/node/has_memory": "0-1\n", "sys/devices/system/node/has_cpu": "0\n"}
    found = record("memtest", node, tests="solid")
    assert (found["status"], checks(found, skips=True)) == ("pass", [("memtest.held_by_host", "skip")])

    short = [("memtest.coverage", "error")]
    assert judged_with(found, tested_bytes=8 * GIB, asked_bytes=8 * GIB) == short
    assert judged_with(found, tested_bytes=40 * GIB) == short
    assert judged_with(found, shared=True) == short
    del found["gpus"][0]["lends_memory_to_host"]
    migrate_record(found)
    assert judged_with(found) == short


def test_a_grace_gpu_whose_driver_keeps_its_memory_needs_the_usual_coverage(node):
    node.gpu.attributes["PageableMemoryAccessUsesHostPageTables"], node.gpu.free_bytes = 1, 50 * GIB
    node.files |= {"sys/devices/system/node/has_memory": "0-1\n", "sys/devices/system/node/has_cpu": "0-1\n"}
    assert checks(record("memtest", node, tests="solid")) == [("memtest.coverage", "error")]


def test_cupti_missing_where_it_has_a_wheel_is_not_a_pass(node):
    node.missing.append("cupti")
    found = record("uvm", node)
    assert (checks(found), found["gpus"][0]["diagnosis"]) == ([("uvm.not_traced", "warn")], "not_traced")
    assert judged_with(found, cupti_expected=False) == []
    del found["gpus"][0]["cupti_expected"]
    migrate_record(found)
    assert judged_with(found) == []


def test_a_shared_gpus_rate_is_not_held_against_a_stated_floor(node):
    node.gpu.answer("GetComputeRunningProcesses", [{"pid": 4242, "usedGpuMemory": GIB}])
    options = {"precisions": ["fp16"], "duration": "0.2s", "thresholds": {"min_fp16_tflops": 900}}
    found = record("stress", node, allow_busy=True, **options)
    assert (found["status"], checks(found, skips=True)) == ("pass", [("stress.not_judged", "skip")])
    assert judged_with(found, shared=False) == [("stress.rate", "fail")]


def test_a_gpu_newer_than_nvrtc_is_tested_through_ptx(make_node):
    node = make_node(3)
    for gpu, capability in zip(node.gpus, ([13, 0], [10, 7], [7, 0])):
        gpu.answer("GetCudaComputeCapability", capability)
    found = record("uvm", node)
    assert [gpu["status"] for gpu in found["gpus"]] == ["pass", "pass", "error"]
    assert "cannot compile for this GPU" in finding(found, "runtime.library")["message"]


def container_beside(node, shared_namespace):
    """It has a sysfs of its own, and one namespace in common with its host."""
    container = node.root.with_name("container")
    (container / "sys/bus/pci/devices").mkdir(parents=True)
    for root in (node.write().root, container):
        (root / "proc/self/ns").mkdir(parents=True)
        for name in ("user", "time", "cgroup"):
            (root / "proc/self/ns" / name).touch()
    link = container / "proc/self/ns" / shared_namespace
    link.unlink()
    link.symlink_to(node.root / "proc/self/ns" / shared_namespace)
    return str(container)


@pytest.mark.slow
def test_a_run_in_a_container_locks_its_host_out(node):
    with node_lock(container_beside(node, "user")):
        found = record("uvm", node, timeout=2)
    assert (checks(found), node.loaded()) == ([("node.locked", "error")], [])


def test_two_containers_do_not_lock_each_other_out_but_one_locks_out_its_host(node):
    first = Path(container_beside(node, "user"))
    (first / "proc/self/ns/pid").touch()
    second = shutil.copytree(first, first.with_name("second"), symlinks=True)
    with node_lock(str(first)), node_lock(str(second), wait_s=0):
        for root in (node.root, first):
            with pytest.raises(Problem, match="holds this node"), node_lock(str(root), wait_s=0):
                pass


@pytest.mark.parametrize("namespace", ["user", "time", "cgroup"])
def test_a_run_on_the_host_locks_a_container_out(node, namespace):
    container = container_beside(node, namespace)
    with node_lock(str(node.root)), pytest.raises(Problem, match="holds this node"), node_lock(container, wait_s=0):
        pass
    assert holder(container) is None
