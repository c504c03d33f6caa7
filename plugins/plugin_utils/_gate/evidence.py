"""What this very run found out about a host. Nothing else counts at the gate."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...module_utils._core.untyped import Json
from .._runs.journal import journal_of
from .._runs.turn import Turn
from .._runs.verdict import Verdict


class Evidence(Verdict):
    probes: list[str]  # those planned
    check_mode: bool
    turn: Turn | None
    sets_up: bool  # The workers' environment was built, or in check mode would have been.


def _first_event(result: object) -> Json:
    try:
        return next(iter(journal_of(result)), {})
    except ValueError:
        return {}


def current_verdict(host: str, host_vars: Mapping[str, Any], token: str, run_id: str) -> Evidence | None:
    """None unless this very process validated the host.

    An inventory, a fact cache or `-e` can hold variables of these names too, but none can know this process's token.
    """
    plan = _first_event(host_vars.get("gpu_validate_plan")).get("plan")
    result, outcome = host_vars.get("gpu_validate_result"), host_vars.get("gpu_validate_outcome")
    if not (plan and plan["run"] == token and isinstance(result, Mapping) and isinstance(outcome, Mapping)):
        return None
    event = _first_event(result)
    # A host that is validated twice keeps its first result until the second is judged.
    if event.get("host") != host or result.get("run") != run_id or result.get("ticket") != plan["ticket"]:
        return None
    if event["verdict"]["status"] in ("pass", "warn") and outcome.get("ticket") != plan["ticket"]:
        return None
    sets_up = bool((outcome.get("runtime") or {}).get("changed"))
    verdict: Verdict = event["verdict"]
    turn = outcome.get("turn") or plan.get("turn")
    return {
        **verdict,
        "probes": list(plan["probes"]),
        "check_mode": plan["check_mode"],
        "sets_up": sets_up,
        "turn": turn,
    }
