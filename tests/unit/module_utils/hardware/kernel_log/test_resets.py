"""Which Xids a reset by the playbook `repair` ends."""

import json
import os
import time

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.node_state import make_state_folder, repair_folder
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.units import utc_at
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log.reader import LogWatch, read_log
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log.resets import LogMoment, save_reset
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.driver_errors import notice_findings
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.xids import xid_findings
from tests.support.history import Diary, found
from tests.support.node import CLEAN_LOG
from tests.support.simulated import measure

GPU, UPTIME_S, RESET_AT_S = "0000:3b:00.0", 5000, 4000
BOOT_ID = "proc/sys/kernel/random/boot_id"
FORMS = {
    "dmesg": lambda at_s, text: f"[{at_s:12.6f}] {text}",
    "kmsg": lambda at_s, text: f"4,7,{at_s}000000,-;{text}",
    "syslog": lambda at_s, text: f"{utc_at(unix_s(at_s))} n1 kernel: {text}",
    "journal": lambda at_s, text: json.dumps({"__REALTIME_TIMESTAMP": f"{unix_s(at_s) * 1e6:.0f}", "MESSAGE": text}),
}


def unix_s(since_boot_s):
    return time.time() - UPTIME_S + since_boot_s


def xid(code, at_s, form="dmesg", gpu=GPU, text="pid=7"):
    return FORMS[form](at_s, f"NVRM: Xid (PCI:{gpu[:-2]}): {code}, {text}") + "\n"


def reset(node, clock_error_s=0):
    make_state_folder(repair_folder(str(node.root)))
    save_reset(str(node.root), [GPU], LogMoment(unix_s(RESET_AT_S) + clock_error_s, RESET_AT_S, RESET_AT_S))


@pytest.fixture
def node(make_node, need):
    need(os.geteuid() == 0, "root")
    node = make_node()
    node.files[BOOT_ID] = "first"
    return node.write()


def checks_of(node, *lines):
    node.log = CLEAN_LOG + "".join(lines)
    log = read_log(node.write().options["kernel_log"], str(node.root), 86400)
    return [finding["check"] for finding in (*xid_findings(log), *notice_findings(log, False))]


@pytest.mark.parametrize("form", FORMS)
def test_only_that_gpus_earlier_xids_end(node, form):
    reset(node)
    assert checks_of(node, xid(109, 3990, form)) == ["xid.recovered"]
    assert checks_of(node, xid(109, 3990, form), xid(109, 4010, form)) == ["xid.fatal", "xid.recovered"]
    assert checks_of(node, xid(109, 3990, form, gpu="0000:4b:00.0")) == ["xid.fatal"]


@pytest.mark.parametrize(
    "line",
    [
        xid(79, 3000),
        xid(142, 3000),
        xid(154, 3000, text="GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)"),
        xid(45, 3000, text="caused by previous Xid 79"),
        "NVRM: Xid (PCI:0000:3b:00): 109, with no timestamp\n",
    ],
)
def test_an_xid_that_a_reset_does_not_cure_or_may_not_follow_still_fails(node, line):
    reset(node)
    assert checks_of(node, line) == ["xid.fatal"]


def test_the_drivers_request_for_a_reset_ends_too(node):
    line = "[ 3000.000000] NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x62:0x65:1860)\n"
    assert checks_of(node, line) == ["kernel_log.driver"]
    reset(node)
    assert checks_of(node, line) == []


def test_a_clock_that_was_set_back_excuses_no_later_xid(node):
    reset(node, clock_error_s=3600)
    assert checks_of(node, xid(109, 4010, "syslog")) == ["xid.fatal"]


@pytest.mark.parametrize("flaw", ["another boot", "a user's file", "damaged"])
def test_a_note_that_cannot_be_relied_on_excuses_nothing(node, flaw):
    reset(node)
    file = repair_folder(str(node.root)) / "resets.json"
    assert file.stat().st_mode & 0o777 == 0o644
    if flaw == "another boot":
        node.files[BOOT_ID] = "second"
    elif flaw == "a user's file":
        os.chown(file, 1000, 1000)
    else:
        file.write_text('{"boot": "first", "gpus": {"0000:3b:00.0": 7}}')
    assert checks_of(node, xid(109, 3000)) == ["xid.fatal"]


def test_an_xid_during_a_load_counts_whatever_its_time(node):
    reset(node)
    watch = LogWatch(node.options["kernel_log"], str(node.root))
    with (node.root / "kern.log").open("a") as log:
        log.write(xid(109, 3000))
    assert [finding["check"] for finding in xid_findings(watch.new_errors(), under_load=True)] == ["xid.fatal"]


def test_a_reset_and_a_reboot_clear_the_standing_fault(node, tmp_path):
    diary = Diary(tmp_path / "reports")

    def findings_now():
        return found(diary.host(measure(node, ["health"])))

    node.log += xid(109, 3000, "syslog")
    assert findings_now() == [("xid.fatal", GPU)]
    reset(node)
    assert findings_now() == [("xid.recovered", GPU)]
    node.log += xid(109, 4500, "syslog") + xid(79, 4600, "syslog")
    assert ("xid.fatal", GPU) in findings_now()
    node.files |= {BOOT_ID: "second", "proc/uptime": "100.00 1.00\n"}  # The log file keeps the earlier boot's lines.
    assert set(findings_now()) == {("xid.before_boot", GPU), ("history.repeat", GPU)}
