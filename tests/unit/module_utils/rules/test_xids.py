from __future__ import annotations

from pathlib import Path
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.log_events import KernelLog, XidEvent
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.threshold import limits_for
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log.reader import read_log
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.xids import (
    lost_gpus,
    unreadable_log,
    xid_findings,
)

Json = dict[str, Any]

GPU, OTHER_GPU = "0000:3b:00.0", "0000:5e:00.0"
UNFIT = (46, 48, 54, 62, 64, 74, 79, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158, 171, 172, 175)
FAILS, WARNS, WARNS_OF_THE_PAST = ("xid.fatal", "fail"), ("xid.warning", "warn"), ("xid.before_boot", "warn")
DEFAULTS, STRICT = limits_for({}, {}, None), limits_for({"require_kernel_log": True}, {}, None)


def event(code: int | None, **fields: Any) -> Json:
    plain = {"pci_address": GPU, "count": 1, "message": "", "before_boot": False, "before_reload": False}
    return dict.fromkeys(XidEvent.__annotations__) | {"code": code} | plain | fields


def log_of(*events: Json) -> Json:
    return dict.fromkeys(KernelLog.__annotations__) | {"source": "ring buffer", "events": list(events)}


def verdicts(*events: Json, under_load: bool = False) -> list[tuple[str, str]]:
    return [(finding["check"], finding["status"]) for finding in xid_findings(log_of(*events), under_load=under_load)]


@pytest.mark.parametrize("code", UNFIT)
def test_an_unfit_gpu_fails_until_the_node_reboots(code: int) -> None:
    assert verdicts(event(code)) == [FAILS]
    assert verdicts(event(code, before_boot=True)) == [WARNS_OF_THE_PAST]


@pytest.mark.parametrize("code", [13, 31, 43, 45])
def test_an_applications_own_counts_only_under_our_load(code: int) -> None:
    assert verdicts(event(code)) == []
    assert verdicts(event(code), under_load=True) == [WARNS]


@pytest.mark.parametrize("code", [63, 92, 94, 157, 160, 161, 8, 999, None])
def test_the_rest_warn(code: int | None) -> None:
    assert verdicts(event(code)) == [WARNS]
    assert verdicts(event(code, before_boot=True)) == [WARNS]


@pytest.mark.parametrize(("cause", "expected"), [(79, [FAILS]), (149, [WARNS]), (31, [])])
def test_a_clean_up_speaks_for_a_cause_that_has_left_the_log(cause: int, expected: list[tuple[str, str]]) -> None:
    clean_up = event(45, caused_by=cause, count=900)
    assert verdicts(clean_up) == verdicts(event(cause), clean_up) == expected
    assert lost_gpus(log_of(clean_up)) == ({GPU} if cause == 79 else set())


def test_a_fatal_sxid_from_before_the_boot_only_warns() -> None:
    (found,) = xid_findings(log_of() | {"switch_events": [event(20034, fatal=True, before_boot=True)]})
    assert (found["check"], found["status"], found["gpu"]) == (*WARNS_OF_THE_PAST, None)


@pytest.mark.parametrize("code", range(144, 151))
def test_nvlink_errors_carry_their_own_severity(code: int) -> None:
    assert [verdicts(event(code, fatal=fatal)) for fatal in (True, False, None)] == [[FAILS], [WARNS], [WARNS]]


@pytest.mark.parametrize(
    ("asked", "action"),
    [
        ("GPU Reset Required", "Reset"),
        ("Node Reboot Required", "Reboot"),
        ("OS Reboot", "Reboot"),
        ("Drain P2P", "Let its jobs end"),
        ("Drain and Reset", "Let its jobs end"),
        ("Recover IMEX Domain", "End the jobs"),
        ("Something New", "Reset"),
    ],
)
def test_a_recovery_action_fails(asked: str, action: str) -> None:
    (finding,) = xid_findings(log_of(event(154, recovery_action=asked)))
    assert finding["status"] == "fail"
    assert asked in finding["message"]
    assert finding["action"].startswith(action)


def test_only_a_later_all_clear_for_that_gpu_softens_a_recovery_action() -> None:
    reset, clear = event(154, recovery_action="GPU Reset Required"), event(154, recovery_action="None")
    assert verdicts(clear, under_load=True) == []
    assert verdicts(event(154)) == [WARNS]
    assert verdicts(reset, clear) == [WARNS]
    assert verdicts(clear, reset) == [FAILS]
    assert verdicts(reset, clear | {"pci_address": OTHER_GPU}) == [FAILS]
    assert verdicts(reset, clear | {"before_boot": True}) == [FAILS]
    assert verdicts(event(95), reset, clear) == [FAILS, WARNS]


def test_a_finding_names_the_gpu_the_code_and_the_count() -> None:
    lost, unplaced = xid_findings(log_of(event(63, pci_address=None), event(79, count=1200)))
    assert (lost["gpu"], lost["message"]) == (GPU, "Xid 79: the GPU fell off the bus (logged 1,200 times).")
    assert "reseat" in lost["action"]
    assert unplaced["gpu"] is None


def test_lost_gpus_are_those_of_this_boot() -> None:
    others = event(79, pci_address=OTHER_GPU, before_boot=True), event(48, pci_address=OTHER_GPU)
    assert lost_gpus(log_of(event(79), event(79, pci_address=None), *others)) == {GPU}


def test_an_unreadable_log_reads_the_same_on_every_host(tmp_path: Path) -> None:
    first, second = (read_log(str(tmp_path / host), str(tmp_path), 60) for host in ("node01", "node02"))
    finding = unreadable_log(first, DEFAULTS)
    assert finding is not None
    assert finding == unreadable_log(second, DEFAULTS)
    assert (finding["check"], finding["status"]) == ("kernel_log.unreadable", "warn")
    assert all(way in finding["action"] for way in ("become", "dmesg_restrict", "kernel_log"))
    assert unreadable_log(first, STRICT) == finding | {"status": "error"}
    assert (xid_findings(first), lost_gpus(first)) == ([], set())


def test_a_log_with_a_gap_is_not_a_clean_one() -> None:
    partial = log_of() | {"gap": "new messages overran the ring buffer"}
    findings = unreadable_log(partial, DEFAULTS), unreadable_log(partial, STRICT), unreadable_log(log_of(), STRICT)
    assert [finding and finding["status"] for finding in findings] == ["warn", "error", None]


def test_from_lines_to_findings(tmp_path: Path) -> None:
    changed = "NVRM: Xid (PCI:0000:5e:00): 154, GPU recovery action changed from"
    lines = [
        "NVRM: Xid (0000:01:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.",
        "NVRM: Xid (PCI:0018:01:00): 145, RLW_RXPIPE Nonfatal XC0 i0 Link 02",
        f"{changed} 0x0 (None) to 0x1 (GPU Reset Required)",
        f"{changed} 0x1 (GPU Reset Required) to 0x0 (None)",
        f"{changed} 0x0 (None) to 0x1 (GPU Reset Required)",
    ]
    (tmp_path / "log").write_text("\n".join(lines))
    findings = xid_findings(read_log(str(tmp_path / "log"), str(tmp_path), 60))
    assert [(finding["gpu"], finding["status"]) for finding in findings] == [
        ("0000:01:00.0", "fail"),
        (OTHER_GPU, "fail"),
        ("0018:01:00.0", "warn"),
    ]


any_event = st.builds(
    event,
    st.none() | st.integers(0, 200) | st.just(154),
    pci_address=st.sampled_from([GPU, OTHER_GPU, None]),
    fatal=st.none() | st.booleans(),
    recovery_action=st.sampled_from([None, "None", "Drain P2P"]),
    before_boot=st.booleans(),
)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(any_event, max_size=8), st.sampled_from(UNFIT), st.booleans())
def test_nothing_logged_later_excuses_an_unfit_gpu(later: list[Json], code: int, under_load: bool) -> None:
    worst = xid_findings(log_of(event(code), *later), under_load=under_load)[0]
    assert (worst["status"], worst["gpu"]) == ("fail", GPU)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(any_event, max_size=8))
def test_nothing_from_before_this_boot_fails(events: list[Json]) -> None:
    assert FAILS not in verdicts(*(old | {"before_boot": True} for old in events))
