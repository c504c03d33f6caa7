"""AMD cards in the history and among their peers."""

import copy

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core import event_order
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from tests.support import simulated
from tests.support.amd import AmdNode
from tests.support.history import Diary, finding, found
from tests.support.probes import run_module
from tests.support.simulated import measure


@pytest.fixture
def amd(tmp_path):
    return AmdNode(tmp_path / "node", 2)


@pytest.fixture
def diary(tmp_path):
    return Diary(tmp_path / "reports")


def test_a_hot_card_stays_failed_until_it_passes_the_memory_test(amd, diary):
    card = amd.cards[1]
    card.files["hwmon/hwmon3/temp2_input"] = "103000"
    assert found(diary.host(measure(amd, ["health"]))) == [("gpu.temperature", card.address)]
    card.files["hwmon/hwmon3/temp2_input"] = "40000"
    assert diary.host(measure(amd, ["health"]))["status"] == "fail"
    assert diary.host(measure(amd, ["health", "memtest", "stress"]))["status"] == "pass"


@pytest.mark.slow
def test_a_fault_follows_its_card_to_another_node(amd, diary, tmp_path):
    amd.cards[1].stuck_at_zero = [(8, 0)]
    assert diary.host(measure(amd, ["health", "memtest"]))["status"] == "fail"
    other = AmdNode(tmp_path / "other", 2)
    other.cards[0].files["unique_id"] = amd.cards[1].unique_id
    moved = diary.host(measure(other, ["health"]), "other")
    assert [gpu["status"] for gpu in moved["gpus"]] == ["fail", "pass"]


def test_a_hot_card_is_not_cleared_by_a_load_that_heats_it_again_or_reads_no_temperature(diary, tmp_path):
    node = AmdNode(tmp_path / "node", 1)
    (card,) = node.cards
    card.files["hwmon/hwmon3/temp2_input"] = "103000"
    diary.host(measure(node, ["health"]))
    card.files["hwmon/hwmon3/temp2_input"] = "40000"
    card.written_under_load[f"{card.port.path}/hwmon/hwmon3/temp3_input"] = "105000"
    assert ("memtest.temperature", card.address) in found(diary.host(measure(node, ["memtest"])), "fail")
    card.written_under_load.clear()
    card.without_files("hwmon/")
    standing = [
        each["earlier"]["check"] for each in diary.host(measure(node, ["memtest"]))["findings"] if "earlier" in each
    ]
    assert sorted(standing) == ["gpu.temperature", "memtest.temperature"]


def test_slow_memory_is_not_cleared_in_a_partition_mode_that_has_no_floor(diary, tmp_path):
    for mode, check in (("SPX", "memtest.bandwidth"), ("CPX", "history.standing")):
        node = AmdNode(tmp_path / mode / "node", 1, mode)
        node.cards[0].rates["memory_gbs"] = 900
        host = diary.host(run_module("memtest", node, tests="solid")["ansible_facts"])
        assert found(host, "fail") == [(check, node.cards[0].address)]


def test_a_memory_fault_is_not_cleared_while_a_partition_is_missing(diary, tmp_path):
    node = AmdNode(tmp_path / "node", 1, "CPX")
    (card,) = node.cards

    def memtest():
        return diary.host(run_module("memtest", node, tests="solid")["ansible_facts"])

    card.stuck_at_zero = [(180 << 30, 0)]
    assert found(memtest()) == [("memtest.errors", card.address)]
    card.partitions = 7
    assert "SPX" in finding(memtest(), "history.standing")["action"]
    card.partitions, card.stuck_at_zero = 8, []
    assert memtest()["status"] == "pass"


def test_one_dead_xgmi_link_is_named_once_and_stands_until_it_is_seen_to_be_up(diary, tmp_path):
    node = AmdNode(tmp_path / "node", 3)
    first, _, last = node.cards
    link, last.cut_from = f"{first.address}>{last.address}", [first]
    assert found(diary.host(measure(node, ["health"]))) == [("xgmi.down", link)]
    ticket = (diary.folder / "latest/tickets/n.txt").read_text()
    assert [card.uuid in ticket for card in node.cards] == [True, False, True]
    last.files["xgmi_num_links"] = first.files["xgmi_num_links"] = ""
    assert found(diary.host(measure(node, ["health"]))) == [("history.standing", link)]
    del last.files["xgmi_num_links"], first.files["xgmi_num_links"]
    last.cut_from = []
    assert diary.host(measure(node, ["health"]))["status"] == "pass"


def test_a_card_that_lost_its_links_is_not_cleared_by_a_test_of_it_alone(diary, tmp_path):
    node = AmdNode(tmp_path / "node", 3)
    *others, card = node.cards
    card.cut_from = others
    assert found(diary.host(measure(node, ["health"]))) == [("xgmi.down", card.address)]
    alone = run_module("health", node, gpus=[card.address])["ansible_facts"]
    assert found(diary.host(alone), "fail") == [("history.standing", card.address)]


def test_new_bad_pages_warn(amd, diary):
    diary.host(measure(amd, ["health"]))
    amd.cards[1].bad_pages("R" * 16)
    grown = diary.host(measure(amd, ["health"]))
    assert (grown["status"], [address for _check, address in found(grown)]) == ("warn", [amd.cards[1].address])


@pytest.mark.slow
def test_a_slow_card_stands_out_among_those_in_its_own_partition_mode(amd, diary, tmp_path):
    def twins(facts, mode, gbs):
        for number in range(4):
            twin = copy.deepcopy(facts)
            for fact in twin.values():
                for gpu in fact["gpus"]:
                    gpu["uuid"] += f"{mode}{number}"
            for gpu in twin["gpu_memtest"]["gpus"]:
                gpu["bandwidth_gbs"] = gbs
            yield f"{mode}{number}", twin

    probes = ["health", "memtest"]
    hosts = dict(twins(measure(amd, probes), "spx", 4000))
    hosts |= twins(measure(AmdNode(tmp_path / "cpx", 1, "CPX"), probes), "cpx", 3000)
    hosts["spx2"]["gpu_memtest"]["gpus"][1]["bandwidth_gbs"] = 3300
    odd = {name: found(host) for name, host in diary.run(hosts)["hosts"].items() if found(host)}
    assert odd == {"spx2": [("fleet.outlier", amd.cards[1].address)]}


def test_a_worn_out_card_stays_failed_after_its_line_has_left_the_log(amd, diary, monkeypatch):
    monkeypatch.setattr(simulated, "without_order", lambda record: record)
    clean = amd.log

    def health():
        return diary.host(run_probe(PROBES["health"], amd.write().options))

    amd.log += amd.cards[1].line("Saved bad pages 1970 reaches threshold value 1966")
    assert found(health()) == [("kernel_log.amdgpu_fatal", amd.cards[1].address)]
    amd.log = clean
    assert found(health()) == [("history.standing", amd.cards[1].address)]
    monkeypatch.setattr(event_order, "boot_id", lambda: "another")
    assert found(health()) == []
