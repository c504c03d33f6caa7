"""The steps that talk to Slurm or Kubernetes.

Each works on one stored batch of hosts that share a scheduler, and runs on the host that has scontrol or kubectl.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import cast

from ansible.errors import AnsibleError

from ....module_utils._core.input import MAX_DURATION_S
from ....module_utils._core.untyped import Json
from ....module_utils._runner.job.packing import pack, unpack
from ..._gate.prior import listed_nodes
from ..._gate.reconcile import SCHEDULERS, reconcile
from ..._gate.scheduler import RunCommands, Scheduler, SchedulerUnreadable, read_nodes, unknown_node_message
from ..._gate.settings import Cluster, GateSettings
from ..._gate.turns import end_reservation, scheduler_readings, take_turns
from ..._judge.fleet import observation_of
from ..._runs.run import Host, Run
from ..._settings.hostlists import fold_hosts
from ..._state.observation import Observation
from .. import store
from ..node_action import NodeAction
from ..validations import current_host, failure_message, stored_host

_LOGIN_ALLOWANCE_S = 120
_NOT_LOADED = "Its nodes may have jobs, so they are not loaded. To load them all the same, set the option allow_busy."


def run_on_cluster(action: NodeAction, cluster: Cluster, commands: list[list[str]]) -> list[Json]:
    """Run scheduler commands in one call, and return each one's output and error.

    A failed call raises nothing, because the hosts of other schedulers must still be gated.
    """
    batch = list(map(cluster.invocation, commands))
    limit_s = min(len(batch) * cluster.timeout_s + _LOGIN_ALLOWANCE_S, MAX_DURATION_S)
    try:
        result = action.call(limit_s, step="tell_scheduler", batch=pack(batch))
    except AnsibleError as error:
        result = {"msg": str(error)}
    if "answers" in result:
        return unpack(str(result["answers"]))
    message = failure_message(result)
    return [{"output": "", "error": f"On {cluster.host}: {message}"} for _command in commands]


def scheduler_of(action: NodeAction, settings: GateSettings) -> tuple[Scheduler, RunCommands]:
    cluster = cast(Cluster, settings.cluster)  # A batch has only hosts with a scheduler.
    return SCHEDULERS[cluster.scheduler], functools.partial(run_on_cluster, action, cluster)


def judged_observation(host: Host | None) -> Observation | None:
    if not (host and host.verdict):
        return None
    peers = store.JUDGED.require(str(host.plan["validation"])).peers
    return observation_of(Run({"id": store.run_facts().id}), host, host.verdict, peers)


def _apply_decisions(action: NodeAction, host_named: Callable[[str], Host | None], was_stopped: bool) -> Json:
    """Have the scheduler admit and hold the batch's nodes as the gate decided, and then end their reservation."""
    batch = action.arguments["batch"]
    hosts = store.DECIDED.require(batch)
    scheduler, run_commands = scheduler_of(action, hosts[0].settings)
    outcomes = reconcile(
        scheduler, run_commands, hosts, action.check_mode, lambda name: judged_observation(host_named(name))
    )
    store.SCHEDULER_OUTCOMES.write(outcomes, batch)
    # After a stop, nodes may be reserved although no stored turn says so: the run may have stopped in between.
    may_have_reserved = was_stopped or any(host.turn and host.turn["reserved_until"] for host in hosts)
    if action.check_mode or not may_have_reserved:
        return {}
    if error := end_reservation(scheduler, run_commands, hosts, outcomes, store.process_id()):
        action.warn(f"The nodes stay reserved until their time is up. {error}")
    else:
        store.GIVEN_BACK.write(True, batch)
    return {}


def tell_scheduler(action: NodeAction) -> Json:
    return _apply_decisions(action, lambda name: current_host(name, action.raw_variables(name)), was_stopped=False)


def tell_scheduler_after_a_stop(action: NodeAction) -> Json:
    def host_named(name: str) -> Host | None:
        validation = store.STOPPED_VALIDATION.read(name)
        return stored_host(validation) if validation else None

    return _apply_decisions(action, host_named, was_stopped=True)


def reserve_nodes(action: NodeAction) -> Json:
    """Decide for each node whether it may be loaded now, and store that as its turn.

    The playbooks onboard and patrol also reserve those nodes in the scheduler.
    """
    candidates = store.CANDIDATES.require(action.arguments["batch"])
    scheduler, run_commands = scheduler_of(action, candidates[0].settings)
    turns = take_turns(scheduler, run_commands, candidates, store.process_id(), action.check_mode)
    needed = {each.settings.host: turns.by_host[each.settings.host] for each in candidates if each.needs_a_turn}
    if turns.trouble and (candidates[0].turn["purpose"] == "patrol" or not needed):
        action.warn(turns.trouble)
    elif any(turn["obstacle"] == "unreserved" for turn in needed.values()):
        action.warn(f"{turns.trouble} {_NOT_LOADED}")
    elif turns.trouble:
        action.warn(f"{turns.trouble} Nodes are loaded if no process uses their GPUs.")
    for host, turn in needed.items():
        store.TURN.write(turn, host)
    for host, reading in turns.readings.items():
        store.SCHEDULER_READING.write(reading, host)
    if turns.asleep:
        action.show(f"Powered down, and left out: {fold_hosts(turns.asleep)}")
    return {"asleep": turns.asleep}


def look_up_nodes(action: NodeAction) -> Json:
    """Store what the scheduler knows of hosts that the history does not know, such as whether they have GPUs."""
    hosts = [candidate.settings for candidate in store.CANDIDATES.require(action.arguments["batch"])]
    scheduler, run_commands = scheduler_of(action, hosts[0])
    with contextlib.suppress(SchedulerUnreadable):  # reserve_nodes will warn of the same error.
        for host, entry in listed_nodes(scheduler, hosts, read_nodes(scheduler, run_commands)).items():
            store.LISTED.write(entry, host)
    return {}


def try_scheduler(action: NodeAction) -> Json:
    """Warn before a validation if the gate would not find its nodes in the scheduler.

    It is no error, because the verdicts are still useful, and the scheduler may be repaired while the probes run.
    """
    hosts = [candidate.settings for candidate in store.CANDIDATES.require(action.arguments["batch"])]
    scheduler, run_commands = scheduler_of(action, hosts[0])
    try:
        known = read_nodes(scheduler, run_commands)
    except SchedulerUnreadable as error:
        action.warn(f"The gate will fail unless this is mended. {error}")
        return {}
    for host, reading in scheduler_readings(scheduler, hosts, known).items():
        store.SCHEDULER_READING.write(reading, host)
    if unknown := [settings.node for settings in hosts if settings.node not in known]:
        action.warn(
            f"The gate will fail for {len(unknown)} of the hosts. {unknown_node_message(scheduler, unknown[0])}"
        )
    return {}
