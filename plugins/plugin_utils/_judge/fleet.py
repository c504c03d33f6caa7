"""Judges a run's hosts as one fleet.

The comparisons between hosts and with earlier runs come first. Their findings then go into each host's verdict.
"""

from __future__ import annotations

import functools
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ...module_utils._core.finding import Finding
from ...module_utils._core.record import entries_of
from ...module_utils._core.subject import PART_KINDS
from ...module_utils._core.threshold import Limits, names_model
from ...module_utils._core.units import is_in_the_future
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.judge import judge_record
from .._diagnosis.answer import diagnose
from .._diagnosis.diagnosis import Diagnosis
from .._runs.past import Sample, Traits, saved_sample
from .._runs.run import Host, Run, Verdict
from .._settings.policy import Policy, override_policy
from .._state.machines import gpu_slots, seen_machine
from .._state.observation import Observation
from .._state.samples import Samples, group_key, samples_by_host
from .._state.thresholds import limits_of_host
from .._state.traits import traits_by_host
from .._state.versions import not_yet_loaded, with_load
from .baseline import Changes, Regressions, changes_since, judge_regressions
from .domains import DomainJudge
from .drift import Drift, TwinJudge, judge_drift
from .growth import earlier_counts, with_growth
from .link_blame import blame_common_parts
from .outliers import LimitsOf, MetricGroup, PeerCounts, judge_outliers
from .past_findings import past_findings
from .racks import judge_rack_heat
from .upgrades import HostUpgrades, shared_slowdowns, upgrades_in_history, version_groups
from .verdict import judge_host


@dataclass
class Fleet:
    """The result of judging a run: the verdicts, and the comparisons that the report shows."""

    verdicts: dict[str, Verdict]  # by host
    groups: list[MetricGroup]
    drift: list[Drift]
    changes: Changes | None
    measured: dict[str, Samples]  # by host
    traits: dict[str, Traits]  # by host
    peers: PeerCounts
    diagnosis: Diagnosis | None = None  # if the run looked at a user's job


def judge_fleet(run: Run, today: str | None = None, measured: dict[str, Samples] | None = None) -> Fleet:
    """Give each host a verdict. A verdict given during the play is kept, so that the report agrees with the play.

    A caller that has already called `samples_by_host` can pass the result as `measured`, to save that work.
    """
    today = today or time.strftime("%Y-%m-%d", time.gmtime())
    limits_of = _cached_limits(run)
    measured, traits = measured or samples_by_host(run), traits_by_host(run)
    baseline_samples = list(map(saved_sample, run.baseline["samples"])) if run.baseline else []

    peers = PeerCounts(dict)
    groups, outliers = judge_outliers(measured, _extra_peers(run, baseline_samples, measured), limits_of, peers)
    drift, drifted = judge_drift(traits, run.baseline["traits"] if run.baseline else {}, limits_of, peers)
    regressions = judge_regressions(run, measured, baseline_samples, limits_of)
    hot = judge_rack_heat(run, measured, limits_of, peers)
    fleet_findings: dict[str, list[Finding]] = defaultdict(list)
    slower = blame_common_parts(regressions.findings, measured)
    slower += shared_slowdowns(
        _upgrades_by_host(run, regressions, {}), _first_measured_since_upgrade(run, regressions), limits_of
    )
    for name, finding in (*outliers, *drifted, *hot, *slower):
        fleet_findings[name].append(finding)
    twins, domains = TwinJudge(run, traits, limits_of), DomainJudge(run)
    for name, host in run.hosts.items():
        peers[name] |= twins.peer_counts(host) | domains.peer_counts(name)

    def verdict_of(host: Host) -> Verdict:
        # Comparisons change only these copies of the records. The saved records keep what the node found by itself.
        counts = earlier_counts(host, run.baseline)
        records = {
            key: with_growth(domains.rejudged(host.name, twins.rejudged(host.name, record)), counts)
            for key, record in host.records.items()
        }
        compared = replace(host, records=records)
        verdict = judge_host(compared, fleet_findings[host.name], today)
        if not host.past:
            return verdict
        # Which old faults still stand depends on what this validation found. So the host is judged again with them.
        from_past = list(past_findings(observation_of(run, host, verdict, peers[host.name]), host.past, today))
        return judge_host(compared, fleet_findings[host.name] + from_past, today) if from_past else verdict

    verdicts = {name: host.verdict or verdict_of(host) for name, host in run.hosts.items()}
    diagnosis, of_late_gpus = diagnose(run, verdicts)
    for name, findings in of_late_gpus.items():
        fleet_findings[name] += findings
        verdicts[name] = run.hosts[name].verdict or verdict_of(run.hosts[name])
    versions = version_groups(_upgrades_by_host(run, regressions, verdicts), limits_of)
    changes = changes_since(run, verdicts, regressions, versions)
    return Fleet(verdicts, groups, drift, changes, measured, traits, peers, diagnosis)


def _upgrades_by_host(run: Run, regressions: Regressions, verdicts: dict[str, Verdict]) -> dict[str, HostUpgrades]:
    """Return each host's upgrades: those in the history, or if they are no news, those since the baseline.

    A host's load in this run counts only if `verdicts` has the host, since the verdict says whether the load was whole.
    """
    by_host, sources = dict(regressions.since_baseline), set(run.header.get("sources", ()))
    for name, host in run.hosts.items():
        if not (host.past and (versions := host.past.get("versions"))):
            continue
        if name in verdicts and not_yet_loaded(versions):
            versions = with_load(versions, observation_of(run, host, verdicts[name], {}))
        upgrades = upgrades_in_history(versions, sources or {run.probed_by(host)})
        if upgrades.is_news or name not in by_host:
            by_host[name] = upgrades
    return by_host


def _first_measured_since_upgrade(run: Run, regressions: Regressions) -> set[str]:
    """Return the hosts that measured a rate for the first time since an upgrade, and have no loss that names it."""
    comparisons = {name: host.past["comparison"] for name, host in run.hosts.items() if host.past}
    hosts = {name for name, comparison in comparisons.items() if comparison and "rates" in comparison}
    hosts.update(regressions.since_baseline)
    return hosts.difference(sample.host for sample, finding in regressions.findings if "after_upgrade" in finding)


def _cached_limits(run: Run) -> LimitsOf:
    """Return a cached lookup of thresholds by host and model. Equal thresholds are one object, usable as a key."""
    unique: dict[str, Limits] = {}

    @functools.cache
    def limits_of(name: str, model: str) -> Limits:
        limits = limits_of_host(run.hosts[name], model)
        return unique.setdefault(repr(limits.given), limits)

    return limits_of


def _extra_peers(run: Run, baseline_samples: list[Sample], measured: dict[str, Samples]) -> list[Sample]:
    """Return earlier runs' values of parts that this run did not measure, so that a small run can find outliers."""
    if not (baseline_samples or run.peers):
        return []
    counted = {sample.lasting_id or sample.host for samples in measured.values() for sample in samples.values}
    slots_now = {name: slots for name, host in run.hosts.items() if (slots := gpu_slots(seen_machine(host)))}
    peers, seen = [], set[object]()
    for sample in (*baseline_samples, *reversed(list(map(saved_sample, run.peers)))):
        part, group = sample.lasting_id or sample.host, group_key(sample)
        has_left_its_node = sample.kind == "gpu" and sample.host in slots_now and part not in slots_now[sample.host]
        # A part counts once, even if it has moved. So does a slot, even if it has had several parts.
        keys = {(group, sample.host, sample.id), (group, sample.lasting_id or (sample.host, sample.id))}
        if part not in counted and not has_left_its_node and seen.isdisjoint(keys):
            peers.append(sample)
            seen |= keys
    return peers


def observation_of(run: Run, host: Host, verdict: Verdict, peers: Mapping[str, int]) -> Observation:
    """Bundle a host's results and verdict as an `Observation`, from which faults are recorded and cleared."""
    at = run.began(host)
    return Observation(
        validation=run.validation_of(host),
        run=run.probed_by(host),
        at=at,
        host=host,
        verdict=verdict,
        date_is_trusted=not is_in_the_future(at),
        peers=peers,
    )


def rejudge(host: Host, policy: Policy) -> None:
    """Judge a saved host's records again with this release's rules, and the thresholds and waivers in `policy`."""
    host.plan = {**host.plan, **override_policy(host.plan, policy)}
    by_model = host.plan["model_thresholds"]
    host.records = {
        key: judge_record(PROBES[record["probe"]], record, record["thresholds"] | policy["thresholds"], by_model)
        for key, record in host.records.items()
    }
    host.verdict = None


def unmatched_models(run: Run) -> list[str]:
    """Return the keys of gpu_validate_model_thresholds that match no GPU or other part in this run."""
    hosts = run.hosts.values()
    gpu_names = {gpu["name"] for host in hosts if host.info for gpu in host.info["gpus"]} - {None}
    if not gpu_names:
        return []
    records = [record for host in hosts for record in host.records.values()]
    part_names = {entry["name"] for record in records for kind in PART_KINDS for entry in entries_of(record, kind)}
    models = {model for host in hosts for model in host.plan["model_thresholds"]}
    return sorted(model for model in models if not any(names_model(model, name) for name in gpu_names | part_names))
