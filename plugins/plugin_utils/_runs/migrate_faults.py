"""Converts the faults of saved-run format 1, and of history formats 1 and 2, to today's `Fault`.

Those formats spread one fault over up to three places:

- a "failure" has everything about a fault that is still open;
- an entry of the host's "logbook" has the finding, and how the fault ended;
- an "episode" has the dates of an ended fault, and whether it moved with the part.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from ...module_utils._core.finding import Finding, ladder_of_check, shows_breakage
from ...module_utils._core.problem import CANCELLED
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.controller_checks import GROWTH, OUTLIER, STANDING
from ...module_utils._rules.shared_rules import COUNT
from .migrate_findings import migrate_findings
from .migrate_records import migrate_parameters, migrate_record
from .past import Ending, Fault, Machine, Persistence, SlotContents, bare_fault, fault_key, part_or_slot

_UNCHANGED_KEYS = ("part", "run", "at", "gpu_count", "log_read", "check_skipped", "shared", "record")
_NEVER = "9999"  # sorts after every date


def migrated_faults(failures: list[Json], episodes: list[Json], logbooks: dict[str, list[Json]]) -> list[Fault]:
    """Return the faults that an old format's failures, episodes and logbooks describe. `logbooks` is by host."""
    entries = [(host, entry) for host, logbook in logbooks.items() for entry in logbook]
    failures_in_logbooks = [failure for _host, entry in entries for failure in _failures_in(entry)]
    migrate_findings(entry["finding"] for _host, entry in entries)
    faults = [
        _fault_from_failure(failure, logbooks.get(failure["host"], []))
        for failure in (*failures, *failures_in_logbooks)
        if failure["finding"]["check"] != CANCELLED.name and not (failure["parameters"] or {}).get("drill")
    ]
    faults += [_fault_from_logbook_entry(host, entry) for host, entry in entries if not _failures_in(entry)]
    for episode in episodes:
        if episode["until"] and (fault := _fault_from_ended_episode(episode, logbooks.get(episode["host"], []))):
            faults.append(fault)
    unique: dict[str, Fault] = {}
    for fault in faults:
        unique.setdefault(fault["key"], fault)
    return list(_with_episode_ids(list(unique.values())))


def migrated_machine(machine: Json | None) -> Machine | None:
    return cast(Machine, {"former": [], "journal": None, **machine}) if machine else None


def _failures_in(entry: Json) -> list[Json]:
    """Return the open failures that a logbook entry holds. An open entry's "terms" say what its retest must do."""
    return list(entry["terms"]["failures"]) if entry["terms"] else []


def _persistence(finding: Finding, probe: str | None, old_weight: str) -> Persistence:
    """Convert an old failure's "weight" to today's `Persistence`, which says whether it counts in later verdicts.

    A passive probe's failure and a crashed load did not count in later verdicts then, but they do now.
    """
    if old_weight == "gap":
        return "gap"
    if old_weight == "binding" or (probe and shows_breakage(finding) and finding["check"] != COUNT.name):
        return "sticky"
    return "transient"


def _slot_contents(host: str, old: Json) -> SlotContents:
    validation = f"{old['run']}/{host}" if old["run"] else ""
    return SlotContents(
        validation=validation, run=old["run"], at=old["at"], identity=old["identity"], serial=old["serial"]
    )


def _ending(host: str, old: Json) -> Ending:
    return {**_slot_contents(host, old), "began": {}, "outcome": old["outcome"], "thresholds": old["thresholds"]}


def _entries_about(logbook: list[Json], check: str, subject: object) -> list[Json]:
    return [entry for entry in logbook if (entry["finding"]["check"], entry["finding"]["subject"]) == (check, subject)]


def _fault_from_failure(failure: Json, logbook: list[Json]) -> Fault:
    finding, host, probe = failure["finding"], failure["host"], failure["probe"]
    migrate_findings([finding])
    if failure["parameters"]:
        migrate_parameters(probe, failure["parameters"])
    if failure["record"]:
        migrate_record(failure["record"])
        migrate_findings(failure["record"].get("findings", []))
    machine = migrated_machine(failure["machine"])
    entries = _entries_about(logbook, finding["check"], finding["subject"])
    if entry := next((entry for entry in entries if entry["terms"]), None):
        terms, first = entry["terms"], entry["found"]
        # Prefer the logbook's message, which joins the messages of all the probe's tests.
        if finding["message"] in entry["finding"]["message"]:
            finding = {**finding, "message": entry["finding"]["message"]}
    else:
        parts = machine["parts"] if machine and failure["part"] else []
        serial = next((part["serial"] for part in parts if part["identity"] == failure["part"]), None)
        terms, first = {}, {"run": failure["run"], "identity": failure["part"], "serial": serial}
    validation = f"{failure['run']}/{host}"
    is_in_a_record = failure["weight"] != "gap" and finding["check"] != GROWTH.name
    source_id = f"{validation}/{probe}" if is_in_a_record else validation
    fault = bare_fault(host, finding, probe, failure["parameters"])
    fault |= {key: failure[key] for key in _UNCHANGED_KEYS}  # type: ignore[typeddict-item]
    return {
        **fault,
        "key": fault_key(source_id, finding, probe, failure["follows"]),
        "persistence": _persistence(finding, probe, failure["weight"]),
        "first": _slot_contents(host, {**first, "at": failure["since"]}),
        "last_found_at": failure["seen"],
        "validation": validation,
        "record_id": source_id if is_in_a_record else None,
        "machine": machine,
        "moves_with_part": failure["follows"],
        "gpus_under_load": failure["beside"],
        "loaded": failure.get("loaded", len(failure["beside"])),
        "thresholds": terms.get("thresholds", {}),
        "model_thresholds": terms.get("model_thresholds", {}),
        "found_by_comparison": terms.get("needs_others", False) or finding["check"] in (OUTLIER.name, GROWTH.name),
        "features": terms.get("features"),
    }


def _fault_from_logbook_entry(host: str, entry: Json) -> Fault:
    """Convert a logbook entry that has no open failure: its fault has ended, or no probe found it."""
    finding, first, terms = entry["finding"], _slot_contents(host, entry["found"]), entry["terms"] or {}
    probe = finding.get("probe") if entry["ending"] else None
    return {
        **bare_fault(host, finding, probe, None),
        "key": fault_key(first["validation"], finding, probe, False),
        "persistence": _persistence(finding, probe, "passing"),
        "part": None if finding["subject"]["kind"] == "node" else first["identity"],
        "first": first,
        "ending": _ending(host, entry["ending"]) if entry["ending"] else None,
        "last_found_at": first["at"],
        "run": first["run"],
        "at": first["at"],
        "machine": migrated_machine(terms.get("machine")),
        "thresholds": terms.get("thresholds", {}),
        "model_thresholds": terms.get("model_thresholds", {}),
    }


def _fault_from_ended_episode(episode: Json, logbook: list[Json]) -> Fault | None:
    """Convert an "episode", the old formats' note of an ended fault.

    Return None if the fault belongs to a slot and the logbook has it too, as the logbook's entry has more detail.

    Only the episodes from a history have the keys `run`, `message` and `ended_by`.
    """
    host, check, subject, since = episode["host"], episode["check"], episode["subject"], episode["since"]
    ended = (entry for entry in _entries_about(logbook, check, subject) if entry["ending"])
    entry = next((entry for entry in ended if entry["found"]["at"] <= since <= entry["ending"]["at"]), None)
    if entry and not episode["follows"]:
        return None
    finding = STANDING.fail(episode.get("message", ""), subject=subject, repair=ladder_of_check(check))
    finding["check"] = check
    part = {"identity": episode["part"], "serial": None}
    first = _slot_contents(host, entry["found"] if entry else {"run": episode.get("run", ""), "at": since, **part})
    ended_by = entry["ending"]["run"] if entry else episode.get("ended_by", "")
    ending = {"run": ended_by, "at": episode["until"], "outcome": "passed", "thresholds": [], **part}
    probe = entry["finding"].get("probe") if entry else None
    if not probe:
        # Every old episode counted towards history.repeat, the check for hardware that fails again and again. Today a
        # fault needs a probe to count, so name any load probe.
        probe = next(name for name in PROBES if PROBES[name].loads)
    return {
        **bare_fault(host, entry["finding"] if entry else finding, probe, None),
        "key": fault_key(f"{since}/{host}", finding, None, episode["follows"]),
        "part": episode["part"],
        "moves_with_part": episode["follows"],
        "first": first,
        "ending": _ending(host, ending),
        "last_found_at": since,
        "run": first["run"],
        "at": since,
    }


def _with_episode_ids(faults: list[Fault]) -> Iterator[Fault]:
    """Give the faults of one part or slot the same `episode` if they were open at the same time."""
    latest: dict[object, tuple[str, str]] = {}  # by part or slot: its latest episode's id, and when that episode ended
    for fault in sorted(faults, key=lambda fault: fault["first"]["at"]):
        first = fault["first"]
        episode, until = latest.get(part_or_slot(fault), ("", ""))
        if first["at"] >= until:
            episode = first["validation"] or first["at"]
        latest[part_or_slot(fault)] = episode, max(until, fault["ending"]["at"] if fault["ending"] else _NEVER)
        yield {**fault, "episode": episode}
