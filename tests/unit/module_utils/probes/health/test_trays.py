"""What the health probe reads of one tray of an NVLink rack, and what it finds alone."""

import pytest

from tests.support import nvl72
from tests.support.machines import hgx_board
from tests.support.probes import finding, record, run_module
from tests.support.rdma import named

DOMAIN = nvl72.domain_of("a")


@pytest.fixture
def tray(tmp_path):
    return nvl72.tray(tmp_path / "tray", index=9)


def health(node, **thresholds):
    return record("health", node, thresholds=thresholds)


def test_a_sound_tray_gives_its_domain_and_position(tray):
    facts = run_module("health", tray)["ansible_facts"]
    place = {"domain": DOMAIN, "chassis": "1823825185597", "slot": 19, "index": 9}
    assert [gpu["tray"] for gpu in facts["gpu_info"]["gpus"]] == [place] * 4
    imex = facts["gpu_health"]["node"]["imex"]
    assert (imex["daemon"], imex["status"], imex["listed_nodes"], facts["gpu_health"]["findings"]) == (
        "READY",
        "UP",
        18,
        [],
    )


def test_a_board_with_a_fabric_of_its_own_is_no_tray(tmp_path):
    board = nvl72.as_a_tray(hgx_board(tmp_path / "board", 2))
    nvl72.stop_imex(board)
    for gpu in board.gpus:
        gpu.answer("GetC2cModeInfoV1", {"isC2cEnabled": 0})
    found = health(board)
    assert ([gpu["tray"] for gpu in found["gpus"]], found["node"]["imex"], found["findings"]) == ([None] * 2, None, [])


def test_without_a_serial_number_only_a_domain_shows_a_tray(tray):
    for gpu in tray.gpus:
        gpu.answer("GetPlatformInfo", {"chassisSerialNumber": "", "slotNumber": 255, "trayIndex": 255})
    nvl72.register(tray.gpus[0], clusterUuid=[0] * 16)
    places = [gpu["tray"] for gpu in health(tray)["gpus"]]
    assert places == [None, *[{"domain": DOMAIN, "chassis": None, "slot": None, "index": None}] * 3]


def test_a_gpu_in_another_clique_than_its_tray_is_named(tray):
    nvl72.register(tray.gpus[2], clique=7)
    assert named(health(tray)) == [("domain.wrong_clique", "fail", tray.gpus[2].address)]


def test_a_gpu_that_failed_to_register_has_only_that_finding(tray):
    nvl72.register(tray.gpus[2], clique=0, status=23, clusterUuid=[0] * 16)
    assert named(health(tray)) == [("fabric.failed", "fail", tray.gpus[2].address)]


def test_imex_must_run_only_where_it_is_meant_to(tray):
    nvl72.stop_imex(tray)
    assert named(health(tray)) == [("imex.down", "fail", None)]
    assert named(health(tray, require_imex=False)) == []
    tray.files["etc/nvidia-imex/nodes_config.cfg"] = "# A prolog fills this in for each job.\n"
    assert named(health(tray)) == []
    assert named(health(tray, require_imex=True)) == [("imex.down", "fail", None)]


@pytest.mark.parametrize(
    ("imex", "expected"),
    [
        ({"absent": nvl72.ADDRESSES[4:5]}, ("imex.degraded", "warn", DOMAIN)),
        ({"absent": nvl72.ADDRESSES[1:]}, ("imex.down", "fail", None)),
        ({"daemon": "WAITING_FOR_PEERS"}, ("imex.degraded", "warn", None)),
    ],
)
def test_imex_that_runs_but_does_not_work(tray, imex, expected):
    nvl72.run_imex(tray, **imex)
    assert named(health(tray)) == [expected]


def test_imex_whose_command_service_is_off_is_not_taken_for_down(tray):
    nvl72.run_imex(tray, absent=nvl72.ADDRESSES, daemon="UNAVAILABLE")
    found = health(tray)
    assert (named(found), finding(found, "imex.degraded")["status"]) == ([], "skip")
