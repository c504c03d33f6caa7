"""The steps of playbook evidence: choose the hosts, collect from each, and account for them all."""

from __future__ import annotations

import base64
from pathlib import Path

from ....module_utils._core.finding import UNFIT
from ....module_utils._core.input import BadInput, parse_list
from ....module_utils._core.units import KIB, plural
from ....module_utils._core.untyped import Json
from ....module_utils._runner.evidence.request import (
    NODE_FILES,
    EvidenceFile,
    EvidenceRequest,
    evidence_file,
    left_out_file,
)
from ....module_utils._runner.job.packing import pack, unpack
from ..._report.evidence import SavedEvidence, has_node_files, saved_evidence_of, saved_items, write_archive
from ..._report.files import describe_error
from ..._report.report import Report
from ..._report.text import one_line, sentence
from ..._runs.folder import load_run, results_file
from ..._settings.evidence import read_evidence_settings
from ..._settings.names import misspelling_warnings
from ..._settings.plan import read_host_root
from ..._settings.variables import Variables
from ..._store.settings import read_history_settings
from .. import store
from ..action import Action
from ..command_line import skipped_task_error
from ..memory import garbage_collector_paused
from ..node_action import NodeAction
from ..shipment import packed_evidence_code
from ..validations import failure_event

_SLACK_S = 120.0  # to log in, to send the code, and for the answer to come back
_OVERHEAD_BYTES = 64 * KIB  # the manifest, and tar's and gzip's own
_ABSENT = "The host is not in the inventory. Name the run's inventory with -i."
_KEPT = "kept as it is. To collect it anew, set gpu_evidence_replace=true"


def _source(variables: Variables) -> str:
    sources = variables.paths("gpu_report_from") or [str(read_history_settings(variables).report_dir)]
    if len(sources) > 1 or str(variables.get("gpu_report_from")).strip().lower() == "history":
        cure = "Make one of them with the playbook report, and then run evidence without gpu_report_from."
        raise BadInput(f"For evidence, gpu_report_from must name one saved run, and not several or the history. {cure}")
    return sources[0]


def _chosen(action: Action, unfit: list[str], listed: set[str]) -> list[str]:
    """No pattern can match a host that is not in the inventory, so such a one is chosen by its name or by default."""
    pattern, limit = action.variables.get("gpu_hosts"), action.task_vars.get("ansible_limit")
    if pattern is None and not limit:
        return unfit
    matching = set(action.hosts_matching(pattern or "all"))
    matching |= set(parse_list(pattern)).intersection(unfit) - listed
    if not matching:
        raise BadInput("No host matches gpu_hosts. Name an inventory with -i.")
    within_limit = set(action.hosts_matching(pattern or "all", within_limit=True)) if limit else matching
    return [name for name in unfit if name in within_limit]


def plan_evidence(action: Action) -> Json:
    for message in misspelling_warnings(action.variables):
        action.warn(message)
    general, results = read_evidence_settings(action.variables), results_file(_source(action.variables))
    with garbage_collector_paused():
        report = Report(load_run(str(results)), folder=results.parent)
    unfit = [name for name, host in report.hosts.items() if host["status"] in UNFIT]
    listed = set(action.hosts_matching("all")) | set(action.hosts_matching(action.variables.get("gpu_hosts", "all")))
    chosen = _chosen(action, unfit, listed)
    for name, case in saved_evidence_of(report, results.parent, chosen):
        settings = read_evidence_settings(action.variables_of(name)) if name in listed else general
        store.EVIDENCE_CASE.write((case, settings), name)
    absent = [name for name in chosen if name not in listed]
    store.EVIDENCE_PLAN.write(
        {"run": report.document["run"]["id"], "unfit": len(unfit), "chosen": chosen, "absent": absent}
    )
    return {}


def _outcome(case: SavedEvidence, text: str, *, changed: bool, items: list[EvidenceFile] | None = None) -> Json:
    flaws = [f"{item['file']} is {item['state']}. {item['why']}" for item in items or () if item["why"]]
    return {"archive": case["archive"], "text": text, "changed": changed, "flaws": flaws}


def _received(packed: str, most_bytes: int) -> list[EvidenceFile]:
    """Raises ValueError. A node's answer names only our own files, and is held to the limit here too."""
    items, names = [], (*NODE_FILES, *(name.removesuffix(".gz") for name in NODE_FILES))
    for each in unpack(packed, 2 * most_bytes + _OVERHEAD_BYTES):
        content, why = base64.b64decode(each["content"]), each["why"] and sentence(str(each["why"]), 600)
        if each["file"] not in names or (most_bytes := most_bytes - len(content)) < 0:
            raise ValueError("it is not what was asked for")
        items.append(evidence_file(each["file"], content, [why] if why else []))
    return items


def collect_evidence(action: NodeAction) -> Json:
    """A host that gives nothing is left to the last step, which also sees those that Ansible itself gave up on."""
    if not (found := store.EVIDENCE_CASE.read(action.host)):
        return {"skipped": True, "msg": "It is not among the run's unfit hosts."}
    case, settings = found
    if has_node_files(path := Path(case["archive"])) and not settings.replace:
        outcome = _outcome(case, _KEPT, changed=False)
    elif action.check_mode:
        outcome = _outcome(case, "would be written", changed=True)
    else:
        items = saved_items(case, settings.most_bytes)
        request = EvidenceRequest(
            host_root=case["places"].get("host_root") or read_host_root(action.variables),
            kernel_log=case["places"].get("kernel_log"),
            bug_report=settings.bug_report,
            timeout_s=settings.timeout_s,
            most_bytes=settings.most_bytes - _OVERHEAD_BYTES - sum(len(item["content"]) for item in items),
        )
        result = action.call(
            settings.timeout_s + _SLACK_S, step="evidence", plan=pack([request]), code=packed_evidence_code()
        )
        if "files" not in result:
            return {"msg": failure_event(action.host, result)["problem"]["message"]}
        try:
            items += _received(result["files"], request["most_bytes"])
            write_archive(path, action.host, case["run"], items, reached=True)
        except (ValueError, KeyError, TypeError, OSError) as error:
            return {
                "msg": f"Its answer could not be saved: {describe_error(error)}.",
                "unsaved": isinstance(error, OSError),
            }
        outcome = _outcome(case, "written", changed=True, items=items)
    store.EVIDENCE_OUTCOME.write(outcome, action.host)
    return {"changed": outcome["changed"], "archive": case["archive"]}


def _without_the_node(action: Action, host: str, why: str) -> Json:
    case, settings = store.EVIDENCE_CASE.require(host)
    if has_node_files(path := Path(case["archive"])):
        outcome = _outcome(case, "kept as it is", changed=False)
    elif action.check_mode:
        outcome = _outcome(case, "would be written, with only the ticket and the report", changed=True)
    else:
        items = saved_items(case, settings.most_bytes) + [left_out_file(file, why) for file in NODE_FILES]
        try:
            write_archive(path, host, case["run"], items, reached=False)
            outcome = _outcome(case, "written, with only the ticket and the report", changed=True)
        except OSError as error:
            outcome = _outcome(case, f"could not be written: {describe_error(error)}", changed=False) | {
                "unsaved": True
            }
    return outcome | {"flaws": [f"Nothing came from the node. {why}"]}


def _nothing_to_do(plan: Json) -> str:
    if not plan["unfit"]:
        return f"Run {plan['run']} has no unfit host, so there is no evidence to collect."
    return f"Run {plan['run']} has {plural(plan['unfit'], 'unfit host')}, but --limit or gpu_hosts leaves none of them."


def conclude_evidence(action: Action) -> Json:
    if not (plan := store.EVIDENCE_PLAN.read()):
        raise skipped_task_error("The task 'Choose the unfit hosts'")
    lines = [f"Evidence of run {plan['run']}:" if plan["chosen"] else _nothing_to_do(plan)]
    absent, outcomes = set(plan["absent"]), {}
    for host in plan["chosen"]:
        if not (outcome := store.EVIDENCE_OUTCOME.read(host)):
            result = {"msg": _ABSENT} if host in absent else action.raw_variables(host).get("gpu_evidence_result", {})
            outcome = _without_the_node(action, host, sentence(str(result.get("msg") or "It was not asked."), 600))
            outcome["unsaved"] = outcome.get("unsaved") or result.get("unsaved")
        outcomes[host] = outcome
        lines += [f"{host}: {outcome['archive']} {outcome['text']}.", *(f"    {flaw}" for flaw in outcome["flaws"])]
    action.show("\n".join(map(one_line, lines)))
    unsaved = sum(bool(outcome.get("unsaved")) for outcome in outcomes.values())
    failed = (
        {"failed": True, "msg": f"The evidence of {plural(unsaved, 'host')} could not be saved."} if unsaved else {}
    )
    return {"changed": any(outcome["changed"] for outcome in outcomes.values()), **failed}
