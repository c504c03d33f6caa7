"""Findings for the parts of a saved run that only a later release knows."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._core.finding import WORST_FIRST, Finding
from ...module_utils._core.untyped import Json
from ...module_utils._judging.fleet_checks import UNKNOWN_PART
from .._runs.run import Host


def _of_a_record(record: Json) -> Iterator[Finding]:
    probe = record["probe"]
    saved: list[Finding] = [{**finding, "probe": probe} for finding in record.get("findings", ())]  # type: ignore[typeddict-item]
    yield from saved
    # A status that none of its findings accounts for must not get lost.
    status = record.get("status")
    accounted_for = status in ("pass", "skip", *(finding["status"] for finding in saved))
    message = f"This release does not know the probe {probe}. Its record is kept, and counts as it was saved."
    note = UNKNOWN_PART.finding("skip" if accounted_for else status if status in WORST_FIRST else "error", message)
    yield {**note, "probe": probe}


def unknown_parts(host: Host) -> Iterator[Finding]:
    for record in host.unknown_records.values():
        yield from _of_a_record(record)
    yield from host.unknown_findings
    for kind in dict.fromkeys(event["event"] for event in host.unknown_events):
        yield UNKNOWN_PART.warn(f"This release does not know the event {kind}. It is kept, but was not judged.")
