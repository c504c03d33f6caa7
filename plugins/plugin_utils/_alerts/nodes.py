"""Reads from the history each host's verdict, its faults and whether it is closed to jobs, for metrics and notices."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ...module_utils._core.finding import UNFIT, Status, affects_verdict, severity, worst
from ...module_utils._core.units import utc_now
from .._judge.fleet import observation_of
from .._judge.past_findings import standing_findings
from .._judge.verdict import judge_host, with_waiver
from .._runs.past import Machine
from .._runs.repairs import Repair
from .._runs.run import Run
from .._settings.hostlists import natural_order
from .._state.host_status import HostStatus, OpenFault, fault_topic, no_status, open_fault
from .._state.results import host_without_records
from .._state.state import State, open_failures


class FleetNode(NamedTuple):
    """A host as it stands now, whichever run last tested it."""

    name: str
    verdict: Status | None
    faults: list[OpenFault]  # The worst fault comes first.
    loaded_at: str
    status: HostStatus
    repairs: list[Repair]  # oldest first

    @property
    def is_unfit(self) -> bool:
        return self.verdict in UNFIT


def _standing_failures(state: State, name: str, machine: Machine | None) -> Iterator[OpenFault]:
    """Yield the host's open failures that no waiver covers.

    The host's last verdict is not enough: it lacks the failures that a killed run or a concurrent run has found.
    """
    failures = open_failures(state, name, machine)
    if not (failures and (results := state.results.get(name)) and results["latest"]):
        return
    host, today = host_without_records(results["latest"], name), utc_now()[:10]
    verdict = judge_host(host, [], today)
    verdict["findings"] = []
    for finding in standing_findings(observation_of(Run(), host, verdict, {}), failures):
        for waivers in (host.plan["waivers"], host.past["waivers"] if host.past else []):
            finding = with_waiver(finding, waivers, verdict["gpus"], today)
        if affects_verdict(finding):
            yield open_fault(finding, finding["earlier"]["at"])


def _node(state: State, name: str) -> FleetNode:
    known = state.host(name)
    # A history that was converted from an older format has no status for a host whose last run was deleted.
    status: HostStatus = state.statuses.get(name) or {**no_status(), "validated_at": known["at"]}
    standing = _standing_failures(state, name, known["machine"])
    faults = {fault_topic(fault): fault for fault in (*standing, *status["faults"])}
    statuses = [fault["status"] for fault in faults.values()]
    if status["verdict"]:
        statuses.append(status["verdict"])
    worst_first = sorted(faults.values(), key=lambda fault: (severity(fault["status"]), fault["check"]))
    verdict = worst(statuses) if statuses else None
    return FleetNode(name, verdict, worst_first, known["loaded"], status, state.repairs.get(name, []))


def fleet_nodes(state: State) -> list[FleetNode]:
    return [_node(state, name) for name in sorted(state.hosts, key=natural_order)]
