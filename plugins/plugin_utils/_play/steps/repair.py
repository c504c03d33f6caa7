"""The playbook repair's steps on the controller: read the settings, choose each node's next action, and sum up.

The steps in repair_nodes.py talk to the scheduler and to the nodes.
"""

from __future__ import annotations

import time
from collections import defaultdict
from dataclasses import replace

from ansible.errors import AnsibleError

from ....module_utils._core.event_order import boot_id
from ....module_utils._core.input import BadInput
from ....module_utils._core.repair import STEPS, NoAnswer
from ....module_utils._core.units import utc_now
from ....module_utils._core.untyped import Json
from ..._alerts.addresses import read_addresses
from ..._gate.settings import read_gate_settings
from ..._gate.turns import initial_turn
from ..._repair.faults import probes_to_retest, retest_options
from ..._repair.held_nodes import known_host
from ..._repair.next_action import RunContext
from ..._repair.node_repair import NodeRepair, accept, limit_to_max_nodes, propose
from ..._repair.settings import (
    POWER_CYCLE_COMMAND,
    RepairSettings,
    allowed_steps,
    read_repair_settings,
    refuse_shared_commands,
)
from ..._repair.take_step import why_stop
from ..._report.text import one_line
from ..._settings.hostlists import fold_hosts, natural_order
from ..._settings.plan import make_plan
from ..._settings.variables import Variables, ignore_warning
from ..._store.history import History
from ..._store.settings import read_history_settings
from .. import store
from ..action import Action
from ..validations import current_host
from .evidence import plan_evidence_of_this_run
from .gate import longest_load_s, store_batches
from .plan import check_names
from .scheduler import judged_observation

_FIRST_ROUND = "gpu_repair_round_0"  # a variable of localhost, which names the hosts of that round
_LAST_ROUND = len(STEPS) + 1  # One round finishes what a killed run has left, and each step needs one.
_LEFT = "left for the next run."
_NO_SCHEDULER = "A repair needs gpu_gate_scheduler, because only the scheduler knows which nodes are held and idle."


def _history(action: Action) -> History:
    if not (history := History.of(read_history_settings(action.variables), action.warn)):
        raise BadInput("A repair needs the history, which remembers the steps that were tried. gpu_history is off.")
    return history


def plan_repair(action: Action) -> Json:
    check_names(action)
    read_addresses(action.variables)  # This refuses a bad gpu_notify.
    if _FIRST_ROUND in action.raw_variables("localhost"):
        raise BadInput("A repair has run already. Run the playbook repair once in each ansible-playbook.")
    path = _history(action).path
    if not action.check_mode:
        store.REPAIR_LOCK.write(store.RepairLock(path.with_name(f"{path.name}.repair-lock"), "wanted"))
    return {}


def power_cycle_command(variables: Variables) -> tuple[str, ...]:
    """Return the host's command, which is empty if it has none."""
    try:
        return tuple(variables.command(POWER_CYCLE_COMMAND)) if variables.get(POWER_CYCLE_COMMAND) else ()
    except AnsibleError:  # Its template needs a variable that this host lacks, as a login node may.
        return ()


def _settings_of_the_hosts(action: Action) -> list[RepairSettings]:
    variables = {host: action.variables_of(host) for host in action.batch_hosts}
    commands = {}
    if may_be_cycled := {host for host in variables if "power_cycle" in allowed_steps(variables[host])}:
        for host in map(str, action.task_vars["groups"]["all"]):
            commands[host] = power_cycle_command(variables.get(host) or action.variables_of(host))
        refuse_shared_commands(commands, may_be_cycled)
    if lacking := [host for host in may_be_cycled if not commands.get(host)]:
        action.warn(f"{POWER_CYCLE_COMMAND} is not set, or uses a variable that is not, for {fold_hosts(lacking)}.")
    return [
        read_repair_settings(own, read_gate_settings(own, host, action.warn), bool(commands.get(host)))
        for host, own in variables.items()
    ]


def sort_by_scheduler(action: Action) -> Json:
    if not action.check_mode:
        lock = store.REPAIR_LOCK.require()
        if lock.state == "taken_by_another_run":
            return {"batches": [], "is_locked_out": True}
        if lock.state != "held":
            raise BadInput(lock.error or "A repair needs the callback fleetcheck.gpu.report, which is not running.")
    hosts = _settings_of_the_hosts(action)
    if not any(settings.gate.cluster for settings in hosts):
        raise BadInput(_NO_SCHEDULER)
    with _history(action).state() as state:
        known = [known_host(settings, state) for settings in hosts]
    return {"batches": store_batches(store.KNOWN_HOSTS, known)}


def _must_stay_up(node_repair: NodeRepair, gate_boots: set[str | None]) -> bool:
    """Return whether the node is the controller or the gate's host. A boot id shows that under any other name too."""
    cluster, status = node_repair.node.settings.gate.cluster, node_repair.status
    if node_repair.must_stay_up or (cluster and cluster.host == node_repair.host):
        return True
    return not isinstance(status, NoAnswer) and status["boot"] in {boot_id(), *gate_boots}


def _proposed(action: Action, node_repair: NodeRepair, gate_has_run: bool, gate_boots: set[str | None]) -> NodeRepair:
    name = node_repair.host
    host = current_host(name, action.raw_variables(name))
    if host and gate_has_run:
        host.gate = store.GATED.require(name).result
    if not (observation := judged_observation(host)):
        return node_repair.stopped("left alone, as its validation gave no verdict")
    if observation.host.gate and (trouble := observation.host.gate["trouble"]):
        return replace(node_repair.stopped(trouble), has_trouble=True)
    if not isinstance(node_repair.status, NoAnswer) and not node_repair.status["is_root"]:
        return replace(node_repair.stopped(f"left alone: {node_repair.status['obstacle']}"), has_trouble=True)
    context = RunContext(store.new_id(), store.run_facts().id, utc_now(), observation.began, store.process_id())
    node_repair = replace(node_repair, must_stay_up=_must_stay_up(node_repair, gate_boots))
    return propose(node_repair, observation, store.SCHEDULER_READING.require(name).reason, context)


def _with_planned_retest(action: Action, node_repair: NodeRepair) -> NodeRepair:
    """Plan the retest before the step, so that no node gets a step that it could not be tested after."""
    if not (node_repair.next.kind and node_repair.diagnosis):
        return node_repair
    variables, failures = action.variables_of(node_repair.host), node_repair.diagnosis.failures
    turn = initial_turn("repair")
    try:
        turn["retests"] = {name: {} for name in probes_to_retest(failures)}
        planned = make_plan(variables, "validate", 0, False, ignore_warning, turn)["probes"]
        turn["retests"] = retest_options(failures, planned)
        plan = make_plan(variables, "validate", 0, False, ignore_warning, turn)
    except BadInput as error:
        return replace(node_repair.stopped(f"left alone, as its retest cannot be planned. {error}"), has_trouble=True)
    planned_action = node_repair.next._replace(text=f"{node_repair.next.text}. Retest: {', '.join(plan['probes'])}")
    return replace(node_repair, next=planned_action, retests=turn["retests"], load_s=longest_load_s(plan))


def _within_the_limits(nodes: list[NodeRepair], round_number: int) -> list[NodeRepair]:
    if why := _why_run_stops(nodes):  # A step that has begun is still seen to its end.
        nodes = [each.stopped(f"{_LEFT} {why}") if each.next.kind == "take" else each for each in nodes]
    if round_number == 0:
        by_host = {each.host: each for each in nodes}
        for listing in store.HELD_NODES.read_all():
            in_the_cluster = [by_host[host] for host in listing.idle if host in by_host]
            by_host |= {each.host: each for each in limit_to_max_nodes(in_the_cluster, listing.free_slots)}
        return list(by_host.values())
    if round_number == _LAST_ROUND:
        return [each.stopped(f"{_LEFT} The run has had all its rounds.") if each.next.kind else each for each in nodes]
    return nodes


def _why_run_stops(nodes: list[NodeRepair]) -> str | None:
    """Return why no further step may be taken. `nodes` are this round's, which have not been stored yet."""
    by_host = {each.host: each for each in (*store.REPAIRING.read_all(), *nodes)}
    repairs = {known.settings.host: known.repairs for batch in store.KNOWN_HOSTS.read_all() for known in batch}
    repairs |= {host: each.node.repairs for host, each in by_host.items()}
    in_this_run = [attempt for each in by_host.values() for attempt in each.attempts]
    return why_stop(in_this_run, [own[-1] for own in repairs.values() if own], time.time())


def choose(action: Action) -> Json:
    """Choose each node's next action. Return the hosts of the next round, and those whose repair has changed."""
    round_number = int(action.task_vars["gpu_repair_round"])
    gate_boots = {listing.gate_boot for listing in store.HELD_NODES.read_all()}
    before = {host: store.REPAIRING.require(host) for host in action.batch_hosts}
    nodes = [_proposed(action, node_repair, round_number > 0, gate_boots) for node_repair in before.values()]
    nodes = _within_the_limits([_with_planned_retest(action, node_repair) for node_repair in nodes], round_number)
    if not action.check_mode:
        nodes = list(map(accept, nodes))
    for node_repair in nodes:
        store.REPAIRING.write(node_repair, node_repair.host)
    if action.check_mode:
        return {"next": []}

    revised = [each for each in nodes if each.was_worked_on and each.node.repairs != before[each.host].node.repairs]
    without_evidence = [each.host for each in revised if not (each.repair["evidence"] or each.repair["back_at"])]
    if round_number == 0 and without_evidence and (folder := store.run_facts().folder):
        plan_evidence_of_this_run(action, folder, without_evidence)
    moving = {each.host: each.next.text for each in nodes if each.next.kind}
    if moving:
        action.show("\n".join(_lines(moving)))
    return {"next": list(moving), "revised": [each.host for each in revised]}


def _lines(texts: dict[str, str]) -> list[str]:
    """Return one line for each text, with all the hosts that it is about."""
    hosts_by_text = defaultdict(list)
    for host in sorted(texts, key=natural_order):
        hosts_by_text[texts[host]].append(host)
    return [one_line(f"  {fold_hosts(hosts)}: {text}") for text, hosts in hosts_by_text.items()]


def conclude(action: Action) -> Json:
    """Show what became of each held node. Return the lists for set_stats, and the hosts that the playbook must fail."""
    if action.task_vars["gpu_repair_sorted"].get("is_locked_out"):
        action.show("GPU repair: another repair is still running, so this one has done nothing.")
        return {"back": [], "held": {}, "failures": {}}
    nodes, listings = store.REPAIRING.read_all(), store.HELD_NODES.read_all()
    texts = {host: f"left alone: {why}" for listing in listings for host, why in listing.left_alone.items()}
    for each in nodes:
        would = "would do: " if action.check_mode and each.next.kind else ""
        texts[each.host] = would + (each.next.text or "left alone, as a task failed")
    back = sorted((each.host for each in nodes if each.is_back), key=natural_order)
    not_held = {each.host for each in nodes if each.is_back or not each.is_still_ours}
    held = {host: one_line(text) for host, text in texts.items() if host not in not_held}

    failures = {each.host: held[each.host] for each in nodes if each.has_trouble}
    if action.variables.flag("gpu_fail_hosts", True):
        failures |= {each.host: held[each.host] for each in nodes if each.was_worked_on and each.host in held}
    troubles = list(filter(None, [_why_run_stops(nodes), *(listing.trouble for listing in listings)]))
    title = "GPU repair (check mode, nothing was changed)" if action.check_mode else "GPU repair"
    action.show("\n".join([f"{title}: {len(back)} back in service, {len(held)} held", *_lines(texts)]))
    if troubles:
        failures = dict.fromkeys(action.batch_hosts[:1], " ".join(troubles)) | failures
        action.warn(" ".join(troubles))
    return {"back": back, "held": held, "failures": failures}
