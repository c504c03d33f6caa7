"""The health probe's readings and rules, other than those of NVLink."""

import pytest

from tests.support.probes import checks, finding, record, run_module, statuses

MIB = 1 << 20


def health(node, **options):
    return record("health", node, **options)


def by_gpu(found):
    """Return each GPU's findings. Tests give each GPU of one node another fault, so that the module runs only once."""
    return [checks({"findings": [f for f in found["findings"] if f["gpu"] == g["pci_address"]]}) for g in found["gpus"]]


def mig(gpu, instances):
    gpu.turn_mig_on()
    for _ in instances:
        gpu.add_instance("1g.10gb")


def licence(gpu, mode, *features):
    gpu.answer("GetVirtualizationMode", mode)
    listed = [{"featureEnabled": enabled, "featureState": state} for enabled, state in features]
    answer = {"isGridLicenseSupported": 1, "licensableFeaturesCount": len(listed), "gridLicensableFeatures": listed}
    gpu.answer("GetGridLicensableFeatures", answer)


def test_a_cap_from_the_bmc_warns_and_so_does_a_small_power_source(make_node):
    node = make_node(2)
    node.gpu.answer("GetEnforcedPowerLimit", 400000)
    node.gpus[1].answer("GetPowerSource", 2)
    facts = run_module("health", node)["ansible_facts"]
    found = facts["gpu_health"]
    assert by_gpu(found) == [[("gpu.power_limit", "warn")]] * 2
    assert (found["findings"][0]["measured"], "BMC" in found["findings"][0]["action"]) == (400, True)
    assert found["gpus"][0]["enforced_power_limit_w"] == facts["gpu_info"]["gpus"][0]["enforced_power_limit_w"] == 400


def test_a_stated_power_limit_is_held_against_the_one_in_force(make_node):
    node = make_node(2)
    node.gpu.answer("GetEnforcedPowerLimit", 400000)
    assert by_gpu(health(node, thresholds={"expected_power_limit_w": 700})) == [[("config.expected", "fail")], []]
    assert by_gpu(health(node, thresholds={"expected_power_limit_w": 400})) == [[], [("config.expected", "fail")]]


def test_unrepairable_memory_is_a_candidate_for_return(make_node):
    node = make_node(2)
    for flag, gpu in enumerate(node.gpus):
        gpu.answer("GetUnrepairableMemoryFlag_v1", flag)
    found = health(node)
    assert statuses(found) == ["pass", "fail"]
    assert "candidate for return" in finding(found, "memory.worn")["action"]


def test_remapped_rows_that_mig_refuses_are_read_as_fields_or_the_gap_is_said(make_node):
    node = make_node(4)
    for gpu in node.gpus:
        mig(gpu, [0])
        gpu.answer("GetRemappedRows", code=3)
    for failed, gpu in enumerate(node.gpus[1:3]):
        for name, value in {"COR": 0, "UNC": 0, "PENDING": 0, "FAILURE": failed}.items():
            gpu.field(f"REMAPPED_{name}", value)
    node.gpus[3].answer("GetVirtualizationMode", 2)
    assert by_gpu(health(node)) == [[("memory.remaps_unread", "warn")], [], [("memory.remap_failed", "fail")], []]


def test_mig_without_an_instance_or_a_prohibited_compute_mode_is_no_pass(make_node):
    node = make_node(4)
    mig(node.gpu, [])
    mig(node.gpus[1], [2, 5])
    mig(node.gpus[2], [])
    node.gpus[2].answer("GetMigDeviceHandleByIndex", code=4)
    node.gpus[3].answer("GetComputeMode", 2)
    found = health(node)
    assert by_gpu(found) == [[("gpu.unusable", "warn")], [], [], [("gpu.unusable", "warn")]]
    assert [gpu["mig_instances"] for gpu in found["gpus"]] == [0, 2, None, None]


@pytest.mark.parametrize(("confidential", "expected"), [(1, [("gpu.unusable", "warn")]), (0, [])])
def test_a_confidential_gpu_must_be_marked_ready(node, confidential, expected):
    node.nvml["nvmlSystemGetConfComputeState"] = {"value": {"ccFeature": confidential}}
    node.nvml["nvmlSystemGetConfComputeGpusReadyState"] = {"value": 0}
    assert checks(health(node)) == expected


def test_a_vgpu_without_a_licence_fails(make_node):
    node = make_node(5, "guest")
    licence(node.gpu, 2, (1, 0))
    licence(node.gpus[1], 2, (0, 0), (1, 1))
    licence(node.gpus[2], 1, (0, 0))
    licence(node.gpus[3], 1, (1, 0))
    licence(node.gpus[4], 2, (0, 0))
    found = health(node)
    assert statuses(found) == ["fail", "pass", "pass", "warn", "fail"]
    assert {check for check, _ in checks(found)} == {"gpu.unlicensed"}


def test_many_unknown_errors_fail_and_those_of_one_reading_warn(make_node):
    node = make_node(3)
    for call in ("GetName", "GetTemperature(0)", "GetPowerUsage", "GetPowerManagementLimit", "GetEccMode"):
        node.gpu.answer(call, code=999)
    for call in ("GetTemperature(0)", "GetTemperatureThreshold(1)", "GetMarginTemperature"):
        node.gpus[1].answer(call, code=999)
    node.gpus[2].answer("GetTotalEccErrors(1,0)", code=10)
    assert by_gpu(health(node)) == [[("gpu.unanswered", status)] for status in ("fail", "warn", "warn")]


def test_memory_in_use_that_no_process_holds_warns(make_node):
    node = make_node(5)
    for gpu in node.gpus:
        gpu.answer("GetMemoryInfo", {"total": 81559 * MIB, "used": 9000 * MIB})
    node.gpus[1].answer("GetGraphicsRunningProcesses", [{"pid": 1, "usedGpuMemory": 4 * MIB}])
    node.gpus[2].answer("GetComputeRunningProcesses", [{"pid": 1, "usedGpuMemory": 500 * MIB}])
    node.gpus[3].answer("GetC2cModeInfoV1", {"isC2cEnabled": 1})
    node.gpus[4].answer("GetVirtualizationMode", 2)
    found = health(node)
    assert by_gpu(found) == [[("memory.unclaimed", "warn")]] * 2 + [[]] * 3
    assert [each["measured"] for each in found["findings"]] == [9000, 8996]
    assert health(node, gpus=[0], thresholds={"max_unclaimed_memory_mib": "9000 MiB"})["status"] == "pass"


def test_a_spent_thermal_margin_counts_only_on_a_gpu_that_shows_heat(make_node):
    node = make_node(4)
    for gpu, core_c in zip(node.gpus, (35, 92, 70, 70)):
        gpu.answer("GetMarginTemperature", -5)
        gpu.answer("GetTemperature(0)", core_c)
    node.gpus[2].field("MEMORY_TEMP", 90)
    node.gpus[3].answer("GetCurrentClocksEventReasons", 0x20)
    found = health(node)
    assert statuses(found) == ["pass", "fail", "fail", "fail"]
    assert [gpu["slowdown_margin_c"] for gpu in found["gpus"]] == [54, -3, -3, -3]


def test_the_stress_test_stops_for_a_spent_margin_only_on_a_gpu_that_shows_heat(make_node):
    node = make_node(2)
    for gpu, loaded_c in zip(node.gpus, (75, 86)):
        gpu.answer("GetMarginTemperature", -5)
        gpu.answer("GetTemperature(0)", 35, after=loaded_c)
    found = record("stress", node, precisions="fp16")
    assert [(gpu["status"], gpu["overheated"]) for gpu in found["gpus"]] == [("pass", False), ("fail", True)]


@pytest.mark.parametrize("old_binding", [False, True])
def test_text_that_is_not_utf8_is_null_and_the_gpu_is_judged(make_node, old_binding):
    node = make_node(3, "switches")
    node.old_binding = old_binding
    node.nvml["nvmlSystemGetProcessName"] = {"bytes": "ff"}
    for gpu in node.gpus[:2]:
        gpu.answer("GetName", bytes="f895a081")
        gpu.answer("GetSerial", bytes="ff")
        gpu.answer("GetComputeRunningProcesses", [{"pid": 1, "usedGpuMemory": 5}])
    node.gpus[1].nvlinks(16)
    facts = run_module("health", node)["ansible_facts"]
    assert by_gpu(facts["gpu_health"]) == [[], [("nvlink.down", "fail")], []]
    assert [facts["gpu_info"]["gpus"][0][key] for key in ("name", "serial")] == [None, None]


def test_a_required_reset_asks_for_a_reset_and_each_other_fatal_error_for_its_own_cure(make_node):
    node = make_node(5)
    node.gpu.answer("handle", code=16)
    node.gpus[1].answer("GetTemperature(0)", code=16)
    node.gpus[2].fields["NVML_FI_DEV_MEMORY_TEMP"] = {"return": 16}
    node.gpus[3].answer("GetEccMode", code=15)
    node.gpus[4].answer("GetEccMode", code=8)
    found = health(node)
    assert by_gpu(found) == [[("gpu.lost", "fail")]] * 5
    assert [each["action"].split()[0] for each in found["findings"]] == ["Reset"] * 3 + ["Reboot", "Power"]
    assert [each["repair"][0] for each in found["findings"]] == ["reset"] * 3 + ["reboot", "service"]


def test_a_required_reset_at_start_up_is_no_missing_driver(node):
    node.nvml["nvmlInit"] = {"code": 16}
    assert finding(health(node), "gpu.lost")["action"].startswith("Reset")


def test_a_driver_without_recovery_actions_is_asked_for_its_reset_flags(make_node):
    node = make_node(2)
    for flag, gpu in enumerate(node.gpus):
        del gpu.fields["NVML_FI_DEV_GET_GPU_RECOVERY_ACTION"]
        gpu.field("RESET_STATUS", flag)
    assert by_gpu(health(node)) == [[], [("gpu.needs_recovery", "fail")]]
