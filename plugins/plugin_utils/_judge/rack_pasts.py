"""A run may hold only some of a rack's trays. This adds what the history and the inventory know of the others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping

from .._runs.past import KnownTray, RackPast
from .._runs.run import Run
from .._state.cohorts import remembered_trays
from .._state.state import State, open_failures
from .tray_census import (
    TrayCensus,
    compared_records,
    faulty_trays,
    is_a_fabric_failure,
    trays_in,
)


def _still_in_the_fleet(remembered: Mapping[str, KnownTray], inventory: Collection[str]) -> dict[str, KnownTray]:
    """Drop the trays that have left the inventory. One that lacks most of a rack is not the whole fleet's inventory."""
    known = Counter(tray["rack"] for tray in remembered.values())
    listed = Counter(tray["rack"] for name, tray in remembered.items() if name in inventory)
    return {
        name: tray
        for name, tray in remembered.items()
        if name in inventory or 2 * listed[tray["rack"]] <= known[tray["rack"]]
    }


def rack_pasts(state: State, run: Run, inventory: Collection[str], at: str) -> dict[str, RackPast]:
    """Return, for each tray of the run, what the history and the inventory add to the run's own trays."""
    if not (seen := trays_in(run)):
        return {}
    listed = frozenset(inventory)
    remembered = _still_in_the_fleet(remembered_trays(state.cohorts, at), listed)
    others = {name: tray for name, tray in remembered.items() if name not in seen}
    census = TrayCensus(others | seen)
    surveyed = {name for name, host in run.hosts.items() if host.info and not host.info["problem"]}
    # An unread host may be a tray, unless the history knows it as another kind of server.
    servers = {None, *(host.info["product"] for name, host in run.hosts.items() if name in seen and host.info)}
    machines = (state.host(name)["machine"] for name in {*listed, *run.hosts} - surveyed - census.trays.keys())
    unread = sum(not machine or machine["server"] in servers for machine in machines)

    records = compared_records(run, seen)
    faulty = faulty_trays({name: record["findings"] for name, record in records.items()}, census)
    findings = {name: record["findings"] for name, record in records.items()}
    for name in {other for tray in seen.values() for other in census.racks[tray["rack"]]} - records.keys():
        findings[name] = [fault["finding"] for fault in open_failures(state, name, state.host(name)["machine"])]
    cut_off = {name for name, own in findings.items() if any(map(is_a_fabric_failure, own))}

    def past_of(name: str) -> RackPast:
        rack, domain = seen[name]["rack"], census.home_domains[name]
        in_domain = {other for other in census.hosts_by_home[domain] if domain and other in others}
        related = in_domain | {other for other in census.racks[rack] if other in others}
        return {
            "other_trays": {other: others[other] for other in sorted(related)},
            "usual_size": census.usual_size(name),
            "unread_hosts": unread,
            "unreachable_trays": sum(other in run.hosts for other in in_domain),
            "faulty_trays": faulty[domain],
            "trays_with_fabric_failures": sorted(cut_off.intersection(census.racks[rack])),
        }

    return {name: past_of(name) for name in seen}
