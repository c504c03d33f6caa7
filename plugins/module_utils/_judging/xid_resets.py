"""Tells from the rest of a run that a GPU was reset after a fatal Xid. A reset leaves no line in the kernel log."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from .._core.event_order import is_after
from .._core.finding import UNFIT, Finding
from .._core.log_events import XidEvent, was_read
from .._core.record import GpuEntry, Record
from .._core.telemetry import MemoryErrors
from .._hardware.kernel_log.lines import RECOVERY_ACTION
from .xid_catalogue import COUNTED_UNTIL_RESET, FLAGGED_UNTIL_RESET, STOPS_UNTIL_RESET
from .xids import FATAL, RECOVERED, fatal_xids, gpu_models, has_relapsed


def findings_after_resets(record: Record, loads: Sequence[Record]) -> list[Finding]:
    """The findings of a probe that does not load, given the records of the same run's probes that do."""
    log = record["node"]["kernel_log"]
    if not log or not any(finding["check"] == FATAL.name for finding in record["findings"]):
        return record["findings"]
    fatal = fatal_xids(log, gpu_models(record))
    cleared: set[tuple[str, str | None, str]] = set()
    standing: set[tuple[str, str | None, str]] = set()
    for gpu in record["gpus"]:
        own = [(event, message) for event, message in fatal if event["pci_address"] == gpu["pci_address"]]
        relapsed = has_relapsed([event for event, _ in own])
        if gpu["pci_address"] and gpu["tested"] and not relapsed and _carried_the_loads(gpu, record, loads):
            for at, (event, message) in enumerate(own):
                was_reset = _was_reset(gpu, event, [later for later, _ in own[at:]])
                (cleared if was_reset else standing).add((FATAL.name, gpu["pci_address"], message))
    return [
        _recovered(finding) if (finding["check"], finding["gpu"], finding["message"]) in cleared - standing else finding
        for finding in record["findings"]
    ]


def _began_later(load: Record, record: Record) -> bool:
    later = None
    if "order" in load and "order" in record:
        later = is_after(load["order"]["began"], record["order"]["began"])
    return load["started_at"] >= record["started_at"] if later is None else later


def _carried_the_loads(gpu: GpuEntry, record: Record, loads: Sequence[Record]) -> bool:
    """None failed it or logged anything of it, and one that began after the log was read passed it."""
    address, passed = gpu["pci_address"], False
    for load in loads:
        for finding in load["findings"]:
            from_the_log = finding["check"].startswith(("xid.", "kernel_log."))
            if finding["gpu"] in (address, None) and (from_the_log or finding["status"] in UNFIT):
                return False
        log = load["node"]["kernel_log"]
        if log and was_read(log) and not log["gap"] and _began_later(load, record):
            own = (entry for entry in load["gpus"] if entry["pci_address"] == address)
            passed = passed or any(entry["tested"] and entry["status"] in ("pass", "warn") for entry in own)
    return passed


def _was_reset(gpu: GpuEntry, event: XidEvent, from_then_on: list[XidEvent]) -> bool:
    """Whether something that this Xid leaves behind until a reset is gone."""
    asked, ecc = gpu.get("recovery_action"), cast("MemoryErrors | None", gpu.get("ecc"))
    uncorrected = ecc["uncorrected"] if ecc else None
    if asked not in (None, "none") or uncorrected:
        return False
    flagged = event["code"] in FLAGGED_UNTIL_RESET or any(later["code"] == RECOVERY_ACTION for later in from_then_on)
    return (
        event["code"] in STOPS_UNTIL_RESET
        or (flagged and asked == "none")
        or (event["code"] in COUNTED_UNTIL_RESET and uncorrected == 0)
    )


def _recovered(finding: Finding) -> Finding:
    message = f"{finding['message']} The GPU has recovered since, and passed its load probes."
    return RECOVERED.warn(message, measured=finding["measured"], subject=finding["subject"])
