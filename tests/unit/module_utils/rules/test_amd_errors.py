"""amdgpu's lines in the kernel log, in the forms of Linux 6.12, and the findings that they give."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log.reader import read_log
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.job_log.probe import _error_events
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.amd_errors import amd_findings
from tests.support.amd import AmdNode

FATAL_EVENT = "{1}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!"
LOST_DATA = "{1}socket: 0, die: 1, 1 new uncorrectable hardware errors detected in gfx block"
WORN_OUT = "Saved bad pages 1970 reaches threshold value 1966"


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    return AmdNode(tmp_path_factory.mktemp("amd") / "node", 3).write()


def judged(board, *lines, lookback_s=86400, during_load=False):
    """Return (status, the card's number or None) for each finding."""
    (board.root / "kern.log").write_text(board.log + "".join(lines))
    log = read_log(board.options["kernel_log"], str(board.root), lookback_s)
    numbers = {card.address: number for number, card in enumerate(board.cards)}
    return [(each["status"], numbers.get(each["gpu"], each["gpu"])) for each in amd_findings(log, during_load)]


@pytest.mark.parametrize(
    ("message", "status"),
    [
        (LOST_DATA, "fail"),
        ("2 uncorrectable hardware errors detected in umc block", "fail"),
        ("{3}poison is consumed by client 12, kick off gpu reset flow", "fail"),
        (WORN_OUT, "fail"),
        ("RAS records:2000 exceed threshold:1966", "fail"),
        ("Fatal error during GPU init", "fail"),
        ("device lost from bus!", "fail"),
        ("ASIC reset failed with error, -62 for drm dev, 0000:93:00.0", "fail"),
        ("ERROR: GPU over temperature range(SW CTF) detected!", "fail"),
        ("RAS records:1800 exceeds 90% of threshold:1966", "warn"),
        ("{2}socket: 1, die: 0, 1 new deferred hardware errors detected in umc block", "warn"),
        ("{2}Poison is created", "warn"),
        ("GPU reset begin!", "warn"),
        ("ring sdma0.0 timeout, signaled seq=5, emitted seq=7", "warn"),
        ("XCC 2: Queue preemption failed for queue with doorbell_id: 80004008", "warn"),
        ("WARN: GPU is throttled, expect performance decrease. PPT and HBM.", "warn"),
        ("WARN: GPU is throttled, expect performance decrease. PPT.", None),
        ("{1}socket: 0, die: 1, 0 uncorrectable hardware errors detected in total in gfx block", None),
        ("{1}socket: 6, die: 1, 1533 new correctable hardware errors detected in xgmi_wafl block", None),
        ("[mmhub0] no-retry page fault (src_id:0 ring:160 vmid:3 pasid:32790)", None),
        ("ring gfx timeout, but soft recovered", None),
        ("GPU reset(1) succeeded!", None),
    ],
)
def test_a_line_gives_its_status_to_its_card(board, message, status):
    assert judged(board, board.cards[1].line(message)) == ([(status, 1)] if status else [])


def test_the_card_that_lost_data_is_blamed_and_not_those_that_were_reset_with_it(board):
    first, second, third = board.cards
    hive = [third.line(FATAL_EVENT), first.line("qcm fence wait loop timeout expired"), third.line("GPU reset begin!")]
    hive += [card.line("GPU reset(1) failed") for card in board.cards]
    assert judged(board, *hive, second.line(LOST_DATA)) == [("fail", 1)]
    assert judged(board, *hive) == [("fail", None)]


def test_a_fatal_event_explains_a_jobs_end_and_is_not_laid_on_the_card_that_logged_it(board):
    def fatal(*lines):
        (board.root / "kern.log").write_text(board.log + "".join(lines))
        events = _error_events(read_log(board.options["kernel_log"], str(board.root), 86400), None)
        return [event["subject"]["id"] for event in events if event["kind"] == "fatal"]

    first, second, _third = board.cards
    assert fatal(first.line(FATAL_EVENT)) == [None]
    assert fatal(first.line(FATAL_EVENT), second.line(LOST_DATA)) == [second.address]


@pytest.mark.parametrize("warning", ["{2}Poison is created", "RAS records:1800 exceeds 90% of threshold:1966"])
def test_a_warning_does_not_hide_a_reset_under_our_load(board, warning):
    lines = board.cards[1].line(warning), board.cards[1].line("GPU reset begin!")
    assert judged(board, *lines, during_load=True) == [("fail", 1)]
    assert judged(board, *lines) == [("warn", 1)]


def test_a_reload_or_a_reboot_ends_a_fault_but_a_reload_does_not_end_wear(board):
    card = board.cards[1]
    started = f"[ 4500.000000] [drm] Initialized amdgpu 3.59.0 for {card.address} on minor 1\n"
    assert judged(board, card.line(LOST_DATA), started) == [("warn", 1)]
    assert judged(board, card.line(LOST_DATA), board.log) == [("warn", 1)]
    assert judged(board, card.line(WORN_OUT), started) == [("fail", 1)]


def test_wear_that_was_logged_at_boot_outlasts_the_lookback(board):
    lines = board.cards[0].line(WORN_OUT, at=9), board.cards[1].line("GPU reset begin!", at=9)
    assert judged(board, *lines, lookback_s=60) == [("fail", 0)]


def test_a_card_that_has_left_the_bus_is_still_named(board):
    assert judged(board, "[ 4000.0] amdgpu 0000:f3:00.0: amdgpu: device lost from bus!\n") == [("fail", "0000:f3:00.0")]
