"""A stopped card, an oops and a hard lockup stand until the log shows their end, or the node reboots."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core import event_order
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from tests.support import rdma, simulated
from tests.support.history import Diary, finding, found
from tests.support.host import judged, make_a_server
from tests.support.logs import stamped
from tests.support.node import Node
from tests.support.simulated import measure

QUIET = stamped("eth0: Link up")


@pytest.fixture(autouse=True)
def _records_tell_their_boot(monkeypatch):
    monkeypatch.setattr(simulated, "without_order", lambda record: record)


@pytest.fixture(scope="module")
def of_the_gpus(tmp_path_factory):
    facts = measure(Node(tmp_path_factory.mktemp("gpus") / "node", 1, "direct"), ["health"])
    return facts | {"gpu_health": simulated.without_order(facts["gpu_health"])}


@pytest.fixture
def server(make_node, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    return make_a_server(make_node(1, "direct"))


@pytest.fixture
def validate(server, of_the_gpus, tmp_path):
    diary = Diary(tmp_path / "reports")

    def failures(**options):
        network = run_probe(PROBES["network"], server.write().options)["gpu_network"]
        host = diary.host(of_the_gpus | {"gpu_host": judged(server, **options), "gpu_network": network})
        return found(host, "fail")

    return failures


def dies(nic, *afterwards):
    said = ("poll_health:702:(pid 0): Fatal error 5 detected", *afterwards)
    nic.node.log = stamped(*(f"mlx5_core {nic.pci.address}: {text}" for text in said))


def test_a_stopped_card_stands_until_a_reboot_once_its_line_is_gone(server, validate, monkeypatch):
    dies(nic := rdma.add_nic(server))
    assert validate() == [("kernel_log.nic", nic.id)]
    server.log = QUIET
    assert validate() == [("history.standing", nic.id)]
    monkeypatch.setattr(event_order, "boot_id", lambda: "another")
    assert validate() == []


def test_a_restart_ends_it_however_long_ago(server, validate):
    dies(nic := rdma.add_nic(server))
    assert validate() == [("kernel_log.nic", nic.id)]
    dies(nic, "health recovery succeeded")
    server.files["proc/uptime"] = "200000.00 1.00\n"
    assert validate() == []


def test_a_card_that_also_loses_its_device_still_fails_once(server, validate):
    dies(nic := rdma.add_nic(server))
    assert validate() == [("kernel_log.nic", nic.id)]
    nic.without_device()
    assert validate() == [("kernel_log.nic", None)]


def test_an_unread_log_does_not_clear_a_card_in_switchdev_mode(server, validate, tmp_path):
    dies(nic := rdma.add_nic(server, fabric="RoCE").without_gid())
    rdma.add_virtual_function(nic)
    assert validate() == [("kernel_log.nic", nic.id)]
    assert validate(kernel_log=str(tmp_path / "none.log")) == [("history.standing", nic.id)]


def test_an_oops_whose_lines_are_gone_asks_for_a_reboot(node, tmp_path):
    diary = Diary(tmp_path / "reports")
    node.log = stamped(("Oops: 0000 [#1] SMP NOPTI", "RIP: 0010:uvm_ioctl+0x939/0x1370 [nvidia_uvm]"))
    assert found(diary.host(measure(node, ["health"]))) == [("kernel_log.oops", None)]
    node.log = QUIET
    assert "Reboot the node first" in finding(diary.host(measure(node, ["health"])), "history.standing")["action"]


IN_THE_DRIVER = "RIP: 0010:uvm_ioctl+0x939/0x1370 [nvidia_uvm]"
HARD_LOCKUP = ("Watchdog detected hard LOCKUP on cpu 3", IN_THE_DRIVER)
SOFT_LOCKUP = ("watchdog: BUG: soft lockup - CPU#3 stuck for 22s! [python:4242]", IN_THE_DRIVER)


@pytest.fixture
def failures_with_the_log(node, tmp_path):
    diary = Diary(tmp_path / "reports")

    def failures(log):
        node.log = log
        return found(diary.host(run_probe(PROBES["health"], node.write().options)), "fail")

    return failures


@pytest.mark.parametrize("later_log", [QUIET, stamped(SOFT_LOCKUP)], ids=["quiet", "a lesser lockup"])
def test_a_hard_lockup_stands_until_a_reboot_once_its_lines_are_gone(failures_with_the_log, later_log, monkeypatch):
    assert failures_with_the_log(stamped(HARD_LOCKUP)) == [("kernel_log.lockup", None)]
    assert failures_with_the_log(later_log) == [("history.standing", None)]
    monkeypatch.setattr(event_order, "boot_id", lambda: "another")
    assert failures_with_the_log(QUIET) == []


def test_a_driver_reload_ends_a_hard_lockup(failures_with_the_log):
    assert failures_with_the_log(stamped(HARD_LOCKUP)) == [("kernel_log.lockup", None)]
    assert failures_with_the_log(stamped(HARD_LOCKUP, "NVRM: loading NVIDIA UNIX Open Kernel Module")) == []


def test_soft_lockups_end_once_the_kernel_no_longer_reports_them(failures_with_the_log):
    assert failures_with_the_log(stamped(*[SOFT_LOCKUP] * 10)) == [("kernel_log.lockup", None)]
    assert failures_with_the_log(QUIET) == []
