"""From mlx5's and EFA's lines to findings. One case runs the node command, and the others call the rules directly."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.threshold import Limits
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log.reader import LogWatch, read_log
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.host_errors import logged_host_errors
from tests.support.command import verdict
from tests.support.logs import stamped
from tests.support.node import Node, Port
from tests.support.probes import checks, finding
from tests.support.rdma import Nic, add_nic, add_nvswitch_management, make_planes

CARD, SECOND_FUNCTION, OTHER_CARD, EFA_CARD = "0000:21:00.0", "0000:21:00.1", "0000:22:00.0", "0000:23:00.0"
BONDED, VIRTUAL, GONE = "0000:22:00.1", "0000:22:01.2", "0000:30:00.0"
FAILS, WARNS = [("kernel_log.nic", "fail", "mlx5_0/1")], [("kernel_log.nic", "warn", "mlx5_0/1")]
REBOOT = "kernel: Linux version 6.8.0"


def mlx5(text, card=CARD):
    return f"mlx5_core {card}: {text}"


def health(text, card=CARD):
    return mlx5(f"print_health_info:431:(pid 0): {text}", card)


def efa(text):
    return f"efa {EFA_CARD} rdmap3s0: {text}"


NO_HEARTBEAT = mlx5("poll_health:801:(pid 0): device's health compromised - reached miss count")
DEAD = (NO_HEARTBEAT, health("synd 0x7: irisc not responding"), health("ext_synd 0x4001"))
FATAL = mlx5("poll_health:702:(pid 0): Fatal error 5 detected")
TIMEOUT = mlx5("wait_func:1186:(pid 7): 2RST_QP(0x50a) timeout. Will cause a leak of a command resource")
STARTS = mlx5("firmware version: 28.41.1000")
BAD_CABLE = mlx5(
    "port_module:255:(pid 0): Port module event[error]: module 0, Cable error, Bad or shorted cable/module"
)
HARMLESS = (
    STARTS,
    mlx5(
        "mlx5_cmd_out_err:838:(pid 9): ACCESS_REG(0x805) op_mod(0x1) failed, status bad operation(0x2), syndrome (0x3)"
    ),
    mlx5("mlx5_pcie_event:301:(pid 9): Detected insufficient power on the PCIe slot (27W)."),
    mlx5("Port module event: module 0, Cable unplugged"),
    mlx5("126.016 Gb/s available PCIe bandwidth, limited by 8.0 GT/s PCIe x16 link at 0000:20:00.0"),
    mlx5("wait_fw_init:201:(pid 9): Waiting for FW initialization, timeout abort in 100s"),
    mlx5("wait_func_handle_exec_timeout:1151:(pid 9): cmd[0]: ACCESS_REG(0x805) recovered after timeout"),
    mlx5("mlx5_init_one:1532:(pid 9): mlx5_crdump_enable failed with error code -22"),
    mlx5("cq_err_event_notifier:538:(pid 0): CQ error on CQN 0x4a8, syndrome 0x1"),
    mlx5("mlx5_sync_reset_request_event:3:(pid 9): PCI Sync FW Update Reset Ack. Device reset is expected."),
    mlx5("Shutdown was called"),
    health("Health issue observed, firmware internal error, severity(6) INFO:"),
    health("synd 0x1: firmware internal error"),
    f"mlx5_core {CARD} ens0np0: Link down",
    "infiniband mlx5_0: mlx5_poll_one:530:(pid 0): syndrome 0x5, vendor syndrome 0xf9",
    efa("Failed to process command REG_MR (opcode 7) comp_status 7 err -12"),
    f"ice {OTHER_CARD}: Fatal error 1 detected",
    f"sudo: ops : COMMAND=/usr/bin/grep '{FATAL}' /var/log/kern.log",
)


def with_cards(root):
    node = Node(root)
    for address in (CARD, SECOND_FUNCTION, OTHER_CARD):
        Nic(node, None, address=address)
    return node


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    node = with_cards(tmp_path_factory.mktemp("cards"))
    Nic(node, None, "EFA", address=EFA_CARD)
    Port(node, None, BONDED, "0x020000")
    virtual = Port(node, None, VIRTUAL, "0x020000")
    node.write()
    (virtual.path / "physfn").symlink_to(f"../{OTHER_CARD}")
    return node.root


def judged(log, **thresholds):
    findings = logged_host_errors(log, 86400, Limits(thresholds))
    return [(each["check"], each["status"], each["subject"]["id"]) for each in findings]


def found(root, *lines, **thresholds):
    (root / "other.log").write_text(stamped(*lines))
    return judged(read_log(str(root / "other.log"), str(root), 86400), **thresholds)


def test_a_card_with_dead_firmware_fails_on_its_active_port_until_it_starts_again(tmp_path):
    node = with_cards(tmp_path / "node")
    node.log += stamped(HARMLESS, DEAD)
    failed = verdict(node)
    assert checks(failed) == [("kernel_log.nic", "fail")]
    named = finding(failed, "kernel_log.nic")
    assert named["subject"] == {"kind": "port", "id": "mlx5_0/1"}
    assert CARD in named["message"]
    assert named["action"].startswith("Reboot")
    node.log += f"[ 3000.000000] {STARTS}\n"
    assert checks(verdict(node)) == [("kernel_log.nic", "warn")]


def test_what_healthy_machines_print_passes(root):
    assert found(root, HARMLESS) == []


@pytest.mark.parametrize(
    "lines",
    [
        (mlx5("device's health compromised"), mlx5("synd 0x1: firmware internal error")),
        (NO_HEARTBEAT, health("Health issue observed, irisc not responding, severity(3) ERROR:")),
        (NO_HEARTBEAT, TIMEOUT),
        FATAL,
        mlx5("poll_health:702:(pid 0): Fatal error 1 detected"),
        health("PCI slot is unavailable"),
        health("synd 0xff: unrecognized error"),
        health("synd 0x8: unrecoverable hardware error"),
        health("Health issue observed, firmware CRC error, severity(2) CRITICAL:"),
        mlx5("mlx5_health_try_recover:338:(pid 9): health recovery flow aborted, PCI reads still not working"),
        mlx5("mlx5_fw_fatal_reporter_err_work:654:(pid 9): Driver is in error state. Unloading"),
        mlx5("mlx5_sync_pci_reset:480:(pid 9): Firmware is not responsive (0xffff) after 2000 ms"),
        mlx5("mlx5_pci_err_detected Device state = 1 health sensors: 1 pci_status: 1. Enter, pci channel state = 2"),
        mlx5("firmware version: 65535.65535.65535"),
    ],
)
def test_a_card_that_has_stopped_fails(root, lines):
    assert found(root, lines) == FAILS


@pytest.mark.parametrize(
    "line",
    [
        NO_HEARTBEAT,
        TIMEOUT,
        health("Health issue observed, firmware internal error, severity(3) ERROR:"),
        health("synd 0x10: High temprature"),
        mlx5("temp_warn:171:(pid 0): High temperature on sensors with bit set 0 1"),
        mlx5("port_module:255:(pid 0): Port module event[error]: module 0, Cable error, High Temperature"),
        mlx5("wait_func:1189:(pid 7): CREATE_MKEY(0x200) canceled on out of queue timeout."),
        mlx5("mlx5_function_enable:1164:(pid 9): Firmware over 120000 MS in pre-initializing state, aborting"),
        mlx5("probe_one:1952:(pid 9): mlx5_init_one failed with error code -110"),
        mlx5("probe with driver mlx5_core failed with error -110"),
        f"mlx5_core: probe of {CARD} failed with error -110",
        f"mlx5_core {CARD} ens0np0: TX timeout detected",
    ],
)
def test_a_card_that_may_still_work_warns(root, line):
    assert found(root, line) == WARNS


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("Admin queue is closed", "fail"),
        ("The device didn't send any completion for admin cmd CREATE_QP(1) status 0 (ctx 0x1)", "fail"),
        ("The device sent a completion but the driver didn't receive any MSI-X interrupt for admin cmd", "fail"),
        ("Reading register timed out. expected: req id[4] offset[0x8] actual: req id[3] offset[0x0]", "warn"),
    ],
)
def test_efa(root, text, status):
    assert found(root, efa(text)) == [("kernel_log.nic", status, "rdmap3s0/1")]
    assert found(root, efa(text), efa("IB device registered")) == [("kernel_log.nic", "warn", "rdmap3s0/1")]


def test_only_the_cards_own_restart_ends_its_failure(root):
    assert found(root, FATAL, mlx5("health recovery succeeded")) == WARNS
    assert found(root, FATAL, STARTS, mlx5("health recovery failed")) == FAILS
    assert found(root, FATAL, mlx5("firmware version: 28.41.1000", OTHER_CARD)) == FAILS
    assert found(root, FATAL, mlx5("Live patch updated firmware version: 28.42.1000")) == FAILS
    assert found(root, FATAL, mlx5("Port module event: module 0, Cable plugged")) == FAILS
    assert found(root, FATAL, "NVRM: loading NVIDIA UNIX Open Kernel Module") == FAILS


def test_a_reboot_ends_a_fault_of_the_firmware_and_leaves_a_warning_of_the_hardware(root):
    assert found(root, DEAD, REBOOT) == []
    assert found(root, health("synd 0x8: unrecoverable hardware error"), REBOOT) == WARNS


def test_a_bad_cable_warns_until_one_is_plugged_in(root):
    assert found(root, BAD_CABLE) == [("kernel_log.cable", "warn", "mlx5_0/1")]
    assert found(root, BAD_CABLE, mlx5("Port module event: module 0, Cable plugged")) == []


def test_each_card_is_blamed_once_and_on_its_port(root):
    def on(*cards, **thresholds):
        return found(root, tuple(FATAL.replace(CARD, card) for card in cards), **thresholds)

    other = [("kernel_log.nic", "fail", "mlx5_2/1")]
    assert on(SECOND_FUNCTION, CARD) == FAILS
    assert on(CARD, OTHER_CARD) == FAILS + other
    assert on(BONDED) == other
    assert on(CARD, OTHER_CARD, ignore_ports=["mlx5_0"]) == other
    assert on(VIRTUAL) == []
    assert on(GONE) == [("kernel_log.nic", "warn", None)]


def test_a_card_that_dies_under_our_load_fails_though_it_recovers(root):
    path = root / "watched.log"
    path.write_text("")
    watch = LogWatch(str(path), str(root))
    path.write_text(stamped(FATAL, STARTS))
    assert judged(watch.new_errors()) == FAILS


@pytest.fixture
def long_up(tmp_path):
    node = with_cards(tmp_path)
    node.files["proc/uptime"] = "200000.00 1.00\n"
    return node.write().root


def test_a_card_stays_stopped_however_old_the_line_is(long_up):
    assert found(long_up, FATAL) == found(long_up, DEAD) == FAILS
    assert found(long_up, FATAL, STARTS) == found(long_up, FATAL, REBOOT) == []


def test_old_lines_that_never_stopped_the_card_do_not_count(long_up):
    assert found(long_up, NO_HEARTBEAT) == found(long_up, TIMEOUT, BAD_CABLE) == []
    assert found(long_up, NO_HEARTBEAT, *[mlx5("Link up")] * 60, TIMEOUT) == []


def test_a_card_with_planes_is_judged_until_all_are_ignored_and_a_cable_only_on_its_own(tmp_path):
    node = Node(tmp_path)
    make_planes(Nic(node, None, "RoCE", address=CARD))
    root, on_plane_6 = node.write().root, BAD_CABLE.replace(CARD, SECOND_FUNCTION)
    assert found(root, FATAL, ignore_ports=["mlx5_0/3"]) == [("kernel_log.nic", "fail", "mlx5_0/6")]
    assert found(root, FATAL, ignore_ports=["mlx5_0"]) == found(root, BAD_CABLE, ignore_ports=["mlx5_0/3"]) == []
    assert found(root, on_plane_6) == [("kernel_log.cable", "warn", "mlx5_0/6")]


def plain_card(node):
    nic = add_nic(node, fabric="RoCE", gbit=25, board="PLAIN")
    nic.pci.link("max", 3, 8)
    return nic


@pytest.mark.parametrize(
    ("make", "thresholds", "status"),
    [
        (lambda node: plain_card(node).down("3: Disabled"), {}, "warn"),
        (lambda node: plain_card(node).without_device(), {}, "warn"),
        (plain_card, {}, "warn"),
        (plain_card, {"expected_port_rate_gbit": 25}, "fail"),
        (lambda node: add_nvswitch_management(node, as_root=True)[0], {}, "warn"),
        (lambda node: add_nic(node, fabric="RoCE").down(), {}, "fail"),
        (lambda node: add_nic(node).without_device(), {}, "fail"),
        (lambda node: add_nic(node).lent(), {}, "fail"),
    ],
    ids=["unused", "plain, no device", "plain", "stated", "management", "down", "no device", "lent"],
)
def test_only_a_card_for_jobs_fails_whatever_is_left_of_its_port(tmp_path, make, thresholds, status):
    node = Node(tmp_path, 1, "direct")
    line = FATAL.replace(CARD, make(node).pci.address)
    assert [each[1] for each in found(node.write().root, line, **thresholds)] == [status]
