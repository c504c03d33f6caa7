"""Compares the trays of NVLink racks with each other: which domain each is in, and how many trays a domain has.

A run may hold only some of a rack's trays. The history knows the others, and `rack_pasts` puts them into the run.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping

from ...module_utils._core.finding import UNFIT, Finding, Status, check_named, with_subject
from ...module_utils._core.record import Record
from ...module_utils._core.repair import SERVICE
from ...module_utils._core.subject import NODE
from ...module_utils._core.tray import SEVERAL_TRAYS, domain_subject
from ...module_utils._core.units import plural
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.domain_checks import (
    IMEX_DEGRADED,
    IMEX_DOWN,
    MIN_TRAYS,
    TRAYS,
    WRONG_CLIQUE,
    domain_to_rejoin,
)
from .._runs.past import KnownTray, RackPast
from .._runs.run import Host, Run
from .._settings.hostlists import fold_hosts
from .._state.cohorts import known_tray, remembered_trays
from .._state.state import State, open_failures
from .._state.thresholds import limits_of_host

# What is said of the domain if several of its trays have a finding of this check.
_SHARED_FAULTS = {
    WRONG_CLIQUE.name: "Some of the rack's GPUs are outside its NVLink domain",
    IMEX_DOWN.name: "IMEX is down",
    IMEX_DEGRADED.name: "IMEX is not ready",
}
_SHARED_ACTION = "Look first at what the trays share: the rack's switch trays, their manager, and the trays' settings."
_READ_THE_RACK = "Run the passive level on the whole rack, and then retest."


class _Census:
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


def _trays_in(run: Run) -> dict[str, KnownTray]:
    return {name: tray for name, host in run.hosts.items() if (tray := known_tray(host))}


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
    if not (seen := _trays_in(run)):
        return {}
    listed = frozenset(inventory)
    remembered = _still_in_the_fleet(remembered_trays(state.cohorts, at), listed)
    others = {name: tray for name, tray in remembered.items() if name not in seen}
    census = _Census(others | seen)
    surveyed = {name for name, host in run.hosts.items() if host.info and not host.info["problem"]}
    # An unread host may be a tray, unless the history knows it as another kind of server.
    servers = {None, *(host.info["product"] for name, host in run.hosts.items() if name in seen and host.info)}
    machines = (state.host(name)["machine"] for name in {*listed, *run.hosts} - surveyed - census.trays.keys())
    unread = sum(not machine or machine["server"] in servers for machine in machines)

    records = _compared_records(run, seen)
    faulty = _faulty_trays({name: record["findings"] for name, record in records.items()}, census)
    findings = {name: record["findings"] for name, record in records.items()}
    for name in {other for tray in seen.values() for other in census.racks[tray["rack"]]} - records.keys():
        findings[name] = [fault["finding"] for fault in open_failures(state, name, state.host(name)["machine"])]
    cut_off = {name for name, own in findings.items() if any(map(_is_a_fabric_failure, own))}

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


def _faulty_trays(findings: Mapping[str, list[Finding]], census: _Census) -> dict[str | None, dict[str, list[str]]]:
    """Return, by domain and check, the trays that have such a finding about themselves."""
    faulty: dict[str | None, dict[str, list[str]]] = defaultdict(dict)
    for name, own in findings.items():
        for finding in filter(_may_be_shared, own):
            faulty[census.home_domains[name]].setdefault(finding["check"], []).append(name)
    return faulty


def _compared_records(run: Run, trays: Collection[str]) -> dict[str, Record]:
    return {name: record for name in trays for record in run.hosts[name].records.values() if _compares_trays(record)}


def _compares_trays(record: Record) -> bool:
    return PROBES[record["probe"]].fleet_rules.compares_trays and "from_run" not in record


class DomainJudge:
    """Adds the findings that take a rack's other trays to a tray's record, and names each fault only once."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._seen = seen = _trays_in(run)
        self._pasts = {name: past for name in seen if (past := _rack_past(run.hosts[name]))}
        remembered = {name: tray for past in self._pasts.values() for name, tray in past["other_trays"].items()}
        self._census = _Census(remembered | seen)
        self._records = _compared_records(run, seen)
        self._wrong_cliques = {name: list(self._wrong_clique(name)) for name in self._records}
        self._faulty = _faulty_trays(
            {name: [*record["findings"], *self._wrong_cliques[name]] for name, record in self._records.items()},
            self._census,
        )

    def rejudged(self, name: str, record: Record) -> Record:
        if name not in self._records or not _compares_trays(record):
            return record
        findings = [*record["findings"], *self._wrong_cliques[name], *self._too_few_trays(name)]
        unexplained = (finding for finding in findings if not self._other_trays_explain(finding, name))
        findings = [self._about_the_domain_if_shared(finding, name) for finding in unexplained]
        return {**record, "findings": [self._without_steps_if_shared(finding, name) for finding in findings]}

    def peer_counts(self, name: str) -> dict[str, int]:
        """Return, by check, how many trays the host was compared with. Leave out a check that they cannot decide."""
        census, counts = self._census, dict[str, int]()
        if name not in self._records or not (domain := census.trays[name]["domain"]):
            return counts
        if census.members[domain] >= min(SEVERAL_TRAYS, self._stated_size(name) or SEVERAL_TRAYS):
            counts[WRONG_CLIQUE.name] = census.members[domain]
        if name in self._pasts and all(finding["status"] in ("warn", "fail") for finding in self._too_few_trays(name)):
            counts[TRAYS.name] = census.sizes[census.home_domains[name]]
        return counts

    def _unconfirmed_domains(self, name: str) -> set[str]:
        """Return the rack's domains of which no tray was read in the same run as this one. They may be no more."""
        run, trays = self._run, self._census.trays
        rack = self._census.racks[trays[name]["rack"]]
        own_run = run.probed_by(run.hosts[name])
        confirmed = (each for each in rack if each in self._seen and run.probed_by(run.hosts[each]) == own_run)
        return {domain for each in rack if (domain := trays[each]["domain"])} - {
            trays[each]["domain"] for each in confirmed
        }

    def _is_a_known_stray(self, name: str) -> bool:
        """Return whether an earlier run has found the tray's present domain to be the wrong one."""
        findings = (fault["finding"] for fault in self._run.hosts[name].past_faults if not fault["ending"])
        domain = self._census.trays[name]["domain"]
        return any(domain_to_rejoin(finding) and finding["measured"] == domain for finding in findings)

    def _stated_size(self, name: str) -> int | None:
        return limits_of_host(self._run.hosts[name])[MIN_TRAYS]

    def _wrong_clique(self, name: str) -> Iterator[Finding]:
        census, record = self._census, self._records[name]
        domain, home, stated = census.trays[name]["domain"], census.home_domains[name], self._stated_size(name)
        # A GPU that has not registered with the fabric has a finding for that, and MIG turns NVLink off.
        if not domain and any(gpu["status"] in UNFIT or gpu.get("mig_enabled") for gpu in record["gpus"]):
            return
        if not home and stated and stated > 1:
            yield WRONG_CLIQUE.fail(f"The tray is in no NVLink domain; one of {stated} trays is expected.")
        if domain == home or (domain and stated and census.members[domain] >= stated):
            return
        status: Status = "warn" if domain and census.members[domain] > 1 and not stated else "fail"
        own = f"The tray's NVLink domain is {domain or 'none'}"
        others = f"{census.members[home]} trays of rack {census.trays[name]['rack']}"
        if domain and home in self._unconfirmed_domains(name) and not self._is_a_known_stray(name):
            message = f"{own}; in another run, {others} were in {home}. The rack's partitions may have changed."
            yield WRONG_CLIQUE.finding("error" if status == "fail" else status, message, action=_READ_THE_RACK)
        else:
            yield WRONG_CLIQUE.finding(status, f"{own}; {others} are in {home}.", measured=domain, limit=home)

    def _too_few_trays(self, name: str) -> Iterator[Finding]:
        census, past = self._census, self._pasts.get(name)
        domain = census.trays[name]["domain"]
        if not (past and domain) or domain != census.home_domains[name]:
            return
        size, stated = census.sizes[domain], self._stated_size(name)
        expected = stated or past["usual_size"] or census.usual_size(name)
        if not expected or size >= expected:
            return
        message = f"The NVLink domain has {plural(size, 'known tray')}; "
        message += f"{expected} are expected." if stated else f"like domains have {expected}."
        figures: Json = {"measured": size, "limit": expected, "subject": domain_subject(domain)}
        in_rack = len(census.racks[census.trays[name]["rack"]])
        unconfirmed = sum(census.members[other] for other in self._unconfirmed_domains(name) if census.sizes[other])
        if size + past["unread_hosts"] >= expected or 2 * in_rack <= expected:
            yield TRAYS.skip(f"{message} The others may be hosts that no run has read.", **figures)
        elif size + unconfirmed >= expected:
            # If most of the rack is in this domain, the rack has probably got a new id.
            status: Status = "error" if stated and 2 * size <= in_rack else "skip"
            message += f" In another run, {unconfirmed} more trays of its rack were in other domains."
            yield TRAYS.finding(status, message, action=_READ_THE_RACK, **figures)
        else:
            yield TRAYS.finding("fail" if stated else "warn", message, **figures)

    def _trays_with(self, check: str, name: str) -> set[str]:
        """Return the trays of this host's domain that have such a finding, or had one when this host was read."""
        past = self._pasts.get(name)
        then = past["faulty_trays"].get(check, ()) if past else ()
        return {*self._faulty[self._census.home_domains[name]].get(check, ()), *then}

    def _other_trays_explain(self, finding: Finding, name: str) -> bool:
        """Return whether IMEX misses no more nodes than the domain has trays with a finding that says why."""
        if finding["check"] != IMEX_DEGRADED.name or not isinstance(finding["measured"], int):
            return False
        without_imex = self._trays_with(IMEX_DOWN.name, name) | self._trays_with(IMEX_DEGRADED.name, name)
        unreachable = self._pasts[name]["unreachable_trays"] if name in self._pasts else 0
        return finding["measured"] <= len(without_imex) + unreachable

    def _about_the_domain_if_shared(self, finding: Finding, name: str) -> Finding:
        domain, trays = self._census.home_domains[name], self._trays_with(finding["check"], name)
        if not (domain and _may_be_shared(finding) and len(trays) >= SEVERAL_TRAYS):
            return finding
        message = f"{_SHARED_FAULTS[finding['check']]} on {len(trays)} trays: {fold_hosts(trays)}."
        shared: Finding = {**finding, "message": message, "action": f"{_SHARED_ACTION} {finding['action']}"}
        return with_subject(domain_subject(domain), shared)

    def _without_steps_if_shared(self, finding: Finding, name: str) -> Finding:
        """No reset or reboot of a tray cures a fault of the rack's switches, so leave such a failure to a person."""
        trays = self._pasts[name]["trays_with_fabric_failures"] if name in self._pasts else []
        if len(trays) < SEVERAL_TRAYS or not _is_a_fabric_failure(finding):
            return finding
        action = f"NVLink has failed on {len(trays)} trays of the rack: {fold_hosts(trays)}. {_SHARED_ACTION}"
        return {**finding, "action": f"{action} Then reset the GPUs, and retest.", "repair": list(SERVICE)}


def _is_a_fabric_failure(finding: Finding) -> bool:
    check = check_named(finding["check"])
    return finding["status"] == "fail" and bool(check and check.of_the_fabric)


def _rack_past(host: Host) -> RackPast | None:
    """The node's command and a directly called module know of no other host, so they cannot count trays."""
    return host.past.get("rack") if host.past and not host.plan["is_standalone"] else None


def _may_be_shared(finding: Finding) -> bool:
    return finding["check"] in _SHARED_FAULTS and finding["subject"] == NODE and finding["status"] in ("warn", "fail")
