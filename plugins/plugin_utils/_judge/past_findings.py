"""What a host's past means for its verdict.

Parts that keep failing, and slots that fail whatever is in them.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ...module_utils._core.finding import EarlierFailure, Finding, Status
from ...module_utils._core.record import CHECK_MODE, Record
from ...module_utils._core.subject import Subject, kind_noun
from ...module_utils._core.units import plural
from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.declarations import METRICS
from ...module_utils._rules.controller_checks import (
    FAIL_ON_REPEATS,
    GONE,
    IDENTITY,
    REPEAT,
    REPEAT_DAYS,
    STANDING,
    SWAPPED,
)
from .._runs.past import Fault, HostIdentity, Machine, Past, Swap, topic_of
from .._state.clearing import clears, is_hard_enough, log_lost_the_evidence
from .._state.cohorts import date_days_before
from .._state.faults import (
    check_was_skipped,
    finding_on_host,
    is_a_sign_of_wear,
    is_a_warning,
    matching_finding,
    subject_on_host,
)
from .._state.lifecycle import with_new_faults
from .._state.observation import Observation
from .._state.opening import faults_shown_by
from .._state.relaxing import passes_only_without_a_threshold
from .._state.thresholds import limits_of_host
from .retests import what_must_pass
from .verdict import with_waiver

_OF_ANOTHER_MACHINE = "If the machine was replaced, nothing. Otherwise check where the inventory name leads."


def check_mode_skipped_retest(fault: Fault, observation: Observation) -> bool:
    """Whether check mode skipped a probe that could have cleared it."""
    skipped = (record for record in observation.records if record["node"]["skipped"] == CHECK_MODE)
    return any(is_hard_enough(record, fault) for record in skipped)


def _earlier(faults: list[Fault], observation: Observation) -> EarlierFailure:
    planned = all(check_mode_skipped_retest(each, observation) for each in faults)
    return {"check": faults[0]["finding"]["check"], "run": faults[0]["run"], "at": faults[0]["at"], "planned": planned}


def _has_gone_silent(fault: Fault, finding: Finding, record: Record) -> bool:
    """For what a passive probe read of a part, such as a fan or a drive."""
    probe, older = PROBES[record["probe"]], fault["record"]
    if probe.loads or not (probe.tested_again and older) or record["node"]["problem"]:
        return False
    was_looked_for = is_hard_enough(record, fault) and not check_was_skipped(record, finding)
    return was_looked_for and not probe.tested_again(record, older, finding)


def _hints(fault: Fault, finding: Finding, observation: Observation) -> Iterator[str]:
    """What else it takes, where running the test would not be enough."""
    subject, seen = finding["subject"], observation.seen_machine
    slots = [part["subject"] for part in seen["parts"]] if seen else []
    ran = [each for each in observation.records if each["probe"] == fault["probe"] and not each["node"]["skipped"]]
    if finding["gpu"] and slots and subject not in slots:
        yield "The GPU is not on the bus. If it was taken out, state expected_gpu_count."
    elif bars := finding.get("bars"):
        metric = METRICS[bars[0]["subject"]["kind"], bars[0]["metric"]]
        yield f"{metric.label} must be back at {metric.worded(bars[0]['limit'])} or better. Or else waive this."
    elif ran and passes_only_without_a_threshold(fault, observation):
        yield "This run's test lacked the threshold, and still misses it. To drop that threshold, run a playbook."
    elif any(_has_gone_silent(fault, finding, each) for each in ran):
        yield "The part that failed is now missing or gives no reading, or it takes a reboot. Or else waive this."
    elif any(log_lost_the_evidence(each, fault, finding) for each in ran):
        yield "Reboot the node first: nothing in its kernel log shows that this has ended."
    elif any(is_hard_enough(each, fault) for each in ran):
        yield "This run's test did not count: it left out or shared a part, skipped the check, or began too early."
    elif ran and not PROBES[ran[0]["probe"]].loads:
        yield "This run's options left the check out. If it is no longer wanted, waive it."
    if subject["kind"] == "port":
        yield "If the port is no longer used, put it in ignore_ports."


def _standing_failure(faults: list[Fault], finding: Finding, observation: Observation) -> Finding:
    fault, machine = faults[0], observation.machine
    where = f" in {fault['host']}" if fault["host"] != observation.host.name else ""
    when = f"{finding['check']}{where} on {fault['at'][:10]} (run {fault['run']})"
    parts = machine["parts"] if machine else []
    in_slot = next((part["identity"] for part in parts if part["subject"] == finding["subject"]), None)
    if fault["part"] and in_slot not in (None, fault["part"]):
        message = f"The part that was in this slot failed {when}, and the new one has not passed that test."
    else:
        message = f"{when} has not been cleared: {finding['message']}"
    action = " ".join(
        [f"To clear it, this must pass here: {what_must_pass(faults)}.", *_hints(fault, finding, observation)]
    )
    stands = STANDING.finding(
        finding["status"], message, measured=finding["check"], action=action, subject=finding["subject"]
    )
    return {**stands, "earlier": _earlier(faults, observation)}


def _standing_warning(faults: list[Fault], finding: Finding, observation: Observation) -> Finding:
    """It keeps its own check, so that it is waived, grouped and retested as it was when it was found."""
    fault, warning = faults[0], finding.copy()
    warning.pop("waived", None)
    warning.pop("expired_waiver", None)
    note = f"This was found on {fault['at'][:10]} (run {fault['run']}), and no test since has shown it to be gone."
    return {**warning, "message": f"{finding['message']} {note}", "earlier": _earlier(faults, observation)}


def standing_findings(observation: Observation, faults: list[Fault]) -> Iterator[Finding]:
    """One for each open fault that the observation neither clears nor shows again, however many probes had found it."""
    alike: dict[tuple[object, ...], list[tuple[Fault, Finding]]] = defaultdict(list)
    sticky = (fault for fault in faults if fault["persistence"] == "sticky" and not fault["ending"])
    for fault in sorted(sticky, key=lambda each: (each["moves_with_part"], each["at"]), reverse=True):
        finding = finding_on_host(fault, observation)
        if not finding or matching_finding(finding, observation.verdict["findings"]):
            continue
        # A part that has failed the same test in another way is unfit already, and its new finding says more.
        if not clears(observation, fault, ignore_other_failures=True):
            alike[topic_of(finding) if is_a_warning(fault) else topic_of(finding)[:3]].append((fault, finding))
    for own in alike.values():
        worded = _standing_warning if is_a_warning(own[0][0]) else _standing_failure
        yield worded([fault for fault, _ in own], own[0][1], observation)


def _named(identity: str | None, serial: str | None) -> str:
    return f"serial {serial} ({identity})" if serial and serial not in str(identity) else str(identity)


def _gone(observation: Observation) -> Iterator[Finding]:
    now, known = observation.seen_machine, observation.machine
    if now and known and now["gpu_count"] is not None and now["gpu_count"] < (known["gpu_count"] or 0):
        which = "; ".join(
            f"{each['subject']['id']}, {_named(each['identity'], each['serial'])}" for each in known["gone"]
        )
        message = f"The node has {plural(now['gpu_count'], 'GPU')}, and had {known['gpu_count']}."
        if which:
            message += f" Gone: {which}."
        yield GONE.fail(message, measured=now["gpu_count"], limit=known["gpu_count"])


def _swapped(swap: Swap) -> Finding:
    now, before = _named(swap["now"], swap["now_serial"]), _named(swap["before"], swap["before_serial"])
    message = f"The slot holds {now} in place of {before}."
    if swap["came_from"]:
        message += f" It came from {swap['came_from']}."
    measured, limit = swap["now_serial"] or swap["now"], swap["before_serial"] or swap["before"]
    return SWAPPED.warn(message, measured=measured, limit=limit, subject=swap["subject"])


def _another_machine(earlier: Machine, now: Machine) -> Finding:
    serials = (
        f" Its serial is {now['serial']}, and was {earlier['serial']}." if now["serial"] and earlier["serial"] else ""
    )
    message = f"The name now stands for another machine, whose history starts here.{serials}"
    return SWAPPED.finding("skip" if earlier["guest"] or now["guest"] else "warn", message, action=_OF_ANOTHER_MACHINE)


def _other_names(identity: HostIdentity, seen: Machine | None) -> Finding:
    names = ", ".join(identity["same_as"])
    serial = f" Its serial is {seen['serial']}." if seen and seen["serial"] else ""
    if identity["is_displaced"]:
        return IDENTITY.error(
            f"The machine of {names} answered, and this host's own was not tested.{serial}", measured=names
        )
    return IDENTITY.skip(f"The machine that answered is also that of {names}.{serial}", measured=names)


def past_findings(observation: Observation, past: Past, today: str) -> Iterator[Finding]:
    seen, gpus = observation.seen_machine, observation.verdict["gpus"]
    yield from (
        with_waiver(each, past["waivers"], gpus, today) for each in standing_findings(observation, past["faults"])
    )
    if past["identity"]:
        yield _other_names(past["identity"], seen)
    if observation.wrong_machine_answered:
        return
    if seen and past["machine"] and seen["gpu_count"] != past["machine"]["gpu_count"]:
        yield from _gone(observation)
    yield from (_swapped(swap) for swap in past["swaps"] if not swap.get("was_reported"))
    if past["replaces"] and observation.machine:
        yield _another_machine(past["replaces"], observation.machine)
    yield from repeats(observation, past["faults"])


_OF_A_SLOT = "Check the slot, its riser, its power and its cooling before another part goes in."
_OF_A_NODE = "Look for the cause in the node itself, even if it passes now."


def signs_of_wear(observation: Observation, faults: list[Fault]) -> list[Fault]:
    """Those of this machine and its parts that are open, or ended within repeat_days."""
    since = date_days_before(observation.at, limits_of_host(observation.host)[REPEAT_DAYS])
    return [
        fault
        for fault in faults
        if is_a_sign_of_wear(fault)
        and not fault["machine_replaced"]
        and (not fault["ending"] or fault["ending"]["at"] >= since)
        and subject_on_host(fault, observation.host.name, observation.machine)
    ]


def _episodes(faults: list[Fault]) -> list[Fault]:
    """The first fault of each. There was a pass between any two."""
    first: dict[str, Fault] = {}
    for fault in faults:
        first.setdefault(fault["episode"], fault)
    return list(first.values())


def _listed(faults: list[Fault]) -> str:
    return ", ".join(f"{each['finding']['check']} on {each['first']['at'][:10]}" for each in faults[-3:])


def repeats(observation: Observation, earlier: list[Fault]) -> Iterator[Finding]:
    if not any(map(is_a_sign_of_wear, earlier)):
        return
    limits = limits_of_host(observation.host)
    status: Status = "fail" if limits[FAIL_ON_REPEATS] else "warn"
    if not (days := limits[REPEAT_DAYS]):
        return
    slots = {part["identity"]: part["subject"] for part in observation.machine["parts"]} if observation.machine else {}
    of_parts: dict[str | None, list[Fault]] = defaultdict(list)
    of_slots: dict[tuple[str, str | None], list[Fault]] = defaultdict(list)
    for fault in signs_of_wear(observation, with_new_faults(earlier, faults_shown_by(observation), observation)):
        subject = fault["finding"]["subject"]
        (of_parts[fault["part"]] if fault["moves_with_part"] else of_slots[subject["kind"], subject["id"]]).append(
            fault
        )

    def again(subject: Subject, episodes: list[Fault], action: str | None) -> Finding:
        times = f"has failed {len(episodes)} times in {plural(days, 'day')}, and passed in between"
        message = f"This {kind_noun(subject['kind'])} {times}: {_listed(episodes)}."
        return REPEAT.finding(status, message, measured=len(episodes), limit=1, subject=subject, action=action)

    for part, faults in of_parts.items():
        if len(episodes := _episodes(faults)) > 1:
            yield again(slots[part], episodes, None)
    for faults in of_slots.values():
        subject, by_part = faults[0]["finding"]["subject"], {each["part"]: each for each in faults if each["part"]}
        if len(by_part) > 1:
            what = "GPUs" if subject["kind"] == "gpu" else "cards"
            message = f"This slot has failed with {len(by_part)} different {what}: {_listed(list(by_part.values()))}."
            yield REPEAT.finding(status, message, measured=len(by_part), limit=1, subject=subject, action=_OF_A_SLOT)
        elif not by_part and len(episodes := _episodes(faults)) > 1:
            yield again(subject, episodes, _OF_A_NODE)
