"""What all the modules that load a GPU have in common."""

import json
import signal
import subprocess
import time
from pathlib import Path

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._worker.lock import node_lock
from tests.support.probes import checks, finding, module_command, record, run_module, statuses
from tests.support.waiting import processes_of, wait_until

LOADING = pytest.mark.parametrize("probe", ["pcie", "uvm", "memtest", "compute", "replay", "stress"])
TRAINING = [{"pid": 4242, "usedGpuMemory": 1 << 30}]


@LOADING
@pytest.mark.slow
def test_readings_never_cross_gpus_and_a_hidden_one_is_an_error(make_node, probe):
    node = make_node(3)
    found = record(probe, node, environment={"CUDA_VISIBLE_DEVICES": "0"})
    assert (checks(found), statuses(found)) == ([("gpu.hidden", "error")], ["error", "error", "pass"])
    assert node.loaded() == [node.gpus[2].address]


@LOADING
@pytest.mark.slow
def test_a_gpu_under_mig_is_untested_and_the_others_are_tested(make_node, probe):
    node = make_node(2)
    node.gpu.answer("GetMigMode", [1, 1])
    node.gpu.answer("GetMemoryInfo", code=4)
    found = record(probe, node)
    assert (checks(found), statuses(found)) == ([("coverage.untested", "warn")], ["warn", "pass"])


@LOADING
def test_a_fabric_that_is_not_ready_is_not_bad_hardware(node, probe):
    node.gpu.cuda_faults["init"] = 802
    assert checks(record(probe, node)) == [("fabric.not_ready", "error")]


def outcomes_by_gpu(found, words):
    """Each GPU's one finding: its check, its status, and those of `words` that its action holds."""
    ordered = sorted(found["findings"], key=lambda each: each["gpu"])
    return [(each["check"], each["status"], word in each["action"] and word) for each, word in zip(ordered, words)]


AT_THE_START = {
    999: ("driver.no_cuda", "fail", "nvidia_uvm"),
    3: ("driver.no_cuda", "fail", "fabric manager"),
    100: ("driver.no_cuda", "fail", "reset the GPUs"),
    803: ("driver.mismatch", "fail", "compat"),
    804: ("driver.too_old", "error", "compat"),
    35: ("driver.too_old", "error", "libcuda.so.1"),
    34: ("runtime.library", "error", "stubs"),
    304: ("gpu.hidden", "error", "ulimit"),
    805: ("gpu.hidden", "error", "MPS"),
}


def test_each_reason_why_cuda_does_not_start_has_its_own_action(make_node):
    node = make_node(len(AT_THE_START))
    for gpu, code in zip(node.gpus, AT_THE_START):
        gpu.cuda_faults["init"] = code
    found, expected = record("compute", node), list(AT_THE_START.values())
    assert outcomes_by_gpu(found, [word for *_, word in expected]) == expected
    assert not [each for each in found["findings"] if "CUDA_VISIBLE_DEVICES" in each["message"] + each["action"]]


def test_a_gpu_that_cuda_refuses_is_busy_only_if_another_process_can_be_the_cause(make_node):
    node = make_node(4)
    for gpu, compute_mode, used_mib in zip(node.gpus, (0, 2, 3, 3), (1, 1, 520, 1)):
        gpu.answer("GetComputeMode", compute_mode)
        gpu.answer("GetMemoryInfo", {"total": 81559 << 20, "used": used_mib << 20})
        gpu.cuda_faults["setDevice"] = 46
    expected = [("driver.no_cuda", "fail", "Reset"), ("gpu.hidden", "error", "DEFAULT"), ("gpu.busy", "error", "Drain")]
    expected += [expected[0]]  # The mode is exclusive, but no process can be hiding on a GPU with no memory in use.
    assert outcomes_by_gpu(record("compute", node), [word for *_, word in expected]) == expected


@LOADING
def test_a_gpu_in_use_is_not_loaded(node, probe):
    node.gpu.answer("GetComputeRunningProcesses", TRAINING)
    node.nvml["nvmlSystemGetProcessName"] = {"value": "/usr/bin/train --secret=1"}
    assert finding(record(probe, node), "gpu.busy")["message"] == "The GPU is in use by train (pid 4242)."
    assert node.loaded() == []


def test_allow_busy_loads_it_unless_cuda_refuses(node):
    node.gpu.answer("GetComputeRunningProcesses", TRAINING)
    node.gpu.rates["h2d_gbs"] = 5
    assert record("pcie", node, allow_busy=True)["status"] == "pass"
    node.gpu.cuda_faults["setDevice"] = 46
    assert "pid 4242" in finding(record("pcie", node, allow_busy=True), "gpu.busy")["message"]


def test_leftover_utilisation_and_an_idle_display_server_are_not_use(node):
    node.gpu.answer("GetUtilizationRates", {"gpu": 100, "memory": 100})
    node.gpu.answer("GetGraphicsRunningProcesses", [{"pid": 4242, "usedGpuMemory": 4 << 20}])
    assert record("pcie", node)["status"] == "pass"


@LOADING
def test_check_mode_loads_nothing(node, probe):
    assert (run_module(probe, node, check_mode=True)["status"], node.loaded()) == ("skip", [])


@pytest.mark.parametrize("probe", ["health", "pcie", "uvm", "memtest", "compute", "replay", "stress"])
def test_a_node_without_a_gpu_never_passes(make_node, probe):
    assert record(probe, make_node(0))["status"] == "error"


@pytest.mark.parametrize(("library", "named"), [("pynvml", "pynvml"), ("cupy", "cupy"), ("nvrtc", "NVRTC")])
def test_a_missing_library_is_named_with_the_cure(node, library, named):
    node.missing.append(library)
    found = record("memtest", node)
    assert (found["status"], statuses(found)) == ("error", ["error"])
    assert named in finding(found, "runtime.library")["message"]
    assert "fleetcheck.gpu.setup" in finding(found, "runtime.library")["action"]


def test_two_cupy_wheels_are_named(node, tmp_path):
    site = tmp_path / "site"
    for name in ("cupy", "cupy_cuda12x-13.6.0.dist-info", "cupy_cuda13x-14.2.0.dist-info"):
        (site / name).mkdir(parents=True)
    (site / "cupy/__init__.py").touch()
    python = tmp_path / "python"
    python.write_text(Path(node.write().options["python"]).read_text().replace("PYTHONPATH=", f"PYTHONPATH={site}:"))
    python.chmod(0o755)
    message = finding(record("memtest", node, python=str(python)), "runtime.library")["message"]
    assert "cupy_cuda12x and cupy_cuda13x" in message


def test_a_python_that_is_not_there_is_named(node):
    assert "/no/python" in finding(record("uvm", node, python="/no/python"), "runtime.library")["message"]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [(214, ("ecc.fault", "fail")), (719, ("gpu.fault", "fail")), (35, ("driver.too_old", "error"))],
)
def test_cuda_errors_are_told_apart(node, fault, expected):
    node.gpu.cuda_faults["launch"] = fault
    assert checks(record("memtest", node)) == [expected]


def test_gpus_are_chosen_by_index_uuid_or_address(make_node):
    node = make_node(4)
    found = record("uvm", node, gpus=[3, node.gpus[0].uuid.upper(), "00000000:4B:00.0"])
    assert [gpu["index"] for gpu in found["gpus"]] == [0, 1, 3]
    assert found["node"]["unselected"] == [node.gpus[2].address]


@pytest.mark.parametrize(
    ("probe", "options", "cause"),
    [
        ("memtest", {"gpus": [9]}, "gpus names '9'"),
        ("memtest", {"gpus": [1080.0]}, "use quotes"),
        ("memtest", {"size": "1T"}, "has 79.6 GiB"),
        ("memtest", {"size": "lots"}, "size is 'lots'"),
        ("memtest", {"tests": "clasic"}, "Did you mean classic"),
        ("memtest", {"size": 1, "inject": [{"offset": 1 << 20, "bit": 0}]}, "beyond the size"),
        ("memtest", {"inject": [{"offset": 0, "bit": 8}]}, "from 0 to 7"),
        ("memtest", {"colour": "red"}, "colour"),
        ("uvm", {"size": "257M"}, "256 MiB"),
        ("pcie", {"thresholds": {"min_h2d_gbps": 1}}, "Did you mean min_h2d_gbs"),
        ("stress", {"precisions": "int4"}, "fp16, bf16, tf32, fp8, fp32, fp64"),
        ("stress", {"rest": "5s"}, "a minute or more"),
        ("stress", {"rest": "2m", "rest_every": 10}, "a minute or more"),
        ("compute", {"units": "fp33"}, "Did you mean fp32"),
        ("compute", {"rounds": 0}, "from 1 to"),
        ("compute", {"inject": [{"sm": 1, "unit": "fp64"}]}, "which units leaves out"),
        ("health", {"host_root": "/no/where"}, "not a folder"),
        ("facts", {"timeout": "soon"}, "timeout is 'soon'"),
    ],
)
def test_bad_input_is_refused_before_any_load(node, probe, options, cause):
    result = run_module(probe, node, fail_on="never", **options)
    assert (result["failed"], node.loaded()) == (True, [])
    assert cause in result["msg"]


@pytest.mark.parametrize(
    ("fail_on", "failed"), [("fail", [False, True]), ("warn", [True, True]), ("never", [False] * 2)]
)
def test_fail_on(node, fail_on, failed):
    results = []
    for celsius in (86, 95):
        node.gpu.answer("GetTemperature(0)", celsius)
        results.append(run_module("health", node, fail_on=fail_on))
    assert [bool(result.get("failed")) for result in results] == failed
    assert [result["ansible_facts"]["gpu_health"]["status"] for result in results] == ["warn", "fail"]


@pytest.mark.slow
def test_a_locked_node_is_not_loaded_but_can_be_read(node):
    with node_lock(str(node.write().root)):
        found = record("uvm", node, timeout=3)
        assert record("health", node)["status"] == "pass"
    assert (checks(found), statuses(found), node.loaded()) == ([("node.locked", "error")], ["error"], [])


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_no_worker_outlives_its_module(node, number):
    node.gpu.cuda_faults["launch"] = {"after": 3, "then": "hang"}
    with subprocess.Popen(module_command("memtest", node.write().options), stdout=subprocess.PIPE) as module:
        wait_until(node.loaded)
        time.sleep(0.2)
        assert processes_of(node)
        module.send_signal(number)
        output = module.stdout.read()
    wait_until(lambda: not processes_of(node))
    assert number == signal.SIGKILL or "run.incomplete" in json.loads(output)["msg"]
