import pytest

from tests.support.probes import checks, finding, record, run_module, statuses


def health(node, **options):
    return record("health", node, **options)


@pytest.mark.parametrize("old_binding", [False, True])
def test_the_measured_h100_passes_with_pynvml_alone(node, old_binding):
    node.old_binding, node.missing = old_binding, ["cupy", "cupti"]
    result = run_module("health", node, check_mode=True)
    found, info = result["ansible_facts"]["gpu_health"], result["ansible_facts"]["gpu_info"]
    assert (result["status"], result["changed"], found["findings"]) == ("pass", False, [])
    assert (info["count"], info["model"], info["driver_version"]) == (1, "NVIDIA H100 80GB HBM3", "580.178.04")
    assert info == run_module("facts", node)["ansible_facts"]["gpu_info"]
    assert (found["gpus"][0]["slowdown_margin_c"], found["gpus"][0]["nvlink"]["up"]) == (53, None)


@pytest.mark.parametrize(("call", "code"), [("handle", 999), ("handle", 15), ("GetTemperature(0)", 15)])
def test_one_lost_gpu_of_eight_is_named_and_seven_are_reported(make_node, call, code):
    node = make_node(8, "switches")
    node.gpus[5].answer(call, code=code)
    found = health(node)
    assert finding(found, "gpu.lost")["gpu"] == node.gpus[5].address
    assert statuses(found) == ["pass"] * 5 + ["fail"] + ["pass"] * 2


def test_a_gpu_that_the_driver_does_not_list_fails_unless_it_is_reserved(make_node):
    node = make_node(4)
    node.gpus[1].in_nvml = False
    assert finding(health(node), "gpu.missing")["gpu"] == node.gpus[1].address
    node.gpus[1].port.driver = "vfio-pci"
    assert statuses(health(node, thresholds={"expected_gpu_count": 3})) == ["pass"] * 3
    assert checks(health(node, thresholds={"expected_gpu_count": "4"})) == [("gpu.count", "fail")]


def test_gpus_that_sysfs_does_not_show_are_still_read(make_node):
    node = make_node(2, "guest")
    node.ports.clear()
    assert statuses(health(node)) == ["pass", "pass"]


def test_a_driver_mismatch_asks_for_a_reboot_and_still_reads_the_bus_and_the_log(node):
    node.nvml["nvmlInit"] = {"code": 18}
    node.log += "[ 4000.0] NVRM: Xid (PCI:0000:00:06): 63, pid=1, name=x, remap\n"
    found = health(node)
    assert checks(found) == [("driver.mismatch", "fail"), ("xid.warning", "warn")]
    assert "Reboot" in finding(found, "driver.mismatch")["action"]
    assert [(gpu["pci_address"], gpu["status"]) for gpu in found["gpus"]] == [(node.gpu.address, "fail")]


@pytest.mark.slow
def test_a_call_that_never_returns_costs_that_gpu_only(make_node):
    node = make_node(2)
    node.gpu.answer("GetSerial", misbehave="hang")
    found = health(node, timeout=5)
    assert (checks(found), statuses(found)) == ([("gpu.hung", "fail")], ["fail", "pass"])


def test_calls_that_the_driver_lacks_are_null(node):
    for call in ("GetRemappedRows", "GetRepairStatus", "GetGpuFabricInfoV", "GetFieldValues", "GetMemoryBusWidth"):
        node.gpu.answer(call, code=13)
    found = health(node)
    assert (found["findings"], found["gpus"][0]["ecc"]["remap_pending"]) == ([], None)


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("NVRM: Xid (PCI:0000:4b:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.", "fail"),
        ("NVRM: Xid (0000:4b:00): 79, GPU has fallen off the bus.", "fail"),
        ("NVRM: Xid (PCI:0000:4b:00): 145, RLW_RXPIPE Nonfatal XC0 i0 Link 00", "warn"),
        ("NVRM: Xid (PCI:0000:4b:00): 31, pid=4, name=train, MMU Fault", "pass"),
    ],
)
@pytest.mark.slow
def test_an_xid_counts_against_its_own_gpu(make_node, line, status):
    node = make_node(2)
    node.log += f"[ 4000.000000] {line}\n"
    assert statuses(health(node)) == ["pass", status]
    assert health(node, xid_lookback="10m")["status"] == health(node, gpus=[0])["status"] == "pass"


@pytest.mark.parametrize(("severity", "expected"), [("Fatal", [("xid.switch", "fail")]), ("Non-fatal", [])])
def test_a_fatal_sxid_fails_the_node_and_blames_no_gpu(node, severity, expected):
    node.log += f"[ 4000.000000] nvidia-nvswitch1: SXid (PCI:0000:c2:00.0): 20034, {severity}, Link 3 went down\n"
    found = health(node)
    assert (checks(found), statuses(found), found["node"]["kernel_log"]["events"]) == (expected, ["pass"], [])


def test_an_unreadable_log_is_never_taken_for_a_clean_one(node):
    found = health(node, kernel_log=f"{node.root}/absent")
    assert (checks(found), found["node"]["kernel_log"]["events"]) == ([("kernel_log.unreadable", "warn")], None)
    assert health(node, kernel_log=f"{node.root}/absent", thresholds={"require_kernel_log": "yes"})["status"] == "error"


@pytest.mark.parametrize(
    ("call", "answer", "check", "status", "advice"),
    [
        ("GetRemappedRows", {"value": [0, 1, 1, 0]}, "memory.remap_pending", "fail", "Reset"),
        ("GetRemappedRows", {"value": [0, 9, 0, 1]}, "memory.remap_failed", "fail", "return"),
        ("GetRemappedRows", {"value": [0, 512, 0, 0]}, "memory.worn", "fail", "return"),
        ("GetRetiredPages(0)", {"value": [0] * 63}, "memory.worn", "fail", "return"),
        ("GetRetiredPagesPendingStatus", {"value": 1}, "memory.remap_pending", "fail", "Reset"),
        ("GetSramEccErrorStatus", {"value": {"bThresholdExceeded": 1}}, "memory.worn", "fail", "return"),
        ("GetTotalEccErrors(1,0)", {"value": 2}, "ecc.uncorrectable", "fail", "Reset"),
        ("GetEccMode", {"value": [1, 0]}, "ecc.mode", "warn", "ECC on"),
        ("GetRepairStatus", {"value": [0, 1]}, "gpu.needs_recovery", "fail", "Reset"),
        ("ValidateInforom", {"code": 14}, "gpu.inforom", "fail", "reflash"),
        ("GetTemperature(0)", {"code": 999}, "gpu.unanswered", "warn", "Reset"),
        ("GetCurrentClocksEventReasons", {"value": 0x08}, "gpu.slowdown", "fail", "power"),
        ("GetCurrentClocksEventReasons", {"value": 0x40}, "gpu.slowdown", "fail", "cooling"),
        ("GetTemperature(0)", {"value": 86}, "gpu.temperature", "warn", "cooling"),
        ("GetTemperature(0)", {"value": 89}, "gpu.temperature", "fail", "cooling"),
        ("GetPowerManagementLimit", {"value": 500000}, "gpu.power_limit", "warn", "Restore"),
        ("GetGpuFabricInfoV", {"value": {"state": 1, "status": 0}}, "fabric.failed", "fail", "fabricmanager"),
        ("GetGpuFabricInfoV", {"value": {"state": 3, "status": 999}}, "fabric.failed", "fail", "fabricmanager"),
    ],
)
def test_each_sickness_has_its_check_and_action(node, call, answer, check, status, advice):
    node.gpu.answer(call, **answer)
    found = health(node)
    assert checks(found) == [(check, status)]
    assert advice in finding(found, check)["action"]


def test_lifetime_errors_and_running_jobs_are_reported_and_no_fault(node):
    node.gpu.answer("GetTotalEccErrors(1,1)", 7)
    node.gpu.answer("GetComputeRunningProcesses", [{"pid": 1, "usedGpuMemory": 5}])
    found = health(node)
    gpu = found["gpus"][0]
    assert (found["status"], gpu["ecc"]["lifetime_uncorrected"], gpu["processes"][0]["pid"]) == ("pass", 7, 1)


def test_the_drivers_own_recovery_action_is_passed_on(node):
    node.gpu.field("GET_GPU_RECOVERY_ACTION", 2)
    assert finding(health(node), "gpu.needs_recovery")["action"].startswith("Reboot")


def test_an_unbridged_card_passes_unless_links_are_stated(node):
    node.gpu.nvlinks(0, of=12)
    assert health(node)["findings"] == []
    assert checks(health(node, thresholds={"expected_nvlinks": 12})) == [("nvlink.down", "fail")]


@pytest.mark.parametrize("up", [16, 0])
def test_a_gpu_on_a_fabric_with_fewer_links_than_the_rest_fails(make_node, up):
    node = make_node(8, "switches")
    node.gpus[2].nvlinks(up)
    assert statuses(health(node)) == ["pass"] * 2 + ["fail"] + ["pass"] * 5


def test_nvlink_errors_warn(node):
    node.gpu.nvlinks(18)
    node.gpu.field("NVLINK_ERROR_DL_CRC", 10)
    assert finding(health(node), "nvlink.errors")["measured"] == 180


@pytest.mark.parametrize(
    ("stated", "status"),
    [
        ({"expected_driver_version": "580", "expected_vbios_version": "96.00.da.00.0c", "expected_ecc": "on"}, "pass"),
        ({"expected_driver_version": "580.17"}, "fail"),
        ({"expected_ecc": False}, "fail"),
        ({"expected_power_limit_w": "500 W"}, "fail"),
    ],
)
def test_stated_settings(node, stated, status):
    assert health(node, thresholds=stated)["status"] == status


def test_links_that_are_down_on_every_gpu_of_a_fabric_warn_unless_stated(make_node):
    node = make_node(2, "switches")
    for gpu in node.gpus:
        gpu.nvlinks(13)
    assert checks(health(node)) == [("nvlink.down", "warn")]
    assert checks(health(node, thresholds={"expected_nvlinks": 13})) == []


def test_a_virtual_function_is_no_missing_gpu(make_node):
    node = make_node(2)
    node.gpus[1].in_nvml, node.gpus[1].port.files["physfn"] = False, ""
    assert statuses(health(node, gpus="0-0")) == statuses(health(node)) == ["pass"]
