import pytest

from tests.support.node import NO_AER_ERRORS
from tests.support.probes import checks, finding, record, statuses

SLOW = [("pcie.bandwidth", "fail")]


def pcie(node, **options):
    return record("pcie", node, **options)


def capable_of(gpu, gen, width=16):
    gpu.answer("GetMaxPcieLinkGeneration", gen)
    gpu.port.parent.link("max", gen, width)
    gpu.trained_at(gen, width)


def test_the_measured_guest_passes_with_its_readings(node):
    node.gpu.rates |= {"h2d_gbs": 42.6, "d2h_gbs": 47.9}
    found = pcie(node)
    gpu = found["gpus"][0]
    assert (found["status"], found["findings"], gpu["state"]) == ("pass", [], "HEALTHY")
    assert (gpu["h2d_gbs"], gpu["d2h_gbs"], gpu["h2d_efficiency_percent"]) == (42.6, 47.9, 67.6)
    assert (gpu["mps_bytes"], gpu["mrrs_bytes"], gpu["aspm_policy"]) == (256, 4096, "default")
    assert (gpu["numa_node"], gpu["iommu_mode"], gpu["hops"][0]["aer"]["fatal"]) == (None, None, None)


@pytest.mark.slow
def test_eight_gpus_that_share_switches_pass(make_node):
    found = pcie(make_node(8, "switches"))
    assert statuses(found) == ["pass"] * 8
    assert [gpu["numa_node"] for gpu in found["gpus"]] == [0] * 4 + [1] * 4
    assert {(len(g["hops"]), g["gpus_on_uplink"], g["concurrent_h2d_gbs"]) for g in found["gpus"]} == {(2, 2, 27.5)}


def test_a_starved_socket_warns(make_node):
    node = make_node(4, "switches")
    for gpu in node.gpus[2:]:
        gpu.rates["concurrent_d2h_gbs"] = 9
    found = pcie(node)
    assert (checks(found), statuses(found)) == ([("pcie.starved", "warn")], ["pass", "pass", "warn", "warn"])


def test_a_link_that_sleeps_when_idle_passes(make_node):
    node = make_node()
    capable_of(node.gpu, 3)
    node.gpu.answer("GetCurrPcieLinkGeneration", 1, under_load=3)
    found = pcie(node)
    hop = found["gpus"][0]["hops"][0]
    assert (found["status"], hop["gen_before"], hop["gen"]) == ("pass", 1, 3)


@pytest.mark.parametrize(("gen", "width", "check"), [(2, 16, "pcie.generation"), (5, 8, "pcie.width")])
def test_a_link_that_trained_down_fails_and_is_named(make_node, gen, width, check):
    node = make_node()
    node.gpu.trained_at(gen, width)
    found = pcie(node)
    assert checks(found) == [*SLOW, (check, "fail")]
    assert "0000:3a:00.0 -> 0000:3b:00.0" in finding(found, check)["message"]
    assert found["gpus"][0]["state"] == "LINK_DEGRADED"


@pytest.mark.parametrize(("gen", "width"), [(5, 16), (4, 8)])
def test_a_slot_that_can_do_less_than_the_gpu_passes(make_node, gen, width):
    node = make_node()
    node.gpu.port.link("max", 6, 16)
    node.gpu.answer("GetGpuMaxPcieLinkGeneration", 6)
    capable_of(node.gpu, gen, width)
    assert pcie(node)["findings"] == []


def test_a_stated_link_replaces_what_both_ends_can_do(make_node):
    node = make_node()
    node.gpu.trained_at(4, 16)
    assert pcie(node, thresholds={"expected_pcie_gen": "Gen4"})["findings"] == []


def test_a_narrow_link_in_a_guest_warns_unless_more_is_stated(node):
    node.gpu.trained_at(5, 8)
    assert checks(pcie(node)) == [("pcie.width", "warn")]
    assert checks(pcie(node, thresholds={"expected_pcie_width": 16})) == [*SLOW, ("pcie.width", "fail")]


@pytest.mark.slow
def test_slow_copies_in_a_guest_only_warn_unless_a_floor_is_stated(node):
    node.gpu.rates["h2d_gbs"] = 20
    assert checks(pcie(node)) == [("pcie.bandwidth", "warn")]
    assert checks(pcie(node, thresholds={"min_h2d_gbs": 30})) == SLOW


def test_a_hypervisors_made_up_port_is_not_judged(make_node):
    node = make_node()
    node.gpu.answer("GetVirtualizationMode", 1)
    node.gpu.port.parent.link("current", 1, 1)
    assert pcie(node)["findings"] == []


def test_a_switchs_slow_uplink_is_blamed_and_not_the_gpus_own_link(make_node):
    node = make_node(8, "switches")
    for port in (node.switch_uplinks[1], node.switch_uplinks[1].parent):
        port.link("current", 4, 8)
    found = pcie(node)
    assert statuses(found) == ["pass"] * 2 + ["fail"] * 2 + ["pass"] * 4
    assert {each["message"].partition(" runs")[0] for each in found["findings"]} == {
        "Link 0000:4a:01.0 -> 0000:4b:00.0"
    }
    assert found["gpus"][2]["slowest_hop"] == "0000:4a:01.0 -> 0000:4b:00.0"


@pytest.mark.parametrize("attribute", ["Integrated", "PageableMemoryAccessUsesHostPageTables"])
@pytest.mark.slow
def test_grace_machines_get_rates_and_no_verdict(make_node, attribute):
    node = make_node()
    node.gpu.trained_at(1, 1)
    node.gpu.answer("GetMemoryInfo", code=3)
    node.gpu.attributes[attribute], node.gpu.rates["h2d_gbs"] = 1, 346
    found = pcie(node)
    gpu = found["gpus"][0]
    assert (found["status"], gpu["tested"], gpu["state"], gpu["h2d_gbs"]) == ("skip", True, None, 346)


def test_unknown_link_limits_are_null_and_not_judged(make_node):
    node = make_node(2, "switches")
    node.switch_uplinks[0].files |= {"max_link_speed": "Unknown speed", "max_link_width": "255"}
    found = pcie(node)
    uplink = found["gpus"][0]["hops"][1]
    assert (found["findings"], uplink["capable_gen"], uplink["capable_width"]) == ([], None, None)


@pytest.mark.parametrize(
    ("before", "after", "grown", "status"),
    [
        (150, 150, 0, "pass"),
        (4294967290, 5, 11, "pass"),
        (900, 3, None, "pass"),
        (0, 32, 32, "warn"),
        (0, 81, 81, "fail"),
    ],
)
@pytest.mark.slow
def test_replays_are_judged_by_growth(node, before, after, grown, status):
    node.gpu.field("PCIE_REPLAY_COUNTER", before, after=after)
    found = pcie(node)
    assert (found["gpus"][0]["counters"]["replays"], found["status"]) == (grown, status)


@pytest.mark.parametrize("before", [NO_AER_ERRORS["correctable"], ""])
def test_a_bridges_errors_are_counted_once_on_its_hop(make_node, before):
    node = make_node(2, "switches")
    root_port = node.switch_uplinks[0].parent
    root_port.files["aer_dev_correctable"] = before
    for gpu in node.gpus:
        gpu.written_under_load[f"{root_port.path}/aer_dev_correctable"] = "RxErr 2\nTOTAL_ERR_COR 2\n"
    found = pcie(node, gpus=[0], thresholds={"pcie_errors_warn_per_min": 1})
    assert [hop["aer"]["correctable"] for hop in found["gpus"][0]["hops"]] == [0, 2]
    assert finding(found, "pcie.correctable")["message"].startswith(f"Link {root_port.address} -> ")


def test_an_uncorrectable_error_fails(make_node):
    node = make_node()
    node.gpu.written_under_load[f"{node.gpu.port.path}/aer_dev_nonfatal"] = "CmpltTO 1\nTOTAL_ERR_NONFATAL 1\n"
    assert checks(pcie(node)) == [("pcie.uncorrectable", "fail")]


def test_only_a_slow_reading_that_repeats_counts(make_node):
    node = make_node(4)
    node.gpus[0].rates["h2d_gbs"] = 14.2
    node.gpus[1].rates |= {"h2d_gbs": 14.2, "second_h2d_gbs": 57.1, "concurrent_h2d_gbs": 56.7}
    found = pcie(node)
    assert statuses(found) == ["fail", "pass", "pass", "pass"]
    readings = [(gpu["h2d_first_gbs"], gpu["h2d_gbs"], gpu["state"]) for gpu in found["gpus"][:3]]
    assert readings == [(14.2, 14.2, "DEGRADED"), (14.2, 57.1, "HEALTHY"), (None, 55, "HEALTHY")]


def test_corrupted_data_fails(node):
    node.gpu.corrupts_copies = True
    assert checks(pcie(node)) == [("pcie.corruption", "fail")]


def test_confidential_computing_skips_the_floors(node):
    node.nvml["nvmlSystemGetConfComputeState"] = {"value": {"ccFeature": 1}}
    node.gpu.rates["h2d_gbs"] = 4
    found = pcie(node, thresholds={"min_h2d_gbs": 30})
    assert found["status"] == "pass"
    assert "confidential" in finding(found, "pcie.not_judged")["message"]


def test_pageable_copies_are_not_held_against_the_link(make_node):
    found = pcie(make_node(), memory_mode="unpinned")
    assert (found["status"], found["parameters"]["memory_mode"]) == ("pass", "pageable")
    assert found["gpus"][0]["h2d_gbs"] < 10


def test_without_root_the_config_space_is_null_with_the_reason(node):
    node.gpu.port.files["config"] = node.gpu.port.files["config"][:64]
    found = pcie(node)
    assert (found["status"], found["gpus"][0]["mps_bytes"]) == ("pass", None)
    assert "root" in found["gpus"][0]["hops"][0]["config"][node.gpu.address]["unknown_because"]


@pytest.mark.slow
def test_a_gpu_that_hangs_in_its_turn_does_not_cost_the_others(make_node):
    node = make_node(3)
    node.gpus[0].cuda_faults["memcpyAsync"] = "hang"
    found = pcie(node, timeout=8)
    assert (checks(found), statuses(found)) == ([("gpu.hung", "fail")], ["fail", "pass", "pass"])


def test_a_stated_width_does_not_hide_a_narrowed_uplink(make_node):
    node = make_node(2, "switches")
    node.switch_uplinks[0].link("current", 5, 8)
    assert checks(pcie(node, thresholds={"expected_pcie_width": 8})) == [("pcie.width", "warn")]
