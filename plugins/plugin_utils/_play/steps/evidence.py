"""The steps of the playbook evidence: choose a saved run's unfit hosts, write an archive for each, and list them."""

from __future__ import annotations

import base64
from collections.abc import Iterable
from pathlib import Path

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
from ..._report.evidence_archive import SavedEvidence, has_node_files, saved_evidence_of, saved_items, write_archive
from ..._report.files import describe_error
from ..._report.report import Report
from ..._report.text import one_line, sentence
from ..._report.tickets.ticket import ticket_files
from ..._runs.folder import load_run, results_file
from ..._settings.evidence import read_evidence_settings
from ..._settings.plan import read_host_root
from ..._settings.variables import Variables
from ..._store.settings import read_history_settings
from .. import store
from ..action import Action
from ..command_line import skipped_task_error
from ..memory import garbage_collector_paused
from ..node_action import NodeAction
from ..shipment import packed_evidence_code
from ..validations import failure_message
from .plan import check_names
from .saved_runs import reports_from_the_history

_SLACK_S = 120.0  # time added to the timeout: to log in, send the code and get the answer
_OVERHEAD_BYTES = 64 * KIB  # room in an archive for its manifest, and for the headers of tar and gzip
_MAX_REASON_LENGTH = 600
_ABSENT = "The host is not in the inventory. Name the run's inventory with -i."
_KEPT = "kept as it is. To collect it anew, set gpu_evidence_replace=true"


def _source_run(variables: Variables) -> str:
    sources = variables.paths("gpu_report_from") or [str(read_history_settings(variables).report_dir)]
    if len(sources) > 1 or reports_from_the_history(variables):
        raise BadInput(
            "For evidence, gpu_report_from must name one saved run, and not several or the history. "
            "Make one of them with the playbook report, and then run evidence without gpu_report_from."
        )
    return sources[0]


def _chosen_hosts(action: Action, unfit: list[str], in_inventory: set[str]) -> list[str]:
    """Return the unfit hosts that gpu_hosts and --limit select, or all of them if neither is given."""
    pattern, limit = action.variables.get("gpu_hosts"), action.task_vars.get("ansible_limit")
    if pattern is None and not limit:
        return unfit
    matching = set(action.hosts_matching(pattern or "all"))
    # Ansible's patterns match only hosts in the inventory. Any other host of the saved run can be chosen by its name.
    matching |= set(parse_list(pattern)).intersection(unfit) - in_inventory
    if not matching:
        raise BadInput("No host matches gpu_hosts. Name an inventory with -i.")
    selected = set(action.hosts_matching(pattern or "all", within_limit=True)) if limit else matching
    return [name for name in unfit if name in selected]


def _report_and_unfit_hosts(results: Path) -> tuple[Report, list[str]]:
    with garbage_collector_paused():
        report = Report(load_run(str(results)), folder=results.parent)
    return report, list(ticket_files(report).values())  # A node that was only in use has nothing for a vendor.


def plan_evidence_of_this_run(action: Action, folder: Path, hosts: list[str]) -> None:
    """Have `collect_evidence` collect from those of the hosts that the run in `folder` has found unfit so far."""
    report, unfit = _report_and_unfit_hosts(results_file(str(folder)))
    for name, saved in saved_evidence_of(report, folder, [name for name in hosts if name in unfit]):
        store.SAVED_EVIDENCE.write((saved, read_evidence_settings(action.variables_of(name))), name)


def plan_evidence(action: Action) -> Json:
    check_names(action)
    default_settings, results = read_evidence_settings(action.variables), results_file(_source_run(action.variables))
    report, unfit = _report_and_unfit_hosts(results)
    in_inventory = set(action.hosts_matching("all")) | set(
        action.hosts_matching(action.variables.get("gpu_hosts", "all"))
    )
    chosen = _chosen_hosts(action, unfit, in_inventory)
    for name, saved in saved_evidence_of(report, results.parent, chosen):
        settings = read_evidence_settings(action.variables_of(name)) if name in in_inventory else default_settings
        store.SAVED_EVIDENCE.write((saved, settings), name)
    absent = [name for name in chosen if name not in in_inventory]
    store.EVIDENCE_PLAN.write(
        {"run": report.document["run"]["id"], "unfit": len(unfit), "chosen": chosen, "absent": absent}
    )
    return {}


def _outcome(saved: SavedEvidence, text: str, *, changed: bool, items: Iterable[EvidenceFile] = ()) -> Json:
    """Return what conclude_evidence prints for a host: the archive's path, `text`, and a line per incomplete file."""
    flaws = [f"{item['file']} is {item['state']}. {item['why']}" for item in items if item["why"]]
    return {"archive": saved["archive"], "text": text, "changed": changed, "flaws": flaws}


def _received_files(packed: str, most_bytes: int) -> list[EvidenceFile]:
    """Return the files in a node's answer. Raises ValueError for an unknown file name, or for too much data."""
    allowed_names = (*NODE_FILES, *(name.removesuffix(".gz") for name in NODE_FILES))
    files, total_bytes = [], 0
    for entry in unpack(packed, 2 * most_bytes + _OVERHEAD_BYTES):  # Base64 makes the packed files larger.
        content = base64.b64decode(entry["content"])
        total_bytes += len(content)
        if entry["file"] not in allowed_names or total_bytes > most_bytes:
            raise ValueError("it is not what was asked for")
        reasons = [sentence(str(entry["why"]), _MAX_REASON_LENGTH)] if entry["why"] else []
        files.append(evidence_file(entry["file"], content, reasons))
    return files


def collect_evidence(action: NodeAction) -> Json:
    """Collect the node's files, and write its archive.

    If the node gives nothing, no outcome is stored, and conclude_evidence writes an archive without the node's files.
    """
    if not (stored := store.SAVED_EVIDENCE.read(action.host)):
        return {"skipped": True, "msg": "It is not among the run's unfit hosts."}
    saved, settings = stored
    if has_node_files(path := Path(saved["archive"])) and not settings.replace:
        outcome = _outcome(saved, _KEPT, changed=False)
    elif action.check_mode:
        outcome = _outcome(saved, "would be written", changed=True)
    else:
        items = saved_items(saved, settings.most_bytes)
        request = EvidenceRequest(
            host_root=saved["places"].get("host_root") or read_host_root(action.variables),
            kernel_log=saved["places"].get("kernel_log"),
            bug_report=settings.bug_report,
            timeout_s=settings.timeout_s,
            most_bytes=settings.most_bytes - _OVERHEAD_BYTES - sum(len(item["content"]) for item in items),
        )
        result = action.call(
            settings.timeout_s + _SLACK_S, step="evidence", plan=pack([request]), code=packed_evidence_code()
        )
        if "files" not in result:
            return {"msg": failure_message(result)}
        try:
            items += _received_files(result["files"], request["most_bytes"])
            write_archive(path, action.host, saved["run"], items, reached=True)
        except (ValueError, KeyError, TypeError, OSError) as error:
            return {
                "msg": f"Its answer could not be saved: {describe_error(error)}.",
                "unsaved": isinstance(error, OSError),
            }
        outcome = _outcome(saved, "written", changed=True, items=items)
    store.EVIDENCE_OUTCOME.write(outcome, action.host)
    return {"changed": outcome["changed"], "archive": saved["archive"]}


def _archive_without_node_files(action: Action, host: str, why: str) -> Json:
    """For a node that sent no files, write an archive from the saved run alone. Return what to print about it."""
    saved, settings = store.SAVED_EVIDENCE.require(host)
    if has_node_files(path := Path(saved["archive"])):
        outcome = _outcome(saved, "kept as it is", changed=False)
    elif action.check_mode:
        outcome = _outcome(saved, "would be written, with only the ticket and the report", changed=True)
    else:
        items = saved_items(saved, settings.most_bytes) + [left_out_file(file, why) for file in saved["node_files"]]
        try:
            write_archive(path, host, saved["run"], items, reached=False)
            outcome = _outcome(saved, "written, with only the ticket and the report", changed=True)
        except OSError as error:
            outcome = _outcome(saved, f"could not be written: {describe_error(error)}", changed=False)
            outcome["unsaved"] = True
    return outcome | {"flaws": [f"Nothing came from the node. {why}"]}


def _nothing_to_do_message(plan: Json) -> str:
    if not plan["unfit"]:
        return f"Run {plan['run']} has no unfit host with a ticket, so there is no evidence to collect."
    return f"Run {plan['run']} has {plural(plan['unfit'], 'unfit host')}, but --limit or gpu_hosts leaves none of them."


def conclude_evidence(action: Action) -> Json:
    if not (plan := store.EVIDENCE_PLAN.read()):
        raise skipped_task_error("The task 'Choose the unfit hosts'")
    lines = [f"Evidence of run {plan['run']}:" if plan["chosen"] else _nothing_to_do_message(plan)]
    absent, outcomes = set(plan["absent"]), {}
    for host in plan["chosen"]:
        if not (outcome := store.EVIDENCE_OUTCOME.read(host)):
            result = {"msg": _ABSENT} if host in absent else action.raw_variables(host).get("gpu_evidence_result", {})
            outcome = _archive_without_node_files(
                action, host, sentence(str(result.get("msg") or "It was not asked."), _MAX_REASON_LENGTH)
            )
            outcome["unsaved"] = outcome.get("unsaved") or result.get("unsaved")
        outcomes[host] = outcome
        lines += [f"{host}: {outcome['archive']} {outcome['text']}.", *(f"    {flaw}" for flaw in outcome["flaws"])]
    action.show("\n".join(map(one_line, lines)))
    unsaved = sum(bool(outcome.get("unsaved")) for outcome in outcomes.values())
    changed = any(outcome["changed"] for outcome in outcomes.values())
    if unsaved:
        message = f"The evidence of {plural(unsaved, 'host')} could not be saved."
        return {"changed": changed, "failed": True, "msg": message}
    return {"changed": changed}
