"""Finds the job that `fleetcheck-gpu diagnose` looks at: a Slurm job, or else whatever runs on the node's GPUs."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable

from ...module_utils._core.input import BadInput, parse_list, shown
from .._gate.job_lookup import FoundJob, SchedulerNotAsked, find_slurm_job
from .._gate.settings import read_node_name
from .._settings.hostlists import fold_hosts
from .._settings.job import SlurmJob, UserJob, parse_job
from .._settings.variables import Variables
from .config import short_host_name
from .slurm_programs import SlurmUnavailable, find_scontrol, run_slurm_commands


def _find_in_slurm(written: str, variables: Variables, warn: Callable[[str], None]) -> FoundJob:
    job = parse_job(written)
    if not isinstance(job, SlurmJob):
        raise BadInput(f"--job is {shown(written)}, but must be a Slurm job's id. Leave it out for any other job.")
    try:
        scontrol = find_scontrol(parse_list(variables.get("gpu_gate_scontrol")))
        return find_slurm_job(functools.partial(run_slurm_commands, scontrol), job)
    except (SchedulerNotAsked, SlurmUnavailable) as error:
        warn(f"The job is taken to be running. {error}")
        return FoundJob(f"job {job.id}", [], slurm_ids=[job.id])


def find_local_job(slurm_id: str | None, variables: Variables, warn: Callable[[str], None]) -> UserJob:
    found = _find_in_slurm(slurm_id, variables, warn) if slurm_id else FoundJob("the job on this node", [])
    this_node = read_node_name(variables, short_host_name())
    if found.nodes and this_node not in found.nodes:
        raise BadInput(f"This node, {this_node}, is not one of {found.title}, which has {fold_hosts(found.nodes)}.")
    return {
        "title": found.title,
        "period": found.period,
        "slurm_ids": found.slurm_ids,
        "pods": None,
        "host_count": 1,
        "left_out": fold_hosts(node for node in found.nodes if node != this_node),
        "asks_nccl": True,
        "watch_at": time.time(),
    }
