"""Remembers, for each GPU, the users' jobs that waited for it."""

from __future__ import annotations

from collections.abc import Mapping

from ...module_utils._rules.controller_checks import LATE
from .._runs.past import LateJob
from .observation import Observation

_MAX_JOBS = 20  # for each GPU; every run saves a copy, so the list needs a limit


def late_jobs_after(observation: Observation, known: Mapping[str, list[LateJob]]) -> dict[str, list[LateJob]]:
    """Return the late jobs, oldest first, of each GPU for which the observation or its host's past has any.

    A job that is diagnosed several times counts once.
    """
    past = observation.host.past
    seen = {uuid: list(jobs) for uuid, jobs in past.get("late_jobs", {}).items()} if past else {}
    for finding in observation.findings:
        if finding["check"] == LATE.name:
            for gpu in observation.verdict["gpus"]:
                if gpu["uuid"] and gpu["pci_address"] == finding["gpu"]:
                    seen.setdefault(gpu["uuid"], []).append({"job": str(finding["measured"]), "at": observation.at})
    updated = {}
    for uuid, jobs in seen.items():
        oldest_first = sorted([*known.get(uuid, ()), *jobs], key=lambda late: late["at"])
        latest_of_each = {late["job"]: late for late in oldest_first}
        updated[uuid] = sorted(latest_of_each.values(), key=lambda late: late["at"])[-_MAX_JOBS:]
    return updated
