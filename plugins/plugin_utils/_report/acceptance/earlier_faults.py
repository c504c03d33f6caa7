"""The acceptance record's table of what failed in earlier runs, and of how each of those faults ended."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ....module_utils._core.finding import Finding
from ....module_utils._core.subject import Subject, subject_label
from ....module_utils._rules.controller_checks import STANDING
from ..._judge.fleet import observation_of
from ..._judge.verdict import with_waiver
from ..._runs.past import Ending, Fault, Replacement, SlotContents
from ..._runs.repair_wording import steps_text
from ..._runs.repairs import Attempt, Repair, cure_of
from ..._state.faults import is_a_warning
from ..._state.hosts import replacements_after
from ..._state.lifecycle import faults_after, new_ending
from ..._state.observation import Observation
from ..._state.opening import slot_contents
from ..._state.relaxing import is_reported_unfit
from ..._state.state import MAX_HOST_ENTRIES
from ..report import Report
from .wording import message_of, part_name, parts_in_words, statements_of

# Up to this many similar faults get a row each; more share one row. A replaced part always has its own row.
_MOST_SEPARATE_ROWS = 4
_OUTCOMES = {
    "passed": "Passed the retest",
    "warns": "Now only warns",
    "replaced": "Replaced",
    "moved": "Not replaced: the GPU is in another slot of the node",
    "removed": "Not repaired: the GPU was taken out",
    "relaxed": "Not shown to be repaired: it passes under a changed threshold",
}
_NEW_PART_UNPROVEN = "Another part is in the slot, and has not passed the retest"


class FaultRow(NamedTuple):
    hosts: list[str]
    part: str
    check: str | None
    message: str
    found: str  # the id of the run that found the fault
    at: str
    before: str | None
    after: str | None
    outcome: str
    cleared: str | None


def _serials(before: SlotContents, after: SlotContents | None) -> tuple[str | None, str | None]:
    """Return the serials of the slot's old and new part, or their UUIDs if two GPUs of a board share a serial."""
    if after and before["serial"] == after["serial"] and before["identity"] != after["identity"]:
        return before["identity"], after["identity"]
    return before["serial"] or before["identity"], (after["serial"] or after["identity"]) if after else None


def _change_key(subject: Subject, before: str | None, after: str | None) -> tuple[object, ...]:
    return subject["id"], before, after


def _replacement_row(host: str, each: Replacement) -> FaultRow:
    part = part_name(each["subject"]) if each["subject"]["id"] else "chassis"
    text = "Another part was found in its place."
    return FaultRow(
        [host], part, None, text, each["run"], each["at"], each["before"], each["now"], _OUTCOMES["replaced"], None
    )


class _EarlierFault(NamedTuple):
    """A finding of an earlier run. If several probes had the finding, it has ended only once all of them passed."""

    finding: Finding
    found: SlotContents
    ending: Ending | None
    is_sticky: bool
    is_from_a_probe: bool
    successor: SlotContents | None  # the other part that is in the slot, while the fault is open

    @property
    def serials(self) -> tuple[str | None, str | None]:
        before, after = _serials(self.found, self.ending or self.successor)
        # A finding about the node may be about a drive or a DIMM. The chassis's serial does not say if that changed.
        if self.finding["subject"]["kind"] == "node" and after in (None, before):
            return None, None
        return before, after


def _merged_finding(findings: list[Finding]) -> Finding:
    return {**findings[0], "message": " ".join(dict.fromkeys(each["message"] for each in findings))}


def _earlier_faults(observation: Observation) -> Iterator[_EarlierFault]:
    """Yield the failures and errors that earlier runs found on this host, whether or not they have ended."""
    alike: dict[tuple[object, ...], list[Fault]] = defaultdict(list)
    for fault in faults_after(observation):
        finding, first, ending = fault["finding"], fault["first"], fault["ending"]
        is_earlier = first["run"] and first["validation"] != observation.validation
        is_of_this_host = fault["host"] == observation.host.name and not fault["moves_with_part"]
        is_withdrawn = ending and ending["outcome"] == "withdrawn"
        if is_earlier and is_of_this_host and not is_a_warning(fault) and not is_withdrawn:
            alike[first["run"], finding["check"], subject_label(finding["subject"])].append(fault)
    past = observation.host.past
    for faults in alike.values():
        endings = [fault["ending"] or fault["machine_replaced"] for fault in faults]
        if past and past["replaces"]:
            endings = [each or new_ending(observation, faults[0], "replaced") for each in endings]
        still_open = [fault for fault, ending in zip(faults, endings) if not ending]
        first, now = faults[0]["first"], slot_contents(observation, faults[0]["finding"]["subject"])
        has_another_part = faults[0]["part"] and now["identity"] not in (None, first["identity"])
        yield _EarlierFault(
            _merged_finding([fault["finding"] for fault in faults]),
            first,
            None if still_open else max(filter(None, endings), key=lambda ending: ending["at"]),
            any(fault["persistence"] == "sticky" for fault in still_open),
            any(fault["probe"] for fault in still_open),
            now if still_open and has_another_part else None,
        )


def _steps_that_may_have_helped(repair: Repair) -> list[Attempt]:
    return [each for each in repair["attempts"] if each["cured"] or each["outcome"] not in ("failed", "not_taken")]


def _steps_while_open(entry: _EarlierFault, ending: Ending, repairs: list[Repair]) -> list[Attempt]:
    """Return the repair steps between a fault and its retest. A step that was taken for another fault counts too."""
    steps = (attempt for repair in repairs for attempt in _steps_that_may_have_helped(repair))
    return [attempt for attempt in steps if entry.found["at"] <= attempt["at"] <= ending["at"]]


class EarlierFaults:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._faults: dict[tuple[str, str, str, str | None], list[tuple[str, _EarlierFault]]] = defaultdict(list)
        self._replacements: list[FaultRow] = []
        self.not_retested: list[tuple[str, Finding]] = []  # earlier failures and errors whose test was never repeated
        self.relaxed: list[tuple[str, Finding]] = []  # earlier failures that pass only under a changed threshold
        # The hosts whose fault went away after repair steps, by the fault's check and those steps in words.
        self.repaired: dict[tuple[str, str], list[str]] = defaultdict(list)
        self.digests: dict[str, str] = {}
        self.is_cut_short = False
        self.knows_earlier_runs = len(report.document["run"]["sources"]) > 1
        for name, verdict in report.hosts.items():
            host = report.run.hosts[name]
            if past := host.past:
                self.knows_earlier_runs |= past["from_history"]
                if past["faults"] or past["replacements"] or past["machine"] or past["replaces"]:
                    self.digests |= past["digests"]
                    self._add_host(observation_of(report.run, host, verdict, report.fleet.peers[name]))
            self._add_unlisted_cures(name)

    def _add_repaired(self, name: str, check: str, steps: list[Attempt]) -> None:
        if name not in (hosts := self.repaired[check, steps_text(steps)]):
            hosts.append(name)

    def _add_unlisted_cures(self, name: str) -> None:
        """Add the cured faults that have no row, such as one that was known only from the scheduler's reason."""
        for repair in filter(cure_of, self._report.repairs.get(name, [])):
            listed = {check for (check, _steps), hosts in self.repaired.items() if name in hosts}
            for fault in repair["faults"]:
                if fault["check"] not in listed and (steps := _steps_that_may_have_helped(repair)):
                    self._add_repaired(name, fault["check"], steps)

    def _is_waived(self, name: str, finding: Finding) -> bool:
        run, waivers = self._report.document["run"], self._report.run.hosts[name].plan["waivers"]
        checks = finding["check"], STANDING.name
        bare = (STANDING.fail("", subject=finding["subject"]) | {"check": check} for check in checks)
        gpus = self._report.hosts[name]["gpus"]
        return any("waived" in with_waiver(each, waivers, gpus, run["started_at"][:10]) for each in bare)

    def _outcome(self, name: str, entry: _EarlierFault) -> str:
        finding, ending = entry.finding, entry.ending
        if ending:
            if ending["outcome"] == "relaxed":
                self.relaxed.append((name, finding))
            steps = _steps_while_open(entry, ending, self._report.repairs.get(name, []))
            if steps and ending["outcome"] in ("passed", "warns"):
                self._add_repaired(name, finding["check"], steps)
                return f"{_OUTCOMES[ending['outcome']]} after {steps_text(steps)}"
            return _OUTCOMES[ending["outcome"]] + "".join(f", {each}" for each in ending["thresholds"])
        if self._is_waived(name, finding):
            return "Not repaired: waived"
        if is_reported_unfit(finding, self._report.hosts[name]["findings"]):
            return _NEW_PART_UNPROVEN if entry.successor else "Not repaired"
        # A sticky fault (one that counts until a retest clears it) is already in the verdict, so list only the others.
        if not entry.is_sticky and (entry.is_from_a_probe or finding["status"] == "fail"):
            self.not_retested.append((name, finding))
        return _NEW_PART_UNPROVEN if entry.successor else "No retest has cleared it"

    def _add_host(self, observation: Observation) -> None:
        name = observation.host.name
        entries, replacements = list(_earlier_faults(observation)), replacements_after(observation, [])
        shown_changes = set()
        for entry in entries:
            cleared_by = entry.ending["run"] if entry.ending else None
            key = entry.found["run"], entry.finding["check"], self._outcome(name, entry), cleared_by
            self._faults[key].append((name, entry))
            shown_changes.add(_change_key(entry.finding["subject"], *entry.serials))
        for replacement in replacements:
            if _change_key(replacement["subject"], replacement["before"], replacement["now"]) not in shown_changes:
                self._replacements.append(_replacement_row(name, replacement))
        faults = observation.host.past["faults"] if observation.host.past else []
        ended_count = sum(bool(fault["ending"]) for fault in faults)
        if max(ended_count, len(replacements)) >= MAX_HOST_ENTRIES:
            self.is_cut_short = True

    def _rows_of_faults(self) -> Iterator[FaultRow]:
        for (found, check, outcome, cleared), faults in self._faults.items():
            folded = []
            for name, fault in faults:
                finding, (before, after) = fault.finding, fault.serials
                if len(faults) > _MOST_SEPARATE_ROWS and not (before and after and before != after):
                    folded.append((name, finding))
                else:
                    part, message = part_name(finding["subject"]), message_of(finding)
                    yield FaultRow(
                        [name], part, check, message, found, fault.found["at"], before, after, outcome, cleared
                    )
            for text, hosts in statements_of(folded):
                names = set(hosts)
                parts = parts_in_words(each for each in folded if each[0] in names)
                at = min(fault.found["at"] for name, fault in faults if name in names)
                yield FaultRow(hosts, parts, check, text, found, at, None, None, outcome, cleared)

    def rows(self) -> list[FaultRow]:
        return sorted([*self._rows_of_faults(), *self._replacements], key=lambda row: row.at)
