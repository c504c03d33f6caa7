"""A ticket names the part that failed, says why it lacks a serial number, and is written only for a vendor's matter."""

import copy
import json

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.problem import CRASHED
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.steps.evidence import _report_and_unfit_hosts
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.report import Report
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.tickets.ticket import ticket_files, ticket_lines
from tests.support.changed_facts import only
from tests.support.history import Diary, replace_gpu
from tests.support.host import make_a_server
from tests.support.node import Node
from tests.support.rdma import fit_nics
from tests.support.reports import altered, unreachable
from tests.support.simulated import as_run, measure
from tests.support.tickets import block

OLD, NEW, SLOT = "7770000000001", "7770000000002", "0000:1d:00.0"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    node = make_a_server(Node(tmp_path_factory.mktemp("nodes") / "n", 2, "switches"))
    fit_nics(node)
    replace_gpu(node.gpus[0], 1)
    return measure(node, ("health", "host", "network", "pcie", "p2p"))


@pytest.fixture
def diary(tmp_path):
    return Diary(tmp_path)


def with_text_replaced(facts, *pairs):
    text = json.dumps(facts)
    for old, new in pairs:
        text = text.replace(old, new)
    return json.loads(text)


def swapped(facts):
    return with_text_replaced(facts, (OLD, NEW), ("GPU-00000001", "GPU-00000002"))


def failing(facts, probe, subject):
    facts = copy.deepcopy(facts)
    facts[f"gpu_{probe}"]["findings"].append(CRASHED.fail("It broke.", subject=subject))
    return facts


def latest(diary):
    return (diary.folder / "latest/tickets/n.txt").read_text()


def run_unreachable(diary):
    recording = diary.start({"n": {}})
    recording.add([unreachable("n")])
    recording.finish(partial=False)


def ticket(run):
    return "\n".join(ticket_lines(Report(run), "n"))


@pytest.mark.parametrize("passive_runs", [1, 2])
def test_after_a_swap_and_a_passive_run_the_old_gpu_is_the_one_that_failed(server, diary, passive_runs):
    diary.run({"n": altered(server, "pcie", h2d_gbs=1.0)})
    for _ in range(passive_runs):
        diary.run({"n": swapped(only(server, "health"))})
    for text in (latest(diary), ticket(diary.fleet())):
        old = block(text, f"The GPU that was at {SLOT}: failed")
        assert "- FAIL pcie.bandwidth: " in old
        assert f"Serial:        {OLD}\nUUID:          GPU-00000001" in old
        assert NEW not in old
        new = block(text, "GPU 0: has taken its place, and has not passed that test yet")
        assert f"Serial:        {NEW}" in new
        assert "FAIL" not in new
        assert "--probes pcie" in text


def test_a_new_gpu_that_fails_in_its_own_way_has_failed_too(server, diary):
    diary.run({"n": altered(server, "pcie", h2d_gbs=1.0)})
    diary.run({"n": failing(swapped(only(server, "health")), "health", {"kind": "gpu", "id": SLOT})})
    assert OLD in block(latest(diary), f"The GPU that was at {SLOT}: failed")
    new = block(latest(diary), "GPU 0: failed\n- FAIL worker.crashed")
    assert f"Serial:        {NEW}" in new
    assert f"pcie.bandwidth in n {SLOT}, with {OLD} in the slot" in new


def test_a_node_that_is_down_after_a_swap_still_names_the_gpu_that_failed(server, diary):
    diary.run({"n": altered(server, "pcie", h2d_gbs=1.0)})
    diary.run({"n": swapped(only(server, "health"))})
    run_unreachable(diary)
    assert OLD in block(latest(diary), f"The GPU that was at {SLOT}: failed")
    assert not [each for each in latest(diary).split("\n\n") if "FAIL" in each and NEW in each]


def test_after_a_card_is_swapped_the_old_card_is_the_one_that_failed(server, diary):
    port = server["gpu_network"]["ports"][0]
    diary.run({"n": failing(server, "network", {"kind": "port", "id": port["id"]})})
    new = with_text_replaced(only(server, "health", "network"), (port["guid"], "aaaa:bbbb:cccc:dddd"))
    new["gpu_network"]["ports"][0]["tested"] = False
    diary.run({"n": new})
    assert f"GUID:          {port['guid']}" in block(latest(diary), f"The card that had port {port['id']}: failed")


def test_a_link_names_the_gpus_that_it_had_when_it_failed(server, diary):
    link = {"kind": "link", "id": server["gpu_p2p"]["links"][0]["id"]}
    diary.run({"n": failing(server, "p2p", link)})
    diary.run({"n": swapped(only(server, "health"))})
    (line,) = (line for line in block(latest(diary), f"About link {link['id']}").splitlines() if OLD in line)
    assert line.endswith(f"(since replaced by {NEW})")


def test_an_unreachable_node_says_why_it_has_no_serial(diary):
    run_unreachable(diary)
    why = "not known: the node could not be reached, and no earlier run at hand has read"
    assert f"Chassis S/N:   {why} it\n" in latest(diary)
    assert f"GPUs:          {why} them\n" in latest(diary)
    assert "root" not in latest(diary)


def test_an_unreachable_node_has_not_lost_its_gpu_and_its_facts_are_the_last_known(server, diary):
    diary.run({"n": altered(server, "pcie", h2d_gbs=1.0)})
    run_unreachable(diary)
    for text in (latest(diary), ticket(diary.fleet())):
        assert "Chassis S/N:   CH-n (last known)" in text
        assert f"{OLD} (last known)" in text
        assert "not found" not in text
    assert "BIOS:          2.4.1 (last known)" in text


def test_root_is_named_only_if_the_probe_looked_for_the_serial(server):
    faulty = altered(server, "pcie", h2d_gbs=1.0)
    assert "Chassis S/N:   not read: the probe host did not run" in ticket(as_run({"n": only(faulty, "pcie")}))
    faulty["gpu_host"]["node"]["chassis_serial"] = None
    assert "only root can read it" in ticket(as_run({"n": faulty}))


def turn(purpose):
    return {"purpose": purpose, "deferred": "it runs a job", "reserved_until": None, "last_load": None, "is_due": True}


def deferred(facts, purpose):
    run = as_run({"n": facts})
    run.hosts["n"].plan["turn"] = turn(purpose)
    return Report(run)


@pytest.mark.parametrize(("purpose", "status"), [("patrol", "warn"), ("onboard", "warn"), ("validate", "error")])
def test_a_node_that_is_only_overdue_or_in_use_has_no_ticket(server, purpose, status):
    report = deferred(only(server, "health"), purpose)
    assert (report.hosts["n"]["status"], ticket_lines(report, "n"), ticket_files(report)) == (status, [], {})


def test_an_overdue_node_with_a_fault_has_a_ticket_that_claims_no_load(server):
    report = deferred(failing(only(server, "health"), "health", {"kind": "gpu", "id": SLOT}), "patrol")
    assert list(ticket_files(report)) == ["tickets/n.txt"]
    assert "Level:         standard, but its load was deferred" in ticket_lines(report, "n")


def test_no_evidence_is_collected_from_a_node_that_is_only_in_use(server, diary):
    assert diary.host(only(server, "health"), turn=turn("validate"))["status"] == "error"
    assert _report_and_unfit_hosts(diary.folder / "latest/results.jsonl")[1] == []
    assert not (diary.folder / "latest/tickets").exists()


def test_a_new_gpu_that_leaves_the_bus_does_not_inherit_the_old_ones_failure(server, diary):
    diary.run({"n": altered(server, "pcie", h2d_gbs=1.0)})
    passive = swapped(only(server, "health"))
    diary.run({"n": passive})
    for fact in passive.values():
        del fact["gpus"][0]
    passive["gpu_info"]["pci_count"] = 1
    diary.run({"n": passive})
    assert OLD in block(latest(diary), f"The GPU that was at {SLOT}: failed")
    assert f"{NEW} (last known)" in block(latest(diary), f"The new part at {SLOT}")
