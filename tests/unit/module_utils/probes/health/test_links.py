"""NVLinks, their fabric and Fabric Manager. One case of each kind runs the module; the rest judge an edited record."""

import copy

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.fabric_manager import fabric_manager_pids
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.health.probe import HEALTH
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from tests.support.node import Node, Port
from tests.support.probes import checks, finding, record, statuses

SOUND_MASK = 0x51AA
REGISTERED = {"state": 3, "status": 0, "healthMask": SOUND_MASK, "healthSummary": 1}
DOWN = [("nvlink.down", "fail")]


def health(node, **options):
    return record("health", node, **options)


def hgx(root, gpus=2, processes=("systemd", "kthreadd", "nv-fabricmanage")):
    node = Node(root, gpus, "switches")
    for gpu in node.gpus:
        gpu.answer("GetGpuFabricInfoV", REGISTERED)
    switch = Port(node, None, "0000:05:00.0", "0x068000")
    switch.files["vendor"], switch.driver = "0x10de", "nvidia-nvswitch"
    node.files |= {f"proc/{pid}/comm": f"{name}\n" for pid, name in enumerate(processes, 1)}
    return node


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return health(hgx(tmp_path_factory.mktemp("hgx")))


def judged(sound, links, fabric=None, node=None, of=12, **of_each):
    """Judge a node that has one GPU for each count in `links`, with that many links up, and no NVSwitch on its bus."""
    altered = copy.deepcopy(sound)
    altered["gpus"] = [copy.deepcopy(sound["gpus"][0]) | of_each for _ in links]
    altered["node"] |= {"gpu_count": len(links), "nvswitch_count": 0} | (node or {})
    for place, (gpu, up) in enumerate(zip(altered["gpus"], links)):
        gpu["pci_address"] = f"0000:0{place}:00.0"
        gpu["nvlink"] |= {"up": up, "down": list(range(up, of)), "to_switch": bool(fabric) if up else None}
        gpu["fabric"] = gpu["fabric"] | fabric if fabric else dict.fromkeys(gpu["fabric"])
    return judge_record(HEALTH, altered, {}, {})


def test_a_sound_board_passes_and_declares_its_links_to_the_fleet(sound):
    trait = HEALTH.fleet_rules.traits[0]
    assert (sound["findings"], list(trait.values(sound))) == ([], [18, 18])
    assert (sound["node"]["nvswitch_count"], sound["node"]["fabric_manager_running"]) == (1, True)
    assert list(trait.values(judged(sound, [0, 0], mig_enabled=True))) == []


def test_a_registered_fabric_with_every_link_down_fails(make_node):
    node = make_node(8, "switches")
    for gpu in node.gpus:
        gpu.answer("GetGpuFabricInfoV", REGISTERED)
        gpu.nvlinks(0)
    found = health(node)
    assert (checks(found), statuses(found)) == (DOWN, ["fail"] * 8)


def test_a_gpu_that_is_cut_off_from_a_board_without_a_fabric_fails(make_node):
    node = make_node(4)
    for gpu, up in zip(node.gpus, (12, 12, 0, 12)):
        gpu.nvlinks(up, of=12, to_switch=False)
    assert statuses(health(node)) == ["pass", "pass", "fail", "pass"]


COMPLETED, SXM, CARD = {"state": "completed"}, "NVIDIA A100-SXM4-80GB", "NVIDIA H100 PCIe"


@pytest.mark.parametrize(
    ("links", "more", "expected"),
    [
        pytest.param([0, 0], {"node": {"nvswitch_count": 6}}, "fail fail", id="switches without a fabric state"),
        pytest.param([0, 0], {"name": SXM}, "fail fail", id="a board without switches"),
        pytest.param(
            [0, 0, 0, 0], {"name": "NVIDIA H200"}, "fail fail fail fail", id="a board with no SXM in its name"
        ),
        pytest.param([6, 6, 0, 0], {"name": "NVIDIA H100 80GB HBM3"}, "pass pass fail fail", id="half of such a board"),
        pytest.param([8, 8, 0, 0], {"name": SXM}, "pass pass fail fail", id="two cut off from a board"),
        pytest.param([0, 0], {"name": SXM, "virtualization": "passthrough"}, "pass pass", id="a guest's share"),
        pytest.param([0, 0], {}, "pass pass", id="unbridged"),
        pytest.param([12, 12, 0], {}, "pass pass pass", id="a bridged pair and a single card"),
        pytest.param([12, 12, 0, 0], {}, "pass pass pass pass", id="one pair of two is bridged"),
        pytest.param([12, 0], {"node": {"unselected": ["0000:09:00.0"]}}, "pass pass", id="an unselected partner"),
        pytest.param([0], {"fabric": COMPLETED}, "pass", id="alone"),
        pytest.param([0, 0], {"fabric": COMPLETED, "mig_enabled": True}, "pass pass", id="MIG"),
        pytest.param([0, 0], {"fabric": COMPLETED, "virtualization": "vgpu"}, "pass pass", id="vGPU"),
        pytest.param([0, 0], {"fabric": COMPLETED, "node": {"confidential_computing": True}}, "pass pass", id="CC"),
    ],
)
def test_no_link_up_is_a_fault_only_where_there_must_be_links(sound, links, more, expected):
    assert statuses(judged(sound, links, **{"name": CARD} | more)) == expected.split()


def test_a_bridge_that_has_lost_a_link_warns_on_both_cards_unless_that_is_stated(make_node):
    node = make_node(2, "direct")
    for gpu, partner in zip(node.gpus, node.gpus[::-1]):
        gpu.answer("GetName", "NVIDIA RTX A6000")
        gpu.answer("GetArchitecture", 7)
        gpu.nvlinks(3, of=4, to=partner)
    found = health(node)
    assert (checks(found), statuses(found)) == ([("nvlink.down", "warn")], ["warn", "warn"])
    assert found["findings"][0]["message"] == "The GPU has 3 NVLinks up, and a bridge carries 4."
    assert judge_record(HEALTH, found, {"expected_nvlinks": 3}, {})["status"] == "pass"


@pytest.mark.parametrize(
    ("name", "architecture", "gpus", "up", "of", "more", "status"),
    [
        ("NVIDIA H100 NVL", "Hopper", 2, 12, 18, {}, "pass"),
        ("NVIDIA H100 NVL", "Hopper", 2, 11, 18, {}, "warn"),
        ("NVIDIA H100 NVL", "Hopper", 2, 0, 18, {}, "pass"),
        ("NVIDIA H200 NVL", "Hopper", 2, 16, 18, {}, "warn"),
        ("NVIDIA H200 NVL", "Hopper", 2, 6, 18, {}, "pass"),
        ("NVIDIA A100 80GB PCIe", "Ampere", 2, 4, 12, {}, "pass"),
        ("NVIDIA A100 80GB PCIe", "Ampere", 2, 10, 12, {}, "warn"),
        ("Quadro GV100", "Volta", 2, 2, 4, {}, "pass"),
        ("Quadro RTX 8000", "Turing", 2, 1, 2, {}, "warn"),
        ("Quadro RTX 5000", "Turing", 2, 1, 1, {}, "pass"),
        (SXM, "Ampere", 4, 11, 12, {}, "warn"),
        (SXM, "Ampere", 2, 4, 12, {}, "pass"),
        ("Tesla V100-SXM2-16GB", "Volta", 4, 5, 6, {"virtualization": "passthrough"}, "pass"),
    ],
)
def test_links_that_are_down_on_every_gpu_warn_unless_the_design_explains_them(
    sound, name, architecture, gpus, up, of, more, status
):
    found = judged(sound, [up] * gpus, of=of, name=name, architecture=architecture, **more)
    assert statuses(found) == [status] * gpus


def test_a_sleeping_link_is_up_and_one_closed_to_traffic_is_down(tmp_path):
    node = hgx(tmp_path)
    node.gpu.nvlinks(0)
    node.gpu.field("NVLINK_GET_STATE", 2)
    node.gpus[1].field("NVLINK_GET_STATE(4)", 3)
    found = health(node)
    assert (statuses(found), found["gpus"][1]["nvlink"]["down"]) == (["pass", "fail"], [4])


def test_links_that_lack_while_the_fabric_comes_up_mean_wait_and_retest(make_node):
    node = make_node(4, "switches")
    for gpu, state, up in zip(node.gpus, (2, 2, 3, 3), (18, 16, 16, 18)):
        gpu.answer("GetGpuFabricInfoV", {"state": state, "healthMask": 0x500})
        gpu.nvlinks(up)
    for gpu in node.gpus[2:]:
        gpu.answer("GetGpuFabricInfoV", REGISTERED)
    found = health(node, thresholds={"expected_nvlinks": 18})
    assert (checks(found), statuses(found)) == ([("fabric.not_ready", "error")], ["error"] * 3 + ["pass"])
    assert {each["action"].split()[0] for each in found["findings"]} == {"Wait"}


@pytest.mark.parametrize("refused", [None, "c_nvmlGpuFabricInfo_v3_t"], ids=["third version", "second version"])
def test_an_unhealthy_route_fails_a_registered_gpu(tmp_path, refused):
    node = hgx(tmp_path)
    node.gpu.answer("GetGpuFabricInfoV", REGISTERED | {"healthMask": 0x519A, "healthSummary": 2})
    if refused:
        node.gpu.answer(f"GetGpuFabricInfoV({refused})", code=25)
    found = health(node)
    assert statuses(found) == ["fail", "pass"]
    assert "route unhealthy" in finding(found, "fabric.unhealthy")["message"]


@pytest.mark.parametrize(
    ("mask", "summary", "status", "named"),
    [
        (0x51A9, 3, "warn", "degraded bandwidth"),
        (0x51A6, 2, "error", "route recovery"),
        (0x516A, 2, "fail", "access timeout"),
        (0x52AA, 2, "fail", "wrong system GUID"),
        (0x5FAA, None, "fail", "incorrect configuration (code 15)"),
        (0x61AA, 2, "fail", "no partition assigned"),
        (0x91AA, 1, "warn", "fabric manager disconnected"),
        (SOUND_MASK, 2, "fail", "unhealthy"),
        (SOUND_MASK, 3, "warn", "limited capacity"),
    ],
)
def test_each_field_of_the_fabrics_health_is_named(sound, mask, summary, status, named):
    found = judged(sound, [12], {"health_mask": mask, "health_summary": summary})
    assert (found["status"], named in finding(found, "fabric.unhealthy")["message"]) == (status, True)


def test_a_driver_with_only_the_first_fabric_call_is_still_judged(make_node):
    node = make_node(3, "switches")
    for gpu, answer in zip(node.gpus, ({"state": 3}, {"state": 1}, {"state": 3, "status": 999})):
        gpu.answer("GetGpuFabricInfoV", code=13)
        gpu.answer("GetGpuFabricInfo", answer)
    found = health(node)
    assert (checks(found), statuses(found)) == ([("fabric.failed", "fail")], ["pass", "fail", "fail"])


def test_blackwells_own_link_counters_are_judged(make_node):
    faults = [
        ("LINK_RECOVERY_FAILED_EVENTS", 1, "fail"),
        ("LINK_RECOVERY_SUCCESSFUL_EVENTS", 1, "warn"),
        ("LOCAL_LINK_INTEGRITY_ERRORS", 101, "warn"),
        ("SYMBOL_ERRORS", 101, "warn"),
        ("EFFECTIVE_BER", 2 << 8 | 12, "warn"),
        ("SYMBOL_BER", 1 << 8 | 15, "warn"),
        ("EFFECTIVE_BER", 10 << 8 | 13, "pass"),
        ("SYMBOL_BER", 15 << 8 | 238, "pass"),
    ]
    node = make_node(len(faults), "switches")
    for gpu, (name, value, _) in zip(node.gpus, faults):
        for rate in ("EFFECTIVE_BER", "SYMBOL_BER"):
            gpu.field(f"NVLINK_COUNT_{rate}", 15 << 8 | 255)
        gpu.field(f"NVLINK_COUNT_{name}(7)", value)
    found = health(node)
    assert statuses(found) == [status for _, _, status in faults]
    assert {check for check, _ in checks(found)} == {"nvlink.errors"}


def test_crc_errors_in_data_count_before_hopper(node):
    node.gpu.nvlinks(12, of=12)
    node.gpu.answer("GetNvLinkErrorCounter(5,3)", 500)
    assert finding(health(node), "nvlink.errors")["measured"] == 500


def test_an_inactive_link_to_the_grace_cpu_warns(make_node):
    node = make_node(2)
    for status, gpu in enumerate(node.gpus):
        gpu.field("C2C_LINK_COUNT", 10)
        gpu.field("C2C_LINK_GET_STATUS", 1)
        gpu.field("C2C_LINK_GET_STATUS(9)", status)
    found = health(node)
    assert (checks(found), statuses(found)) == ([("c2c.down", "warn")], ["warn", "pass"])


def test_nvswitches_without_a_fabric_manager_process_warn(tmp_path):
    node = hgx(tmp_path, processes=("systemd", "kthreadd"))
    assert checks(health(node)) == [("fabric.no_manager", "warn")]
    node.ports[-1].driver = "vfio-pci"
    assert checks(health(node)) == []


def test_a_container_cannot_tell_that_fabric_manager_is_absent(tmp_path):
    node = hgx(tmp_path, processes=("systemd", "bash")).write()
    assert fabric_manager_pids(str(node.root)) is None


@pytest.mark.parametrize(
    ("gpus", "running", "more", "status"),
    [
        pytest.param(8, False, {}, "warn", id="HGX B200"),
        pytest.param(8, None, {}, "pass", id="processes unseen"),
        pytest.param(8, False, {"virtualization": "passthrough"}, "pass", id="guest"),
        pytest.param(4, False, {"c2c": True}, "pass", id="GB200 tray"),
    ],
)
def test_fabric_manager_is_asked_for_only_where_it_must_run(sound, gpus, running, more, status):
    node = {"fabric_manager_running": running}
    assert judged(sound, [12] * gpus, COMPLETED, node, architecture="Blackwell", **more)["status"] == status


@pytest.mark.slow
@pytest.mark.parametrize(("number", "name"), [(13, "Rubin"), (0xFFFFFFFF, None)])
def test_a_board_after_blackwell_needs_fabric_manager_too(tmp_path, number, name):
    node = hgx(tmp_path, 8, processes=("systemd", "kthreadd"))
    node.ports.pop()  # Its switches are not on the bus.
    for gpu in node.gpus:
        gpu.answer("GetArchitecture", number)
    found = health(node)
    assert (checks(found), found["gpus"][0]["architecture"]) == ([("fabric.no_manager", "warn")], name)
