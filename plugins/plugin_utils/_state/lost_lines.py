"""Failures that last for a boot, though the ring buffer may wrap or the log be rotated before it ends."""

from __future__ import annotations

from ...module_utils._core.event_order import share_a_boot
from ...module_utils._core.finding import Finding
from ...module_utils._core.log_events import CARD_STOPPED, NicEvent, nic_events, was_read
from ...module_utils._core.record import Record
from ...module_utils._core.subject import Subject
from ...module_utils._judging.driver_traces import kind_logged_once
from ...module_utils._judging.nic_errors import CARD
from ...module_utils._probes.catalog import PROBES
from .._runs.past import Fault


def _tells_of_the_stop(event: NicEvent, subject: Subject) -> bool:
    """If it does, this run's own findings say how the card is now."""
    if event["kind"] not in (*CARD_STOPPED, "nic_heartbeat_lost"):
        return False
    if event["rdma_ports"]:
        return subject["kind"] == "node" or subject["id"] in event["rdma_ports"]
    return event["carries_jobs"] or event["before_boot"] or event["before_reload"]


def log_has_lost_it(record: Record, fault: Fault, finding: Finding) -> bool:
    """Whether the log no longer shows an oops, a hard lockup or a stopped card, and so cannot show its end either.

    A load probe reads only what is logged while it runs. What it found is for the passive probes to find again.
    """
    trace_kind = kind_logged_once(finding)
    if (
        not (trace_kind or finding["check"] == CARD.name)
        or finding["status"] != "fail"
        or PROBES[record["probe"]].loads
    ):
        return False
    log, began = record["node"]["kernel_log"], record["order"]["began"] if "order" in record else {}
    if not (log and was_read(log) and share_a_boot(began, fault["last_found"])):
        return False
    if trace_kind:
        return not any(notice["kind"] == trace_kind for notice in log["notices"] or ())
    return not any(_tells_of_the_stop(event, finding["subject"]) for event in nic_events(log))
