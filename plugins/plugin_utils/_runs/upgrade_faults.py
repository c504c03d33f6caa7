"""Turns the failures, episodes and logbooks of saved-run format 1, and of history formats 1 and 2, into faults.

Those told of one fault in up to three places. An open one is whole in its failure. Of an ended one, the logbook has the
finding and the outcome, and the episode says whether it went with the part.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import cast

from ...module_utils._core.finding import Finding, is_a_fault
from ...module_utils._core.problem import CANCELLED
from ...module_utils._core.subject import subject_label
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.controller_checks import GROWTH, OUTLIER, STANDING
from ...module_utils._rules.shared_rules import COUNT
from .past import Ending, Fault, Machine, Persistence, SlotContents, bare_fault, fault_key
from .upgrade_records import upgrade_parameters, upgrade_record

_SAME_KEYS = ("part", "run", "at", "gpu_count", "log_read", "check_skipped", "shared", "record")
_STILL_OPEN = "9999"


def upgraded_machine(machine: Json | None) -> Machine | None:
    return cast(Machine, {"former": [], "journal": None, **machine}) if machine else None


def _persistence(finding: Finding, probe: str | None, old: str) -> Persistence:
    """A passive probe's failure and a crashed load did not stand then."""
    if old == "gap":
        return "gap"
    return (
        "sticky"
        if old == "binding" or (probe and is_a_fault(finding) and finding["check"] != COUNT.name)
        else "transient"
    )


def _occupant(host: str, seen: Json) -> SlotContents:
    validation = f"{seen['run']}/{host}" if seen["run"] else ""
    return SlotContents(
        validation=validation, run=seen["run"], at=seen["at"], identity=seen["identity"], serial=seen["serial"]
    )


def _ending(host: str, ending: Json) -> Ending:
    return {**_occupant(host, ending), "began": {}, "outcome": ending["outcome"], "thresholds": ending["thresholds"]}


def _is_about(entry: Json, check: str, subject: object) -> bool:
    return bool((entry["finding"]["check"], entry["finding"]["subject"]) == (check, subject))


def _of_a_failure(failure: Json, logbook: list[Json]) -> Fault:
    finding, host, probe = failure["finding"], failure["host"], failure["probe"]
    if failure["parameters"]:
        upgrade_parameters(probe, failure["parameters"])
    if failure["record"]:
        upgrade_record(failure["record"])
    entry = next((e for e in logbook if e["terms"] and _is_about(e, finding["check"], finding["subject"])), None)
    terms, machine = entry["terms"] if entry else {}, upgraded_machine(failure["machine"])
    parts = machine["parts"] if machine else []
    serial = next((part["serial"] for part in parts if failure["part"] and part["identity"] == failure["part"]), None)
    first = entry["found"] if entry else {"run": failure["run"], "identity": failure["part"], "serial": serial}
    validation, is_in_a_record = (
        f"{failure['run']}/{host}",
        failure["weight"] != "gap" and finding["check"] != GROWTH.name,
    )
    source = f"{validation}/{probe}" if is_in_a_record else validation
    if entry and finding["message"] in entry["finding"]["message"]:  # It has the messages of all the probe's tests.
        finding = {**finding, "message": entry["finding"]["message"]}
    fault = bare_fault(host, finding, probe, failure["parameters"])
    fault |= {key: failure[key] for key in _SAME_KEYS}  # type: ignore[typeddict-item]
    return {
        **fault,
        "key": fault_key(source, finding, probe, failure["follows"]),
        "persistence": _persistence(finding, probe, failure["weight"]),
        "first": _occupant(host, {**first, "at": failure["since"]}),
        "last_found_at": failure["seen"],
        "validation": validation,
        "record_id": source if is_in_a_record else None,
        "machine": machine,
        "moves_with_part": failure["follows"],
        "gpus_under_load": failure["beside"],
        "loaded": failure.get("loaded", len(failure["beside"])),
        "thresholds": terms.get("thresholds", {}),
        "model_thresholds": terms.get("model_thresholds", {}),
        "found_by_comparison": terms.get("needs_others", False) or finding["check"] in (OUTLIER.name, GROWTH.name),
        "features": terms.get("features"),
    }


def _of_a_logbook_entry(host: str, entry: Json) -> Fault:
    """For one that has ended, or that no probe found."""
    finding, first, terms = entry["finding"], _occupant(host, entry["found"]), entry["terms"] or {}
    probe = finding.get("probe") if entry["ending"] else None
    return {
        **bare_fault(host, finding, probe, None),
        "key": fault_key(first["validation"], finding, probe, False),
        "persistence": _persistence(finding, probe, "passing"),
        "part": None if finding["subject"]["kind"] == "node" else first["identity"],
        "first": first,
        "ending": entry["ending"] and _ending(host, entry["ending"]),
        "last_found_at": first["at"],
        "run": first["run"],
        "at": first["at"],
        "machine": upgraded_machine(terms.get("machine")),
        "thresholds": terms.get("thresholds", {}),
        "model_thresholds": terms.get("model_thresholds", {}),
    }


def _of_an_episode(episode: Json, logbook: list[Json]) -> Fault | None:
    """For one that has ended. The history's also have a `run`, a `message` and the run that they were `ended_by`."""
    host, check, subject, since = episode["host"], episode["check"], episode["subject"], episode["since"]
    ended = (each for each in logbook if each["ending"] and _is_about(each, check, subject))
    entry = next((each for each in ended if each["found"]["at"] <= since <= each["ending"]["at"]), None)
    if entry and not episode["follows"]:
        return None
    finding: Finding = {**STANDING.fail(episode.get("message", ""), subject=subject), "check": check}
    seen = {"identity": episode["part"], "serial": None}
    first = _occupant(host, entry["found"] if entry else {"run": episode.get("run", ""), "at": since, **seen})
    ended_by = entry["ending"]["run"] if entry else episode.get("ended_by", "")
    ending = {"run": ended_by, "at": episode["until"], "outcome": "passed", "thresholds": [], **seen}
    # Only a load's failure of the whole node was an episode, and of a part any probe's was.
    probe = (entry and entry["finding"].get("probe")) or next(name for name, each in PROBES.items() if each.loads)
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


def _with_episodes(faults: list[Fault]) -> Iterator[Fault]:
    """The faults of one part or slot share an episode if their dates overlap."""
    current: dict[object, tuple[str, str]] = defaultdict(lambda: ("", ""))
    for fault in sorted(faults, key=lambda each: each["first"]["at"]):
        owner = (
            fault["part"] if fault["moves_with_part"] else (fault["host"], subject_label(fault["finding"]["subject"]))
        )
        (episode, until), first = current[owner], fault["first"]
        if first["at"] >= until:
            episode = first["validation"] or first["at"]
        current[owner] = episode, max(until, fault["ending"]["at"] if fault["ending"] else _STILL_OPEN)
        yield {**fault, "episode": episode}


def upgraded_faults(failures: list[Json], episodes: list[Json], logbooks: dict[str, list[Json]]) -> list[Fault]:
    """`failures` are the open ones, and `logbooks` has each host's entries."""
    in_logbooks = [
        each for own in logbooks.values() for entry in own if entry["terms"] for each in entry["terms"]["failures"]
    ]
    faults = [
        _of_a_failure(failure, logbooks.get(failure["host"], []))
        for failure in (*failures, *in_logbooks)
        if failure["finding"]["check"] != CANCELLED.name and not (failure["parameters"] or {}).get("drill")
    ]
    for host, entries in logbooks.items():
        faults += [
            _of_a_logbook_entry(host, each) for each in entries if not (each["terms"] and each["terms"]["failures"])
        ]
    faults += filter(None, (_of_an_episode(each, logbooks.get(each["host"], [])) for each in episodes if each["until"]))
    once: dict[object, Fault] = {}
    for fault in faults:
        once.setdefault(fault["key"], fault)
    return list(_with_episodes(list(once.values())))
