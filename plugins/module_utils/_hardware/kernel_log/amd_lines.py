"""Parses the kernel log's lines from amdgpu, the driver of AMD's GPUs.

Corrected errors are left to the card's counters. Page faults and oversubscribed queues are a job's own doing.
"""

from __future__ import annotations

import re

from ..._core.address import canonical_address
from ..._core.log_events import AMD_KINDS, AMD_WEAR, AmdKind, NoticeEvent
from ..pci.sysfs import amd_gpus, pci_device
from .driver_lines import ADDRESS, DeviceRestart, LogNotice, NoticeLine
from .xid_lines import is_logged_command

AMD_DRIVER = "amdgpu"
# A line with "in total" repeats a sum, which may be 0.
_ERRORS = r"(?<!\d)[1-9]\d* (?:new )?{} hardware errors detected in (?!total)"
# Each row has a keyword to search for, a pattern, and the kind of trouble.
_MESSAGES: tuple[tuple[str, str, AmdKind], ...] = (
    ("uncorrectable hardware errors", _ERRORS.format("uncorrectable"), "amd_uncorrectable"),
    ("deferred hardware errors", _ERRORS.format("deferred"), "amd_deferred"),
    ("Poison is created", "", "amd_deferred"),
    ("poison is consumed", "", "amd_poison_consumed"),
    ("(ERREVENT_ATHUB_INTERRUPT)", "", "amd_fatal_event"),
    ("Saved bad pages", r"reaches threshold", "amd_worn_out"),
    ("RAS records:", r"exceed threshold", "amd_worn_out"),
    ("RAS records:", r"exceeds 90%", "amd_nearly_worn_out"),
    ("device lost from bus", "", "amd_lost"),
    ("Fatal error during GPU init", "", "amd_start_failed"),
    ("ASIC reset failed", "", "amd_reset_failed"),
    ("GPU reset(", r"GPU reset\(\d+\) failed", "amd_hive_reset_failed"),
    # The whole hive is reset, and each card logs its success. Only the card that asked for the reset logs this.
    ("GPU reset begin", "", "amd_reset"),
    (" timeout, signaled", r"ring \S+ timeout", "amd_hang"),
    ("qcm fence wait loop timeout", "", "amd_hang"),
    ("Queue preemption failed", "", "amd_hang"),
    # PPT alone is the power cap, which any heavy job reaches.
    ("GPU is throttled", r"decrease\. (?!PPT\.)", "amd_throttled"),
    ("GPU over temperature range", "", "amd_overheated"),
)
_STARTED = re.compile(rf"\[drm\] Initialized amdgpu .{{1,40}} for ({ADDRESS})")
_DEVICE = re.compile(rf"(?<!\S)amdgpu ({ADDRESS}): ")
_ENDED_BY_A_START = tuple(kind for kind in AMD_KINDS if kind not in AMD_WEAR)
AMD_KEYWORDS = (*dict.fromkeys(keyword for keyword, _, _ in _MESSAGES), "Initialized amdgpu")


def parse_amd_line(line: str) -> NoticeLine | DeviceRestart | None:
    if AMD_DRIVER not in line:
        return None
    started = _STARTED.search(line)
    match = started or _DEVICE.search(line)
    if not match or is_logged_command(line[: match.start()]):
        return None
    prefix, text, address = line[: match.start()], line[match.start() :], canonical_address(match[1])
    if started:
        return DeviceRestart(address, _ENDED_BY_A_START, prefix)
    for keyword, pattern, kind in _MESSAGES:
        if keyword in text and re.search(pattern, text):
            return NoticeLine(LogNotice(kind, address), prefix, text)
    return None


def without_display_adapters(events: list[NoticeEvent], host_root: str) -> list[NoticeEvent]:
    """Drop amdgpu's lines about a Radeon or an integrated GPU. Keep those about a card that has left the PCI bus."""
    if not any(event["kind"] in AMD_KINDS for event in events):
        return events
    cards = {card.address for card in amd_gpus(host_root)}

    def is_a_card(address: str | None) -> bool:
        return address in cards or bool(cards and not (address and pci_device(host_root, address).path.exists()))

    return [event for event in events if event["kind"] not in AMD_KINDS or is_a_card(event["pci_address"])]
