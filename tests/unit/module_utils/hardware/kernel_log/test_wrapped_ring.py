"""A ring buffer that has wrapped, with stand-ins for the ring and for journalctl."""

import os
import time

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log import reader, sources
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from tests.support.probes import checks, finding, record

BOOT, DAY = "1f" * 16, 86400
XID = "NVRM: Xid (PCI:0000:00:06): {}, details"
WHOLE = [(0, "Linux version 6.8.0"), (1000, XID.format(48)), (4000, XID.format(63)), (4500, "noise")]


@pytest.fixture
def machine(node, tmp_path, monkeypatch):
    def set_up(ring, journal_lines=None, uptime_s=5000, then=""):
        node.files |= {"proc/sys/kernel/random/boot_id": BOOT, "proc/uptime": f"{uptime_s}.00 1.00"}
        node.write()
        records = "".join(f"4,{900 + at_s},{at_s}000000,-;{text}\n" for at_s, text in ring)
        monkeypatch.setattr(reader, "read_ring", records.encode)
        real = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: real() + uptime_s)
        lines = "".join(f"[{at_s:12.6f}] n1 kernel: {text}\n" for at_s, text in journal_lines or ())
        script = f'#!/bin/sh\necho "$@" >> {tmp_path}/asked\ncat <<"END"\n{lines}END\n{then}\n'
        (tmp_path / "journalctl").write_text(script if journal_lines else "#!/bin/sh\nexit 1\n")
        (tmp_path / "journalctl").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    return set_up


def read(node, lookback_s=DAY):
    log = reader.read_log(None, str(node.root), lookback_s)
    return [(event["code"], event["count"]) for event in log["events"]], bool(log["gap"])


def health(node):
    return run_probe(PROBES["health"], node.options | {"kernel_log": None})["gpu_health"]


def test_the_journal_gives_the_xids_that_a_wrapped_ring_lost(machine, node, tmp_path):
    machine(WHOLE[2:], WHOLE)
    assert checks(health(node)) == [("xid.fatal", "fail"), ("xid.warning", "warn")]
    assert read(node) == ([(48, 1), (63, 1)], False)
    assert f"--root={node.root} _TRANSPORT=kernel _BOOT_ID={BOOT}" in (tmp_path / "asked").read_text()


def test_the_module_reads_the_journal_too(machine, node, tmp_path):
    machine(WHOLE[2:], WHOLE)
    # No test may write to the real ring buffer, so the module's process is given a stand-in for it at its start.
    (tmp_path / "sitecustomize.py").write_text(
        f"import time, {reader.__name__} as reader\n"
        f"reader.read_ring, real = lambda: {reader.read_ring()!r}, time.monotonic\n"
        "time.monotonic = lambda: real() + 5000\n"
    )
    found = record("health", node, kernel_log=None, environment={"PYTHONPATH": str(tmp_path)})
    assert checks(found) == [("xid.fatal", "fail"), ("xid.warning", "warn")]


def test_a_wrapped_ring_without_a_journal_says_the_gap(machine, node):
    machine(WHOLE[3:])
    found = finding(health(node), "kernel_log.unreadable")
    assert (found["status"], "wrapped" in found["message"], "journal" in found["action"]) == ("warn", True, True)


@pytest.mark.parametrize("lines", [WHOLE[1:], WHOLE[:2]], ids=["starts late", "ends early"])
def test_a_journal_that_fills_a_part_leaves_a_gap(machine, node, lines):
    machine(WHOLE[2:], lines)
    assert read(node) == ([(48, 1), (63, 1)], True)


def test_a_journal_that_hangs_leaves_a_gap(machine, node, monkeypatch):
    machine(WHOLE[2:], WHOLE[:2], then="exec sleep 60")
    monkeypatch.setattr(sources, "_DEADLINE_S", 0.5)
    assert read(node)[1]


def test_no_journalctl_at_all_leaves_a_gap(machine, node, monkeypatch):
    machine(WHOLE[2:])
    monkeypatch.setenv("PATH", str(node.root))
    assert read(node) == ([(63, 1)], True)


def test_a_long_uptime_asks_only_for_the_lookback(machine, node, tmp_path):
    machine(WHOLE[2:], WHOLE[1:])
    assert read(node, lookback_s=2000) == ([(63, 1)], False)
    assert "--since=@" in (tmp_path / "asked").read_text()


@pytest.mark.parametrize(
    ("ring", "lookback_s"),
    [(WHOLE, DAY), (WHOLE[2:], 600), ([(9, "pci 0000:00:01.0: BAR 0"), (40, "NVRM: loading NVIDIA UNIX")], DAY)],
    ids=["whole", "covers the lookback", "wrapped before the driver loaded"],
)
def test_a_ring_that_lost_no_xid_needs_no_journal(machine, node, tmp_path, ring, lookback_s):
    machine(ring, WHOLE)
    assert (read(node, lookback_s)[1], (tmp_path / "asked").exists()) == (False, False)
