"""The findings that a host's past adds to its verdict.

They report faults that have not been cleared, missing and swapped parts, a host name that now leads to another machine,
and parts or slots that keep failing or holding jobs up.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ...module_utils._core.finding import EarlierFailure, Finding, Status
from ...module_utils._core.record import CHECK_MODE, Record
from ...module_utils._core.repair import common_ladder
from ...module_utils._core.subject import Subject, kind_noun
from ...module_utils._core.units import plural
from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.declarations import METRICS
from ...module_utils._rules.amd_partitions import NO_PARTITION
from ...module_utils._rules.controller_checks import (
    FAIL_ON_REPEATS,
    GONE,
    IDENTITY,
    MAX_LATE_JOBS,
    OFTEN_LATE,
    REPEAT,
    REPEAT_DAYS,
    STANDING,
    SWAPPED,
)
from .._runs.past import Fault, HostIdentity, Machine, Past, Swap, topic_of
from .._state.clearing import (
    clears,
    digests_are_confirmed,
    is_hard_enough,
    log_lost_the_evidence,
    mig_layout_hides_the_fault,
    rack_is_confirmed,
)
from .._state.cohorts import date_days_before
from .._state.faults import (
    check_was_skipped,
    finding_on_host,
    is_a_sign_of_wear,
    is_a_warning,
    matching_finding,
    subject_on_host,
)
from .._state.late_jobs import late_jobs_after
from .._state.lifecycle import with_new_faults
from .._state.machines import parts_of
from .._state.observation import Observation
from .._state.opening import faults_shown_by
from .._state.relaxing import passes_only_without_a_threshold
from .._state.thresholds import limits_of_host
from .retests import what_must_pass
from .verdict import with_waiver

_NEW_MACHINE_ACTION = "If the machine was replaced, nothing. Otherwise check where the inventory name leads."
_SLOT_ACTION = "Check the slot, its riser, its power and its cooling before another part goes in."
_NODE_ACTION = "Look for the cause in the node itself, even if it passes now."


def past_findings(observation: Observation, past: Past, today: str) -> Iterator[Finding]:
    seen = observation.seen_machine
    for finding in standing_findings(observation, past["faults"]):
        yield with_waiver(finding, past["waivers"], observation.verdict["gpus"], today)
    if past["identity"]:
        yield _identity_finding(past["identity"], seen)
    if observation.wrong_machine_answered:
        return
    if seen and past["machine"] and seen["gpu_count"] != past["machine"]["gpu_count"]:
        yield from _missing_gpu_findings(observation)
    yield from (_swap_finding(swap) for swap in past["swaps"] if not swap.get("was_reported"))
    if past["replaces"] and observation.machine:
        yield _new_machine_finding(past["replaces"], observation.machine)
    yield from _repeat_findings(observation, past["faults"])
    yield from _often_late_findings(observation, past)


# Earlier faults that no retest has cleared.


def standing_findings(observation: Observation, faults: list[Fault]) -> Iterator[Finding]:
    """Yield a finding for each earlier fault that this validation neither clears nor finds again.

    If several probes had found the same defect, their faults share one finding.
    """
    by_defect: dict[object, list[Fault]] = defaultdict(list)
    sticky = (fault for fault in faults if fault["persistence"] == "sticky" and not fault["ending"])
    for fault in sorted(sticky, key=lambda fault: (fault["moves_with_part"], fault["at"]), reverse=True):
        finding = finding_on_host(fault, observation)
        if not finding or matching_finding(finding, observation.verdict["findings"]):
            continue
        # If the part failed its retest in a new way, the new finding makes it unfit. The old one need not be shown.
        if not clears(observation, fault, ignore_other_failures=True):
            topic = topic_of(finding)
            defect = topic if is_a_warning(fault) else (topic.check, topic.status, topic.subject)
            by_defect[defect].append(fault)
    for same_faults in by_defect.values():
        finding = finding_on_host(same_faults[0], observation)
        assert finding
        if is_a_warning(same_faults[0]):
            yield _standing_warning(same_faults, finding, observation)
        else:
            yield _standing_failure(same_faults, finding, observation)


def check_mode_skipped_retest(fault: Fault, observation: Observation) -> bool:
    """Return whether check mode skipped a probe that could have cleared the fault."""
    skipped = (record for record in observation.records if record["node"]["skipped"] == CHECK_MODE)
    return any(is_hard_enough(record, fault) for record in skipped)


def _earlier_failure(faults: list[Fault], observation: Observation) -> EarlierFailure:
    planned = all(check_mode_skipped_retest(fault, observation) for fault in faults)
    return {"check": faults[0]["finding"]["check"], "run": faults[0]["run"], "at": faults[0]["at"], "planned": planned}


def _standing_warning(faults: list[Fault], finding: Finding, observation: Observation) -> Finding:
    """Repeat an uncleared warning under its original check, so that it is waived, grouped and retested as before."""
    fault, warning = faults[0], finding.copy()
    warning.pop("waived", None)
    warning.pop("expired_waiver", None)
    note = f"This was found on {fault['at'][:10]} (run {fault['run']}), and no test since has shown it to be gone."
    return {**warning, "message": f"{finding['message']} {note}", "earlier": _earlier_failure(faults, observation)}


def _standing_failure(faults: list[Fault], finding: Finding, observation: Observation) -> Finding:
    fault, subject = faults[0], finding["subject"]
    where = f" in {fault['host']}" if fault["host"] != observation.host.name else ""
    failure = f"{finding['check']}{where} on {fault['at'][:10]} (run {fault['run']})"
    in_slot = next((part["identity"] for part in parts_of(observation.machine) if part["subject"] == subject), None)
    if fault["part"] and in_slot not in (None, fault["part"]):
        message = f"The part that was in this slot failed {failure}, and the new one has not passed that test."
    else:
        message = f"{failure} has not been cleared: {finding['message']}"
    action = f"To clear it, this must pass here: {what_must_pass(faults)}."
    if hint := _retest_hint(fault, finding, observation):
        action += f" {hint}"
    if subject["kind"] == "port":
        action += " If the port is no longer used, put it in ignore_ports."
    standing = STANDING.finding(finding["status"], message, measured=finding["check"], action=action, subject=subject)
    if "job" in finding:
        standing["job"] = finding["job"]
    repair = common_ladder(each["finding"]["repair"] for each in faults)
    return {**standing, "repair": repair, "earlier": _earlier_failure(faults, observation)}


def _retest_hint(fault: Fault, finding: Finding, observation: Observation) -> str | None:
    """Return what else the user must do, where running the fault's probe again would not clear the fault."""
    slots = [part["subject"] for part in parts_of(observation.seen_machine)]
    if finding["gpu"] and slots and finding["subject"] not in slots:
        return "The GPU is not on the bus. If it was taken out, state expected_gpu_count."
    if missed_limits := finding.get("bars"):
        missed = missed_limits[0]
        metric = METRICS[missed["subject"]["kind"], missed["metric"]]
        return f"{metric.label} must be back at {metric.worded(missed['limit'])} or better. Or else waive this."
    retests = [
        record for record in observation.records if record["probe"] == fault["probe"] and not record["node"]["skipped"]
    ]
    if not retests:
        return None
    if passes_only_without_a_threshold(fault, observation):
        return "This run's test lacked the threshold, and still misses it. To drop that threshold, run a playbook."
    if any(_part_gave_no_reading(fault, finding, record) for record in retests):
        return "The part that failed is now missing or gives no reading, or it takes a reboot. Or else waive this."
    if any(mig_layout_hides_the_fault(fault, finding, record) for record in retests):
        earlier_layout = ", or with the instances that failed" if fault.get("instances") else ""
        return f"The GPU's MIG instances may leave out the part that failed. Retest with MIG off{earlier_layout}."
    remarks = (each for record in retests for each in record["findings"] if each["subject"] == finding["subject"])
    if finding["check"] in NO_PARTITION.in_place_of and any(each["check"] == NO_PARTITION.name for each in remarks):
        return f"The GPU's partitions may leave out the memory that failed. {NO_PARTITION.action}"
    if any(log_lost_the_evidence(record, fault, finding) for record in retests):
        return "Reboot the node first: nothing in its kernel log shows that this has ended."
    if not rack_is_confirmed(observation, fault):
        return "Retest the whole rack in one playbook. If its partitions are small by design, state min_domain_trays."
    hard_enough = [record for record in retests if is_hard_enough(record, fault)]
    if not all(digests_are_confirmed(observation, fault, finding, record) for record in hard_enough):
        return "This run had too few like GPUs to confirm the results. Retest it in one run with like nodes."
    if hard_enough:
        return "This run's test did not count: it left out or shared a part, skipped the check, or began too early."
    applies_check = PROBES[retests[0]["probe"]].retest.applies_check
    if not any(applies_check(record["parameters"], fault["parameters"], finding["check"]) for record in retests):
        return "This run's options left the check out. If it is no longer wanted, waive it."
    return None


def _part_gave_no_reading(fault: Fault, finding: Finding, record: Record) -> bool:
    """Return whether a passive probe looked again for the faulty part, such as a fan or a drive, and got no reading."""
    probe, failing_record = PROBES[record["probe"]], fault["record"]
    if probe.loads or not (probe.retest.tested_again and failing_record) or record["node"]["problem"]:
        return False
    was_looked_for = is_hard_enough(record, fault) and not check_was_skipped(record, finding)
    return was_looked_for and not probe.retest.tested_again(record, failing_record, finding)


# Parts and machines that have changed.


def _part_name(identity: str | None, serial: str | None) -> str:
    return f"serial {serial} ({identity})" if serial and serial not in str(identity) else str(identity)


def _missing_gpu_findings(observation: Observation) -> Iterator[Finding]:
    seen, known = observation.seen_machine, observation.machine
    if seen and known and seen["gpu_count"] is not None and seen["gpu_count"] < (known["gpu_count"] or 0):
        message = f"The node has {plural(seen['gpu_count'], 'GPU')}, and had {known['gpu_count']}."
        if gone := [f"{gpu['subject']['id']}, {_part_name(gpu['identity'], gpu['serial'])}" for gpu in known["gone"]]:
            message += f" Gone: {'; '.join(gone)}."
        yield GONE.fail(message, measured=seen["gpu_count"], limit=known["gpu_count"])


def _swap_finding(swap: Swap) -> Finding:
    now, before = _part_name(swap["now"], swap["now_serial"]), _part_name(swap["before"], swap["before_serial"])
    message = f"The slot holds {now} in place of {before}."
    if swap["came_from"]:
        message += f" It came from {swap['came_from']}."
    measured, limit = swap["now_serial"] or swap["now"], swap["before_serial"] or swap["before"]
    return SWAPPED.warn(message, measured=measured, limit=limit, subject=swap["subject"])


def _new_machine_finding(earlier: Machine, now: Machine) -> Finding:
    message = "The name now stands for another machine, whose history starts here."
    if now["serial"] and earlier["serial"]:
        message += f" Its serial is {now['serial']}, and was {earlier['serial']}."
    # Cloud instances are replaced all the time, so only bare metal gets a warning.
    return SWAPPED.finding("skip" if earlier["guest"] or now["guest"] else "warn", message, action=_NEW_MACHINE_ACTION)


def _identity_finding(identity: HostIdentity, seen: Machine | None) -> Finding:
    names = ", ".join(identity["same_as"])
    serial = f" Its serial is {seen['serial']}." if seen and seen["serial"] else ""
    if identity["is_displaced"]:
        message = f"The machine of {names} answered, and this host's own was not tested.{serial}"
        return IDENTITY.error(message, measured=names)
    return IDENTITY.skip(f"The machine that answered is also that of {names}.{serial}", measured=names)


# Parts that keep failing, and slots that fail whatever is in them.


def _repeat_findings(observation: Observation, past_faults: list[Fault]) -> Iterator[Finding]:
    if not any(map(is_a_sign_of_wear, past_faults)):
        return
    limits = limits_of_host(observation.host)
    status: Status = "fail" if limits[FAIL_ON_REPEATS] else "warn"
    if not (days := limits[REPEAT_DAYS]):
        return
    by_part: dict[str | None, list[Fault]] = defaultdict(list)
    by_slot: dict[tuple[str, str | None], list[Fault]] = defaultdict(list)
    all_faults = with_new_faults(past_faults, faults_shown_by(observation), observation)
    for fault in _recent_signs_of_wear(observation, all_faults, days):
        subject = fault["finding"]["subject"]
        if fault["moves_with_part"]:
            by_part[fault["part"]].append(fault)
        else:
            by_slot[subject["kind"], subject["id"]].append(fault)

    def failed_again(subject: Subject, episodes: list[Fault], action: str | None) -> Finding:
        times = f"has failed {len(episodes)} times in {plural(days, 'day')}, and passed in between"
        message = f"This {kind_noun(subject['kind'])} {times}: {_last_three(episodes)}."
        return REPEAT.finding(status, message, measured=len(episodes), limit=1, subject=subject, action=action)

    slot_of = {part["identity"]: part["subject"] for part in parts_of(observation.machine)}
    for part, faults in by_part.items():
        if len(episodes := _first_of_each_episode(faults)) > 1:
            yield failed_again(slot_of[part], episodes, None)
    for faults in by_slot.values():
        subject = faults[0]["finding"]["subject"]
        one_per_part = list({fault["part"]: fault for fault in faults if fault["part"]}.values())
        if (count := len(one_per_part)) > 1:
            parts = "GPUs" if subject["kind"] == "gpu" else "cards"
            message = f"This slot has failed with {count} different {parts}: {_last_three(one_per_part)}."
            yield REPEAT.finding(status, message, measured=count, limit=1, subject=subject, action=_SLOT_ACTION)
        elif not one_per_part and len(episodes := _first_of_each_episode(faults)) > 1:
            yield failed_again(subject, episodes, _NODE_ACTION)


def _recent_signs_of_wear(observation: Observation, faults: list[Fault], days: int) -> list[Fault]:
    """Return the hardware failures of this machine and its parts that are uncleared, or ended in the last `days`."""
    since = date_days_before(observation.at, days)
    return [
        fault
        for fault in faults
        if is_a_sign_of_wear(fault)
        and not fault["machine_replaced"]
        and (not fault["ending"] or fault["ending"]["at"] >= since)
        and subject_on_host(fault, observation.host.name, observation.machine)
    ]


def _first_of_each_episode(faults: list[Fault]) -> list[Fault]:
    """Return the first fault of each episode. An episode lasts from a part's first failure until the part passes."""
    first: dict[str, Fault] = {}
    for fault in faults:
        first.setdefault(fault["episode"], fault)
    return list(first.values())


def _often_late_findings(observation: Observation, past: Past) -> Iterator[Finding]:
    if not (by_gpu := past.get("late_jobs", {}) | late_jobs_after(observation, {})):
        return
    limits = limits_of_host(observation.host)
    days, most = limits[REPEAT_DAYS], limits[MAX_LATE_JOBS]
    since = date_days_before(observation.at, days)
    for part in parts_of(observation.machine):
        recent = [late for late in by_gpu.get(part["identity"] or "", ()) if late["at"] >= since]
        if days and len(recent) > most:
            message = (
                f"This GPU was the late one in {plural(len(recent), 'job')} in {plural(days, 'day')}, "
                f"the last on {recent[-1]['at'][:10]}."
            )
            yield OFTEN_LATE.warn(message, measured=len(recent), limit=most, subject=part["subject"])


def _last_three(faults: list[Fault]) -> str:
    return ", ".join(f"{fault['finding']['check']} on {fault['first']['at'][:10]}" for fault in faults[-3:])
