"""The answer for a job that has ended, from the kernel logs of stand-in nodes."""

import time

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.units import utc_at, utc_now
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log import period
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.report import Report
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.past import bare_fault, no_past
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.run import Run
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.job import job_probe_options
from tests.support.node import Node
from tests.support.rdma import add_nic
from tests.support.reports import unreachable
from tests.support.simulated import host_events, run_events
from tests.support.simulated_job import user_job

GPU, HOUR_S = "0000:00:06.0", 3600
END = int(time.time()) - HOUR_S
START = END - 10 * HOUR_S
LINK_DOWN = "mlx5_core 0000:00:20.0 ens0np0: Link down"
OUT_OF_MEMORY = "Memory cgroup out of memory: Killed process 4242 (python3) total-vm:1kB, anon-rss:1kB"
BAD_DIMM = "EDAC MC0: 1 UE memory read error on CPU_SrcID#0_MC#0_Chan#1_DIMM#0 (channel:1 slot:0 page:0x1 offset:0x0)"


def xid(code):
    return f"NVRM: Xid (PCI:0000:00:06): {code}, pid=4242, name=python3, some words"


class Nodes:
    def __init__(self, folder):
        self.nodes = {name: Node(folder / name) for name in ("n1", "n2", "n3")}
        self.silent, self.faults, self.clock_errors_s = [], {}, {}
        for node in self.nodes.values():
            node.files["proc/uptime"] = f"{100 * HOUR_S}.00 1.00\n"
            add_nic(node, fabric="RoCE")

    def log(self, name, before_end_s, line):
        self.nodes[name].log += f"{utc_at(END - before_end_s)} {name} kernel: {line}\n"

    def diagnosis(self, state="FAILED", **more):
        job = user_job(3, period={"start": START, "end": END, "state": state}, **more)
        run = Run().apply(run_events({}))
        for name, node in self.nodes.items():
            record = run_probe(PROBES["job_log"], node.write().options | job_probe_options(job))["gpu_job_log"]
            error_s = self.clock_errors_s.get(name, 0)
            record["started_at"] = utc_at(time.time() + error_s)
            plan, _info, event = host_events(name, {"gpu_job_log": record}, user_job=job, at=utc_now(), run_id="r")
            run.apply([plan, unreachable(name) if name in self.silent else event | {"at": utc_now()}])
            run.hosts[name].past = no_past() | {"faults": self.faults.get(name, [])}
        return Report(run).document["job"]


@pytest.fixture
def nodes(tmp_path):
    return Nodes(tmp_path)


def story(diagnosis):
    return [(event["host"], event["text"].partition(":")[0], event["role"]) for event in diagnosis["events"]]


def test_the_first_fault_is_told_from_what_followed_and_from_the_applications_own(nodes):
    nodes.log("n3", 11 * HOUR_S, xid(79))
    nodes.log("n1", 5 * HOUR_S, xid(13))
    nodes.log("n3", 4 * HOUR_S, LINK_DOWN)
    nodes.log("n2", 600, xid(79))
    nodes.log("n1", 598, xid(74))
    nodes.log("n3", 2, xid(45))
    nodes.log("n1", -1800, xid(48))
    diagnosis = nodes.diagnosis()
    assert story(diagnosis) == [
        ("n1", "Xid 13", "application"),
        ("n3", "the link went down", "other"),
        ("n2", "Xid 79", "first"),
        ("n1", "Xid 74", "followed"),
        ("n3", "Xid 45", "followed"),
    ]
    assert diagnosis["answer"].startswith(
        f"Job 1234 ended as FAILED. The first fault was on n2 GPU {GPU} at {utc_at(END - 600)}, 10 min before its end: "
        "Xid 79: "
    )
    assert (diagnosis["cause"], diagnosis["suspects"][0]["gpu"]) == ("hardware", GPU)
    assert diagnosis["command"].endswith("""validate --limit n2 -e '{"gpu_validate_level": "standard"}'""")


@pytest.mark.parametrize("line", [LINK_DOWN, "infiniband mlx5_0: Port: 1 Link DOWN"])
def test_a_link_that_dropped_is_tested_against_other_nodes(nodes, line):
    nodes.log("n3", 1200, line)
    diagnosis = nodes.diagnosis()
    assert diagnosis["suspects"] == [{"host": "n3", "gpu": None, "port": "mlx5_0/1", "rank": None, "pid": None}]
    assert "--limit n3,n1,n2 " in diagnosis["command"]
    assert '"gpu_validate_internode": true' in diagnosis["command"]


@pytest.mark.parametrize(
    ("state", "lines", "cause", "first_on"),
    [
        ("COMPLETED", [("n3", 600, LINK_DOWN)], "nothing", []),
        ("OUT_OF_MEMORY", [("n3", 600, LINK_DOWN), ("n1", 1, OUT_OF_MEMORY)], "application", []),
        ("FAILED", [("n3", 1900, LINK_DOWN), ("n2", 5, xid(79))], "hardware", ["n2"]),
        ("FAILED", [("n3", 20, LINK_DOWN), ("n2", 5, xid(79))], "hardware", ["n3"]),
        ("FAILED", [("n3", 20, "bnxt_en 0000:21:00.0 ens0np0: NIC Link is Down")], "hardware", ["n3"]),
        ("FAILED", [("n3", 20, "igb 0000:05:00.1 eno2: NIC Link is Down")], "nothing", []),
        ("FAILED", [("n2", 20, xid(94)), ("n2", 19, xid(43))], "hardware", ["n2"]),
        ("TIMEOUT", [("n1", 9 * HOUR_S, "sshd[9]: segfault at 0 ip 0 sp 0 error 4")], "nothing", []),
        ("FAILED", [("n1", 5, "sshd[9]: segfault at 0 ip 0 sp 0 error 4")], "unknown", []),
        ("FAILED", [("n1", 900, xid(31))], "unknown", []),
        ("TIMEOUT", [("n1", 5, OUT_OF_MEMORY)], "unknown", []),
    ],
)
def test_what_can_have_ended_a_job(nodes, state, lines, cause, first_on):
    for line in lines:
        nodes.log(*line)
    diagnosis = nodes.diagnosis(state)
    assert (diagnosis["cause"], [suspect["host"] for suspect in diagnosis["suspects"]]) == (cause, first_on)
    assert len(diagnosis["events"]) == len(lines)


def test_the_errors_between_a_nodes_crash_and_its_boot_are_not_the_applications(nodes):
    nodes.log("n1", 10, xid(43))
    nodes.nodes["n2"].files["proc/uptime"] = f"{time.time() - END - 300:.2f} 1.00\n"
    assert story(nodes.diagnosis("NODE_FAIL")) == [("n1", "Xid 43", "followed"), ("n2", "the node booted", "first")]


def test_a_hosts_memory_error_comes_before_the_crash_that_it_causes(nodes):
    nodes.log("n1", 9, "python3[4242]: segfault at 0 ip 00007f sp 00007f error 4 in libc.so.6")
    nodes.log("n1", 9, BAD_DIMM)
    assert [event["role"] for event in nodes.diagnosis()["events"]] == ["first", "followed"]


@pytest.mark.parametrize("line", [xid(31), OUT_OF_MEMORY])
def test_the_applications_own_error_blames_no_node(nodes, line):
    nodes.log("n2", 5, line)
    diagnosis = nodes.diagnosis()
    assert (diagnosis["cause"], diagnosis["suspects"], diagnosis["command"]) == ("application", [], None)


@pytest.mark.parametrize(("state", "cause"), [("NODE_FAIL", "hardware"), ("COMPLETED", "nothing")])
def test_a_boot_soon_after_the_end_is_a_fault_only_if_the_job_lost_a_node(nodes, state, cause):
    nodes.nodes["n2"].files["proc/uptime"] = f"{time.time() - END - 300:.2f} 1.00\n"
    assert nodes.diagnosis(state)["cause"] == cause


def test_an_xid_from_before_a_reboot_is_the_first_fault(nodes):
    nodes.log("n2", 700, xid(79))
    nodes.log("n2", 100, "Linux version 6.8.0 (gcc 13) #1 SMP Mon Mar  3 09:30:00 UTC 2025")
    nodes.nodes["n2"].files["proc/uptime"] = f"{time.time() - END + 110:.2f} 1.00\n"
    assert story(nodes.diagnosis("NODE_FAIL")) == [("n2", "Xid 79", "first"), ("n2", "the node booted", "followed")]


def test_an_earlier_boot_is_read_from_the_journal(nodes, monkeypatch):
    node = nodes.nodes["n2"]
    node.files["proc/uptime"] = "600.00 1.00\n"
    lines = [f"{END - 700}.000000 n2 kernel: {xid(79)}\n".encode()]
    monkeypatch.setattr(period, "journal_lines", lambda _query: (line for line in lines))
    log, others = period.read_period(None, str(node.write().root), 11 * HOUR_S)
    assert [(event["code"], event["first_seen"]) for event in log["events"]] == [(79, utc_at(END - 700))]
    assert [line.kind for line in others] == ["boot"]


def found_by_a_hook(at):
    finding = {"check": "memory.remap_failed", "status": "fail", "message": "A remap failed.", "repair": ["service"]}
    fault = bare_fault("n2", finding | {"subject": {"kind": "gpu", "id": GPU}, "gpu": GPU}, "health", {})
    fault["first"]["at"] = utc_at(at)
    return fault | {"persistence": "transient"}


def test_what_an_epilog_found_is_an_event(nodes):
    nodes.faults["n2"] = [found_by_a_hook(END + 20)]
    assert story(nodes.diagnosis()) == [("n2", "a check found memory.remap_failed", "first")]


def test_a_program_that_fails_before_the_epilog_finds_the_fault_has_followed_it(nodes):
    nodes.faults["n2"] = [found_by_a_hook(END + 20)]
    nodes.log("n1", 3, xid(43))
    assert [role for _host, _text, role in story(nodes.diagnosis())] == ["followed", "first"]


def test_a_gpu_that_breaks_one_job_after_another_is_named_for_each(nodes):
    for before_end_s in (10 * HOUR_S + 100, 5, -100, -1800):
        nodes.log("n2", before_end_s, xid(48))
    assert [(event["at"], event["role"]) for event in nodes.diagnosis()["events"]] == [(utc_at(END - 5), "first")]


def test_the_clean_up_after_a_kill_is_no_error_of_the_application(nodes):
    nodes.log("n1", 0, xid(45))
    assert nodes.diagnosis("CANCELLED")["cause"] == "nothing"


def test_the_application_is_not_blamed_while_a_node_is_left_out(nodes):
    nodes.log("n1", 3, xid(43))
    assert nodes.diagnosis()["cause"] == "application"
    diagnosis = nodes.diagnosis(left_out="n4")
    assert (diagnosis["cause"], "it may be on n4" in diagnosis["answer"]) == ("unknown", True)


def test_a_wrong_clock_does_not_change_the_order(nodes):
    nodes.clock_errors_s["n1"] = -120
    nodes.log("n1", 500 + 120, xid(74))
    nodes.log("n2", 600, xid(79))
    diagnosis = nodes.diagnosis()
    assert story(diagnosis) == [("n2", "Xid 79", "first"), ("n1", "Xid 74", "followed")]
    assert diagnosis["not_seen"][0].startswith("The clock of n1 is at least 2 min behind")


def test_a_node_that_could_not_be_read_is_never_nothing_standing_out(nodes):
    assert nodes.diagnosis()["answer"] == "Job 1234 ended as FAILED. Nothing stands out on its nodes."
    nodes.nodes["n1"].log = ""
    assert nodes.diagnosis()["not_seen"] == ["Events may be missing from the kernel log of n1: it is empty."]
    nodes.silent = ["n3"]
    diagnosis = nodes.diagnosis("NODE_FAIL")
    assert (diagnosis["cause"], [each["host"] for each in diagnosis["suspects"]]) == ("unknown", ["n3"])
