"""Compares the trays of NVLink racks with each other: which domain each is in, and how many trays a domain has.

A run may hold only some of a rack's trays. The history knows the others, and rack_pasts.py puts them into the run.
"""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._core.finding import UNFIT, Finding, Status, with_subject
from ...module_utils._core.record import Record
from ...module_utils._core.repair import SERVICE
from ...module_utils._core.tray import SEVERAL_TRAYS, domain_subject
from ...module_utils._core.units import plural
from ...module_utils._core.untyped import Json
from ...module_utils._rules.domain_checks import (
    IMEX_DEGRADED,
    IMEX_DOWN,
    MIN_TRAYS,
    TRAYS,
    WRONG_CLIQUE,
    domain_to_rejoin,
)
from .._runs.past import RackPast
from .._runs.run import Host, Run
from .._settings.hostlists import fold_hosts
from .._state.thresholds import limits_of_host
from .tray_census import (
    SHARED_FAULTS,
    TrayCensus,
    compared_records,
    compares_trays,
    faulty_trays,
    is_a_fabric_failure,
    may_be_shared,
    trays_in,
)

_SHARED_ACTION = "Look first at what the trays share: the rack's switch trays, their manager, and the trays' settings."
_READ_THE_RACK = "Run the passive level on the whole rack, and then retest."


class DomainJudge:
    """Adds the findings that take a rack's other trays to a tray's record, and names each fault only once."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._seen = seen = trays_in(run)
        self._pasts = {name: past for name in seen if (past := _rack_past(run.hosts[name]))}
        remembered = {name: tray for past in self._pasts.values() for name, tray in past["other_trays"].items()}
        self._census = TrayCensus(remembered | seen)
        self._records = compared_records(run, seen)
        self._wrong_cliques = {name: list(self._wrong_clique(name)) for name in self._records}
        self._faulty = faulty_trays(
            {name: [*record["findings"], *self._wrong_cliques[name]] for name, record in self._records.items()},
            self._census,
        )

    def rejudged(self, name: str, record: Record) -> Record:
        if name not in self._records or not compares_trays(record):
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
        if not (domain and may_be_shared(finding) and len(trays) >= SEVERAL_TRAYS):
            return finding
        message = f"{SHARED_FAULTS[finding['check']]} on {len(trays)} trays: {fold_hosts(trays)}."
        shared: Finding = {**finding, "message": message, "action": f"{_SHARED_ACTION} {finding['action']}"}
        return with_subject(domain_subject(domain), shared)

    def _without_steps_if_shared(self, finding: Finding, name: str) -> Finding:
        """No reset or reboot of a tray cures a fault of the rack's switches, so leave such a failure to a person."""
        trays = self._pasts[name]["trays_with_fabric_failures"] if name in self._pasts else []
        if len(trays) < SEVERAL_TRAYS or not is_a_fabric_failure(finding):
            return finding
        action = f"NVLink has failed on {len(trays)} trays of the rack: {fold_hosts(trays)}. {_SHARED_ACTION}"
        return {**finding, "action": f"{action} Then reset the GPUs, and retest.", "repair": list(SERVICE)}


def _rack_past(host: Host) -> RackPast | None:
    """The node's command and a directly called module know of no other host, so they cannot count trays."""
    return host.past.get("rack") if host.past and not host.plan["is_standalone"] else None
