"""What failed on the way, and what became of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ....module_utils._core.finding import Finding
from ....module_utils._core.subject import Subject
from ....module_utils._judging.history_checks import STANDING
from ..._judge.fault_endings import is_in_the_verdict
from ..._judge.logbook import MOST_ENTRIES, brought_up_to, empty_logbook
from ..._judge.visit import Visit
from ..._judge.waiving import waived
from ..._runs.past import Fault, Logbook, Replacement, Sight
from ..report import Report
from .findings import Alike, message_of
from .wording import part_name, parts_in_words

_MOST_APART = 4  # More faults of one kind share a row, unless a part was replaced.
_OUTCOMES = {
    "passed": "Passed the retest",
    "warns": "Now only warns",
    "replaced": "Replaced",
    "moved": "Not replaced: the GPU is in another slot of the node",
    "removed": "Not repaired: the GPU was taken out",
    "relaxed": "Not shown to be repaired: it passes under a changed threshold",
}


class Row(NamedTuple):
    hosts: list[str]
    part: str
    check: str | None
    message: str
    found: str  # by this run
    at: str
    before: str | None
    after: str | None
    outcome: str
    cleared: str | None


def _serials(before: Sight, after: Sight | None) -> tuple[str | None, str | None]:
    """The GPUs of one board can share a serial number. Their UUIDs then tell them apart."""
    if after and before["serial"] == after["serial"] and before["identity"] != after["identity"]:
        return before["identity"], after["identity"]
    return before["serial"] or before["identity"], (after["serial"] or after["identity"]) if after else None


def _change(subject: Subject, before: str | None, after: str | None) -> tuple[object, ...]:
    return subject["id"], before, after


def _replaced(host: str, each: Replacement) -> Row:
    part = part_name(each["subject"]) if each["subject"]["id"] else "chassis"
    text = "Another part was found in its place."
    return Row(
        [host], part, None, text, each["run"], each["at"], each["before"], each["now"], _OUTCOMES["replaced"], None
    )


class Repairs:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._faults: dict[tuple[str, str, str, str | None], list[tuple[str, Fault]]] = defaultdict(list)
        self._replacements: list[Row] = []
        self.unanswered: list[tuple[str, Finding]] = []  # failures that no run has looked for again
        self.relaxed: list[tuple[str, Finding]] = []
        self.digests: dict[str, str] = {}
        self.is_cut_short = False
        self.knows_earlier_runs = len(report.document["run"]["sources"]) > 1
        for name, verdict in report.hosts.items():
            host = report.run.hosts[name]
            if not (past := host.past):
                continue
            self.knows_earlier_runs |= "logbook" in past
            logbook = past.get("logbook") or empty_logbook()
            if logbook["faults"] or logbook["replacements"] or past["swaps"] or past["replaces"]:
                visit = Visit(report.document["run"]["id"], report.run.began(host), host, verdict)
                self._take(name, brought_up_to(logbook, visit))

    def _is_waived(self, name: str, finding: Finding) -> bool:
        run, waivers = self._report.document["run"], self._report.run.hosts[name].plan["waivers"]
        checks = finding["check"], STANDING.name
        bare = (STANDING.fail("", subject=finding["subject"]) | {"check": check} for check in checks)
        gpus = self._report.hosts[name]["gpus"]
        return any("waived" in waived(each, waivers, gpus, run["started_at"][:10]) for each in bare)

    def _outcome(self, name: str, fault: Fault) -> str:
        finding, ending, terms = fault["finding"], fault["ending"], fault["terms"]
        if ending:
            if ending["outcome"] == "relaxed":
                self.relaxed.append((name, finding))
            return _OUTCOMES[ending["outcome"]] + "".join(f", {each}" for each in ending["thresholds"])
        if self._is_waived(name, finding):
            return "Not repaired: waived"
        if is_in_the_verdict(finding, self._report.hosts[name]["findings"]):
            return "Not repaired"
        # Whether a failure under load stands is the verdict's to say. An error counts if it cost a test.
        weights = {each["weight"] for each in terms["failures"]} if terms else set()
        if terms and "binding" not in weights and (weights or finding["status"] == "fail"):
            self.unanswered.append((name, finding))
        return "No retest has cleared it"

    def _take(self, name: str, logbook: Logbook) -> None:
        told = set()
        for fault in logbook["faults"]:
            finding, ending = fault["finding"], fault["ending"]
            key = fault["found"]["run"], finding["check"], self._outcome(name, fault), ending["run"] if ending else None
            self._faults[key].append((name, fault))
            told.add(_change(finding["subject"], *_serials(fault["found"], ending)))
        others = (e for e in logbook["replacements"] if _change(e["subject"], e["before"], e["now"]) not in told)
        self._replacements += [_replaced(name, each) for each in others]
        self.digests |= logbook["digests"]
        self.is_cut_short |= max(len(logbook["faults"]), len(logbook["replacements"])) >= MOST_ENTRIES

    def _rows_of_faults(self) -> Iterator[Row]:
        for (found, check, outcome, cleared), faults in self._faults.items():
            serials = [_serials(fault["found"], fault["ending"]) for _, fault in faults]
            folded = []
            for (name, fault), (before, after) in zip(faults, serials):
                finding = fault["finding"]
                if len(faults) > _MOST_APART and not (before and after and before != after):
                    folded.append((name, finding))
                else:
                    part, message = part_name(finding["subject"]), message_of(finding)
                    yield Row(
                        [name], part, check, message, found, fault["found"]["at"], before, after, outcome, cleared
                    )
            if folded:
                alike = Alike(check, folded[0][1]["status"], folded)
                at = min(fault["found"]["at"] for _, fault in faults)
                yield Row(
                    alike.hosts, parts_in_words(folded), check, alike.told(), found, at, None, None, outcome, cleared
                )

    def rows(self) -> list[Row]:
        return sorted([*self._rows_of_faults(), *self._replacements], key=lambda row: row.at)
