"""Diagnoses the user's job that a run looked at. This reads only the run, so a saved run gives the same answer."""

from __future__ import annotations

from collections.abc import Mapping

from ...module_utils._core.finding import Finding
from ...module_utils._probes.catalog import PROBES
from .._runs.run import Run, Verdict
from .diagnosis import Diagnosis


def diagnose(run: Run, verdicts: Mapping[str, Verdict]) -> tuple[Diagnosis | None, dict[str, list[Finding]]]:
    """Return the diagnosis, and the findings that it adds to the hosts' verdicts.

    A merge of runs gets the diagnosis of its latest job, unless a later run has replaced what any of its nodes saw.
    """
    jobs = {name: job for name, host in run.hosts.items() if (job := host.plan["user_job"])}
    if not jobs:
        return None, {}
    job = max(jobs.values(), key=lambda each: each["watch_at"])
    hosts = [run.hosts[name] for name, each in jobs.items() if each["watch_at"] == job["watch_at"]]
    if len(hosts) < job["host_count"]:
        return None, {}
    # Imported late, because every hook imports this file, and must start quickly.
    from .ended_job import diagnose_ended_job
    from .running_job import diagnose_running_job
    from .watched_job import WatchedJob

    records = {
        host.name: record
        for host in hosts
        for record in host.own_records
        if PROBES[record["probe"]].for_a_job and not record["node"]["problem"]
    }
    if job["period"]:
        return diagnose_ended_job(job, job["period"], hosts, records, verdicts), {}
    watched = WatchedJob(job, hosts, records, verdicts)
    return diagnose_running_job(watched), watched.late_gpu_findings()
