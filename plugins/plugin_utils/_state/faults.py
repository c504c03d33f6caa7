"""MERGED"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ...module_utils._core.finding import Finding, MissedLimit, check_named, with_subject
from ...module_utils._core.record import Record
from ...module_utils._core.subject import Subject, link_ends, subject_label
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.declarations import METRICS
from ...module_utils._rules.controller_checks import OUTLIER
from ...module_utils._rules.ports import is_ignored
from ...module_utils._rules.shared_rules import COUNT
from .._runs.past import Fault, Machine, topic_of
from .machines import is_alias, is_same_machine
from .observation import Observation
from .samples import column_tables_of
from .thresholds import limits_of_host


def matching_finding(finding: Finding, others: list[Finding]) -> Finding | None:
    topic = topic_of(finding)
    return next((other for other in others if other["check"] == finding["check"] and topic_of(other) == topic), None)


def check_was_skipped(record: Record, finding: Finding) -> bool:
    """Whether the record says that it did not apply the finding's check to the finding's subject."""
    is_in_a_group = finding["subject"]["kind"] in ("gpu", "link")
    for found in record["findings"]:
        is_about_it = subject_label(found["subject"]) == subject_label(finding["subject"])
        # A check that was not applied to a group of GPUs was applied to none of its GPUs and links.
        is_about_its_group = is_in_a_group and found["subject"]["kind"] == "group"
        if (is_about_it or is_about_its_group) and not matching_finding(found, [finding]):
            if found["status"] == "skip" and found["check"] == finding["check"]:
                return True
            if (check := check_named(found["check"])) and finding["check"] in check.in_place_of:
                return True
    return False


def was_shared_with_a_job(record: Record, subject: Subject) -> bool:
    return any(
        gpu.get("shared") for gpu in record["gpus"] if subject["kind"] != "gpu" or gpu["pci_address"] == subject["id"]
    )


def measured_values(bar: MissedLimit, record: Record, observation: Observation) -> Iterator[float]:
    """What the record measured of the bar's metric and subject. A value that must not be compared is left out."""
    metric = METRICS.get((bar["subject"]["kind"], bar["metric"]))
    for sheet in column_tables_of(record["probe"], record, observation.host.info):
        if metric and metric in sheet.columns and bar["subject"]["id"] in sheet.ids:
            place = sheet.ids.index(bar["subject"]["id"])
            is_spoiled = metric in sheet.batches and not any(place in each.indexes for each in sheet.batches[metric])
            if (value := sheet.columns[metric][place]) is not None and not is_spoiled:
                yield value


def compared_features(observation: Observation, finding: Finding) -> Json | None:
    """What the finding's rule compares with like nodes, if it is such a rule."""
    for record in reversed(observation.records):
        rules = PROBES[record["probe"]].twin_rules
        if rules and record["probe"] == finding.get("probe") and check_named(finding["check"]) in rules.checks:
            return dict(rules.features(record) or {}) or None
    return None


def is_a_warning(fault: Fault) -> bool:
    return fault["finding"]["status"] == "warn"


def is_a_failure(fault: Fault) -> bool:
    """Whether it makes a node unfit for as long as it is open."""
    return fault["persistence"] == "sticky" and not is_a_warning(fault)


def subject_on_host(fault: Fault, host: str, machine: Machine | None) -> Subject | None:
    """What the fault is about on this host. None if it does not concern it."""
    parts, then = machine["parts"] if machine else [], fault["machine"]
    now_at = next((part["subject"] for part in parts if fault["part"] and part["identity"] == fault["part"]), None)
    if fault["moves_with_part"]:
        return now_at
    if fault["host"] == host:
        concerns = not (then and machine) or is_same_machine(then, machine)
    else:
        concerns = bool(then and machine and is_alias(then, machine))
    if not concerns:
        return None
    slot = fault["finding"]["subject"]
    is_renumbered = now_at and not any(part["subject"] == slot for part in parts)
    return now_at if is_renumbered else slot


def port_is_ignored(subject: Subject, observation: Observation) -> bool:
    return subject["kind"] == "port" and is_ignored(str(subject["id"]), limits_of_host(observation.host))


def finding_on_host(fault: Fault, observation: Observation) -> Finding | None:
    """The fault's finding, about the slot that it now concerns on the observed host."""
    place, found = subject_on_host(fault, observation.host.name, observation.machine), fault["finding"]
    if place is None or (
        fault["moves_with_part"] and port_is_ignored(place, observation)
    ):  # It returns if the card is used.
        return None
    finding = with_subject(place, found)
    if "bars" in found:
        finding["bars"] = [
            {**bar, "subject": place} if bar["subject"] == found["subject"] else bar for bar in found["bars"]
        ]
    return finding


def covers(name: str | None, newer: Json | None, older: Json | None) -> bool:
    """For one probe's parameters. None asks for any, and so covers only itself."""
    return older is None or (newer is not None and name in PROBES and PROBES[str(name)].covers(newer, older))


def is_off_the_bus(subject: Subject, observation: Observation) -> bool:
    """Whether it is, or joins, a GPU that is not on the bus."""
    machine = observation.seen_machine
    if not (machine and machine["gpu_count"] is not None and subject["id"] and subject["kind"] in ("gpu", "link")):
        return False
    slots = {part["subject"]["id"] for part in machine["parts"]}
    return not slots.issuperset(link_ends(subject["id"]) if subject["kind"] == "link" else [subject["id"]])


_NO_WEAR = ("config.", "driver.", "port.firmware", COUNT.name, OUTLIER.name)


def open_faults(faults: Iterable[Fault], host: str, machine: Machine | None) -> list[Fault]:
    """Those that concern this host."""
    return [fault for fault in faults if not fault["ending"] and subject_on_host(fault, host, machine)]


def is_a_sign_of_wear(fault: Fault) -> bool:
    """Only these count towards a repeat."""
    finding = fault["finding"]
    if finding["status"] != "fail" or "waived" in finding or finding["check"].startswith(_NO_WEAR):
        return False
    if fault["persistence"] == "gap" or not fault["probe"]:
        return False
    # A passive probe's failure of the node as a whole may be a disk that fills up now and then.
    return bool(fault["part"]) or (fault["probe"] in PROBES and PROBES[fault["probe"]].loads)


def open_failures_here(faults: Iterable[Fault], observation: Observation) -> list[Fault]:
    """Those that make the observed host unfit, each with its finding about the slot that it now concerns."""
    failures = (fault for fault in faults if is_a_failure(fault) and not fault["ending"])
    return [{**fault, "finding": here} for fault in failures if (here := finding_on_host(fault, observation))]
