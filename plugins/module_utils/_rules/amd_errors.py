"""Judges the kernel log's lines from amdgpu. One incident logs many lines, so each card gets one finding."""

from __future__ import annotations

from collections.abc import Iterator

from .._core.finding import Check, Finding
from .._core.log_events import AMD_CARD_FAULTS, AMD_HIVE_FAULTS, AMD_KINDS, AMD_WEAR, KernelLog, NoticeEvent
from .._core.repair import NO_REPAIR, REBOOT, SERVICE
from .._core.subject import NODE, Subject, gpu_subject
from .xid_catalogue import Advice

FATAL = Check(
    "kernel_log.amdgpu_fatal",
    "fail: since it started the card, amdgpu logged lost data, too many bad pages, overheating, or a failed start or "
    "reset; or a hang or a reset under our own load",
    "Jobs on the GPU crash, hang or get wrong data.",
    "Reboot the node, then retest. If it happens again, the GPU is a candidate for return.",
    repair=REBOOT,
    stops_jobs=True,
)
WARNING = Check(
    "kernel_log.amdgpu",
    "warn: amdgpu logged a hang, a reset, throttling, a deferred error or many bad pages; or a fatal error before "
    "this boot or before it started the card again",
    "A job's own bug can hang a GPU, and a reboot clears a symptom but not always its cause.",
    "Run the soak level. If it happens again, or under different jobs, the GPU is a candidate for return.",
    repair=NO_REPAIR,
)

_WORDS = {
    "amd_worn_out": "that the GPU has reached its limit of bad pages",
    "amd_lost": "that the GPU fell off the bus",
    "amd_start_failed": "that the GPU failed to start",
    "amd_reset_failed": "that the GPU could not be reset",
    "amd_uncorrectable": "an uncorrectable hardware error",
    "amd_poison_consumed": "that a program used data that was marked as bad",
    "amd_overheated": "that the GPU passed its shutdown temperature",
    "amd_fatal_event": "a fatal hardware error, without naming the GPU at fault",
    "amd_hive_reset_failed": "that a reset failed, without naming the GPU at fault",
    "amd_nearly_worn_out": "that the GPU has over 90% of its limit of bad pages",
    "amd_deferred": "a deferred error",
    "amd_hang": "that the GPU hung",
    "amd_reset": "that it had to reset the GPU",
    "amd_throttled": "that the GPU was throttled",
}
_COOLING = Advice("Check cooling: fans, airflow, coolant flow and the heat sink's seating.", SERVICE)
_ADVICE = {
    "amd_worn_out": Advice("Take the GPU out of service: it is a candidate for return.", SERVICE),
    "amd_nearly_worn_out": Advice("Plan to replace the GPU: at the limit the driver refuses to start it.", SERVICE),
    "amd_overheated": _COOLING,
    "amd_throttled": _COOLING,
}
_OF_THE_HIVE = Advice("Reboot the node, then retest. If it happens again, send AMD the kernel log.", REBOOT)
# When one card fails, its whole hive stops and is reset. The other cards then log these too.
_SYMPTOMS = ("amd_hang", "amd_reset")


def _has_ended(notice: NoticeEvent) -> bool:
    return notice["before_boot"] or notice["before_reload"]


def _is_fatal(kind: str, during_load: bool) -> bool:
    return kind in (*AMD_CARD_FAULTS, *AMD_HIVE_FAULTS) or (during_load and kind in _SYMPTOMS)


def _finding(notice: NoticeEvent, subject: Subject, during_load: bool) -> Finding:
    kind, when = notice["kind"], " during the test" if during_load else ""
    if _has_ended(notice):
        when = " before this boot" if notice["before_boot"] else " before the driver was reloaded"
    message = f"The driver logged {_WORDS[kind]}{when}. The last line: {notice['message']}"
    action, repair = _OF_THE_HIVE if subject == NODE else _ADVICE.get(kind, (None, None))
    details = {"measured": notice["count"], "subject": subject}
    if _has_ended(notice):
        return WARNING.warn(message, **details)
    if _is_fatal(kind, during_load):
        return FATAL.fail(message, action=action, repair=repair, **details)
    return WARNING.warn(message, action=action, repair=repair, **details)


def _worst_of_each_card(notices: list[NoticeEvent], during_load: bool) -> dict[str | None, NoticeEvent]:
    """Return the worst line by PCI address. The key None has a fault of the hive that no card's own line explains."""
    kinds = {notice["kind"] for notice in notices}
    # A card that wore out long ago explains no new trouble.
    a_card_failed = not kinds.difference(AMD_WEAR).isdisjoint(AMD_CARD_FAULTS)
    the_hive_stopped = a_card_failed or not kinds.isdisjoint(AMD_HIVE_FAULTS)
    worst: dict[str | None, NoticeEvent] = {}
    worst_first = sorted(AMD_KINDS, key=lambda kind: not _is_fatal(kind, during_load))
    for notice in (notice for kind in worst_first for notice in notices if notice["kind"] == kind):
        if notice["kind"] in AMD_HIVE_FAULTS:
            if not a_card_failed:
                worst.setdefault(None, notice)
        elif not (the_hive_stopped and notice["kind"] in _SYMPTOMS):
            worst.setdefault(notice["pci_address"], notice)
    return worst


def amd_findings(log: KernelLog, during_load: bool) -> Iterator[Finding]:
    """`during_load` says that the lines were logged while nothing but a load probe used the GPUs."""
    notices = [notice for notice in log["notices"] or () if notice["kind"] in AMD_KINDS]
    ended = [notice for notice in notices if _has_ended(notice)]
    earlier = {
        address: notice
        for address, notice in _worst_of_each_card(ended, during_load=False).items()
        if _is_fatal(notice["kind"], during_load=False)
    }
    present = _worst_of_each_card([notice for notice in notices if not _has_ended(notice)], during_load)
    for address, notice in (earlier | present).items():
        yield _finding(notice, gpu_subject(address) if address else NODE, during_load)
