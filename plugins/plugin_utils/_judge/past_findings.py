"""What a host's past means for its verdict."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ...module_utils._core.finding import Finding
from ...module_utils._core.subject import subject_label
from ...module_utils._core.units import plural
from ...module_utils._judging.history_checks import GONE, STANDING, SWAPPED
from ...module_utils._probes.vocabulary import METRICS
from .._runs.past import Failure, Machine, Past, Swap
from .clearing import clears, finding_here, is_thorough_enough
from .failures import same_finding
from .repeats import repeats
from .retests import what_must_pass
from .visit import Visit

_OF_ANOTHER_MACHINE = "If the machine was replaced, nothing. Otherwise check where the inventory name leads."


def is_planned(failure: Failure, visit: Visit) -> bool:
    """Whether check mode skipped a probe that could have cleared it."""
    return any(each["node"]["skipped"] == "check mode" and is_thorough_enough(each, failure) for each in visit.records)


def _hints(failure: Failure, finding: Finding, visit: Visit) -> Iterator[str]:
    """What else it takes, where running the test would not be enough."""
    subject, slots = finding["subject"], [part["subject"] for part in visit.seen["parts"]] if visit.seen else []
    ran = [each for each in visit.records if is_thorough_enough(each, failure) and not each["node"]["skipped"]]
    if finding["gpu"] and slots and subject not in slots:
        yield "The GPU is not on the bus. If it was taken out, state expected_gpu_count."
    elif bars := finding.get("bars"):
        metric = METRICS[bars[0]["subject"]["kind"], bars[0]["metric"]]
        yield f"{metric.label} must be back at {metric.worded(bars[0]['limit'])} or better. Or else waive this."
    elif ran:
        yield "This run's test did not count: it left out or shared a part, skipped the check, or began too early."
    if subject["kind"] == "port":
        yield "If the port is no longer used, put it in ignore_ports."


def _stands(failures: list[Failure], finding: Finding, visit: Visit) -> Finding:
    first = failures[0]
    where = f" in {first['host']}" if first["host"] != visit.host.name else ""
    when = f"{finding['check']}{where} on {first['at'][:10]} (run {first['run']})"
    parts = visit.machine["parts"] if visit.machine else []
    in_slot = next((part["identity"] for part in parts if part["subject"] == finding["subject"]), None)
    action = " ".join(
        [f"To clear it, this must pass here: {what_must_pass(failures)}.", *_hints(first, finding, visit)]
    )
    if first["weight"] == "gap":
        message = f"After {when}, not tested with {', '.join(dict.fromkeys(each['probe'] for each in failures))}."
    elif first["part"] and in_slot not in (None, first["part"]):
        message = f"The part that was in this slot failed {when}, and the new one has not passed that test."
    else:
        message = f"{when} has not been cleared: {finding['message']}"
    status = "error" if first["weight"] == "gap" else finding["status"]
    stands = STANDING.finding(status, message, measured=finding["check"], action=action, subject=finding["subject"])
    planned = all(is_planned(each, visit) for each in failures)
    return {
        **stands,
        "earlier": {"check": finding["check"], "run": first["run"], "at": first["at"], "planned": planned},
    }


def _standing(visit: Visit, failures: list[Failure]) -> Iterator[Finding]:
    """One finding for each fault, however many probes had found it."""
    by_fault: dict[tuple[str, str | None, bool], list[tuple[Failure, Finding]]] = defaultdict(list)
    for failure in sorted(failures, key=lambda each: (each["follows"], each["at"]), reverse=True):
        finding = finding_here(failure, visit)
        # A part that has failed the same test in another way is unfit already, and its new finding says more.
        if (
            finding
            and not same_finding(finding, visit.findings)
            and not clears(visit, failure, whatever_else_fails=True)
        ):
            by_fault[finding["check"], subject_label(finding["subject"]), failure["weight"] == "gap"].append(
                (failure, finding)
            )
    for own in by_fault.values():
        yield _stands([failure for failure, _ in own], own[0][1], visit)


def _named(identity: str | None, serial: str | None) -> str:
    return f"serial {serial} ({identity})" if serial and serial not in str(identity) else str(identity)


def _gone(visit: Visit) -> Iterator[Finding]:
    now, known = visit.seen, visit.machine
    if now and known and now["gpu_count"] is not None and now["gpu_count"] < (known["gpu_count"] or 0):
        which = "; ".join(
            f"{each['subject']['id']}, {_named(each['identity'], each['serial'])}" for each in known["gone"]
        )
        message = f"The node has {plural(now['gpu_count'], 'GPU')}, and had {known['gpu_count']}."
        yield GONE.fail(message + f" Gone: {which}." * bool(which), measured=now["gpu_count"], limit=known["gpu_count"])


def _swapped(swap: Swap) -> Finding:
    now, before = _named(swap["now"], swap["now_serial"]), _named(swap["before"], swap["before_serial"])
    message = f"The slot holds {now} in place of {before}." + f" It came from {swap['came_from']}." * bool(
        swap["came_from"]
    )
    measured, limit = swap["now_serial"] or swap["now"], swap["before_serial"] or swap["before"]
    return SWAPPED.warn(message, measured=measured, limit=limit, subject=swap["subject"])


def _another_machine(earlier: Machine, now: Machine) -> Finding:
    serials = (
        f" Its serial is {now['serial']}, and was {earlier['serial']}." if now["serial"] and earlier["serial"] else ""
    )
    message = f"The name now stands for another machine, whose history starts here.{serials}"
    return SWAPPED.finding("skip" if earlier["guest"] or now["guest"] else "warn", message, action=_OF_ANOTHER_MACHINE)


def past_findings(visit: Visit, past: Past) -> Iterator[Finding]:
    yield from _standing(visit, past["failures"])
    if visit.seen and past["machine"] and visit.seen["gpu_count"] != past["machine"]["gpu_count"]:
        yield from _gone(visit)
    yield from map(_swapped, past["swaps"])
    if past["replaces"] and visit.machine:
        yield _another_machine(past["replaces"], visit.machine)
    yield from repeats(visit, past["episodes"])
