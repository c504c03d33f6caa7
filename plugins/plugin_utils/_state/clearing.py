"""The one rule for when an observation clears a fault.

Failures that last for a boot, though the ring buffer may wrap or the log be rotated before it ends.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from typing import NamedTuple

from ...module_utils._core.event_order import share_a_boot
from ...module_utils._core.finding import UNFIT, Finding, affects_verdict
from ...module_utils._core.log_events import CARD_STOPPED, NicEvent, nic_events, was_read
from ...module_utils._core.problem import INVALID, NO_MEMORY
from ...module_utils._core.record import Record, entries_of, subject_of
from ...module_utils._core.subject import PART_KINDS, Subject, subject_label
from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.declarations import METRICS
from ...module_utils._rules.controller_checks import GONE, REGRESSION
from ...module_utils._rules.driver_errors import kind_logged_once
from ...module_utils._rules.host_errors import MACHINE_CHECK, MEMORY_ERRORS
from ...module_utils._rules.nic_errors import CARD
from ...module_utils._rules.shared_rules import COUNT
from .._runs.past import Fault
from .cohorts import ENOUGH_PEERS
from .faults import (
    check_was_skipped,
    compared_features,
    covers,
    finding_on_host,
    is_a_failure,
    is_a_warning,
    is_off_the_bus,
    matching_finding,
    measured_values,
    port_is_ignored,
    was_shared_with_a_job,
)
from .machines import gpu_count_is_stated, is_unusable_port
from .observation import Observation, comparison_key
from .relaxing import changed_thresholds, passes_only_without_a_threshold
from .traits import traits_of

_FROM_THE_LOG = ("xid.", "kernel_log.", MACHINE_CHECK.name, MEMORY_ERRORS.name)
_OF_THE_OPTIONS = (INVALID.name, NO_MEMORY.name)  # Only other options can mend these.


def is_hard_enough(record: Record, fault: Fault) -> bool:
    if record["probe"] != fault["probe"]:
        return False
    probe, check = PROBES[record["probe"]], fault["finding"]["check"]
    if not probe.loads:
        return probe.applies_check(record["parameters"], fault["parameters"], check)
    if is_a_warning(fault) or check in _OF_THE_OPTIONS:
        return True
    return covers(probe.name, record["parameters"], fault["parameters"])


def _has_fewer_gpus(fault: Fault, observation: Observation) -> bool:
    """Also where it is not known how many there were."""
    machine = observation.seen_machine
    present = sum(part["subject"]["kind"] == "gpu" for part in machine["parts"]) if machine else 0
    return not fault["gpu_count"] or present < fault["gpu_count"]


def _was_compared(fault: Fault, observation: Observation) -> bool:
    """With enough peers to show the fault again. A retest of a few nodes may hold only those that had it."""
    peers = observation.peers.get(comparison_key(fault["finding"]), 0)
    return peers >= ENOUGH_PEERS or 2 * peers > max(fault["peers"], 1)


def _looked_again(record: Record, fault: Fault, finding: Finding) -> bool:
    """A retest cannot clear what it skipped, what it shared with a job, or what was in a log that it could not read."""
    if check_was_skipped(record, finding) and not fault["check_skipped"]:
        return False
    if was_shared_with_a_job(record, finding["subject"]) and not fault["shared"] and fault["persistence"] == "sticky":
        return False
    is_from_the_log = finding["check"].startswith(_FROM_THE_LOG) and fault["log_read"]
    return not is_from_the_log or was_read(record["node"]["kernel_log"])


class _Labels(NamedTuple):
    """Those of a record's subjects."""

    tested: set[str | None]
    skipped: set[str | None]
    missed: set[str | None]


def _labels(record: Record) -> _Labels:
    labels = _Labels(set(), set(), set(record["node"]["unselected"]))
    for scope in PROBES[record["probe"]].scopes:
        for entry in entries_of(record, scope.kind):
            label = subject_label(subject_of(scope.kind, entry))
            if entry["tested"] and not entry["problem"]:
                labels.tested.add(label)
            else:
                (labels.skipped if entry["skipped"] else labels.missed).add(label)
    return labels


def _tested_the_same_gpus(record: Record, fault: Fault, labels: _Labels, observation: Observation) -> bool:
    """The fault may show only with the GPUs that were left out, or that have fallen off the bus since."""
    left_out = labels.missed | labels.skipped
    on_the_bus = observation.seen_machine["gpu_count"] if observation.seen_machine else None
    if on_the_bus and on_the_bus < (fault["gpu_count"] or 0):
        return gpu_count_is_stated(observation.host) and not left_out
    if fault["gpus_under_load"]:
        return left_out.isdisjoint(fault["gpus_under_load"])
    if fault["loaded"]:
        return sum(gpu["pci_address"] in labels.tested for gpu in record["gpus"]) >= fault["loaded"]
    return not (
        labels.missed or (labels.skipped and fault["finding"]["status"] == "fail" and fault["persistence"] == "sticky")
    )


def _tested_to_the_end(record: Record, fault: Fault, subject: Subject, observation: Observation) -> bool:
    probe, node, labels = PROBES[record["probe"]], record["node"], _labels(record)
    if node.get("not_applicable"):
        return subject["kind"] == "node" and (fault["persistence"] != "sticky" or fault["finding"]["status"] != "fail")
    if node["problem"] or node["skipped"] or (probe.loads and not labels.tested):
        return False
    if is_off_the_bus(subject, observation):  # Another GPU has come in another slot, so all must pass.
        return not (labels.missed or (labels.skipped and fault["persistence"] == "sticky"))
    if subject["id"] and any(scope.kind == subject["kind"] for scope in probe.scopes):
        label = subject_label(subject)
        if label not in labels.tested:
            # The probe no longer lists it, as with a pair of nodes, which changes from run to run.
            return is_a_warning(fault) and label not in labels.missed | labels.skipped
        with_others = probe.joins_gpus and subject["kind"] not in set(PART_KINDS) - {"group"}
        if not (with_others or probe.needs_the_same_gpus(fault["parameters"] or {}, fault["finding"]["check"])):
            return True
    if probe.tests_gpus:
        return _tested_the_same_gpus(record, fault, labels, observation)
    # It blamed the node or a GPU for what it saw on other subjects, so it must test them all.
    return not (labels.missed or (labels.skipped and probe.loads and not is_a_warning(fault)))


def _is_sound(record: Record, finding: Finding, observation: Observation) -> bool:
    """Nothing else that counts is wrong with the subject or the node."""
    for found in record["findings"]:
        is_near = subject_label(found["subject"]) in (None, subject_label(finding["subject"]))
        is_wrong = is_near and found["status"] in UNFIT and found["check"] != COUNT.name
        if is_wrong and "waived" not in (matching_finding(found, observation.findings) or found):
            return False
    return True


def _values_are_back_within_limits(record: Record, fault: Fault, finding: Finding, observation: Observation) -> bool:
    """A retest has few peers, and they may all be slow. So a value is held to the limit that it missed."""
    # A regression is judged against the part's own past, which every run has.
    was_judged_again = is_a_warning(fault) and (
        finding["check"] == REGRESSION.name or _was_compared(fault, observation)
    )
    for bar in finding.get("bars", ()):
        if is_off_the_bus(bar["subject"], observation):
            continue
        values = list(measured_values(bar, record, observation))
        if was_judged_again and (values or bar["subject"]["kind"] in ("pair", "group")):
            continue
        if all(METRICS[bar["subject"]["kind"], bar["metric"]].is_worse(value, bar["limit"]) for value in values):
            return False
    return True


def _only_lacks_peers(fault: Fault, observation: Observation) -> bool:
    """Like nodes showed the fault. Without them it takes a change of the node, or of what is stated."""
    if not fault["features"] or _was_compared(fault, observation) or changed_thresholds(fault, observation):
        return False
    return fault["features"] == compared_features(observation, fault["finding"])


def _left_out_a_port_that_jobs_cannot_use(record: Record, finding: Finding, observation: Observation) -> bool:
    """The test ran again without it, and no later test would try it either."""
    lists_ports = any(scope.kind == "port" for scope in PROBES[record["probe"]].scopes)
    if not lists_ports or finding["check"].startswith(_FROM_THE_LOG):
        return False
    has_run = not (record["node"]["problem"] or record["node"]["skipped"])
    if not (has_run and is_unusable_port(finding["subject"], observation.host)):
        return False
    # A job port that has lost its GID has a finding for that, and will be used again once it is mended.
    if any(affects_verdict(found) and found["subject"] == finding["subject"] for found in observation.findings):
        return False
    return all(subject_of("port", port) != finding["subject"] for port in entries_of(record, "port"))


def _record_clears(record: Record, fault: Fault, finding: Finding, observation: Observation) -> bool:
    if not is_hard_enough(record, fault):
        # A site check that has left the inventory can never be measured again. Only its failure needs a waiver.
        has_run = not (record["node"]["problem"] or record["node"]["skipped"])
        return is_a_warning(fault) and has_run and not observation.host.plan["is_standalone"]
    if _left_out_a_port_that_jobs_cannot_use(record, finding, observation):
        return True
    if not _looked_again(record, fault, finding) or log_lost_the_evidence(record, fault, finding):
        return False
    if not _values_are_back_within_limits(record, fault, finding, observation) or _only_lacks_peers(fault, observation):
        return False
    tested_again = PROBES[record["probe"]].tested_again
    if tested_again and fault["record"] and not is_a_warning(fault):
        return tested_again(record, fault["record"], finding)
    return _tested_to_the_end(record, fault, finding["subject"], observation)


def _drift_is_gone(fault: Fault, observation: Observation) -> bool:
    finding = fault["finding"]
    value = (traits_of(observation.host.info, observation.records) or {}).get(finding["trait"])
    return value is not None and (value != finding["measured"] or _was_compared(fault, observation))


def _was_surveyed(finding: Finding, observation: Observation) -> bool:
    """For a fault that no probe found, such as a GPU of the wrong model."""
    info, seen = observation.host.info, observation.seen_machine
    if not (info and seen) or info["problem"]:
        return False
    if finding["check"] == GONE.name:
        return (seen["gpu_count"] or 0) >= int(str(finding["limit"])) or gpu_count_is_stated(observation.host)
    if is_off_the_bus(finding["subject"], observation):
        return gpu_count_is_stated(observation.host)
    return not any(gpu["problem"] for gpu in info["gpus"] if gpu["pci_address"] == finding["gpu"])


def _is_a_later_look(observation: Observation, fault: Fault) -> bool:
    if fault["validation"] != observation.validation:
        return observation.began_after(fault["last_found"], fault["last_found_at"])
    # A merge compares the same values again, among more peers.
    peers = observation.peers.get(comparison_key(fault["finding"]), 0)
    return is_a_warning(fault) and fault["found_by_comparison"] and peers > fault["peers"] > 0


def clears(observation: Observation, fault: Fault, *, ignore_other_failures: bool = False) -> bool:
    """With `ignore_other_failures` it is enough that the fault itself was looked for, and not found."""
    if observation.wrong_machine_answered or not _is_a_later_look(observation, fault):
        return False
    finding = finding_on_host(fault, observation)
    if not finding or matching_finding(finding, observation.findings):
        return False
    if port_is_ignored(finding["subject"], observation):
        return True
    if passes_only_without_a_threshold(fault, observation):
        return False
    if not fault["probe"]:
        return _drift_is_gone(fault, observation) if "trait" in finding else _was_surveyed(finding, observation)
    records = [record for record in observation.records if record["probe"] == fault["probe"]]
    too_few_to_join = any(PROBES[each["probe"]].joins_gpus and each["node"].get("not_applicable") for each in records)
    if (is_off_the_bus(finding["subject"], observation) or too_few_to_join) and _has_fewer_gpus(fault, observation):
        return gpu_count_is_stated(observation.host) and not fault["moves_with_part"]
    if is_a_failure(fault) and not ignore_other_failures:
        records = [each for each in records if not PROBES[each["probe"]].loads or _is_sound(each, finding, observation)]
    return any(_record_clears(record, fault, finding, observation) for record in records)


def _tells_of_the_stop(event: NicEvent, subject: Subject) -> bool:
    """If it does, this run's own findings say how the card is now."""
    if event["kind"] not in (*CARD_STOPPED, "nic_heartbeat_lost"):
        return False
    if event["rdma_ports"]:
        return subject["kind"] == "node" or subject["id"] in event["rdma_ports"]
    return event["carries_jobs"] or event["before_boot"] or event["before_reload"]


def log_lost_the_evidence(record: Record, fault: Fault, finding: Finding) -> bool:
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
