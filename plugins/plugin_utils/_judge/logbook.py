"""What failed and what was replaced on a host, as one validation after another adds to it.

A run saves the logbook as it was before it. What the run itself cleared is worked out when it is reported, so that it
follows the thresholds of that report.
"""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._core.finding import Finding
from ...module_utils._core.problem import CANCELLED
from ...module_utils._core.status import UNFIT
from ...module_utils._core.subject import NODE
from ...module_utils._judging.history_checks import GONE
from .._runs.past import Failure, Fault, Logbook, Replacement
from .failures import failures_of, same_finding
from .fault_endings import after, run_of, sight_of, terms_of
from .machines import identities_in, is_same_machine, swaps_between
from .standing import Standing
from .visit import Visit

MOST_ENTRIES = 200  # of each kind, for a host. Every run saves them, so those of years in service must not add up.


def empty_logbook() -> Logbook:
    return {"faults": [], "replacements": [], "digests": {}}


def _unfit(visit: Visit) -> list[Finding]:
    """A drill's faults were planted, and a run that was stopped says nothing of the node."""
    if any(record["parameters"].get("drill") for record in visit.records):
        return []
    gone = (found for found in visit.verdict["findings"] if found["check"] == GONE.name)
    return [each for each in (*visit.findings, *gone) if each["status"] in UNFIT and each["check"] != CANCELLED.name]


def _is_a_sight_of(fault: Fault, finding: Finding, at: str) -> bool:
    ending = fault["ending"]
    was_open = not ending or fault["found"]["at"] <= at < ending["at"] or at == fault["found"]["at"]
    return was_open and bool(same_finding(finding, [fault["finding"]]))


def _with_failures(fault: Fault, failures: list[Failure]) -> Fault:
    """A harder test that finds it again must be passed too."""
    if not (fault["terms"] and failures):
        return fault
    standing = Standing(fault["terms"]["failures"])
    for failure in failures:
        standing.add(failure)
    return {**fault, "terms": {**fault["terms"], "failures": list(standing.open.values())}}


def _as_one(alike: list[Finding]) -> Finding:
    """One check can say several things of a part, such as its model and its VBIOS."""
    return {**alike[0], "message": " ".join(dict.fromkeys(each["message"] for each in alike))}


def with_new_faults(logbook: Logbook, visit: Visit) -> Logbook:
    if not (unfit := _unfit(visit)):
        return {**logbook}
    faults, failures = list(logbook["faults"]), [each for each in failures_of(visit) if not each["follows"]]
    for finding in (each for each in unfit if same_finding(each, unfit) is each):
        place = next((place for place, each in enumerate(faults) if _is_a_sight_of(each, finding, visit.at)), None)
        own = [failure for failure in failures if same_finding(finding, [failure["finding"]])]
        if place is None:
            found, terms = sight_of(visit, finding["subject"]), terms_of(visit, finding, own)
            told = _as_one([each for each in unfit if same_finding(each, [finding])])
            faults.append({"finding": told, "found": found, "terms": terms, "ending": None})
        else:
            faults[place] = _with_failures(faults[place], own)
    return {**logbook, "faults": faults}


def _replacements(visit: Visit) -> Iterator[Replacement]:
    past, run = visit.host.past, run_of(visit)
    earlier = (past and (past["replaces"] or past["machine"])) or visit.known
    if not (earlier and (now := visit.seen)):
        return
    if earlier["serial"] and now["serial"] and earlier["serial"] != now["serial"]:
        yield Replacement(subject=NODE, before=earlier["serial"], now=now["serial"], run=run, at=visit.at)
    elif not is_same_machine(earlier, now):
        yield Replacement(subject=NODE, before=None, now=None, run=run, at=visit.at)
    for swap in (each for each in swaps_between(earlier, now) if each["before"] not in identities_in(now)):
        serials = swap["before_serial"], swap["now_serial"]
        before, new = serials if all(serials) and serials[0] != serials[1] else (swap["before"], swap["now"])
        yield Replacement(subject=swap["subject"], before=before, now=new, run=run, at=visit.at)


def _with_replacements(logbook: Logbook, replacements: list[Replacement]) -> Logbook:
    def change(each: Replacement) -> tuple[object, ...]:
        return each["subject"]["id"], each["before"], each["now"]

    known = set(map(change, logbook["replacements"]))
    new = [each for each in replacements if change(each) not in known]
    return {**logbook, "replacements": [*logbook["replacements"], *new][-MOST_ENTRIES:]}


def brought_up_to(logbook: Logbook, visit: Visit) -> Logbook:
    """With what this validation cleared, and the parts that it found changed."""
    faults = [after(fault, visit) for fault in logbook["faults"]]
    forgotten = [fault for fault in faults if fault["ending"]][:-MOST_ENTRIES]
    kept = [fault for fault in faults if fault not in forgotten]
    return _with_replacements({**logbook, "faults": kept}, list(_replacements(visit)))


def followed(logbook: Logbook, visit: Visit) -> Logbook:
    return with_new_faults(brought_up_to(logbook, visit), visit)


def _joined(logbook: Logbook, saved: Logbook, listed: set[str]) -> Logbook:
    """A saved logbook knows of runs that are not among the `listed`. What those left open is worked out again."""
    faults = logbook["faults"]
    for fault in saved["faults"]:
        if fault["ending"]:
            others = (each for each in faults if not _is_a_sight_of(fault, each["finding"], each["found"]["at"]))
            faults = [*others, fault]
        elif fault["found"]["run"] not in listed and not any(
            _is_a_sight_of(each, fault["finding"], fault["found"]["at"]) for each in faults
        ):
            faults = [*faults, fault]
    digests = logbook["digests"] | saved["digests"]
    return _with_replacements({**logbook, "faults": faults, "digests": digests}, saved["replacements"])


def logbook_before_the_last(visits: list[Visit]) -> Logbook:
    """For a merge of one host's validations. It has the last one's replacements too, which no threshold changes."""
    logbook, listed = empty_logbook(), set[str]()
    for visit in visits:
        if visit.host.past and "logbook" in visit.host.past:
            logbook = _joined(logbook, visit.host.past["logbook"], listed)
        if visit is not visits[-1]:
            logbook = followed(logbook, visit)
            listed.add(run_of(visit))
    return _with_replacements(logbook, list(_replacements(visits[-1])))
