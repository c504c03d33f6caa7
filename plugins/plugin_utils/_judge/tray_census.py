"""Counts the trays of each NVLink rack and domain, and those that have the same fault."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from ...module_utils._core.finding import Finding, check_named
from ...module_utils._core.record import Record
from ...module_utils._core.subject import NODE
from ...module_utils._core.tray import SEVERAL_TRAYS
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.domain_checks import (
    IMEX_DEGRADED,
    IMEX_DOWN,
    WRONG_CLIQUE,
)
from .._runs.past import KnownTray
from .._runs.run import Run
from .._state.cohorts import known_tray

# What is said of the domain if several of its trays have a finding of this check.
SHARED_FAULTS = {
    WRONG_CLIQUE.name: "Some of the rack's GPUs are outside its NVLink domain",
    IMEX_DOWN.name: "IMEX is down",
    IMEX_DEGRADED.name: "IMEX is not ready",
}


class TrayCensus:
    """Counts the known trays of each rack and of each domain."""

    def __init__(self, trays: Mapping[str, KnownTray]) -> None:
        self.trays = trays
        self.members = Counter(tray["domain"] for tray in trays.values())
        self.racks: dict[str, list[str]] = defaultdict(list)
        for name, tray in trays.items():
            self.racks[tray["rack"]].append(name)
        # A stray tray counts towards the domain that it should be in, so that its fault is not also that domain's.
        self.home_domains = {name: self._home_domain(tray) for name, tray in trays.items()}
        self.hosts_by_home: dict[str | None, list[str]] = defaultdict(list)
        for name, domain in self.home_domains.items():
            self.hosts_by_home[domain].append(name)
        self.sizes = Counter(self.home_domains.values())
        self._sizes_by_model: dict[str | None, Counter[int]] = defaultdict(Counter)
        for model, domain in {(trays[name]["model"], domain) for name, domain in self.home_domains.items() if domain}:
            self._sizes_by_model[model][self.sizes[domain]] += 1

    def _home_domain(self, tray: KnownTray) -> str | None:
        """Return the domain that a stray tray belongs in, or else the tray's own.

        Several trays together are a partition. In a rack with several partitions, the stray counts for the smallest.
        """
        if tray["domain"] and self.members[tray["domain"]] >= SEVERAL_TRAYS:
            return tray["domain"]
        in_rack = Counter(filter(None, (self.trays[name]["domain"] for name in self.racks[tray["rack"]])))
        partitions = {domain: count for domain, count in in_rack.items() if count >= SEVERAL_TRAYS}
        if 2 * sum(partitions.values()) > sum(in_rack.values()):
            return min(partitions, key=lambda domain: (partitions[domain], domain))
        return tray["domain"]

    def usual_size(self, name: str) -> int | None:
        """Return the commonest size of the other domains with this tray's GPU model. Of equals, the largest."""
        others = self._sizes_by_model[self.trays[name]["model"]] - Counter([self.sizes[self.home_domains[name]]])
        return max(others, key=lambda size: (others[size], size), default=None)


def trays_in(run: Run) -> dict[str, KnownTray]:
    return {name: tray for name, host in run.hosts.items() if (tray := known_tray(host))}


def faulty_trays(findings: Mapping[str, list[Finding]], census: TrayCensus) -> dict[str | None, dict[str, list[str]]]:
    """Return, by domain and check, the trays that have such a finding about themselves."""
    faulty: dict[str | None, dict[str, list[str]]] = defaultdict(dict)
    for name, own in findings.items():
        for finding in filter(may_be_shared, own):
            faulty[census.home_domains[name]].setdefault(finding["check"], []).append(name)
    return faulty


def compared_records(run: Run, trays: Collection[str]) -> dict[str, Record]:
    return {name: record for name in trays for record in run.hosts[name].records.values() if compares_trays(record)}


def compares_trays(record: Record) -> bool:
    return PROBES[record["probe"]].fleet_rules.compares_trays and "from_run" not in record


def is_a_fabric_failure(finding: Finding) -> bool:
    check = check_named(finding["check"])
    return finding["status"] == "fail" and bool(check and check.of_the_fabric)


def may_be_shared(finding: Finding) -> bool:
    return finding["check"] in SHARED_FAULTS and finding["subject"] == NODE and finding["status"] in ("warn", "fail")
