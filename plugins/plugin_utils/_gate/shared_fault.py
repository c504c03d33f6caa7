"""Finds the faults that all nodes show under load. Their cause is likely a threshold or a driver, and not the nodes.

A patrol may load one node at a time, so the nodes of earlier runs count too, back to the last one that passed.
"""

from __future__ import annotations

from ...module_utils._probes.catalog import PROBES
from .._state.faults import open_failures_here
from .._state.lifecycle import faults_after
from .decision import GatedHost
from .release import ObservationOf

_LEAST_NODES = 3  # Two nodes in a row may well be bad.
_IN_THIS_RUN = "9999-12-31"  # a date after every failure


def _probe_of(check: str) -> str | None:
    """None unless it is a load probe's. A passive probe sees all nodes at once, so the limit guards against it."""
    probe = PROBES.get(check.partition(".")[0])
    return probe.name if probe and probe.loads else None


def _last_passed(host: GatedHost, check: str, observation_of: ObservationOf) -> str:
    """For a host that does not fail the check. Empty if it was never under load."""
    if not host.turn:
        return ""
    observation = None if host.turn["deferred"] else observation_of(host.settings.host)
    if observation and _probe_of(check) in observation.verdict["tested"]:
        return _IN_THIS_RUN
    return host.turn["last_load"] or ""


def _first_failed(host: GatedHost, check: str, observation_of: ObservationOf) -> str:
    """The first time counts, because a bad node that is retested shows nothing of the others."""
    if not (observation := observation_of(host.settings.host)):
        return ""
    failures = open_failures_here(faults_after(observation), observation)
    return min((each["first"]["at"] for each in failures if each["finding"]["check"] == check), default="")


def shared_faults(hosts: list[GatedHost], observation_of: ObservationOf) -> set[str]:
    """Of one cluster's hosts. Gives the checks."""
    shared = set()
    for check in {check for host in hosts if host.decision.status == "fail" for check in host.decision.checks}:
        failing = [host for host in hosts if check in host.decision.checks]
        if len(failing) < _LEAST_NODES or not _probe_of(check):
            continue
        others = (host for host in hosts if check not in host.decision.checks)
        last_pass = max((_last_passed(host, check, observation_of) for host in others), default="")
        if sum(_first_failed(host, check, observation_of) > last_pass for host in failing) >= _LEAST_NODES:
            shared.add(check)
    return shared
