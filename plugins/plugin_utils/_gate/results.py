"""Builds each host's gate result from the decision and from what the scheduler did. Also formats their summary."""

from __future__ import annotations

from collections import Counter

from ...module_utils._core.units import plural
from .._runs.run import GateResult, shown_decision
from .decision import GatedHost
from .reconcile import SchedulerOutcome

_WOULD_LOAD = "reserve and load it"
_ASSUMED = "check mode ran no load probe; fit if they pass"
_PREVIEW = "fit, but check mode admits nobody"
_ILLEGIBLE = "what the reason says, which this release cannot read. Release the node by hand"
_NO_ANSWER = "The task that talks to the scheduler gave no result."
_UNRESERVED = "The scheduler could not be read, or refused the reservation, as the warning above says."
_MAX_LINES, _MAX_UPGRADES = 50, 5
_DECISIONS = ("admitted", "held", "would be held", "not gated", "deferred", "undecided")


def gate_result(host: GatedHost, outcome: SchedulerOutcome | None, check_mode: bool = False) -> GateResult:
    settings, turn = host.settings, host.turn
    outcome = outcome or SchedulerOutcome(trouble=_NO_ANSWER if settings.cluster else settings.trouble)
    decision, trouble = outcome.decision or host.decision, outcome.trouble
    hold = decision.hold
    # Report a failed reservation as trouble. Otherwise the run would look as if no node had been due for a load.
    if turn and turn["obstacle"] == "unreserved":
        trouble = trouble or _UNRESERVED
    why_unchanged = outcome.why_unchanged or (None if hold else decision.deferred)
    reasons = [hold.headline if hold else None, decision.note, why_unchanged, outcome.closed, trouble]
    undecided = not any(reasons) and (decision.assumed or check_mode)
    if decision.assumed and not why_unchanged:
        reasons.insert(0, _ASSUMED)
    elif undecided:  # The probes really ran, but the gate is in check mode and has not told the scheduler.
        reasons = [_PREVIEW]
    changes = list(outcome.changes)
    if check_mode and turn and turn["reserved_until"]:
        changes.insert(0, _WOULD_LOAD)
    must_pass = hold.must_pass if hold else None
    result: GateResult = {
        "admitted": not any(reasons),
        "deferred": bool(why_unchanged and outcome.is_open and not trouble),
        "undecided": undecided,
        "needs_retest": hold is not None,
        "status": decision.status,
        "reason": "; ".join(filter(None, reasons)) or None,
        "must_pass": _ILLEGIBLE if decision.is_illegible else must_pass,
        "node": settings.node,
        "scheduler": settings.cluster.scheduler if settings.cluster else None,
        "changes": changes,
        "trouble": trouble,
        "over_limit": outcome.over_limit,
        "shared_fault": outcome.shared_fault,
        "last_load": turn["last_load"] if turn else None,
        "overdue": bool(turn and turn["is_due"] and turn["deferred"]),
    }
    if turn and "upgrade" in turn:
        result["upgrade"] = turn["upgrade"]
    return result


def describe_result(result: GateResult, check_mode: bool) -> str:
    decision = shown_decision(result, check_mode)
    text = decision.upper() if result["trouble"] else decision
    if not result["admitted"]:
        text += f" ({result['reason']})"
    if result["must_pass"]:
        text += f"; must pass: {result['must_pass']}"
    if changes := ", ".join(result["changes"]):
        text += f"; would {changes}" if check_mode else f"; {changes}"
    return text


def gate_summary(results: dict[str, GateResult], check_mode: bool, defers_most: bool = False) -> str:
    """Return the text for the terminal: the counts, then the hosts that changed or need attention.

    Set `defers_most` for a patrol or a stopped run, which leave most nodes unloaded. A host is then not listed just
    because its load was deferred.
    """
    tally = Counter(shown_decision(result, check_mode) for result in results.values())
    notable = [
        host
        for host, result in results.items()
        if result["changes"] or result["overdue"] or not (result["admitted"] or (defers_most and result["deferred"]))
    ]

    def urgency(host: str) -> tuple[bool, ...]:
        result = results[host]
        return not result["trouble"], result["admitted"], result["deferred"], not result["changes"]

    notable.sort(key=urgency)
    # In check mode, list every host: this text is the only place that shows what the gate would change.
    shown = notable if check_mode else notable[:_MAX_LINES]
    always_counted = ("admitted",) if tally["would be held"] else ("admitted", "held")
    counts = ", ".join(f"{tally[word]} {word}" for word in _DECISIONS if tally[word] or word in always_counted)
    lines = [f"GPU gate{' (check mode)' if check_mode else ''}: {counts}"]
    if without_scheduler := sum(not result["scheduler"] for result in results.values()):
        some = f" for {without_scheduler} of the hosts" if without_scheduler < len(results) else ""
        lines.append(f"  No scheduler is set{some} (gpu_gate_scheduler), so nothing was changed.")
    for check, count in Counter(filter(None, (result["shared_fault"] for result in results.values()))).items():
        lines.append(f"  Draining has stopped for {check}, which all loaded nodes fail. Left open: {count}.")
    upgrades = Counter(result["upgrade"] for result in results.values() if "upgrade" in result)
    for upgrade, count in upgrades.most_common(_MAX_UPGRADES):
        escaped = upgrade.encode("unicode_escape").decode()  # The versions are text from the nodes.
        lines.append(f"  {plural(count, 'node')} came due for a load test by this change: {escaped}.")
    lines += [f"  {host}: {describe_result(results[host], check_mode)}" for host in shown]
    if shown != notable:
        lines.append(f"  and {len(notable) - len(shown)} more")
    return "\n".join(lines)
