"""The one rule for when a failure is cleared. Validate, the history, merges and the gate all ask it."""

from __future__ import annotations

from ...module_utils._core.finding import Finding, about
from ...module_utils._core.problem import INVALID, NO_MEMORY
from ...module_utils._core.record import Record, entries_of, subject_of
from ...module_utils._core.status import UNFIT
from ...module_utils._core.subject import PART_KINDS, Subject, link_ends, subject_label
from ...module_utils._core.telemetry import was_read
from ...module_utils._core.untyped import Json
from ...module_utils._judging.host_errors import MACHINE_CHECK, MEMORY_ERRORS
from ...module_utils._judging.ports import is_ignored
from ...module_utils._judging.shared_rules import COUNT
from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.vocabulary import METRICS
from .._runs.past import Failure, Machine
from .._state.limits import limits_of_host
from .._state.samples import samples_of
from .failures import check_was_skipped, same_finding, was_shared
from .machines import count_is_stated, is_alias, is_same_machine
from .visit import Visit

_FROM_THE_LOG = ("xid.", "kernel_log.", MACHINE_CHECK.name, MEMORY_ERRORS.name)
_OF_THE_OPTIONS = (INVALID.name, NO_MEMORY.name)  # Only other options can mend these.


def place_of(failure: Failure, host: str, machine: Machine | None) -> Subject | None:
    """What the failure is about on this host. None if it does not concern it."""
    parts, then = machine["parts"] if machine else [], failure["machine"]
    now_at = next((part["subject"] for part in parts if failure["part"] and part["identity"] == failure["part"]), None)
    if failure["follows"]:
        return now_at
    if failure["host"] == host:
        concerns = not (then and machine) or is_same_machine(then, machine)
    else:
        concerns = bool(then and machine and is_alias(then, machine))
    slot = failure["finding"]["subject"]
    renumbered = now_at and not any(part["subject"] == slot for part in parts)
    return (now_at if renumbered else slot) if concerns else None


def _is_ignored(subject: Subject, visit: Visit) -> bool:
    return subject["kind"] == "port" and is_ignored(str(subject["id"]), limits_of_host(visit.host))


def finding_here(failure: Failure, visit: Visit) -> Finding | None:
    place, found = place_of(failure, visit.host.name, visit.machine), failure["finding"]
    if place is None or (failure["follows"] and _is_ignored(place, visit)):  # It shows again if the card is used.
        return None
    finding = about(place, found)
    if "bars" in found:
        finding["bars"] = [
            {**bar, "subject": place} if bar["subject"] == found["subject"] else bar for bar in found["bars"]
        ]
    return finding


def covers(name: str, newer: Json | None, older: Json | None) -> bool:
    """For one probe's parameters. None asks for any, and so covers only itself."""
    return older is None or (newer is not None and name in PROBES and PROBES[name].covers(newer, older))


def is_thorough_enough(record: Record, failure: Failure) -> bool:
    if record["probe"] != failure["probe"]:
        return False
    probe = PROBES[record["probe"]]
    sees_the_present = probe.tests_gpus and not probe.loads
    if sees_the_present or failure["finding"]["check"] in _OF_THE_OPTIONS:
        return True
    return covers(probe.name, record["parameters"], failure["parameters"])


def _looked_again(record: Record, failure: Failure, finding: Finding) -> bool:
    """A retest cannot clear what it skipped, what it shared with a job, or what was in a log that it could not read."""
    return not (
        (check_was_skipped(record, finding) and not failure["check_skipped"])
        or (was_shared(record, finding["subject"]) and not failure["shared"] and failure["weight"] == "binding")
        or (
            finding["check"].startswith(_FROM_THE_LOG)
            and failure["log_read"]
            and not was_read(record["node"]["kernel_log"])
        )
    )


def _is_absent(subject: Subject, visit: Visit) -> bool:
    """Whether it is, or joins, a GPU that is not on the bus."""
    machine = visit.seen
    if not (machine and machine["gpu_count"] is not None and subject["id"] and subject["kind"] in ("gpu", "link")):
        return False
    slots = {part["subject"]["id"] for part in machine["parts"]}
    return not slots.issuperset(link_ends(subject["id"]) if subject["kind"] == "link" else [subject["id"]])


def _has_fewer_gpus(failure: Failure, visit: Visit) -> bool:
    """Also where it is not known how many there were."""
    machine = visit.seen
    present = sum(part["subject"]["kind"] == "gpu" for part in machine["parts"]) if machine else 0
    return not failure["gpu_count"] or present < failure["gpu_count"]


def _tested_to_the_end(record: Record, failure: Failure, subject: Subject, whole: bool) -> bool:
    """`whole` asks for all that the probe tests, in place of a subject that is no more."""
    probe, node = PROBES[record["probe"]], record["node"]
    tested: set[str | None] = set()
    missed: set[str | None] = set(node["unselected"])
    skipped: set[str | None] = set()
    for scope in probe.scopes:
        for entry in entries_of(record, scope.kind):
            done = tested if entry["tested"] and not entry["problem"] else skipped if entry["skipped"] else missed
            done.add(subject_label(subject_of(scope.kind, entry)))
    if node.get("not_applicable"):
        return failure["weight"] != "binding" and subject["kind"] == "node"
    if node["problem"] or not tested:
        return False
    has_an_entry = not whole and subject["id"] and any(scope.kind == subject["kind"] for scope in probe.scopes)
    if has_an_entry and subject_label(subject) not in tested:
        return False
    if has_an_entry and (not probe.joins_gpus or subject["kind"] in set(PART_KINDS) - {"group"}):
        return True
    if not probe.tests_gpus:  # It blamed the node or a GPU for what it saw on other subjects, so it must test them all.
        return not (missed or skipped)
    if failure["beside"] and not whole:  # The fault may show only with the GPUs that were left out.
        return (missed | skipped).isdisjoint(failure["beside"])
    if failure["loaded"] and not whole:
        return sum(gpu["pci_address"] in tested for gpu in record["gpus"]) >= failure["loaded"]
    return not (missed or (skipped and failure["weight"] == "binding"))


def _is_sound(record: Record, finding: Finding, visit: Visit) -> bool:
    """Nothing else that counts is wrong with the subject or the node."""
    for found in record["findings"]:
        is_near = subject_label(found["subject"]) in (None, subject_label(finding["subject"]))
        is_wrong = is_near and found["status"] in UNFIT and found["check"] != COUNT.name
        if is_wrong and "waived" not in (same_finding(found, visit.findings) or found):
            return False
    return True


def _regained(record: Record, finding: Finding, visit: Visit) -> bool:
    """A retest has few twins, and they may all be slow. So an outlier is held to the limit that it missed."""
    samples = samples_of(visit.host, [record]).values if finding.get("bars") else []
    return all(
        _is_absent(bar["subject"], visit)
        or any(
            (sample.subject, sample.metric) == (bar["subject"], bar["metric"])
            and not METRICS[sample.kind, sample.metric].is_worse(sample.value, bar["limit"])
            for sample in samples
        )
        for bar in finding.get("bars", ())
    )


def _passes(record: Record, failure: Failure, finding: Finding, visit: Visit, whole: bool) -> bool:
    if not (is_thorough_enough(record, failure) and _looked_again(record, failure, finding)):
        return False
    if not _regained(record, finding, visit):
        return False
    if (tested_again := PROBES[record["probe"]].tested_again) and failure["record"]:
        return tested_again(record, failure["record"], finding)
    return _tested_to_the_end(record, failure, finding["subject"], whole)


def clears(visit: Visit, failure: Failure, *, whatever_else_fails: bool = False) -> bool:
    """With `whatever_else_fails` it is enough that the fault itself was looked for, and not found."""
    began_too_soon = visit.at < failure["seen"] or (visit.at, visit.run) == (failure["seen"], failure["run"])
    finding = finding_here(failure, visit)
    if began_too_soon or not finding or same_finding(finding, visit.findings):
        return False
    subject = finding["subject"]
    if _is_ignored(subject, visit):
        return True
    own = [record for record in visit.records if record["probe"] == failure["probe"]]
    absent = _is_absent(subject, visit)
    too_few_to_join = any(PROBES[each["probe"]].joins_gpus and each["node"].get("not_applicable") for each in own)
    if (absent or too_few_to_join) and _has_fewer_gpus(failure, visit):
        return count_is_stated(visit.host) and not failure["follows"]
    if failure["weight"] == "binding" and not whatever_else_fails:
        own = [record for record in own if _is_sound(record, finding, visit)]
    return any(_passes(record, failure, finding, visit, whole=absent) for record in own)
