"""The real modules on a stand-in MI300X node."""

import re

import pytest

from tests.support.amd import MEMORY_BYTES, AmdNode
from tests.support.node import Port
from tests.support.probes import checks, finding, record, run_module, statuses

GIB = 1 << 30
SOLID = {"tests": "solid"}


@pytest.fixture
def amd(tmp_path):
    return lambda cards=2, mode="SPX", **more: AmdNode(tmp_path / "node", cards, mode, **more)


def named(found):
    """Return (check, status, address) for each finding. None of them may give NVIDIA's advice."""
    for each in found["findings"]:
        assert not re.search(
            "nvidia|nvml|xid|cuda|reset the|remapped", each["message"] + each["action"], re.IGNORECASE
        ) or ("had to reset" in each["message"])
        assert not {"reset", "restart_services"} & set(each["repair"])
    return sorted(
        (each["check"], each["status"], each["gpu"]) for each in found["findings"] if each["status"] != "skip"
    )


def test_a_healthy_board_passes_and_is_described(amd):
    node = amd(8)
    facts = run_module("health", node)["ansible_facts"]
    info, gpu, entry = facts["gpu_info"], facts["gpu_info"]["gpus"][3], facts["gpu_health"]["gpus"][3]
    assert (facts["gpu_health"]["status"], facts["gpu_health"]["findings"]) == ("pass", [])
    assert (info["count"], info["model"], info["driver_version"]) == (8, "AMD Instinct MI300X", "6.12.12")
    assert (gpu["vendor"], gpu["uuid"], gpu["architecture"]) == ("amd", node.cards[3].uuid, "gfx942")
    assert (gpu["memory_total_bytes"], gpu["partition_mode"], gpu["power_limit_w"]) == (MEMORY_BYTES, "SPX/NPS1", 750)
    assert (entry["temperature_c"], entry["slowdown_margin_c"], entry["power_w"]) == (41, 59, 139)
    assert entry["xgmi"] == {"links": 7, "hive_size": 8}


@pytest.mark.slow
def test_the_stand_in_catches_a_read_of_the_file_that_a_read_clears(amd):
    node = amd().write()
    folder = node.cards[1].port.path
    del node.cards[1].files["vbios_version"]
    (folder / "vbios_version").unlink()
    (folder / "vbios_version").symlink_to("xgmi_error")
    assert named(record("health", node, timeout="3s")) == [("gpu.hung", "fail", node.cards[1].address)]


def _set(name, text):
    return lambda card: card.files.update({name: text})


def _with_aca(card):
    card.errors("umc", ue=2)
    card.use_aca()


def _off_the_bus(card):
    card.port.files["config"] = b"\xff" * 64


SYSFS_FAULTS = [
    (lambda card: card.errors("gfx", ue=1), "ecc.uncorrectable", "fail"),
    (_with_aca, "ecc.uncorrectable", "fail"),
    (lambda card: card.errors("umc", de=1), "ecc.deferred", "warn"),
    (_set("ras/umc_err_count", "Query currently inaccessible"), "ecc.unread", "warn"),
    (lambda card: card.without_files("ras/"), "ecc.unread", "warn"),
    (_set("ras/features", "feature mask: 0x3ffe"), "ecc.mode", "warn"),
    (lambda card: card.bad_pages("RRP"), "memory.remap_pending", "fail"),
    (lambda card: card.bad_pages("R" * 3000 + "F"), "memory.remap_failed", "fail"),
    (lambda card: card.bad_pages("R" * 64), "memory.worn", "warn"),
    (lambda card: card.errors("xgmi_wafl", ce=1533), "xgmi.errors", "warn"),
    (lambda card: card.errors("xgmi_wafl", ue=1), "xgmi.errors", "fail"),
    (lambda card: card.errors("pcie_bif", ue=1), "pcie.ras", "fail"),
    (_set("hwmon/hwmon3/temp2_input", "101000"), "gpu.temperature", "fail"),
    (_set("hwmon/hwmon3/temp3_input", "102000"), "gpu.temperature", "warn"),
    (_set("hwmon/hwmon3/power1_cap", "500000000"), "gpu.power_limit", "warn"),
    (_set("mem_info_vram_used", str(20 * GIB)), "memory.unclaimed", "warn"),
    (lambda card: setattr(card.port, "driver", None), "gpu.missing", "fail"),
    (lambda card: setattr(card, "partitions", 0), "gpu.missing", "fail"),
    (_off_the_bus, "gpu.lost", "fail"),
]


@pytest.mark.parametrize(("plant", "check", "status"), SYSFS_FAULTS)
@pytest.mark.parametrize("mode", ["SPX", pytest.param("CPX", marks=pytest.mark.slow)])
def test_a_fault_in_sysfs_names_its_card_alone(amd, mode, plant, check, status):
    node = amd(mode=mode)
    plant(node.cards[1])
    found = record("health", node)
    assert (check, status, node.cards[1].address) in named(found)
    assert statuses(found) == ["pass", status]


def test_corrected_errors_a_few_retired_pages_and_a_job_are_no_fault(amd):
    node = amd(mode="CPX")
    node.cards[0].errors("umc", ce=12)
    node.cards[0].bad_pages("R" * 16)
    node.cards[1].processes[4242] = 20 * GIB
    node.cards[1].files["mem_info_vram_used"] = str(21 * GIB)
    found = record("health", node)
    assert (found["status"], found["gpus"][0]["ecc"]["corrected"]) == ("pass", 12)
    assert [[process["pid"] for process in gpu["processes"]] for gpu in found["gpus"]] == [[], [4242]]


def test_a_virtual_function_with_few_files_passes_and_says_what_it_lacks(amd):
    node = amd(1, layout="guest")
    node.cards[0].without_files("ras/", "hwmon/", "unique_id", "serial", "product", "xgmi", "current_")
    found = record("health", node)
    assert (found["status"], checks(found, skips=True)) == ("pass", [("ecc.unread", "skip")])
    assert found["gpus"][0]["uuid"] == node.cards[0].uuid


@pytest.mark.parametrize(("cut", "blamed"), [([0, 1, 3], [2]), ([0, 1], [2])])
def test_lost_xgmi_links_are_blamed_on_the_card_that_they_share(amd, cut, blamed):
    node = amd(4)
    node.cards[2].cut_from = [node.cards[other] for other in cut]
    assert named(record("health", node)) == [("xgmi.down", "fail", node.cards[each].address) for each in blamed]


def test_a_board_with_seven_cards_fails_once(amd):
    node = amd(8)
    node.remove(node.cards[4])
    assert named(record("health", node)) == [("gpu.count", "fail", None)]


def test_a_node_without_the_driver_fails_once(amd):
    node = amd()
    del node.files["sys/module/amdgpu/version"]
    for card in node.cards:
        card.port.driver = None
    found = record("health", node)
    assert named(found) == [("driver.not_loaded", "fail", None)]
    assert "modprobe amdgpu" in found["findings"][0]["action"]


def test_a_radeon_in_an_nvidia_node_is_left_alone(node):
    for address, kind, device in (("0000:c1:00.0", "0x030000", "0x744c"), ("0000:c2:00.0", "0x038000", "0x164e")):
        Port(node, None, address, kind).files |= {"vendor": "0x1002", "device": device}
        node.log += f"[ 4000.0] amdgpu {address}: amdgpu: Fatal error during GPU init\n"
    found = record("health", node)
    assert (found["status"], [gpu["vendor"] for gpu in found["gpus"]]) == ("pass", ["nvidia"])


def test_a_fault_in_the_log_names_its_card(amd):
    node = amd()
    node.log += node.cards[1].line("{1}socket: 1, die: 0, 1 new uncorrectable hardware errors detected in umc block")
    assert named(record("health", node)) == [("kernel_log.amdgpu_fatal", "fail", node.cards[1].address)]


@pytest.mark.parametrize("mode", ["SPX", "CPX"])
def test_the_memory_test_covers_the_card_and_finds_a_stuck_bit_in_its_last_partition(amd, mode):
    node = amd(mode=mode)
    node.cards[1].stuck_at_zero = [(180 * GIB + 6, 1)]
    found = record("memtest", node, **SOLID)
    assert named(found) == [("memtest.errors", "fail", node.cards[1].address)]
    sound, faulty = found["gpus"]
    assert sound["tested_bytes"] / MEMORY_BYTES > 0.98
    assert sound["bandwidth_gbs"] == pytest.approx(3900, rel=0.01)
    assert {error["offset"] for error in faulty["errors"]} == {180 * GIB + 4}


@pytest.mark.slow
def test_cards_that_differ_only_in_their_pci_domain_are_told_apart(amd):
    node = amd(3, layout="guest")
    node.cards[1].stuck_at_zero = [(GIB, 0)]
    assert statuses(record("memtest", node, **SOLID)) == ["pass", "fail", "pass"]
    reordered = record("memtest", node, environment={"ROCR_VISIBLE_DEVICES": "2,1,0"}, **SOLID)
    assert checks(reordered) == [("opencl.no_device", "error")]


@pytest.mark.parametrize("probe", ["pcie", pytest.param("memtest", marks=pytest.mark.slow)])
def test_a_card_that_opencl_lists_out_of_order_is_neither_passed_nor_blamed(amd, probe):
    node = amd(3, layout="guest")
    node.opencl_order = [node.cards[1], node.cards[0], node.cards[2]]
    vars(node.cards[0]).update(stuck_at_zero=[(GIB, 0)], corrupts_copies=True)
    found = record(probe, node, gpus=[1, 2], **(SOLID if probe == "memtest" else {}))
    assert (named(found), statuses(found)) == (
        [("opencl.no_device", "error", node.cards[1].address)],
        ["error", "pass"],
    )


@pytest.mark.slow
def test_a_card_with_half_its_partitions_does_not_pass(amd):
    node = amd(1, "CPX")
    node.cards[0].partitions = 4
    found = record("memtest", node, **SOLID)
    assert (found["status"], "SPX" in finding(found, "memtest.coverage")["action"]) == ("error", True)


def test_a_card_with_seven_partitions_passes_and_says_what_was_out_of_reach(amd):
    node = amd(1, "CPX")
    node.cards[0].partitions = 7
    found = record("memtest", node, **SOLID)
    assert (found["status"], found["gpus"][0]["partitions"]) == ("pass", 7)
    assert "24" in finding(found, "memtest.no_partition")["message"]


@pytest.mark.parametrize(
    ("probe", "fault", "check", "status"),
    [
        ("memtest", {"hidden_partitions": [5]}, "opencl.no_device", "error"),
        ("memtest", {"unobtainable_bytes": 30 * GIB}, "gpu.no_memory", "error"),
        ("memtest", {"blind": True}, "memtest.self_check", "error"),
        ("memtest", {"kernel_fault": -14}, "gpu.fault", "fail"),
        ("memtest", {"processes": {4242: GIB}}, "gpu.busy", "error"),
        ("pcie", {"corrupts_copies": True}, "pcie.corruption", "fail"),
        ("pcie", {"kernel_fault": -5}, "gpu.fault", "fail"),
    ],
)
@pytest.mark.slow
def test_a_fault_under_load_names_its_card_alone(amd, probe, fault, check, status):
    node = amd(mode="CPX")
    vars(node.cards[1]).update(fault)
    found = record(probe, node, **(SOLID if probe == "memtest" else {}))
    assert (named(found), statuses(found)) == ([(check, status, node.cards[1].address)], ["pass", status])


def test_errors_and_a_hang_during_a_load_fail_the_card(amd):
    node = amd()
    first, second = node.cards
    first.written_under_load[f"{first.port.path}/ras/umc_err_count"] = first.counters(de=1)
    second.written_under_load[node.options["kernel_log"]] = node.log + second.line(
        "qcm fence wait loop timeout expired"
    )
    assert named(record("memtest", node, **SOLID)) == [
        ("ecc.new_uncorrectable", "fail", first.address),
        ("kernel_log.amdgpu_fatal", "fail", second.address),
    ]


@pytest.mark.parametrize(
    ("probe", "rate", "gbs"), [("memtest", "memory_gbs", [3900, 1500, 900]), ("pcie", "h2d_gbs", [52, 20, 12])]
)
@pytest.mark.slow
def test_floors_warn_first(amd, probe, rate, gbs):
    node = amd(3)
    for card, each in zip(node.cards, gbs):
        card.rates[rate] = each
    assert statuses(record(probe, node, **(SOLID if probe == "memtest" else {}))) == ["pass", "warn", "fail"]


def test_a_narrow_link_above_the_cards_own_switch_is_found(amd):
    node = amd()
    uplink = node.cards[1].port.parent.parent
    for end in (uplink, uplink.parent):
        end.link("current", 5, 8)
    found = record("pcie", node)
    assert named(found) == [("pcie.width", "fail", node.cards[1].address)]
    assert (found["gpus"][0]["h2d_gbs"], found["gpus"][0]["d2h_gbs"]) == (52, 48)


@pytest.mark.parametrize("probe", ["memtest", "pcie"])
def test_without_opencl_nothing_passes(amd, probe):
    node = amd(1)
    node.has_opencl = False
    found = record(probe, node)
    assert named(found) == [("opencl.no_device", "error", node.cards[0].address)]
    assert "rocm-opencl-runtime" in found["findings"][0]["action"]


@pytest.mark.parametrize("probe", ["uvm", "nccl"])
def test_a_probe_that_needs_cuda_does_not_apply(amd, probe):
    found = record(probe, amd(1))
    assert (found["status"], found["node"]["not_applicable"]) == ("skip", "it needs CUDA, and the GPUs are AMD's")


def test_a_node_with_both_vendors_tests_each_in_its_own_way(amd):
    node = amd(1, nvidia_gpus=1)
    found = record("memtest", node, **SOLID)
    assert [(gpu["backend"], gpu["status"]) for gpu in found["gpus"]] == [("cuda", "pass"), ("opencl", "pass")]
    assert record("uvm", node)["node"]["unselected"] == [node.cards[0].address]
