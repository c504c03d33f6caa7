"""The playbook repair's steps on the controller: read the settings, choose each node's next move, and sum up.

The steps in repair_nodes.py talk to the scheduler and to the nodes.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from ansible.errors import AnsibleError

from ....module_utils._core.event_order import boot_id
from ....module_utils._core.input import BadInput
from ....module_utils._core.repair import STEPS
from ....module_utils._core.units import utc_now
from ....module_utils._core.untyped import Json
from ..._alerts.addresses import read_addresses
from ..._gate.settings import read_gate_settings
from ..._gate.turns import initial_turn
from ..._repair.faults import probes_to_retest, retest_options
from ..._repair.held_nodes import KnownHost
from ..._repair.next_move import Stamp
from ..._repair.progress import Progress, accept, propose, within_the_room
from ..._repair.settings import POWER_CYCLE_COMMAND, RepairSettings, read_repair_settings, refuse_shared_commands
from ..._repair.steps import why_stop
from ..._report.text import fold_hosts, natural_order, one_line
from ..._settings.plan import make_plan
from ..._settings.variables import ignore_warning
from ..._store.history import History
from ..._store.settings import read_history_settings
from .. import store
from ..action import Action
from ..validations import current_host
from .evidence import plan_evidence_of_this_run
from .gate import longest_load_s, store_batches
from .plan import check_names
from .scheduler import judged_observation

_GROUP = "gpu_repair_round_"  # with a number: the hosts that take part in that round
_LAST_ROUND = len(STEPS) + 1  # One round finishes what a killed run has left, and each step needs one.
_NO_SCHEDULER = "A repair needs gpu_gate_scheduler, because only the scheduler knows which nodes are held and idle."


def _history(action: Action) -> History:
    if not (history := History.of(read_history_settings(action.variables), action.warn)):
        raise BadInput("A repair needs the history, which remembers the steps that were tried. gpu_history is off.")
    return history


def plan_repair(action: Action) -> Json:
    check_names(action)
    read_addresses(action.variables)  # This refuses a bad gpu_notify.
    if any(name.startswith(_GROUP) for name in action.task_vars["groups"]):
        raise BadInput(f"The groups {_GROUP}* exist already. Run the playbook repair once in each ansible-playbook.")
    path = _history(action).path
    if not action.check_mode:
        store.REPAIR_LOCK.write(store.RepairLock(path.with_name(f"{path.name}.repair-lock"), "wanted"))
    return {}


def _settings_of(action: Action, host: str) -> RepairSettings:
    variables = action.variables_of(host)
    settings = read_repair_settings(variables, read_gate_settings(variables, host, action.warn))
    if "power_cycle" not in settings.steps:
        return settings
    try:
        if variables.get(POWER_CYCLE_COMMAND):
            return replace(settings, power_cycle_command=tuple(variables.command(POWER_CYCLE_COMMAND)))
    except AnsibleError:  # Its template needs a variable that this host lacks, as a login node may.
        pass
    return settings


def sort_by_scheduler(action: Action) -> Json:
    if not action.check_mode:
        lock = store.REPAIR_LOCK.require()
        if lock.state == "taken_by_another_run":
            return {"batches": [], "is_locked_out": True}
        if lock.state != "held":
            raise BadInput(lock.error or "A repair needs the callback fleetcheck.gpu.report, which is not running.")
    hosts = [_settings_of(action, host) for host in action.batch_hosts]
    if not any(settings.gate.cluster for settings in hosts):
        raise BadInput(_NO_SCHEDULER)
    refuse_shared_commands(hosts)
    if lacking := [each.gate.host for each in hosts if "power_cycle" in each.steps and not each.power_cycle_command]:
        action.warn(f"{POWER_CYCLE_COMMAND} is not set, or uses a variable that is not, for {fold_hosts(lacking)}.")
    with _history(action).state() as state:
        known = [KnownHost(settings, state.repairs.get(settings.gate.host) or []) for settings in hosts]
    return {"batches": store_batches(store.KNOWN_HOSTS, known)}


def _must_stay_up(progress: Progress, gate_boots: set[str | None]) -> bool:
    """Return whether the node is the controller or the gate's host. A boot id shows that under any other name too."""
    cluster, status = progress.node.settings.gate.cluster, progress.status
    if progress.must_stay_up or (cluster and cluster.host == progress.host):
        return True
    return not isinstance(status, str) and status["boot"] in {boot_id(), *gate_boots}


def _proposed(action: Action, progress: Progress, gate_has_run: bool, gate_boots: set[str | None]) -> Progress:
    name = progress.host
    host = current_host(name, action.raw_variables(name))
    if host and gate_has_run:
        host.gate = store.GATED.require(name).result
    if not (observation := judged_observation(host)):
        return progress.stopped("left alone, as its validation gave no verdict")
    if observation.host.gate and (trouble := observation.host.gate["trouble"]):
        return replace(progress.stopped(trouble), has_trouble=True)
    stamp = Stamp(store.new_id(), store.run_facts().id, utc_now(), observation.began, store.process_id())
    progress = replace(progress, must_stay_up=_must_stay_up(progress, gate_boots))
    return propose(progress, observation, store.SCHEDULER_READING.require(name).reason, stamp)


def _with_planned_retest(action: Action, progress: Progress) -> Progress:
    """Plan the retest before the step, so that no node gets a step that it could not be tested after."""
    if not (progress.move.action and progress.diagnosis):
        return progress
    variables, failures, turn = action.variables_of(progress.host), progress.diagnosis.failures, initial_turn("repair")
    try:
        turn["retests"] = {name: {} for name in probes_to_retest(failures)}
        planned = make_plan(variables, "validate", 0, False, ignore_warning, turn)["probes"]
        turn["retests"] = retest_options(failures, planned)
        plan = make_plan(variables, "validate", 0, False, ignore_warning, turn)
    except BadInput as error:
        return replace(progress.stopped(f"left alone, as its retest cannot be planned. {error}"), has_trouble=True)
    move = progress.move._replace(text=f"{progress.move.text}. Retest: {', '.join(plan['probes'])}")
    return replace(progress, move=move, retests=turn["retests"], load_s=longest_load_s(plan))


def _within_the_limits(nodes: list[Progress], round_number: int) -> list[Progress]:
    if round_number == 0:
        by_host = {each.host: each for each in nodes}
        for survey in store.REPAIR_SURVEY.read_all():
            in_the_cluster = [by_host[host] for host in survey.idle if host in by_host]
            by_host |= {each.host: each for each in within_the_room(in_the_cluster, survey.room)}
        return list(by_host.values())
    if why := _why_run_stops() or (round_number == _LAST_ROUND and "The run has had all its rounds."):
        return [each.stopped(f"left for the next run. {why}") if each.move.action else each for each in nodes]
    return nodes


def _why_run_stops() -> str | None:
    return why_stop(attempt for progress in store.REPAIRING.read_all() for attempt in progress.attempts)


def choose(action: Action) -> Json:
    """Choose each node's next move. Return the hosts of the next round, and those whose repair has changed."""
    round_number = int(action.variables.get("gpu_repair_round"))
    gate_boots = {survey.gate_boot for survey in store.REPAIR_SURVEY.read_all()}
    before = {host: store.REPAIRING.require(host) for host in action.batch_hosts}
    nodes = [_proposed(action, progress, round_number > 0, gate_boots) for progress in before.values()]
    nodes = _within_the_limits([_with_planned_retest(action, progress) for progress in nodes], round_number)
    if not action.check_mode:
        nodes = list(map(accept, nodes))
    for progress in nodes:
        store.REPAIRING.write(progress, progress.host)
    if action.check_mode:
        return {"next": []}

    revised = [each for each in nodes if each.was_worked_on and each.node.repairs != before[each.host].node.repairs]
    without_evidence = [each.host for each in revised if not (each.repair["evidence"] or each.repair["back_at"])]
    if round_number == 0 and without_evidence and (folder := store.run_facts().folder):
        plan_evidence_of_this_run(action, folder, without_evidence)
    moving = {each.host: each.move.text for each in nodes if each.move.action}
    if moving:
        action.show("\n".join(_lines(moving)))
    return {"next": list(moving), "group": f"{_GROUP}{round_number + 1}", "revised": [each.host for each in revised]}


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
    nodes, surveys = store.REPAIRING.read_all(), store.REPAIR_SURVEY.read_all()
    texts = {host: f"left alone: {why}" for survey in surveys for host, why in survey.left_alone.items()}
    for each in nodes:
        would = "would do: " if action.check_mode and each.move.action else ""
        texts[each.host] = would + (each.move.text or "left alone, as a task failed")
    back = sorted((each.host for each in nodes if each.is_back), key=natural_order)
    held = {host: one_line(text) for host, text in texts.items() if host not in back}

    failures = {each.host: held[each.host] for each in nodes if each.has_trouble}
    if action.variables.flag("gpu_fail_hosts", True):
        failures |= {each.host: held[each.host] for each in nodes if each.was_worked_on and not each.is_back}
    troubles = list(filter(None, [_why_run_stops(), *(survey.trouble for survey in surveys)]))
    title = "GPU repair (check mode, nothing was changed)" if action.check_mode else "GPU repair"
    action.show("\n".join([f"{title}: {len(back)} back in service, {len(held)} held", *_lines(texts)]))
    if troubles:
        failures = dict.fromkeys(action.batch_hosts[:1], " ".join(troubles)) | failures
        action.warn(" ".join(troubles))
    return {"back": back, "held": held, "failures": failures}
