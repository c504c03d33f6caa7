"""Questions about one fault: how serious it is, where it applies now, and what a record says about its finding.

`Fault` itself is in _runs/past.py. Faults are made in opening.py, cleared by the rule in clearing.py, and kept up to
date in lifecycle.py.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ...module_utils._core.finding import Finding, MissedLimit, check_named, with_subject
from ...module_utils._core.record import Record
from ...module_utils._core.subject import Subject, link_ends, part_of, subject_label
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.declarations import METRICS
from ...module_utils._rules.controller_checks import OUTLIER
from ...module_utils._rules.ports import is_ignored
from ...module_utils._rules.shared_rules import COUNT
from .._runs.past import Fault, Machine, topic_of
from .machines import is_alias, is_same_machine, parts_of
from .observation import Observation
from .samples import column_tables_of
from .thresholds import limits_of_host

# These checks say that the wrong part was delivered, or that a part is set up wrongly. They do not show wear.
_CHECKS_THAT_SHOW_NO_WEAR = ("config.", "driver.", "port.firmware", COUNT.name, OUTLIER.name)


def is_a_warning(fault: Fault) -> bool:
    return fault["finding"]["status"] == "warn"


def is_a_failure(fault: Fault) -> bool:
    """Return whether the fault makes its node unfit for as long as the fault is open."""
    return fault["persistence"] == "sticky" and not is_a_warning(fault)


def is_a_sign_of_wear(fault: Fault) -> bool:
    """Return whether the fault points to bad hardware. Only such faults count towards history.repeat."""
    finding = fault["finding"]
    if finding["status"] != "fail" or "waived" in finding or finding["check"].startswith(_CHECKS_THAT_SHOW_NO_WEAR):
        return False
    if fault["persistence"] == "gap" or not fault["probe"]:
        return False
    # A failure that names no part counts only if a load probe found it. A passive probe's may be just a full disk.
    return bool(fault["part"]) or (fault["probe"] in PROBES and PROBES[fault["probe"]].loads)


def subject_on_host(fault: Fault, host: str, machine: Machine | None) -> Subject | None:
    """Return the slot (or the node) to which the fault applies on this host, or None if it does not apply here."""
    parts = parts_of(machine)
    slot_of_part = next(
        (part["subject"] for part in parts if fault["part"] and part["identity"] == fault["part"]), None
    )
    if fault["moves_with_part"]:
        return slot_of_part
    if not _was_found_on_this_machine(fault, host, machine):
        return None
    old_slot = fault["finding"]["subject"]
    if slot_of_part and not any(part["subject"] == old_slot for part in parts):  # The slots have been renumbered.
        return slot_of_part
    return old_slot


def _was_found_on_this_machine(fault: Fault, host: str, machine: Machine | None) -> bool:
    if not (fault["machine"] and machine):
        return fault["host"] == host
    if fault["host"] == host:
        return is_same_machine(fault["machine"], machine)
    return is_alias(fault["machine"], machine)


def finding_on_host(fault: Fault, observation: Observation) -> Finding | None:
    """Return the fault's finding, with the slot to which it now applies as subject. None if it does not apply here."""
    subject = subject_on_host(fault, observation.host.name, observation.machine)
    if subject is None:
        return None
    if fault["moves_with_part"] and port_is_ignored(subject, observation):
        return None  # The port is in ignore_ports. The fault stays open, and counts again once the port is used.
    original = fault["finding"]
    finding = with_subject(subject, original)
    if "bars" in original:
        finding["bars"] = [
            {**missed, "subject": subject} if missed["subject"] == original["subject"] else missed
            for missed in original["bars"]
        ]
    return finding


def open_faults(faults: Iterable[Fault], host: str, machine: Machine | None) -> list[Fault]:
    """Return the faults that have not ended and that apply to this host."""
    return [fault for fault in faults if not fault["ending"] and subject_on_host(fault, host, machine)]


def open_failures_here(faults: Iterable[Fault], observation: Observation) -> list[Fault]:
    """Return the faults that make the observed host unfit. Each finding names the slot to which it applies now."""
    failures = (fault for fault in faults if is_a_failure(fault) and not fault["ending"])
    return [{**fault, "finding": finding} for fault in failures if (finding := finding_on_host(fault, observation))]


def port_is_ignored(subject: Subject, observation: Observation) -> bool:
    """Return whether the subject is a port that the host's `ignore_ports` lists."""
    return subject["kind"] == "port" and is_ignored(str(subject["id"]), limits_of_host(observation.host))


def is_off_the_bus(subject: Subject, observation: Observation) -> bool:
    """Return whether the subject is a GPU that the node no longer has, or a link to such a GPU."""
    machine = observation.seen_machine
    if not (machine and machine["gpu_count"] is not None and subject["id"] and subject["kind"] in ("gpu", "link")):
        return False
    addresses = link_ends(subject["id"]) if subject["kind"] == "link" else [subject["id"]]
    return not {part["subject"]["id"] for part in machine["parts"]}.issuperset(addresses)


def covers(probe_name: str | None, newer: Json | None, older: Json | None) -> bool:
    """Return whether a test with the `newer` parameters is at least as hard as one with the `older` parameters.

    If `older` is None, any test will do. If only `newer` is None, the answer is False.
    """
    if older is None:
        return True
    return newer is not None and probe_name in PROBES and PROBES[str(probe_name)].retest.covers(newer, older)


def instances_to_load(fault: Fault) -> list[str] | None:
    """Return the MIG instances that a retest must load. Empty means the whole GPU, and None means any layout."""
    if "instances" in fault:
        return fault["instances"]
    probe = PROBES.get(fault["probe"] or "")
    return [] if probe and probe.depends_on_the_layout and fault["record_id"] else None


def instances_now(observation: Observation, finding: Finding) -> list[str]:
    """Return the UUIDs of the MIG instances that the finding's GPU has in this validation."""
    gpus = observation.host.info["gpus"] if observation.host.info else []
    return [each["uuid"] for gpu in gpus if gpu["pci_address"] == finding["gpu"] for each in gpu["instances"] or ()]


def matching_finding(finding: Finding, others: list[Finding]) -> Finding | None:
    """Return the first of `others` that says the same thing about the same subject, whatever value it measured."""
    topic = topic_of(finding)
    return next((other for other in others if other["check"] == finding["check"] and topic_of(other) == topic), None)


def probe_ran(record: Record) -> bool:
    """Return whether the probe ran on the node: it was not skipped, and no problem stopped it as a whole."""
    return not (record["node"]["problem"] or record["node"]["skipped"])


def check_was_skipped(record: Record, finding: Finding) -> bool:
    """Return whether the record says that it did not apply the finding's check to the finding's subject."""
    for other in record["findings"]:
        check = check_named(other["check"])
        if check and check.lightens_the_load and other["check"] != finding["check"]:
            return True
        has_same_subject = subject_label(other["subject"]) == subject_label(finding["subject"])
        # A check that was skipped for a group of GPUs was skipped for each of the group's GPUs and links.
        is_about_its_group = finding["subject"]["kind"] in ("gpu", "link") and other["subject"]["kind"] == "group"
        # A check that a tray skipped was skipped for its NVLink domain too.
        is_about_its_tray = finding["subject"]["kind"] == "domain" and other["subject"]["kind"] == "node"
        if (has_same_subject or is_about_its_group or is_about_its_tray) and not matching_finding(other, [finding]):
            if other["status"] == "skip" and other["check"] == finding["check"]:
                return True
            if check and finding["check"] in check.in_place_of:
                return True
        # A check that a GPU skipped was skipped for its links too.
        ends = link_ends(str(finding["subject"]["id"])) if finding["subject"]["kind"] == "link" else ()
        if other["gpu"] in ends and (other["check"], other["status"]) == (finding["check"], "skip"):
            return True
    return False


def was_shared_with_a_job(record: Record, subject: Subject) -> bool:
    """Return whether another process used this GPU during the test. For other subjects, any of the GPUs counts."""
    part = part_of(subject)
    return any(gpu.get("shared") for gpu in record["gpus"] if part["kind"] != "gpu" or gpu["pci_address"] == part["id"])


def measured_values(missed: MissedLimit, record: Record, observation: Observation) -> Iterator[float]:
    """Yield what the record measured for the metric and subject that `missed` names.

    Values that cannot be compared, for example because another process used the GPU, are left out.
    """
    subject = missed["subject"]
    metric = METRICS.get((subject["kind"], missed["metric"]))
    for table in column_tables_of(record["probe"], record, observation.host.info):
        if metric and metric in table.columns and subject["id"] in table.ids:
            index = table.ids.index(subject["id"])
            is_spoiled = metric in table.batches and not any(index in batch.indexes for batch in table.batches[metric])
            if (value := table.columns[metric][index]) is not None and not is_spoiled:
                yield value


def compared_features(observation: Observation, finding: Finding) -> Json | None:
    """Return the facts about this node that were compared with like nodes, if such a comparison gave the finding."""
    for record in reversed(observation.records):
        rules = PROBES[record["probe"]].fleet_rules.twin_rules
        if rules and record["probe"] == finding.get("probe") and check_named(finding["check"]) in rules.checks:
            return dict(rules.features(record) or {}) or None
    return None
