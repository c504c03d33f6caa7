"""The steps that do another step's work for all hosts in one task, under `gpu_fanout: clustershell`.

Ansible forks for each task of each host, which in a large fleet costs more than the work itself. Each host's result is
stored, and the callback then does with it what Ansible would have done (see host_results.py).
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from ansible.errors import AnsibleError

from ....module_utils._core.input import BadInput
from ....module_utils._core.untyped import Json
from ..._fanout.dispatcher import require_clustershell
from ..._report.text import one_line
from ..._settings.fanout import FANOUT, read_gateways, uses_clustershell
from ..._settings.hostlists import fold_hosts
from .. import store
from ..action import Action
from ..fanout_access import AccessFinder, NeedsAnsible
from ..fanout_action import Fanout, FanoutAction
from ..node_action import NodeAction
from . import candidates, gate, job, plan, rounds, stop, verdict

_HOSTS_AT_ONCE = 200  # Each has an ssh client on the controller or on a gateway.
_NodeStep = Callable[[NodeAction], Json]
_NOT_USED = f"{FANOUT} is not used, as {{}}. All hosts go Ansible's way."


def _is_wanted(action: Action) -> bool:
    """Whether any host of the play has gpu_fanout set to clustershell."""
    if uses_clustershell(action.variables):
        return True
    with_a_value = (host for host in action.batch_hosts if FANOUT in action.raw_variables(host))
    return any(uses_clustershell(action.variables_of(host)) for host in with_a_value)


def _can_fan_out(action: Action) -> bool:
    if not _is_wanted(action):
        return False
    require_clustershell()
    if action.task.when:  # Ansible has evaluated it for the first host alone.
        action.warn(_NOT_USED.format("the playbook is imported with `when`"))
        return False
    if not store.run_facts().callback_on:
        action.warn(_NOT_USED.format("the callback fleetcheck.gpu.report is off"))
        return False
    return True


def _task_result(step: str, hosts: list[str]) -> Json:
    """Return the result of a task that has stored each of these hosts' result of `step` in store.HOST_RESULT."""
    store.HOSTS_WITH_A_RESULT.write(hosts)
    return {"ran_for_all_hosts": step}


def _for_each_host(action: Action, name: str, step: Callable[[Action], Json]) -> Json:
    for host in action.batch_hosts:
        try:
            store.HOST_RESULT.write({"changed": False, **step(action.for_host(host, Action))}, host)
        except (BadInput, AnsibleError) as error:
            raise BadInput(f"{host}: {error}") from None
    return _task_result(name, action.batch_hosts) | {"fans_out": True}


def _plan_with_gateways(action: Action) -> Json:
    read_gateways(action.variables)  # This refuses a bad value before any load.
    return plan.plan_validation(action)


def plan_all(action: Action) -> Json:
    return _for_each_host(action, "plan", _plan_with_gateways) if _can_fan_out(action) else {"fans_out": False}


def plan_all_gates_and_loads(action: Action) -> Json:
    if not _can_fan_out(action):
        return {"fans_out": False}
    return _for_each_host(action, "gate_plan_loads", gate.plan_gate_and_loads)


def plan_all_gates(action: Action) -> Json:
    return _for_each_host(action, "gate_plan", gate.plan_gate)


def give_all_verdicts(action: Action) -> Json:
    return _for_each_host(action, "verdict", verdict.finalize_verdict)


def _fan_out(action: Action, hosts: list[str], step: _NodeStep, fanout: Fanout) -> dict[str, Json]:
    """Run the step for each host that ClusterShell can serve. Return those hosts' results."""
    finder, results = AccessFinder(action), {}

    def run_step(host: str) -> None:
        with fanout.lock:
            try:
                node = action.for_host(host, FanoutAction)
                node.fanout, node.access = fanout, finder.access_to(node)
                results[host] = step(node)
            except NeedsAnsible as reason:
                store.WAY.write(store.Way(host, one_line(str(reason))), host)
                return
            except Exception as error:  # As in a task of its own, an error costs only this host.
                results[host] = _failure(error)
            store.WAY.write(store.Way(host, None), host)

    with ThreadPoolExecutor(_HOSTS_AT_ONCE) as threads:
        served = [host for host in hosts if not store.goes_ansibles_way(host)]
        for done in [threads.submit(contextvars.copy_context().run, run_step, host) for host in served]:
            done.result()
    return {host: results[host] for host in hosts if host in results}


def _failure(error: Exception) -> Json:
    return {"failed": True, "msg": f"{type(error).__name__}: {error}"}


def _fan_out_and_store(action: Action, hosts: list[str], name: str, step: _NodeStep, fanout: Fanout) -> Json:
    """Return the task's result, whose `hosts` are those that are left to Ansible."""
    results = _fan_out(action, hosts, step, fanout)
    for host, result in results.items():
        store.HOST_RESULT.write(result, host)
    return _task_result(name, list(results)) | {"hosts": [host for host in hosts if host not in results]}


def _with_errors_as_findings(step: _NodeStep) -> _NodeStep:
    """A failed task of a host's own reaches its verdict through a registered variable. Here the store must do that."""

    def guarded(node: NodeAction) -> Json:
        try:
            return step(node)
        except NeedsAnsible:
            raise
        except Exception as error:
            store.JOB.write(_failure(error), node.arguments["validation"])
            return job.collect_job(node)

    return guarded


def ask_nodes(action: Action) -> Json:
    hosts = list(filter(candidates.needs_asking, action.batch_hosts))
    if not (hosts and action.variables.get("gpu_way", {}).get("fans_out")):
        return {"hosts": hosts}
    return _fan_out_and_store(action, hosts, "ask_node", candidates.ask_node, Fanout(can_fall_back=True))


def start_jobs(action: Action) -> Json:
    step = _with_errors_as_findings(job.start_job)
    return _fan_out_and_store(action, action.batch_hosts, "start", step, Fanout(can_fall_back=True))


def collect_jobs(action: Action) -> Json:
    step = _with_errors_as_findings(job.collect_job)
    return _fan_out_and_store(action, action.batch_hosts, "collect", step, Fanout())


def start_rounds(action: Action) -> Json:
    hosts = rounds.hosts_of_the_batch(action)
    together = len(hosts) <= _HOSTS_AT_ONCE and not any(map(store.goes_ansibles_way, hosts))
    return _fan_out_and_store(action, hosts, "start_round", rounds.start_round, Fanout(all_start_together=together))


def collect_rounds(action: Action) -> Json:
    hosts = rounds.hosts_of_the_batch(action)
    return _fan_out_and_store(action, hosts, "collect_round", rounds.collect_round, Fanout())


def judge_and_update_journals(action: Action) -> Json:
    """Judge the fleet. The result's `hosts` are those whose journal update is left to Ansible."""
    verdict.judge_play(action)
    hosts = verdict.hosts_with_a_journal_update(action)
    if hosts and action.variables.get("gpu_fans_out"):
        _fan_out(action, hosts, verdict.update_journal, Fanout(can_fall_back=True))
        hosts = verdict.hosts_with_a_journal_update(action)
    return {"hosts": hosts}


def _stop_where_possible(action: Action, hosts: list[str], step: _NodeStep) -> Json:
    """Leave to Ansible every host where this does not work, for whatever reason: a load must be stopped."""
    results = _fan_out(action, hosts, step, Fanout(can_fall_back=True)) if hosts else {}
    done = {host for host, result in results.items() if not (result.get("failed") or result.get("unreachable"))}
    stopped = [host for host, result in results.items() if result.get("stopped")]
    if stopped:
        action.show(f"The probes were running on {fold_hosts(stopped)}.")
    return {"changed": bool(stopped), "hosts": [host for host in action.batch_hosts if host not in done]}


def cancel_jobs(action: Action) -> Json:
    return _stop_where_possible(action, action.batch_hosts if _can_fan_out(action) else [], job.cancel_job)


def stop_jobs(action: Action) -> Json:
    return _stop_where_possible(action, action.batch_hosts if _can_fan_out(action) else [], stop.stop_job)
