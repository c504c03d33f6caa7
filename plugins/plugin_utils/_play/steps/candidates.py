"""The steps that find the *candidates*: the hosts that a run would like to load, if their scheduler shows them idle.

The `recall` steps look each host up in the history, and `ask_node` asks a host for what the history lacks. The `sort`
steps then group the candidates by scheduler, for the steps in scheduler.py.
"""

from __future__ import annotations

import time
from typing import cast

from ....module_utils._core.input import BadInput
from ....module_utils._core.untyped import Json
from ....module_utils._runner.job.first_contact import FirstContact
from ..._gate.prior import prior_after_asking, prior_from_history
from ..._gate.settings import GateSettings, read_gate_settings
from ..._gate.turns import Candidate, initial_turn, patrol_candidate
from ..._settings.hostlists import fold_hosts
from ..._settings.plan import chosen_probes, draft_plan
from ..._settings.variables import ignore_warning
from ..._store.history import History, state_of
from ..._store.settings import read_history_settings
from .. import store
from ..action import Action
from ..judging import open_history
from ..node_action import NodeAction
from .gate import allows_busy, settings_of_active_hosts, store_batches

_CANNOT_ASK = "no scheduler is set that could say whether it is idle"
_NO_GPU_NODE = "None of the hosts has a GPU, or is expected to have one. Nothing was changed."
_SCHEDULER = "gpu_gate_scheduler"
_ANSWER_LIMIT_S = 45


def _batches_result(candidates: list[Candidate]) -> Json:
    return {"batches": store_batches(store.CANDIDATES, candidates)}


def _recall(action: Action, history: History | None, in_a_patrol: bool) -> Json:
    """Store what the history knows of each host. Return the hosts that it knows too little of, grouped by scheduler."""
    hosts_were_named = action.variables.get("gpu_hosts", "all") not in ("all", ["all"])
    unknown = []
    with state_of(history) as state:
        for settings in settings_of_active_hosts(action):
            prior = prior_from_history(
                state, settings.host, store.DRAFT_PLAN.require(settings.host), hosts_were_named, in_a_patrol
            )
            store.PRIOR.write(prior, settings.host)
            store.LISTED.remove(settings.host)
            if prior.needs_asking:
                unknown.append(Candidate(settings, initial_turn("patrol" if in_a_patrol else "onboard")))
    return _batches_result(unknown)


def recall_for_onboarding(action: Action) -> Json:
    return _recall(action, open_history(action.variables, action.warn), in_a_patrol=False)


def recall_for_a_patrol(action: Action) -> Json:
    if not (history := History.of(read_history_settings(action.variables), action.warn)):
        raise BadInput("A patrol needs the history, which knows whose turn it is. gpu_history is off.")
    return _recall(action, history, in_a_patrol=True)


def needs_asking(host: str) -> bool:
    prior = store.PRIOR.read(host)
    return bool(prior and prior.needs_asking)


def ask_node(action: NodeAction) -> Json:
    """Ask a host whether it has GPUs and when it was last loaded, unless that is known already.

    This step never fails. A host that does not answer stays in the run, and the validation reports it as unreachable.
    """
    if not needs_asking(action.host):
        return {}
    prior, listed = store.PRIOR.require(action.host), store.LISTED.read(action.host)
    answer = None
    scheduler_knows_enough = listed and listed.has_gpus and not prior.needs_dates
    is_powered_down = listed and listed.is_asleep
    if not (scheduler_knows_enough or is_powered_down):
        result = action.call(
            _ANSWER_LIMIT_S, step="ask_node", host_root=store.DRAFT_PLAN.require(action.host)["host_root"]
        )
        if result.keys() >= FirstContact.__required_keys__:
            answer = cast(FirstContact, result)
    store.PRIOR.write(prior_after_asking(prior, listed, answer), action.host)
    return {}


def _split_off_hosts_without_gpus(action: Action) -> tuple[list[GateSettings], list[str]]:
    """Return the GPU nodes' settings, and the names of the other hosts, which take no further part in the run."""
    gpu_nodes, others = [], []
    for settings in settings_of_active_hosts(action):
        if store.PRIOR.require(settings.host).is_a_gpu_node is False:
            others.append(settings.host)
            store.AWAITS_GATE.remove(settings.host)
        else:
            gpu_nodes.append(settings)
    if others and not gpu_nodes:
        raise BadInput(_NO_GPU_NODE)
    if others:
        action.show(f"No GPU, and left as they are: {fold_hosts(others)}")
    return gpu_nodes, others


def sort_by_scheduler(action: Action) -> Json:
    return _batches_result(
        [Candidate(settings, initial_turn("onboard")) for settings in settings_of_active_hosts(action)]
    )


def sort_for_onboarding(action: Action) -> Json:
    gpu_nodes, others = _split_off_hosts_without_gpus(action)
    return _batches_result([Candidate(settings, initial_turn("onboard")) for settings in gpu_nodes]) | {
        "absent": others
    }


def sort_for_a_patrol(action: Action) -> Json:
    """Group a patrol's candidates by scheduler. A node counts as deferred until its scheduler has shown it idle."""
    gpu_nodes, others = _split_off_hosts_without_gpus(action)
    candidates = []
    for settings in gpu_nodes:
        candidate = patrol_candidate(settings, store.PRIOR.require(settings.host), _CANNOT_ASK, time.time())
        store.TURN.write(candidate.turn, settings.host)
        candidates.append(candidate)
    return _batches_result(candidates) | {"absent": others}


def sort_for_a_validation(action: Action) -> Json:
    """Return, grouped by scheduler, the hosts that the playbook validate must check for users' jobs before a load.

    The other hosts that have a scheduler are included, so that the alerts know whether a hook has drained them.
    """
    candidates, all_have_a_scheduler = [], action.variables.get(_SCHEDULER, "none") != "none"
    for host in action.batch_hosts:
        if not (all_have_a_scheduler or _SCHEDULER in action.raw_variables(host)):
            continue
        if store.TURN.exists(host):  # An earlier play has reserved the host.
            continue
        variables = action.variables_of(host)
        has_loads = any(probe.loads for probe in chosen_probes(variables))
        needs_a_turn = has_loads and not allows_busy(draft_plan(variables))
        settings = read_gate_settings(variables, host, ignore_warning)
        candidates.append(Candidate(settings, initial_turn("validate"), needs_a_turn=needs_a_turn))
    return _batches_result(candidates)
