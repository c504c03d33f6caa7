"""The steps that talk to Slurm or Kubernetes, on the host that has their commands."""

from __future__ import annotations

import functools

from ansible.errors import AnsibleError

from ....module_utils._core.input import MAX_DURATION_S
from ....module_utils._core.untyped import Json
from ....module_utils._runner.job.packing import pack, unpack
from ..._gate.evidence import current_verdict
from ..._gate.reading import RunCommands, Unreadable, read_nodes, unknown_node
from ..._gate.reconcile import SCHEDULERS, reconcile
from ..._gate.scheduler import Scheduler
from ..._gate.turns import give_back, take_turns
from ..._judge.visit import Visit
from ..._report.text import fold_hosts
from ..._runs.run import Run
from ..._runs.turn import Purpose, Turn
from .. import state
from ..action import current_events, failure
from ..ledger import kept
from ..node_action import NodeAction
from ..turns import set_turn

_CONNECTING_S = 120


def _run_commands(action: NodeAction, cluster: Json, commands: list[list[str]]) -> list[Json]:
    """A failure is returned as each command's error, because the other schedulers' hosts must still be gated."""
    batch = [{**cluster, "command": cluster["command"] + arguments} for arguments in commands]
    limit_s = min(len(batch) * cluster["timeout_s"] + _CONNECTING_S, MAX_DURATION_S)
    try:
        result = action.call(limit_s, step="tell_scheduler", batch=pack(batch))
    except AnsibleError as error:
        result = {"msg": str(error)}
    if "answers" in result:
        return unpack(str(result["answers"]))
    host = cluster["host"]
    return [{"output": "", "error": f"On {host}: {failure(host, result)['problem']['message']}"}] * len(commands)


def _batch(action: NodeAction) -> tuple[Scheduler, RunCommands, list[Json]]:
    hosts = unpack(str(action.arguments["batch"]))
    cluster = hosts[0]["cluster"]
    return SCHEDULERS[cluster["scheduler"]], functools.partial(_run_commands, action, cluster), hosts


def _visit(action: NodeAction, name: str) -> Visit | None:
    host_vars = action.raw_variables(name)
    if not (verdict := current_verdict(name, host_vars, state.token, state.run_id)):
        return None
    events = current_events(name, host_vars)
    host = Run().apply(events).hosts[name]
    host.past = kept(events[0]["plan"]["ticket"], "past")
    return Visit(state.run_id, str(host.plan["at"]), host, verdict)


def tell_scheduler(action: NodeAction) -> Json:
    scheduler, run_commands, hosts = _batch(action)
    outcomes = reconcile(scheduler, run_commands, hosts, action.check_mode, functools.partial(_visit, action))
    if not action.check_mode and any(wanted["turn"] and wanted["turn"]["reserved_until"] for wanted in hosts):
        unheld = [host for host, outcome in outcomes.items() if outcome["trouble"] and not outcome.get("over_limit")]
        but_for = [wanted["node"] for wanted in hosts if wanted["hold"] and wanted["host"] in unheld]
        if error := give_back(scheduler, run_commands, hosts, state.token, but_for):
            action.warn(f"The nodes stay reserved until their time is up. {error}")
    return {"journal": pack([outcome | {"host": host} for host, outcome in outcomes.items()])}


def reserve_nodes(action: NodeAction) -> Json:
    scheduler, run_commands, hosts = _batch(action)
    purpose: Purpose = "patrol" if hosts[0].get("turn") else "onboard"
    turns = take_turns(scheduler, run_commands, hosts, purpose, state.token, action.check_mode)
    if turns.trouble:
        action.warn(turns.trouble + " Nodes are loaded if no process uses their GPUs." * (purpose == "onboard"))
    reserved = set(turns.reserved)
    for wanted in hosts:
        turn = wanted.get("turn") or Turn(
            purpose=purpose, deferred=None, reserved_until=None, last_load=None, is_due=False
        )
        until = turns.until if wanted["host"] in reserved else None
        set_turn(wanted["host"], {**turn, "deferred": turns.deferred.get(wanted["host"]), "reserved_until": until})
    if turns.asleep:
        action.show(f"Powered down, and left out: {fold_hosts(turns.asleep)}")
    return {"asleep": turns.asleep}


def try_scheduler(action: NodeAction) -> Json:
    """It only warns, because the verdicts are worth having and the scheduler may be mended while the probes run."""
    scheduler, run_commands, hosts = _batch(action)
    try:
        known = read_nodes(scheduler, run_commands)
    except Unreadable as error:
        action.warn(f"The gate will fail unless this is mended. {error}")
        return {}
    if unknown := [wanted["node"] for wanted in hosts if wanted["node"] not in known]:
        action.warn(f"The gate will fail for {len(unknown)} of the hosts. {unknown_node(scheduler, unknown[0])}")
    return {}
