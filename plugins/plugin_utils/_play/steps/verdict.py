"""The steps that judge the fleet, give each host its verdict, and fail the unfit hosts."""

from __future__ import annotations

from ....module_utils._core.finding import UNFIT, affects_verdict
from ....module_utils._core.untyped import Json
from ....module_utils._runner.job.packing import pack
from ..._gate.decision import name_the_findings
from ..._report.text import one_line
from .. import store
from ..action import Action
from ..ansible_adapter import is_right_before_the_gate, precedes_role
from ..judging import fails_host, judge_hosts, own_validation, verdict_of
from ..node_action import NodeAction
from ..validations import stored_host, validation_id, verdict_facts
from .command import show_command_news

_ANSWER_LIMIT_S = 45
_GATE_WILL_NOT_RUN = (
    "No host is fit, so Ansible ends the play before the role gpu_gate, and no node is held. "
    "Put that role right after gpu_validate, or set gpu_fail_hosts to false."
)


def judge_play(action: Action) -> Json:
    judge_hosts(action)
    show_command_news(action)
    return {}


def hosts_with_a_journal_update(action: Action) -> list[str]:
    if action.check_mode or not store.JOURNAL_UPDATE.read_all():
        return []
    validations = {host: validation_id(host, action.raw_variables(host)) for host in action.batch_hosts}
    return [host for host, validation in validations.items() if store.JOURNAL_UPDATE.exists(validation or "")]


def update_journal(action: NodeAction) -> Json:
    """Tell the node what the comparison with other nodes has found or cleared. This changes no verdict."""
    verdict_of(action)  # This judges the host, if the step `judge` missed it.
    validation = own_validation(action)
    if action.check_mode or not (update := store.JOURNAL_UPDATE.read(validation)):
        return {}
    host_root = store.PLAN.require(validation).plan["host_root"]
    result = action.call(_ANSWER_LIMIT_S, step="update_journal", host_root=host_root, plan=pack([update]))
    store.JOURNAL_UPDATE.remove(validation)
    if result.get("failed") or result.get("unreachable"):
        why = one_line(str(result.get("msg")))
        action.warn(f"fleetcheck-gpu on {action.host} will not know how that node compares with others: {why}")
    return {}


def finalize_verdict(action: Action) -> Json:
    """Make the host's verdict final, and return it."""
    validation, verdict, run_id = own_validation(action), verdict_of(action), store.run_facts().id
    store.VERDICT.write(verdict, validation)
    return {
        "validation": validation,
        "status": verdict["status"],
        "msg": verdict["msg"],
        "findings": verdict["findings"],
        "tested": verdict["tested"],
        "gpu_count": len(verdict["gpus"]),
        "run": run_id,
        "fails_host": fails_host(verdict["status"], action.variables),
    }


def give_verdict(action: Action) -> Json:
    result = finalize_verdict(action)
    if action.check_mode:  # A dry run sets no facts, because a fact cache would keep them.
        return result
    return result | {"ansible_facts": verdict_facts(stored_host(result["validation"]), result)}


def tally_verdicts(action: Action) -> Json:
    """Return the fit and the unfit hosts, which the role publishes with set_stats, for example to an AWX workflow.

    A host's reason has only the names of checks, because a message might quote secrets in the output of a site check.
    """
    fit, reasons = [], {}
    for host in action.batch_hosts:
        judged = store.JUDGED.read(validation_id(host, action.raw_variables(host)) or "")
        if not judged:
            reasons[host] = "error: no result from this run"
        elif (status := judged.verdict["status"]) in UNFIT:
            unwaived = filter(affects_verdict, judged.verdict["findings"])
            findings = [finding for finding in unwaived if finding["status"] in UNFIT]
            reasons[host] = f"{status}: {name_the_findings(findings)}"
        else:
            fit.append(host)
    return {"fit": fit, "unfit": list(reasons), "reasons": reasons}


def enforce(action: Action) -> Json:
    """Fail the host if it is unfit, and skip the task otherwise. If the gate comes next, it fails the host instead."""
    # Prefer the verdict that the host was given. Under the free strategy the fleet may have been judged again since.
    verdict = store.VERDICT.read(own_validation(action)) or verdict_of(action)
    message = f"{verdict['status']}: {verdict['msg']}"
    if not fails_host(verdict["status"], action.variables):
        return {"skipped": True, "msg": message}
    # Ansible ends a play in which every host has failed, and the gate would then hold none of them.
    if not action.task.ignore_errors and is_right_before_the_gate(action.task, action.task_vars):
        store.FAILS_AFTER_GATE.write(message, action.host)
        return {"skipped": True, "msg": message}
    is_first_to_fail = action.host == action.batch_hosts[0] and not action.task.ignore_errors
    if is_first_to_fail and precedes_role(action.task, "gpu_gate") and not tally_verdicts(action)["fit"]:
        action.warn(_GATE_WILL_NOT_RUN)
    return {"failed": True, "msg": message}
