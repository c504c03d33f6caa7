import copy
import re
import shlex

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.problem import CRASHED
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.baseline import baseline_from
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.merge import merge
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.report import Report
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.tickets.ticket import (
    file_stems,
    ticket_files,
    ticket_lines,
)
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.run import Run
from tests.support.history import Diary, replace_gpu, take_out
from tests.support.host import make_a_server
from tests.support.node import Node
from tests.support.probes import run_module
from tests.support.rdma import fit_nics
from tests.support.reports import HOSTILE, SPELLED_OUT, unmeasured, unreachable
from tests.support.simulated import as_run, host_events, measure
from tests.support.tickets import block

XID = "NVRM: Xid (PCI:0000:4b:00): 79, pid=1234, name=train, GPU has fallen off the bus."
SERIAL, SLOT = "7770000000002", "0000:4b:00.0"
GPU_IS_LOST = 15


def ticket(run, name="n"):
    return "\n".join(ticket_lines(Report(run), name))


def filed(diary, facts):
    """Run one more validation, and return the text of the ticket."""
    return (diary.folder / diary.run({"n": facts})["run"]["id"] / "tickets/n.txt").read_text()


@pytest.fixture(scope="module")
def states(tmp_path_factory):
    """Return one server's facts at each stage: its second GPU is sound, faulty, lost, and then taken out."""
    node = make_a_server(Node(tmp_path_factory.mktemp("states") / "n", 2, "direct"))
    gpu = node.gpus[1]
    replace_gpu(gpu, 2)
    node.files["sys/bus/pci/slots/SLOT 7/address"] = "0000:4b:00\n"
    found = {"sound": measure(node, ["health", "host"])}
    gpu.stuck_at_zero = [(1 << 20, 3)]
    found["faulty"] = found["sound"] | measure(node, ["memtest"])
    node.log += f"[ 4000.000000] {XID}\n"
    gpu.answer("handle", code=GPU_IS_LOST)
    found["lost"] = measure(node, ["health"])
    node.log = node.log.splitlines(keepends=True)[0]
    take_out(node, gpu)
    found["gone"] = run_module("health", node, thresholds={"expected_gpu_count": 2})["ansible_facts"]
    return found


def test_it_names_the_server_the_part_its_slot_and_the_versions(states):
    run = Run().apply([{"event": "run", "run": as_run({}).header}, *host_events("n", states["faulty"], rack="R12")])
    text = ticket(run)
    for line in ("Rack:          R12", "Chassis S/N:   CH-n", "BIOS:          2.4.1", "Kernel: ", "Driver: "):
        assert line in block(text, "Host:")
    assert re.search(r"\(fleetcheck.gpu \d+\.\d+\.\d+\)", text)
    gpu = block(text, "GPU 1: failed\n- FAIL memtest.errors")
    for line in (f"Serial:        {SERIAL}\n", "UUID:          GPU-00000002", SLOT, "Slot:          SLOT 7", "VBIOS: "):
        assert line in gpu
    assert "ECC:           corrected 0, uncorrected 0" in gpu
    assert "GPU 0" not in text
    assert re.findall(r"Found by: +(\w+)", text) == ["memtest"]


def test_the_xid_line_is_as_the_kernel_logged_it(states):
    assert f"\n{XID}\n  logged at " in block(ticket(as_run({"n": states["lost"]})), "Kernel log:")


def after_the_history(states, state, folder):
    diary = Diary(folder)
    diary.run({"n": states["sound"]})
    diary.run({"n": states[state]})
    return filed(diary, states[state])


def beside_a_baseline(states, state, _folder):
    earlier, run = as_run({"n": states["sound"]}), as_run({"n": states[state]})
    earlier.header["sources"] = [earlier.header["id"]]
    run.baseline = baseline_from(earlier, judge_fleet(earlier).verdicts)
    return ticket(run)


def after_a_merge(states, state, _folder):
    runs = [as_run({"n": copy.deepcopy(states[each])}) for each in ("sound", state)]
    runs[1].header |= {"id": "20260302T093000Z", "started_at": "2026-03-02T09:30:00Z"}
    merged = merge(runs)
    return ticket(Run(merged.header).apply(merged.hosts["n"].events()))


@pytest.mark.parametrize("way", [after_the_history, beside_a_baseline, after_a_merge])
@pytest.mark.parametrize(("state", "title"), [("lost", "GPU 1: failed"), ("gone", f"About {SLOT}:")])
def test_a_lost_gpu_has_its_last_known_serial_and_slot(states, tmp_path, way, state, title):
    text = way(states, state, tmp_path)
    assert f"Serial:        {SERIAL} (last known)" in block(text, title)
    assert f"PCI address:   {SLOT}" in block(text, title)
    if way is not beside_a_baseline:  # A baseline keeps only the address.
        assert "Slot:          SLOT 7" in block(text, title)
        assert "Module:        6 (last known)" in block(text, title)
    assert "never known" not in text


def test_a_lost_gpu_that_no_run_has_seen_says_so(states):
    lost = block(ticket(as_run({"n": states["lost"]})), "GPU 1: failed")
    assert "Serial:        never known" in lost
    assert "Slot:          SLOT 7" in lost
    missing = block(ticket(as_run({"n": states["gone"]})), "Missing GPUs: 1")
    assert "never known" in missing
    assert "Present:       GPU 0, 0000:3b:00.0, S/N 165" in missing


def test_another_machines_baseline_lends_no_serial(states):
    other = copy.deepcopy(states["sound"])
    for gpu in (*other["gpu_info"]["gpus"], *other["gpu_health"]["gpus"]):
        gpu["uuid"] += "-other"
    assert SERIAL not in beside_a_baseline(states | {"sound": other}, "lost", None)


def test_a_node_that_is_down_has_its_last_known_serials(states, tmp_path):
    diary = Diary(tmp_path)
    diary.run({"n": states["sound"]})
    recording = diary.start({"n": {}})
    recording.add([unreachable("n")])
    recording.finish(partial=False)
    text = (recording.folder.path / "tickets/n.txt").read_text()
    assert "Chassis S/N:   CH-n (last known)" in text
    assert f"{SLOT}, S/N {SERIAL}" in text
    assert "fleetcheck-gpu check" not in text


def test_a_finding_about_the_node_lists_only_what_failed(states):
    facts = copy.deepcopy(states["gone"])
    facts["gpu_host"] = states["sound"]["gpu_host"]
    text = ticket(as_run({"n": facts}))
    assert "- FAIL gpu.count" in block(text, "The node:")
    assert re.findall(r"Found by: +(\w+)", text) == ["health"]
    assert "GPU 0: " not in text


def test_a_standing_failure_has_its_past_and_the_command_of_the_run_that_found_it(states, tmp_path):
    diary = Diary(tmp_path)
    diary.run({"n": states["faulty"]})
    day = diary.now[:10]
    text = filed(diary, states["sound"])
    assert f"Failed before: {day} memtest.errors in n {SLOT}; not cleared" in block(text, "GPU 1: failed")
    assert "measured memtest.errors" not in text
    assert "fleetcheck-gpu check --level standard --probes memtest " in text
    assert f'"seed": {states["faulty"]["gpu_memtest"]["parameters"]["seed"]}' in text


def test_a_swap_is_told(states, tmp_path):
    diary, before = Diary(tmp_path), copy.deepcopy(states["sound"])
    before["gpu_info"]["gpus"][1] |= {"uuid": "GPU-old", "serial": "OLD"}
    diary.run({"n": before})
    assert "Replaces:      OLD" in block(filed(diary, states["faulty"]), "GPU 1: failed")


def test_a_crashed_workers_finding_is_beside_its_gpu(states):
    facts = unmeasured({key: fact for key, fact in states["faulty"].items() if key != "gpu_host"})
    assert "worker.crashed: The worker was killed." in block(ticket(as_run({"n": facts})), "GPU 1: ")


def test_a_port_has_its_firmware_and_guid(tmp_path):
    node = Node(tmp_path / "n", 2, "switches")
    fit_nics(node)
    facts = run_module("network", node, thresholds={"expected_port_rate_gbit": 800})["ansible_facts"]
    port = facts["gpu_network"]["ports"][0]
    text = block(ticket(as_run({"n": facts})), f"Port {port['id']}: failed")
    assert f"GUID:          {port['guid']}" in text
    assert f"Firmware:      {port['firmware']}" in text


def test_a_link_names_both_gpus(states):
    report = Report(as_run({"n": states["sound"]}))
    link = {"kind": "link", "id": f"0000:3b:00.0>{SLOT}"}
    report.hosts["n"]["parts"].append({"subject": link, "name": None, "tested": [], "status": "fail"})
    report.hosts["n"]["findings"].append(CRASHED.fail("It broke.", subject=link))
    text = block("\n".join(ticket_lines(report, "n")), f"Link {link['id']}: failed")
    assert "From:          GPU 0, 0000:3b:00.0, S/N 165" in text
    assert f"To:            GPU 1, {SLOT}, S/N {SERIAL}" in text


def test_the_label_the_sources_a_drill_and_a_waiver_are_stated(states):
    run = as_run({"n": copy.deepcopy(states["faulty"])})
    run.header["sources"] = ["20260215T093000Z"]
    run.hosts["n"].records["memtest"]["parameters"]["drill"] = True
    waiver = {"check": "memtest.errors", "reason": "Booked", "gpu": None, "part": None, "expires": "2999-01-31"}
    run.hosts["n"].plan["waivers"] = [waiver]
    text = ticket(run)
    assert text.startswith("Drill: Faults were planted on purpose")
    for words in ("Label: Simulated", "Judged again from: 20260215T093000Z", "- FAIL (waived) memtest.errors"):
        assert words in text
    assert "Waived until 2999-01-31: Booked" in text


def test_a_nodes_text_stays_text_and_one_word_of_the_command(states):
    lines = ticket_lines(Report(as_run({HOSTILE: states["faulty"]}).apply([unreachable(HOSTILE, HOSTILE)])), HOSTILE)
    assert f"Host:          {SPELLED_OUT}" in lines
    assert all(line.isprintable() for line in lines)
    words = shlex.split(next(line for line in lines if "ansible-playbook" in line))
    pattern = words[words.index("--limit") + 1]
    assert re.match(pattern.removeprefix("~"), HOSTILE)
    assert not set(pattern) & set(",: ")


def test_only_unfit_hosts_get_a_file(states):
    report = Report(as_run({"gpu-01.Example.org": states["faulty"], "fine": states["sound"]}))
    assert ticket_files(report) == {"tickets/gpu-01.Example.org.txt": "gpu-01.Example.org"}


def test_host_names_are_safe_and_distinct_as_file_names():
    names = ["..", ".", "", "a/b", "a_b", "a%2Fb", "../x", ".hidden", "-rf", "a\0b", "a\n", "é", "e\u0301", "\ud800"]
    names += ["x" * 300, "x" * 301, "node", "Node", "NODE", HOSTILE]
    names.append(file_stems(["a/b"])["a/b"])
    stems = file_stems(names)
    assert len({stem.lower() for stem in stems.values()}) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_+][A-Za-z0-9_.+-]{0,199}", stem) for stem in stems.values())
    assert (stems["node"], stems["a_b"]) == ("node", "a_b")


@pytest.mark.parametrize(("added", "stays"), [(None, False), ("tickets/reply.eml", True), ("evidence/n.tar.gz", True)])
def test_pruning_removes_tickets_but_no_evidence_and_nobodys_own_file(states, tmp_path, added, stays):
    diary = Diary(tmp_path, gpu_report_keep=1)
    first = tmp_path / diary.run({"n": states["lost"]})["run"]["id"]
    assert (first / "tickets/n.txt").exists()
    if added:
        (first / added).parent.mkdir(exist_ok=True)
        (first / added).touch()
    diary.run({"n": states["sound"]})
    assert (first.exists(), (first / "tickets/n.txt").exists()) == (stays, stays)
    assert diary.warnings == []
