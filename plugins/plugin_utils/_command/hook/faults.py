"""What a check's findings mean for a job: a fault of the node, or only a check that could not be made."""

from __future__ import annotations

from collections.abc import Collection

from ....module_utils._core.finding import UNFIT, Finding, affects_verdict, check_named, original_check
from ....module_utils._core.problem import BUSY
from ....module_utils._core.subject import gpu_subject
from ....module_utils._core.units import GIB, format_bytes
from ....module_utils._core.untyped import Json
from ....module_utils._runner.journal import is_standalone
from ..._judge.fleet import observation_of
from ..._state.relaxing import changed_thresholds, same_check_and_subject
from ..checking import CheckResult

_LEFTOVER_BYTES = 2 * GIB  # A monitoring agent's context takes far less, and leaves the GPU to the job.


def stops_jobs(finding: Finding) -> bool:
    check = check_named(original_check(finding))
    return bool(check and check.stops_jobs)


def _a_playbook_found(finding: Finding) -> bool:
    return "earlier" in finding and not is_standalone(finding["earlier"]["run"])


def _is_the_gates_to_decide(finding: Finding, checked: CheckResult) -> bool:
    """For a failure that stands. It may be a wrong threshold's, which only the gate can see: it knows all nodes."""
    if "earlier" not in finding or stops_jobs(finding):
        return False
    if _a_playbook_found(finding):
        return True
    observation = observation_of(checked.run, checked.host, checked.verdict, {})
    faults = checked.host.past["faults"] if checked.host.past else []
    behind = [each for each in faults if not each["ending"] and same_check_and_subject(finding, each["finding"])]
    return bool(behind) and all(changed_thresholds(each, observation) for each in behind)


def _held_bytes(gpu: Json) -> int:
    """In a container, the driver lists a process without its size."""
    sizes = [process["memory_bytes"] for process in gpu["processes"]]
    return (gpu["memory_used_bytes"] or 0) if None in sizes else sum(sizes)


def leftovers(checked: CheckResult, addresses: Collection[str | None]) -> list[Finding]:
    """For those of these GPUs that a process keeps a job from using."""
    modes = {gpu["pci_address"]: gpu["compute_mode"] for gpu in checked.host.info["gpus"]} if checked.host.info else {}
    gpus: list[Json] = [dict(gpu) for record in checked.host.records.values() for gpu in record["gpus"]]
    found = []
    for gpu in (each for each in gpus if each["pci_address"] in addresses and each.get("processes")):
        if _held_bytes(gpu) >= _LEFTOVER_BYTES or modes.get(gpu["pci_address"]) == "exclusive_process":
            largest = max(gpu["processes"], key=lambda process: process["memory_bytes"] or 0)
            who = f"{largest['name'] or '?'} (pid {largest['pid']})"
            message = f"The process {who} is left on the GPU, which has {format_bytes(_held_bytes(gpu))} in use."
            found.append(BUSY.fail(message, subject=gpu_subject(gpu["pci_address"])))
    return found


def faults_of(checked: CheckResult) -> list[Finding]:
    """Those that stop any job come first. Only a prolog finds a GPU busy, and it loads only those of its job."""
    findings = list(filter(affects_verdict, checked.verdict["findings"]))
    faults = [each for each in findings if each["status"] == "fail" or (each["status"] == "error" and stops_jobs(each))]
    faults = [each for each in faults if not _is_the_gates_to_decide(each, checked)]
    faults += leftovers(checked, [each["gpu"] for each in findings if each["check"] == BUSY.name and each["gpu"]])
    return sorted(faults, key=lambda fault: not stops_jobs(fault))


def failures_from_playbooks(checked: CheckResult) -> list[Finding]:
    """Those that stand. A hook drains no node for most of them, but must not open one that has any."""
    findings = filter(affects_verdict, checked.verdict["findings"])
    return [each for each in findings if each["status"] in UNFIT and _a_playbook_found(each)]


def obstacles_of(checked: CheckResult) -> list[Finding]:
    """What kept this check from being made, and is no fault of the node."""
    explained = {(fault["check"], fault["gpu"]) for fault in faults_of(checked)}
    errors = (each for each in checked.verdict["findings"] if affects_verdict(each) and each["status"] == "error")
    return [each for each in errors if "earlier" not in each and (each["check"], each["gpu"]) not in explained]
