"""What a validation changes in the state of its host: its machine, where its parts are, and when it was last loaded."""

from __future__ import annotations

from ...module_utils._core.probe import BESIDE_JOBS
from ...module_utils._core.subject import NODE, Subject, subject_label
from ...module_utils._probes.catalog import PROBES
from .._runs.past import Demand, Fault, Hold, Machine, Replacement
from .cohorts import join_cohorts
from .faults import is_a_warning, open_failures_here
from .lifecycle import faults_after
from .machines import identities_in, is_same_machine, swaps_between
from .observation import Observation
from .readings import Figures, Readings, host_key
from .state import MAX_HOST_ENTRIES, HostState, PartState, Placement, State, Validation


def _place_parts(state: State, observation: Observation, before: Machine | None) -> None:
    def places(machine: Machine | None) -> dict[str, tuple[Subject, str | None]]:
        parts = machine["parts"] if machine else []
        return {part["identity"]: (part["subject"], part["serial"]) for part in parts if part["identity"]}

    name, now = observation.host.name, (state.sequence, observation.at)
    earlier, later = places(before), places(observation.machine)
    for identity in dict.fromkeys([*earlier, *later]):
        if earlier.get(identity) == later.get(identity):
            continue
        part = state.parts.get(identity) or PartState(placements=[], names=[])
        placements: list[Placement] = [
            {**each, "departed": now} if each["host"] == name and not each["departed"] else each
            for each in part["placements"]
        ]
        if identity in later:
            subject, serial = later[identity]
            placements.append(
                {
                    "host": name,
                    "subject": subject,
                    "serial": serial,
                    "arrived": now,
                    "run": observation.run,
                    "departed": None,
                }
            )
        state.parts[identity] = {"placements": placements, "names": list(dict.fromkeys([*part["names"], name]))}


def replacements_after(observation: Observation, known: list[Replacement]) -> list[Replacement]:
    past, now = observation.host.past, observation.seen_machine
    earlier, found = (
        (past and past["replaces"]) or observation.earlier_machine,
        list(past["replacements"] if past else []),
    )
    if earlier and now and not observation.wrong_machine_answered:
        run, at = observation.run, observation.at
        if earlier["serial"] and now["serial"] and earlier["serial"] != now["serial"]:
            found.append(Replacement(subject=NODE, before=earlier["serial"], now=now["serial"], run=run, at=at))
        elif not is_same_machine(earlier, now):
            found.append(Replacement(subject=NODE, before=None, now=None, run=run, at=at))
        for swap in swaps_between(earlier, now, observation.host):
            if swap["before"] not in identities_in(now):
                serials = swap["before_serial"], swap["now_serial"]
                before, new = serials if all(serials) and serials[0] != serials[1] else (swap["before"], swap["now"])
                found.append(Replacement(subject=swap["subject"], before=before, now=new, run=run, at=at))
    once: dict[object, Replacement] = {}
    for each in (*known, *found):
        once.setdefault((each["subject"]["id"], each["before"], each["now"]), each)
    return list(once.values())[-MAX_HOST_ENTRIES:]


def _with_statuses(observation: Observation) -> Machine | None:
    if not (machine := observation.machine) or observation.wrong_machine_answered:
        return machine
    statuses = {gpu["pci_address"]: gpu["status"] for gpu in observation.verdict["gpus"]}
    return {
        **machine,
        "parts": [{**each, "status": statuses.get(each["subject"]["id"], each["status"])} for each in machine["parts"]],
    }


def _with_the_last_load(known: HostState, observation: Observation) -> HostState:
    plan, records = observation.host.plan, observation.records
    asked = {*plan["probes"], *(record["probe"] for record in records)}
    loads = {name for name in asked if name in PROBES and PROBES[name].loads and PROBES[name].tests_gpus}
    had_its_turn = plan["turn"] and plan["turn"]["deferred"]  # It was deferred only after it was given a loading level.
    if not (loads or had_its_turn) or plan["level"] in BESIDE_JOBS:
        return known
    ran = any(gpu["tested"] for record in records if record["probe"] in loads for gpu in record["gpus"])
    was_loaded = ran and loads <= set(observation.verdict["tested"]) and not observation.wrong_machine_answered
    return {**known, "tried": observation.at, "loaded": observation.at if was_loaded else known["loaded"]}


def _as_a_demand(failure: Fault) -> Demand:
    check, subject = failure["finding"]["check"], failure["finding"]["subject"]
    return Demand(probe=failure["probe"], check=check, subject=subject, parameters=failure["parameters"])


def hold_after(observation: Observation, hold: Hold | None) -> Hold | None:
    gate = observation.host.gate
    if not gate or gate["trouble"]:
        return hold
    if gate["admitted"]:
        return None
    if gate["must_pass"] and not (hold and hold["must_pass"] == gate["must_pass"]):
        failures = open_failures_here(faults_after(observation), observation)
        return {"must_pass": gate["must_pass"], "tracked": list(map(_as_a_demand, failures))}
    return hold


def update_host(state: State, observation: Observation, known: HostState, figures: Figures) -> None:
    """For a validation that has been judged, and is the host's latest."""
    host, machine = observation.host, _with_statuses(observation)
    earlier = observation.earlier_machine
    is_new = bool(known["machine"] and machine and not (earlier and is_same_machine(earlier, machine)))
    if state.is_a_history and not observation.wrong_machine_answered:
        Readings(state.readings, host, machine, is_new).learn(observation, figures)
        join_cohorts(state.cohorts, host, observation.samples, observation.at)
    if not observation.wrong_machine_answered:
        _place_parts(state, observation, known["machine"])
    state.hosts[host.name] = {
        **_with_the_last_load(known, observation),
        "machine": machine,
        "runs": 1 if is_new else known["runs"] + 1,
        "last_run": observation.run,
        "at": observation.trusted_date,
        "began": observation.began,
        "hold": hold_after(observation, None if is_new else known["hold"]),
        "replacements": replacements_after(observation, known["replacements"]),
    }


def update_digests(state: State, observation: Observation) -> None:
    """The acceptance record lists the runs that found or cleared a fault, also once they have been pruned."""
    known, past = state.host(observation.host.name), observation.host.past
    faults = [fault for fault in state.faults.get(host_key(observation.host.name)) or () if not is_a_warning(fault)]
    runs = {fault["first"]["run"] for fault in faults} | {fault["ending"]["run"] for fault in faults if fault["ending"]}
    runs |= {each["run"] for each in known["replacements"]}
    digests = (past["digests"] if past else {}) | known["digests"]
    if not observation.run_was_killed:
        digests |= {origin["id"]: origin["sha256"] for origin in observation.origins if origin["sha256"]}
    if (kept := {run: digest for run, digest in digests.items() if run in runs}) != known["digests"]:
        state.hosts[observation.host.name] = {**known, "digests": kept}


def summary_of(state: State, observation: Observation, figures: Figures) -> Validation:
    verdict = observation.verdict
    statuses = {subject_label(e["subject"]): e["status"] for e in verdict["parts"] if e["subject"]["kind"] == "port"}
    statuses |= {gpu["pci_address"]: gpu["status"] for gpu in verdict["gpus"]}
    return {
        "host": observation.host.name,
        "sequence": state.sequence,
        "run": observation.run,
        "at": observation.at,
        "status": verdict["status"],
        "message": verdict["msg"],
        "statuses": {label: status for label, status in statuses.items() if label},
        "figures": figures,
    }
