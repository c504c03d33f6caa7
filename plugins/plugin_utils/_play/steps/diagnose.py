"""The steps that find the hosts of the job that gpu_job names. The roles then validate those hosts passively."""

from __future__ import annotations

import functools
import math
import os
import time

from ansible import context

from ....module_utils._core.input import BadInput
from ....module_utils._core.untyped import Json
from ..._gate.job_lookup import FoundJob, find_pods, find_slurm_job
from ..._gate.settings import Cluster, read_cluster, read_node_name, read_scheduler
from ..._report.text import shortened
from ..._settings.fanout import uses_clustershell
from ..._settings.hostlists import fold_hosts
from ..._settings.job import Hosts, Pods, SlurmJob, UserJob, parse_job
from .. import store
from ..action import Action
from ..node_action import NodeAction
from .scheduler import run_on_cluster

_NODES_THAT_ASK_NCCL = 4  # More than one, because a node that asks may be the one whose ranks are dead.
_LONGEST_LIST = 200
# What it takes to plan and start one host's probes: the controller's CPU time, and the time of one fork's call.
_START_CPU_S, _START_CALL_S = 0.4, 1.5
# Under gpu_fanout: a host's steps, which share one core; its login; and time for a few hosts that go Ansible's way.
_FANOUT_STEP_S, _FANOUT_LOGIN_S, _FALLBACK_S = 0.03, 0.15, 5.0


def _scheduler_of(job: SlurmJob | Pods) -> str:
    return "slurm" if isinstance(job, SlurmJob) else "kubernetes"


def _cluster_and_hosts(action: Action, scheduler: str) -> tuple[Cluster, dict[str, str]]:
    """Return how to reach the scheduler, and its hosts by their names there. gpu_gate_scheduler need not be set."""
    variables = {host: action.variables_of(host) for host in action.batch_hosts}
    schedulers = {host: read_scheduler(own) for host, own in variables.items()}
    stated = [host for host, name in schedulers.items() if name == scheduler]
    unstated = [host for host, name in schedulers.items() if name == "none"]
    if not (stated or unstated):
        raise BadInput(f"gpu_job has the form of a job in {scheduler}, but no host has that gpu_gate_scheduler.")
    clusters = {read_cluster(variables[host], scheduler) for host in stated or unstated}
    if len(clusters) > 1:
        raise BadInput(f"The hosts are in {len(clusters)} clusters. Name the hosts of the job's cluster in gpu_hosts.")
    return clusters.pop(), {read_node_name(variables[host], host): host for host in (*unstated, *stated)}


def _time_to_start_s(action: Action, host_count: int) -> float:
    """Return how long the first host must wait, for the last to have started too."""
    forks = int(context.CLIARGS.get("forks") or 5)
    by_cpu_s = (host_count - 1) * _START_CPU_S / min(forks, len(os.sched_getaffinity(0)))
    by_ansible_s = max(by_cpu_s, (math.ceil(host_count / forks) - 1) * _START_CALL_S)
    if not uses_clustershell(action.variables):
        return by_ansible_s
    per_host_s = _FANOUT_STEP_S + _FANOUT_LOGIN_S / len(os.sched_getaffinity(0))
    return host_count * per_host_s + min(by_ansible_s, _FALLBACK_S)


def _store_job(action: Action, found: FoundJob, hosts_by_node: dict[str, str]) -> Json:
    """Store the job for each of its hosts' plans, and return those hosts."""
    hosts = {node: hosts_by_node[node] for node in found.nodes if node in hosts_by_node}
    left_out = shortened(fold_hosts(node for node in found.nodes if node not in hosts), _LONGEST_LIST)
    if not hosts:
        raise BadInput(
            f"No host of this run is a node of {found.title}, which has {left_out}. Check -i, --limit and gpu_hosts. "
            "If the scheduler has other names for the hosts, set gpu_gate_node_name."
        )
    asking_every = math.ceil(len(hosts) / _NODES_THAT_ASK_NCCL)
    watch_at = time.time() + (0 if found.period else _time_to_start_s(action, len(hosts)))
    for place, (node, host) in enumerate(hosts.items()):
        job: UserJob = {
            "title": found.title,
            "period": found.period,
            "slurm_ids": found.slurm_ids,
            "pods": None if found.pods is None else found.pods[node],
            "host_count": len(hosts),
            "left_out": left_out,
            "asks_nccl": place % asking_every == 0,
            "watch_at": watch_at,
        }
        store.USER_JOB.write(job, host)
    return {"hosts": list(hosts.values())}


def read_job(action: Action) -> Json:
    """Return the job's `hosts` if gpu_job names them, or else the `scheduler_host` on which to look the job up."""
    job = parse_job(action.variables.get("gpu_job"))
    if isinstance(job, Hosts):
        found = FoundJob(f"the job on {shortened(fold_hosts(job.names), _LONGEST_LIST)}", job.names)
        hosts = {host: host for host in action.batch_hosts}
        if not hosts.keys() >= set(job.names):
            hosts = {read_node_name(action.variables_of(host), host): host for host in hosts} | hosts
        return _store_job(action, found, hosts)
    cluster, hosts_by_node = _cluster_and_hosts(action, _scheduler_of(job))
    store.JOB_LOOKUP.write(store.JobLookup(job, cluster, hosts_by_node))
    return {"scheduler_host": cluster.host}


def find_job(action: NodeAction) -> Json:
    job, cluster, hosts_by_node = store.JOB_LOOKUP.require()
    run = functools.partial(run_on_cluster, action, cluster)
    found = find_slurm_job(run, job) if isinstance(job, SlurmJob) else find_pods(run, job)
    return _store_job(action, found, hosts_by_node)
