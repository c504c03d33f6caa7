"""Sorts a check's findings into faults, which drain the node, and obstacles, which only kept the check from running."""

from __future__ import annotations

from collections.abc import Collection

from ....module_utils._core.finding import UNFIT, Finding, affects_verdict, check_named, original_check
from ....module_utils._core.problem import BUSY
from ....module_utils._core.subject import gpu_subject
from ....module_utils._core.units import GIB, format_bytes
from ....module_utils._core.untyped import Json
from ....module_utils._rules.domain_checks import IMEX_DOWN, REQUIRE_IMEX
from ....module_utils._runner.journal import is_standalone
from ..._judge.fleet import observation_of
from ..._state.relaxing import changed_thresholds, same_check_and_subject
from ..._state.thresholds import limits_of_host
from ..checking import CheckResult

_LEFTOVER_BYTES = 2 * GIB  # A process that holds less GPU memory, such as a monitoring agent, hinders no user's job.


def stops_jobs(finding: Finding) -> bool:
    check = check_named(original_check(finding))
    return bool(check and check.stops_jobs)


def _was_found_by_a_playbook(finding: Finding) -> bool:
    return "earlier" in finding and not is_standalone(finding["earlier"]["run"])


def _is_the_gates_to_decide(finding: Finding, checked: CheckResult) -> bool:
    """Return whether this is an earlier failure that a hook leaves to the playbooks' gate, and does not drain for.

    If a playbook found the failure, or its threshold has changed since, a wrong threshold may be the cause. Only the
    gate (the playbook step that drains and resumes nodes) can tell, because it sees all nodes.
    """
    if "earlier" not in finding or stops_jobs(finding):
        return False
    if _was_found_by_a_playbook(finding):
        return True
    observation = observation_of(checked.run, checked.host, checked.verdict, {})
    faults = checked.host.past["faults"] if checked.host.past else []
    open_faults = [each for each in faults if not each["ending"] and same_check_and_subject(finding, each["finding"])]
    return bool(open_faults) and all(changed_thresholds(each, observation) for each in open_faults)


def _held_bytes(gpu: Json) -> int:
    """Return the GPU memory that processes hold. If a container hides their sizes, return all used memory."""
    sizes = [process["memory_bytes"] for process in gpu["processes"]]
    return (gpu["memory_used_bytes"] or 0) if None in sizes else sum(sizes)


def leftover_processes(checked: CheckResult, places: Collection[str | None]) -> list[Finding]:
    """Return a failure for each GPU where a leftover process would hinder a job in these GPUs or MIG instances."""
    modes = {gpu["pci_address"]: gpu["compute_mode"] for gpu in checked.host.info["gpus"]} if checked.host.info else {}
    gpus: list[Json] = [dict(gpu) for record in checked.host.records.values() for gpu in record["gpus"]]
    found = []
    for gpu in gpus:
        if gpu["pci_address"] not in places:  # The processes on a GPU's other instances belong to other jobs.
            gpu["processes"] = [each for each in gpu.get("processes") or () if each.get("instance", "") in places]
        if not gpu.get("processes"):
            continue
        if _held_bytes(gpu) >= _LEFTOVER_BYTES or modes.get(gpu["pci_address"]) == "exclusive_process":
            largest = max(gpu["processes"], key=lambda process: process["memory_bytes"] or 0)
            who = f"{largest['name'] or '?'} (pid {largest['pid']})"
            message = f"The process {who} is left on the GPU, which has {format_bytes(_held_bytes(gpu))} in use."
            subject = gpu_subject(gpu["pci_address"])
            if gpu["pci_address"] not in places:
                subject = {"kind": "instance", "id": largest["instance"]}
            found.append(BUSY.fail(message, subject=subject))
    return found


def node_faults(checked: CheckResult) -> list[Finding]:
    """Return the findings for which a hook drains the node. Wrong data and dead GPUs come first.

    A leftover process counts only on a GPU that a load probe found busy. A prolog runs such probes only on the
    GPUs of the user's job.
    """
    findings = list(filter(affects_verdict, checked.verdict["findings"]))
    faults = [each for each in findings if each["status"] == "fail" or (each["status"] == "error" and stops_jobs(each))]
    faults = [each for each in faults if not _is_the_gates_to_decide(each, checked)]
    faults += leftover_processes(
        checked, [each["subject"]["id"] for each in findings if each["check"] == BUSY.name and each["gpu"]]
    )
    return sorted(faults, key=lambda fault: not stops_jobs(fault))


def faults_at_a_jobs_start_or_end(checked: CheckResult) -> list[Finding]:
    """Return the faults for which a prolog or an epilog drains the node.

    The site's own prolog and epilog may be starting or stopping IMEX just now, on this tray or the job's others.
    """
    if limits_of_host(checked.host)[REQUIRE_IMEX]:
        return node_faults(checked)
    return [fault for fault in node_faults(checked) if original_check(fault) != IMEX_DOWN.name]


def failures_from_playbooks(checked: CheckResult) -> list[Finding]:
    """Return the open failures that playbooks found. The health check must not resume a node that has any."""
    findings = filter(affects_verdict, checked.verdict["findings"])
    return [each for each in findings if each["status"] in UNFIT and _was_found_by_a_playbook(each)]


def check_obstacles(checked: CheckResult) -> list[Finding]:
    """Return the errors that kept the check from running and are no fault of the node, such as a missing library."""
    explained = {(fault["check"], fault["gpu"]) for fault in node_faults(checked)}
    errors = (each for each in checked.verdict["findings"] if affects_verdict(each) and each["status"] == "error")
    return [each for each in errors if "earlier" not in each and (each["check"], each["gpu"]) not in explained]
