from __future__ import annotations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log.xid_lines import (
    Xid,
    parse_xid_lines,
    short_line,
)

GPU = "0000:3b:00.0"
CHANGED = "NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from"


@pytest.mark.parametrize(
    ("line", "xid"),
    [
        ("NVRM: Xid (PCI:0000:3b:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.", Xid(79, GPU)),
        ("NVRM: Xid (0000:3b:00): 48, a double bit error", Xid(48, GPU)),
        ("NVRM: Xid (PCI:0000:3B:00.0): 62, 0a1b(2c3d) 00000000", Xid(62, GPU)),
        ("NVRM: Xid (PCI:00000000:3b:00): 64", Xid(64, GPU)),
        ("NVRM: Xid (PCI:10000:01:00): 64, x", Xid(64, "10000:01:00.0")),
        ("NVRM: Xid (PCI:0000:3b:00 GPU-I:03 GPU-CI:01): 94, pid=12, Contained: SM (0x1)", Xid(94, GPU)),
        ("NVRM:  Xid  (PCI:0000:3b:00) :  95 Uncontained", Xid(95, GPU)),
        ("Xid (PCI:0000:3b:00): 119, Timeout", Xid(119, GPU)),
        ("NVRM: Xid (0004:00): 8, Channel 00000002", Xid(8, None)),
        ("NVRM: Xid: 8, Channel 00000002", Xid(8, None)),
        ("NVRM: Xid 79, GPU has fallen off the bus.", Xid(79, None)),
        ("NVRM: Xid (PCI:0000:3b:00): 45, pid=7, Ch 4 caused by previous Xid 149", Xid(45, GPU, caused_by=149)),
        ("nvidia-nvswitch0: SXid (PCI:0000:c1:00.0): 20034, Fatal, Link 7", Xid(20034, "0000:c1:00.0", True)),
        ("nvidia-nvswitch2: SXid (PCI:0000:c1:00.0): 12028, Non-fatal, Link 4", Xid(12028, "0000:c1:00.0", False)),
        ("NVRM: Xid (PCI:0000:3b:00): 31, pid=7, name=fatal, Ch 00000008", Xid(31, GPU)),
        ("NVRM: Xid (PCI:0000:3b:00): ", Xid(None, GPU)),
        ("NVRM: Xid (PCI:00", Xid(None, None)),
        ("NVRM: Xid (PCI:0000:3b:00): 130000, x", Xid(None, GPU)),
        ("NVRM: Xid (PCI:0018:01:00): 145, RLW_RXPIPE Nonfatal XC0 i0 Link 02", Xid(145, "0018:01:00.0", False)),
        ("NVRM: Xid (PCI:0000:3b:00): 144, pid=3, name=fatal, SAW_MVB Non-fatal XC0", Xid(144, GPU, False)),
        ("NVRM: Xid (PCI:0000:3b:00): 149, NETIR_INT  Fatal   XC1 i0 Link -1", Xid(149, GPU, True)),
        ("NVRM: Xid (PCI:0000:3b:00): 150, pid=3, name=a nonfatal, MSE Fatal XC0", Xid(150, GPU, True)),
        ("NVRM: Xid (PCI:0000:3b:00): 145, pid=3, name=log-fatal.py, RLW_REMAP Nonfatal XC1", Xid(145, GPU, False)),
        ("NVRM: Xid (PCI:0000:3b:00): 146, TLW_", Xid(146, GPU, None)),
        (f"{CHANGED} 0x0 (None) to 0x2 (OS Reboot)", Xid(154, GPU, None, "OS Reboot")),
        (f"{CHANGED} 0x3 (Drain P2P) to 0x0 (None)", Xid(154, GPU, None, "None")),
        (f"{CHANGED} 0x0 (None) to", Xid(154, GPU, None, None)),
        ("NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.", Xid(79, GPU)),
        ("NVRM: GPU at 0000:3b:00.0 has fallen off the bus.", Xid(79, GPU)),
        ("NVRM: GPU at PCI:0000:3b:00 has fallen off the bus.", Xid(79, GPU)),
        ("GPU 00000000:3B:00.0: GPU has fallen off the bus.", Xid(79, GPU)),
        ("NVRM: GPU has fallen off the bus.", Xid(79, None)),
    ],
)
def test_wordings(line: str, xid: Xid) -> None:
    assert [report.xid for report in parse_xid_lines(f"[  12.500000] {line}")] == [xid]


@pytest.mark.parametrize(
    "line",
    [
        "r8169 0000:05:00.0 eth0: RTL8168h/8111h, XID 541, IRQ 79",
        "nvidia-nvswitch0: SXid (PCI:0000:c1:00.0): 20034, Severity 1 Engine instance 7 Sub-engine instance 00",
        "sudo: ops : COMMAND=/usr/bin/grep 'SXid (PCI:0000:c1:00.0): 20034, Fatal' /var/log/kern.log",
        "NVRM: GPU at PCI:0000:3b:00: GPU-11111111-2222-3333-4444-555555555555",
        "postgres[9]: oldest Xid 79 is far in the past",
        "sudo: ops : TTY=pts/0 ; COMMAND=/usr/bin/grep 'NVRM: Xid (PCI:0000:3b:00): 79' /var/log/kern.log",
        "python3[8]: ansible-command Invoked with _raw_params=grep 'NVRM:.*fallen off the bus' kern.log",
        "monitor[8]: no GPU has fallen off the bus",
    ],
)
def test_lookalikes_are_not_xids(line: str) -> None:
    assert parse_xid_lines(line) == []


def test_lines_that_ran_together_keep_every_xid() -> None:
    line = "NVRM: Xid (PCI:0000:3b:00): 13, x[ 2.000000] NVRM: Xid (PCI:0000:5e:00): 48, y"
    assert [report.xid for report in parse_xid_lines(line)] == [Xid(13, GPU), Xid(48, "0000:5e:00.0")]


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(max_size=300))
def test_a_message_is_one_short_printable_line(text: str) -> None:
    message = short_line(text * 3)
    assert message.isprintable()
    assert len(message) <= 240
