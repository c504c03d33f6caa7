"""Each host's result at the gate, from its decision and what its scheduler made of that."""

from __future__ import annotations

from collections import Counter

from ...module_utils._core.untyped import Json
from .._runs.turn import ASSUMED, PREVIEW, GateResult, decision_of
from .turns import UNRESERVED

WOULD_LOAD = "reserve and load it"  # Only a preview lists it. It does not last, so it is no change to Ansible.
_NO_SCHEDULER: Json = {"changes": [], "closed": None, "trouble": None}
_NO_ANSWER: Json = _NO_SCHEDULER | {"trouble": "The task that talks to the scheduler gave no result."}
_MOST_LINES = 50


def conclude(wanted: Json, outcome: Json | None, check_mode: bool = False) -> GateResult:
    outcome = outcome or (_NO_ANSWER if wanted["cluster"] else _NO_SCHEDULER | {"trouble": wanted.get("trouble")})
    wanted, turn = wanted | outcome.get("decision", {}), wanted.get("turn") or {}
    if turn.get("deferred") == UNRESERVED and not outcome["trouble"]:  # Such a patrol must not look like a quiet one.
        outcome = outcome | {"trouble": "The scheduler refused the reservation, as the warning above says."}
    left = outcome.get("left") or (not wanted["hold"] and wanted.get("deferred"))
    reasons = [wanted["hold"], left or (wanted["assumed"] and ASSUMED), outcome["closed"], outcome["trouble"]]
    if check_mode and not any(reasons):  # The validation was a real one, but the scheduler has not been told.
        reasons = [PREVIEW]
    return {
        "admitted": not any(reasons),
        "deferred": bool(left and outcome.get("open", True) and not outcome["trouble"]),
        "status": wanted["status"],
        "reason": "; ".join(filter(None, reasons)) or None,
        "must_pass": wanted.get("must_pass"),
        "node": wanted["node"],
        "scheduler": wanted["cluster"] and wanted["cluster"]["scheduler"],
        "changes": [WOULD_LOAD] * bool(check_mode and turn.get("reserved_until")) + outcome["changes"],
        "trouble": outcome["trouble"],
        "last_load": turn.get("last_load"),
        "overdue": bool(turn.get("is_due") and turn["deferred"]),
    }


def describe(result: GateResult, check_mode: bool) -> str:
    decision = decision_of(result)
    text = (decision.upper() if result["trouble"] else decision) + f" ({result['reason']})" * (not result["admitted"])
    text += f"; must pass: {result['must_pass']}" if result["must_pass"] else ""
    return text + (f"; {'would ' * check_mode}{', '.join(result['changes'])}" if result["changes"] else "")


def summary(results: dict[str, GateResult], check_mode: bool, is_a_patrol: bool = False) -> str:
    """For the terminal: the counts, and the hosts that need attention or changed. A patrol defers most nodes."""
    tally = Counter(map(decision_of, results.values()))
    notable = [
        host
        for host, result in results.items()
        if result["changes"] or result["overdue"] or not (result["admitted"] or (is_a_patrol and result["deferred"]))
    ]

    def urgency(host: str) -> tuple[bool, ...]:
        result = results[host]
        return not result["trouble"], result["admitted"], result["deferred"], not result["changes"]

    notable.sort(key=urgency)
    shown = notable if check_mode else notable[:_MOST_LINES]  # A preview is the one place that lists its changes.
    counts = f"{tally['admitted']} admitted, {tally['held']} held"
    counts += "".join(f", {tally[word]} {word}" for word in ("not gated", "deferred", "undecided") if tally[word])
    lines = [f"GPU gate{' (check mode)' * check_mode}: {counts}"]
    if alone := sum(not result["scheduler"] for result in results.values()):
        some = f" for {alone} of the hosts" * (alone < len(results))
        lines.append(f"  No scheduler is set{some} (gpu_gate_scheduler), so nothing was changed.")
    lines += [f"  {host}: {describe(results[host], check_mode)}" for host in shown]
    return "\n".join(lines + [f"  and {len(notable) - len(shown)} more"] * (shown != notable))
