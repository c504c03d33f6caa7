"""The kernel's own lines about a host's faults."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ....module_utils._core.record import Record
from ....module_utils._core.units import plural

_KINDS = ("events", "switch_events", "other_switch_events", "notices", "host_events")
_MOST_LINES = 50


def _when(event: Mapping[str, Any]) -> str:
    count, last = event["count"] or 1, event["last_seen"] or "an unknown time"
    times = f"{count:,} times, last at {last}" if count > 1 else f"at {last}"
    return f"  logged {times}" + (", before the last boot" if event["before_boot"] else "")


def kernel_log_lines(records: Iterable[Record]) -> list[str]:
    """A record keeps the last line of each Xid code on each device. Several probes may have read the same one."""
    events: dict[str, Mapping[str, Any]] = {}
    gaps: dict[str, None] = {}
    for record in records:
        log: Mapping[str, Any] = record["node"].get("kernel_log") or {}
        for event in (each for kind in _KINDS for each in log.get(kind) or ()):
            events.setdefault(event["message"], event)
        if why := log.get("unreadable") or log.get("gap"):
            gaps[f"{'It' if log['unreadable'] else 'A part of it'} could not be read: {why}."] = None
    lines = [line for event in list(events.values())[:_MOST_LINES] for line in (event["message"], _when(event))]
    if len(events) > _MOST_LINES:
        lines.append(f"... and {plural(len(events) - _MOST_LINES, 'more line')}, which report.json has.")
    return ["Kernel log:", *lines, *gaps] if lines or gaps else []
