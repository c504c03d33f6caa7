"""The steps that give a host its verdict, and fail it if it is unfit."""

from __future__ import annotations

from ....module_utils._core.units import utc_now
from ....module_utils._core.untyped import Json
from ....module_utils._probes.catalog import PROBES
from ....module_utils._runner.job.packing import pack
from ..._runs.journal import journal_of
from ..._runs.run import Run
from .. import state
from ..action import Action, current_events
from ..judging import fails_host, unheard_events, verdict_of


def give_verdict(action: Action) -> Json:
    verdict, events = verdict_of(action), current_events(action.host, action.task_vars)
    result = {
        "ticket": events[0]["plan"]["ticket"],
        "status": verdict["status"],
        "msg": verdict["msg"],
        "findings": verdict["findings"],
        "tested": verdict["tested"],
        "gpu_count": len(verdict["gpus"]),
        "run": state.run_id,
        "fails_host": fails_host(verdict["status"], action.variables),
        "journal": pack([{"event": "verdict", "host": action.host, "verdict": verdict}, *unheard_events()]),
    }
    if action.check_mode:  # A dry run must not change what a fact cache, and so an inventory, says.
        return result
    host = Run().apply(events).hosts[action.host]
    # A probe that gave no record gets a null fact, so that an older one is not taken for this run's.
    facts: Json = {PROBES[probe].fact: host.records.get(probe) for probe in host.plan["probes"]}
    facts |= {"gpu_info": host.info} if host.info else {}
    facts["gpu_verdict"] = {"status": verdict["status"], "run": state.run_id, "at": utc_now()}
    return result | {"ansible_facts": facts}


def enforce(action: Action) -> Json:
    # A verdict that the host was given stands. Under the free strategy the fleet may have been judged again since.
    verdict = action.task_vars.get("gpu_validate_result", {})
    if verdict.get("ticket") != journal_of(action.task_vars["gpu_validate_plan"])[0]["plan"]["ticket"]:
        verdict = verdict_of(action)
    outcome = "failed" if fails_host(verdict["status"], action.variables) else "skipped"
    return {outcome: True, "msg": f"{verdict['status']}: {verdict['msg']}"}
