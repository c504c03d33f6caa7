"""Lockups and oopses in the driver. One case runs the real module, and the others call the rules directly."""

import json

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log.event_counter import EventCounter
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log.reader import read_log
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log.scanner import Scanner
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log.timestamps import read_clock
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.driver_errors import notice_findings
from tests.support.logs import stamped
from tests.support.probes import checks, finding, record

STUCK, STUCK_FOR_GOOD = [("kernel_log.lockup", "warn")], [("kernel_log.lockup", "fail")]
CRASHED, WENT_ON = [("kernel_log.oops", "fail")], [("kernel_log.oops", "warn")]
SOFT = "watchdog: BUG: soft lockup - CPU#3 stuck for 26s! [python:4711]"
HUNG = "INFO: task nvidia-smi:4711 blocked for more than 122 seconds."
RCU = "rcu: INFO: rcu_preempt detected stalls on CPUs/tasks:"
OOPS = "Oops: 0000 [#1] PREEMPT SMP NOPTI"
OURS, THE_KERNELS = "uvm_spin_loop+0x2a/0xf0 [nvidia_uvm]", "clear_page_erms+0x7/0x10"
REBOOT, RELOAD = "kernel: Linux version 6.8.0", "NVRM: loading NVIDIA UNIX Open Kernel Module"


def report(heading, rip=THE_KERNELS, frame=THE_KERNELS):
    modules = "Modules linked in: nvidia_uvm(OE) nvidia(OE) mlx5_core [last unloaded: nvidia_peermem]"
    return (heading, modules, f"RIP: 0010:{rip}", "Call Trace:", " <TASK>", f" {frame}", " </TASK>")


@pytest.fixture
def found(tmp_path):
    def judged(*lines, uptime_s=5000):
        (tmp_path / "proc").mkdir(exist_ok=True)
        (tmp_path / "proc/uptime").write_text(f"{uptime_s}.00 1.00\n")
        (tmp_path / "kern.log").write_text(stamped(*lines))
        log = read_log(str(tmp_path / "kern.log"), str(tmp_path), 86400)
        return [(each["check"], each["status"]) for each in notice_findings(log, during_load=False)]

    return judged


def test_soft_lockups_in_the_driver_ask_for_a_reboot_without_an_xid(node):
    node.log += stamped(*[report(SOFT, OURS, OURS)] * 3)
    health = record("health", node)
    assert checks(health) == STUCK
    stuck = finding(health, "kernel_log.lockup")
    assert (stuck["subject"]["kind"], stuck["measured"]) == ("node", 3)
    assert OURS in stuck["message"]
    assert stuck["action"].startswith("Reboot")


@pytest.mark.parametrize(
    ("heading", "expected"),
    [
        (SOFT, STUCK),
        ("NMI watchdog: BUG: soft lockup - CPU#2 stuck for 22s! [a:1]", STUCK),
        (HUNG, STUCK),
        (RCU, STUCK),
        ("INFO: rcu_sched self-detected stall on CPU", STUCK),
        ("rcu: INFO: rcu_preempt detected expedited stalls on CPUs/tasks: { 3-.... } 21 jiffies", []),
        ("watchdog: Watchdog detected hard LOCKUP on cpu 7", STUCK_FOR_GOOD),
        (OOPS, CRASHED),
        ("Oops: Oops: 0002 [#2] SMP", CRASHED),
        ("general protection fault, probably for non-canonical address 0xdead000000000122: 0000 [#1] SMP", CRASHED),
        ("general protection fault: 0000 [#1] SMP PTI", CRASHED),
        ("invalid opcode: 0000 [#1] SMP NOPTI", CRASHED),
        ("Internal error: Oops - BUG: 00000000f2000800 [#1] SMP", CRASHED),
        ("BUG: Bad page state in process python  pfn:1a2b3c", WENT_ON),
        ("BUG: scheduling while atomic: python/4711/0x00000002", WENT_ON),
        ("WARNING: CPU: 3 PID: 4711 at include/linux/rwsem.h:80 follow_pte+0x1de/0x200", []),
        ("UBSAN: array-index-out-of-bounds in nvidia-uvm/uvm_pmm_gpu.c:2364:28", []),
        ("python invoked oom-killer: gfp_mask=0x140cca, order=0, oom_score_adj=0", []),
        ("traps: python[4711] general protection fault ip:7f01 sp:7ffd error:0 in libcuda.so.1[7f00+1000]", []),
        (f"sudo: ops : COMMAND=/usr/bin/grep '{SOFT}' kern.log", []),
    ],
)
def test_each_kind_of_report_counts_only_if_it_blames_the_driver(found, heading, expected):
    assert found(report(heading, rip=OURS)) == expected
    assert found(report(heading, frame=OURS)) == expected
    assert found(report(heading, frame=f"? {OURS}")) == []


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("pc : _nv012345rm+0x38/0x90 [nvidia]", STUCK),
        (" nv_dma_unmap+0x38/0x90 [nvidia_peermem] (P)", STUCK),
        (" os_acquire_rwlock_write.part.0+0x3c/0x70 [nvidia 5f2a90c1d7]", STUCK),
        (" [<ffffffffc06741b4>] rm_ioctl+0x164/0x220 [nvidia]", STUCK),
        (" [<ffffffffc06741b4>] ? rm_ioctl+0x164/0x220 [nvidia]", []),
        (" nv_cspmu_event_filter+0x10/0x40 [nvidia_cspmu]", []),
        (" nvme_poll+0x10/0x40 [nvme]", []),
        ("Workqueue: events nv_work [nvidia]", []),
    ],
)
def test_frames_of_other_kernels_and_modules(found, line, expected):
    assert found((SOFT, "Call trace:", line)) == expected


@pytest.mark.parametrize(
    "later",
    [
        report("WARNING: CPU: 3 PID: 4711 at nv.c:1", OURS, OURS),
        report("NMI backtrace for cpu 5", OURS, OURS),
        ("python: page allocation failure: order:4", "Call Trace:", f" {OURS}"),
    ],
)
def test_a_later_trace_is_not_taken_for_that_of_another_drivers_lockup(found, later):
    assert found(report(SOFT), later) == []


def test_every_stalled_cpu_of_an_rcu_stall_counts(found):
    assert found((RCU, *report("NMI backtrace for cpu 4"), *report("NMI backtrace for cpu 5", OURS))) == STUCK


def test_a_cpu_that_stays_stuck_fails_and_tasks_that_wait_only_warn(found):
    assert found(*[report(SOFT, OURS)] * 9) == STUCK
    assert found(*[report(SOFT, OURS)] * 9, report(RCU, OURS)) == STUCK_FOR_GOOD
    assert found(*[report(HUNG, frame=OURS)] * 10) == STUCK


def test_a_reload_ends_a_lockup_and_only_a_reboot_ends_an_oops(found):
    assert found(report(SOFT, OURS), RELOAD) == found(report(SOFT, OURS), REBOOT) == []
    assert found(report(OOPS, OURS), RELOAD) == CRASHED
    assert found(report(OOPS, OURS), REBOOT) == WENT_ON


@pytest.mark.parametrize(
    "form",
    [
        lambda line: f"0,7,1000000000,-;{line}",
        lambda line: f"Jan  1 00:00:00 n1 kernel: {line.strip()}",
        lambda line: json.dumps({"MESSAGE": line.strip(), "PRIORITY": "0"}),
        lambda line: f"__CURSOR=s=1\nMESSAGE={line.strip()}\n",
    ],
)
def test_a_report_is_read_in_every_form_and_across_chunks(tmp_path, form):
    tally = EventCounter(read_clock(str(tmp_path)), None)
    lines = (*report(SOFT, frame=OURS), *report(HUNG, frame=f"? {OURS}"))
    Scanner(tally).scan(f"{form(line)}\n".encode() for line in lines)
    assert [(each["kind"], each["count"]) for each in tally.notices()] == [("soft_lockup", 1)]


def test_an_oops_and_a_hard_lockup_outlast_the_lookback_but_not_the_boot(found):
    oops, hard = report(OOPS, OURS), report("Watchdog detected hard LOCKUP on cpu 3", OURS)
    assert found(oops, RELOAD, uptime_s=200_000) == CRASHED
    assert found(hard, uptime_s=200_000) == STUCK_FOR_GOOD
    assert found(hard, RELOAD, uptime_s=200_000) == found(oops, REBOOT, uptime_s=200_000) == []
    assert found(report(SOFT, OURS), uptime_s=200_000) == []


def test_an_oops_is_not_given_to_the_gpu_that_was_last_named(tmp_path):
    (tmp_path / "kern.log").write_text(stamped("NVRM: The NVIDIA GPU 0000:3b:00.0", report(OOPS, OURS)))
    (notice,) = read_log(str(tmp_path / "kern.log"), str(tmp_path), 86400)["notices"]
    assert (notice["kind"], notice["pci_address"]) == ("oops", None)
