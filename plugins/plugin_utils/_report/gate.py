"""gate.json, and the gate's decisions in the words that the page and report.txt show."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from .._runs.codec import encode
from .._runs.run import GateResult, decision_of
from .document import Document
from .text import natural_order

FILE = "gate.json"
_DECISIONS = ("not gated", "held", "overdue", "deferred", "undecided", "admitted")  # the most urgent first


class GateRow(NamedTuple):
    host: str
    decision: str
    reason: str
    changes: str
    last_load: str


def _results(document: Document) -> dict[str, GateResult]:
    return {name: gate for name, host in document["hosts"].items() if (gate := host.get("gate"))}


def _decision(gate: GateResult) -> str:
    decision = decision_of(gate)
    return "overdue" if decision == "deferred" and gate["overdue"] else decision


def _row(host: str, gate: GateResult) -> GateRow:
    reason = (gate["reason"] or "") + (f"; must pass: {gate['must_pass']}" if gate["must_pass"] else "")
    last_load = gate["last_load"][:16].replace("T", " ") if gate["last_load"] else "never" * gate["overdue"]
    return GateRow(host, _decision(gate), reason, ", ".join(gate["changes"]), last_load)


def gate_rows(document: Document) -> list[GateRow]:
    rows = (_row(*each) for each in _results(document).items())
    return sorted(rows, key=lambda row: (_DECISIONS.index(row.decision), natural_order(row.host)))


def gate_headline(document: Document) -> str | None:
    if not (results := _results(document)):
        return None
    tally = Counter(map(_decision, results.values()))
    counts = ", ".join(f"{tally[word]:,} {word}" for word in _DECISIONS if tally[word])
    if not any(gate["scheduler"] for gate in results.values()):
        return f"{counts}. No scheduler is set, so nothing was changed."
    return f"{counts}." + " Check mode changed nothing." * document["run"]["check_mode"]


def render_gate(document: Document) -> str:
    run = document["run"]
    content = {"schema": 1, "run": run["id"], "check_mode": run["check_mode"], "hosts": _results(document)}
    return encode(content).decode() + "\n"
