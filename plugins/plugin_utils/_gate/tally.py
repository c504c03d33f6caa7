"""Each host's result at the gate, from its decision and what its scheduler made of that."""

from __future__ import annotations

from ...module_utils._core.untyped import Json

_NO_SCHEDULER: Json = {"changes": [], "closed": None, "trouble": None}
_NO_ANSWER: Json = _NO_SCHEDULER | {"trouble": "The task that talks to the scheduler gave no result."}
_ASSUMED = "check mode ran no load probe; fit if they pass"
_PREVIEW = "fit, but check mode admits nobody"
_MOST_LINES = 50


def conclude(wanted: Json, outcome: Json | None, check_mode: bool = False) -> Json:
    outcome = outcome or (_NO_ANSWER if wanted["cluster"] else _NO_SCHEDULER | {"trouble": wanted.get("trouble")})
    wanted = wanted | outcome.get("decision", {})
    reasons = [wanted["hold"], wanted["assumed"] and _ASSUMED, outcome["closed"], outcome["trouble"]]
    if check_mode and not any(reasons):  # The validation was a real one, but the scheduler has not been told.
        reasons = [_PREVIEW]
    return {
        "admitted": not any(reasons),
        "status": wanted["status"],
        "reason": "; ".join(filter(None, reasons)) or None,
        "must_pass": wanted.get("must_pass"),
        "node": wanted["node"],
        "changes": outcome["changes"],
        "trouble": outcome["trouble"],
    }


def describe(result: Json, check_mode: bool) -> str:
    text = "admitted" if result["admitted"] else f"held ({result['reason']})"
    if result["trouble"]:  # Not "held": the node may be open to jobs.
        text = f"NOT GATED ({result['reason']})"
    text += f"; must pass: {result['must_pass']}" if result["must_pass"] else ""
    return text + (f"; {'would ' * check_mode}{', '.join(result['changes'])}" if result["changes"] else "")


def summary(results: dict[str, Json], check_mode: bool) -> str:
    """For the terminal: the counts, and the hosts that need attention or changed."""
    admitted = sum(result["admitted"] for result in results.values())
    notable = [host for host, result in results.items() if result["changes"] or not result["admitted"]]
    notable.sort(
        key=lambda host: (not results[host]["trouble"], results[host]["admitted"], not results[host]["changes"])
    )
    shown = notable if check_mode else notable[:_MOST_LINES]  # A preview is the one place that lists its changes.
    lines = [f"GPU gate{' (check mode)' * check_mode}: {admitted} admitted, {len(results) - admitted} held"]
    lines += [f"  {host}: {describe(results[host], check_mode)}" for host in shown]
    return "\n".join(lines + [f"  and {len(notable) - len(shown)} more"] * (shown != notable))
