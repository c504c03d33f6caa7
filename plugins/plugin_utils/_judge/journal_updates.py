"""Works out what a node's journal must be told of the comparison with other nodes.

A node cannot find by itself that it differs from like nodes, nor that it agrees with them again. So the controller
gives the journal such failures of its load tests, and takes them back once they are cleared.
"""

from __future__ import annotations

from ...module_utils._core.finding import UNFIT, Finding
from ...module_utils._core.record import Record
from ...module_utils._probes.catalog import PROBES
from ...module_utils._runner.journal import FORMAT, ComparedEntry, JournalEntry, JournalUpdate
from ...module_utils._runner.journal_entries import holds_secrets
from .._runs.past import Fault, record_id
from .._state.faults import open_failures_here
from .._state.lifecycle import faults_after
from .._state.observation import Observation


def _without_waiver(finding: Finding) -> Finding:
    """Whoever reads the journal applies their own waivers."""
    finding = finding.copy()
    finding.pop("waived", None)
    finding.pop("expired_waiver", None)
    return finding


def _compared_entry(observation: Observation, record: Record, faults: list[Fault]) -> ComparedEntry:
    entry: JournalEntry = {
        "format": FORMAT,
        "validation": observation.validation,
        "run": observation.run,
        "level": observation.host.plan["level"],
        "at": faults[0]["at"],
        "boot": "",
        "info": observation.host.info,
        "record": record,
        "load": None,
        "failed": True,
        "after_a_failure": False,
        "comparison": {
            "findings": [_without_waiver(fault["finding"]) for fault in faults],
            "peers": dict(observation.peers),
        },
    }
    return {"entry": entry, "is_private": holds_secrets(PROBES[record["probe"]], record["parameters"])}


def journal_update(observation: Observation) -> JournalUpdate | None:
    """Return what to add to the node's journal and remove from it, or None if it is up to date."""
    entries = [entry for excerpt in observation.host.journal for entry in excerpt["entries"] if "comparison" in entry]
    has_failed = any(finding["status"] in UNFIT for finding in observation.verdict["findings"])
    if not (entries or has_failed) or observation.wrong_machine_answered:
        return None
    failures = open_failures_here(faults_after(observation), observation)
    compared = [fault for fault in failures if fault["found_by_comparison"] and not fault["moves_with_part"]]
    added = {}
    for record in observation.records:
        probe = PROBES[record["probe"]]
        faults = [fault for fault in compared if fault["record_id"] == record_id(record, observation.validation)]
        if faults and probe.loads and not probe.spans_nodes and "order" in record:
            added[probe.name] = _compared_entry(observation, record, faults)

    # An entry goes once its probe has no failure left, or a new entry has taken over its failures.
    still_failing = {fault["probe"] for fault in failures} - set(added)
    needed = {fault["record_id"] for fault in failures}
    records = filter(None, (entry["record"] for entry in entries))
    outdated = {record["order"]["id"] for record in records if record["probe"] not in still_failing} - needed
    return {"add": list(added.values()), "remove": sorted(outdated)} if added or outdated else None
