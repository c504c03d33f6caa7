"""Sums up a run for the page and the text report: the headline, the caveats, and the gate's decisions.

The gate's decisions are also written as gate.json.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...module_utils._core.record import Record, entries_of, is_cpu
from ...module_utils._core.subject import Kind
from ...module_utils._core.tray import tray_of
from ...module_utils._core.units import plural
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.controller_checks import DEFERRED, OVERDUE
from .._runs.codec import encode
from .._runs.run import GateResult, decision_of, shown_decision
from .._settings.hostlists import fold_hosts, natural_order
from .document import Document, HostReport, known_records, records_between_nodes
from .text import shortened

LABEL, DRILL = "Label", "Drill"
_MOST_NOTES = 10
_KINDS_ON_GPUS: tuple[Kind, ...] = ("gpu", "link", "group", "pair")  # A load of any of these runs on GPUs.
GATE_FILE = "gate.json"
# the most urgent first
_DECISIONS = ("not gated", "held", "would be held", "overdue", "deferred", "undecided", "admitted")


class Caveat(NamedTuple):
    """Something that a reader must know before trusting the run's results, such as that the run was stopped early."""

    title: str
    text: str


def _cpu_only_caveat(hosts: Iterable[HostReport]) -> Caveat | None:
    records = [known_records(host).values() for host in hosts if not host["gpus"]]
    without_gpus = [own for own in records if any(is_cpu(gpu) for record in own for gpu in record["gpus"])]
    if not without_gpus:
        return None
    skipped = dict.fromkeys(
        record["probe"]
        for own in without_gpus
        for record in own
        if record["node"]["skipped"] and PROBES[record["probe"]].tests_gpus
    )
    text = f"No GPU was found on {plural(len(without_gpus), 'node')}, so the memory test ran on a CPU device."
    return Caveat("CPU only", text + (f" The NVIDIA probes were skipped: {', '.join(skipped)}." if skipped else ""))


def _untested_network_caveat(document: Document) -> Caveat | None:
    def has_ports(host: HostReport) -> bool:
        return any(
            port.get("carries_jobs") for record in known_records(host).values() for port in record.get("ports", ())
        )

    tested = records_between_nodes(document)
    if not (count := sum(has_ports(host) for name, host in document["hosts"].items() if name not in tested)):
        return None
    text = f"The network between the nodes was not tested; RDMA ports were found on {plural(count, 'node')}."
    return Caveat("Not tested", f"{text} Set gpu_validate_internode to test it.")


def trays_without_an_nvlink_test(document: Document) -> list[str]:
    tested = {name for name, record in records_between_nodes(document).items() if record.get("domains")}
    trays = (name for name, host in document["hosts"].items() if host["info"] and tray_of(host["info"]["gpus"]))
    return [name for name in trays if name not in tested]


def _untested_nvlink_caveat(document: Document) -> Caveat | None:
    if not (trays := trays_without_an_nvlink_test(document)):
        return None
    text = f"The NVLinks between trays carried no test on {plural(len(trays), 'tray')}."
    if records_between_nodes(document).keys().isdisjoint(trays):
        text += " Set gpu_validate_internode to test them."
    return Caveat("NVLink not tested", text)


def _sockets_caveat(document: Document) -> Caveat | None:
    def used_only_sockets(record: Record) -> bool:
        tried = [pair for pair in record.get("pairs", ()) if pair.get("trials")]
        return bool(tried) and all(pair.get("over_sockets") for pair in tried)

    if not (count := sum(map(used_only_sockets, records_between_nodes(document).values()))):
        return None
    text = f"On {plural(count, 'node')} the test between nodes ran over TCP sockets, and over no RDMA port or plugin."
    return Caveat("Over sockets", text)


def _was_deferred(host: HostReport) -> bool:
    return any(finding["check"] in (DEFERRED.name, OVERDUE.name) for finding in host["findings"])


def was_loaded(host: HostReport) -> bool:
    """Whether a load probe tested any of the host's GPUs, and the load was not stopped for a user's job."""
    loads = (record for record in known_records(host).values() if PROBES[record["probe"]].loads)
    entries = (entry for record in loads for kind in _KINDS_ON_GPUS for entry in entries_of(record, kind))
    return any(entry["tested"] for entry in entries) and not _was_deferred(host)


def missed_load_note(host: HostReport) -> str | None:
    """Say that the host's GPUs were not put under load, and when they last were. Only a patrol knows that date."""
    if not host["gpus"] or was_loaded(host):
        return None
    if (gate := host["gate"]) and gate["last_load"]:
        return f"not loaded since {gate['last_load'][:10]}"
    return "never loaded" if gate and gate["overdue"] else "not loaded"


def _passive_caveat(document: Document) -> Caveat | None:
    """Return a caveat if some nodes ran only passive probes. Their GPUs count as passed, but were never under load."""
    others = [host for host in document["hosts"].values() if not was_loaded(host)]
    if not (count := sum(host["level"] == "passive" or _was_deferred(host) for host in others)):
        return None
    if loaded := len(document["hosts"]) - len(others):
        text = f"This run put {plural(loaded, 'node')} under load. It left {count:,} to the passive probes."
        return Caveat("Not all loaded", text)
    return Caveat("Passive only", f"No GPU was put under load on {plural(count, 'node')}.")


def _no_scheduler_caveat(document: Document) -> Caveat | None:
    results = _gate_results(document).values()
    if not (count := sum(decision_of(gate) == "held" and not gate["scheduler"] for gate in results)):
        return None
    title = "Not all drained" if any(gate["scheduler"] for gate in results) else "Nothing was drained"
    return Caveat(
        title, f"No scheduler is set (gpu_gate_scheduler) for {plural(count, 'node')} that the gate would hold."
    )


def caveats_of(document: Document) -> Iterator[Caveat]:
    run = document["run"]
    if run["label"]:
        yield Caveat(LABEL, run["label"])
    if run["partial"]:
        yield Caveat("Partial run", "It was stopped before the end. Hosts that had not finished count as untested.")
    if run["drill"]:
        yield Caveat(DRILL, "Faults were planted on purpose, and fail as real ones do.")
    if run["check_mode"]:
        judged_again = "It was on for this run, or for one of its sources."
        yield Caveat("Check mode", judged_again if run["sources"] else "No GPU was put under load.")
    if run["unknown"]:
        text = f"This release does not know the {', '.join(run['unknown'])}. That is kept, but not judged again."
        yield Caveat("From a later release", text)
    if same := document["fleet"]["same_gpu"]:
        text = "Some of these names lead to the same GPU, so a machine may not have been tested"
        yield Caveat("Same machine", f"{text}: {shortened(fold_hosts(same), 180)}.")
    for number, note in enumerate(run["notes"][:_MOST_NOTES], 1):
        yield Caveat(f"Setting {number}" if len(run["notes"]) > 1 else "Setting", note)
    if no_scheduler := _no_scheduler_caveat(document):
        yield no_scheduler
    if not run["check_mode"] and (passive := _passive_caveat(document)):
        yield passive
    if untested := _untested_network_caveat(document):
        yield untested
    if untested := _untested_nvlink_caveat(document):
        yield untested
    if over_sockets := _sockets_caveat(document):
        yield over_sockets
    if cpu_only := _cpu_only_caveat(document["hosts"].values()):
        yield cpu_only


def fleet_headline(document: Document) -> str:
    counts, total = document["summary"], len(document["hosts"])
    unfit = counts["fail"] + counts["error"]
    if total == 1:
        words = {"fail": "failed", "error": "could not be tested", "warn": "has warnings", "pass": "passed"}
        return "The node " + words[next(iter(document["hosts"].values()))["status"]]
    if unfit:
        return f"{unfit:,} of {total:,} nodes {'needs' if unfit == 1 else 'need'} attention"
    if counts["warn"]:
        return f"No node failed; {counts['warn']:,} of {total:,} {'has' if counts['warn'] == 1 else 'have'} warnings"
    return f"All {total:,} nodes passed" if total else "No node was targeted"


class GateRow(NamedTuple):
    host: str
    decision: str
    reason: str
    changes: str
    last_load: str


def _gate_results(document: Document) -> dict[str, GateResult]:
    return {name: gate for name, host in document["hosts"].items() if (gate := host.get("gate"))}


def _decision_or_overdue(gate: GateResult, check_mode: bool) -> str:
    decision = shown_decision(gate, check_mode)
    return "overdue" if decision == "deferred" and gate["overdue"] else decision


def _last_load_text(gate: GateResult) -> str:
    if gate["last_load"]:
        return gate["last_load"][:16].replace("T", " ")
    return "never" if gate["overdue"] else ""


def _gate_row(host: str, gate: GateResult, check_mode: bool) -> GateRow:
    reason = gate["reason"] or ""
    if gate["must_pass"]:
        reason += f"; must pass: {gate['must_pass']}"
    if upgrade := gate.get("upgrade"):
        reason = "; ".join(filter(None, (reason, f"due for a load test after {upgrade}")))
    return GateRow(
        host, _decision_or_overdue(gate, check_mode), reason, ", ".join(gate["changes"]), _last_load_text(gate)
    )


def gate_rows(document: Document) -> list[GateRow]:
    rows = (_gate_row(*each, document["run"]["check_mode"]) for each in _gate_results(document).items())
    return sorted(rows, key=lambda row: (_DECISIONS.index(row.decision), natural_order(row.host)))


def gate_headline(document: Document) -> str | None:
    if not (results := _gate_results(document)):
        return None
    tally = Counter(_decision_or_overdue(gate, document["run"]["check_mode"]) for gate in results.values())
    counts = ", ".join(f"{tally[word]:,} {word}" for word in _DECISIONS if tally[word])
    if not any(gate["scheduler"] for gate in results.values()):
        return f"{counts}. No scheduler is set, so nothing was changed."
    if document["run"]["check_mode"]:
        return f"{counts}. Check mode changed nothing."
    return f"{counts}."


def render_gate(document: Document) -> str:
    run = document["run"]
    content = {"schema": 1, "run": run["id"], "check_mode": run["check_mode"], "hosts": _gate_results(document)}
    return encode(content).decode() + "\n"
