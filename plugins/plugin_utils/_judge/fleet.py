"""Judges a run's hosts as one fleet.

Judges a saved host's records again, under other thresholds and waivers.

MERGED: rewrite this docstring.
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
from .._runs.past import Sample, Traits, saved_samples
from .._runs.run import Host, Run, Verdict
from .._settings.policy import Policy, override_policy
from .._state.observation import Observation
from .._state.samples import Samples, samples_by_host
from .._state.thresholds import limits_of_host
from .._state.traits import traits_by_host
from .baseline import Changes, changes_since, judge_regressions
from .drift import Drift, TwinJudge, judge_drift
from .growth import earlier_counts, with_growth
from .link_blame import blame_common_parts
from .outliers import MetricGroup, PeerCounts, judge_outliers
from .past_findings import past_findings
from .racks import judge_rack_heat
from .verdict import judge_host


@dataclass
class Fleet:
    verdicts: dict[str, Verdict]
    groups: list[MetricGroup]
    drift: list[Drift]
    changes: Changes | None
    measured: dict[str, Samples]
    traits: dict[str, Traits]
    peers: PeerCounts


def _earlier_samples(run: Run, earlier: list[Sample], measured: dict[str, Samples]) -> list[Sample]:
    """What earlier runs have and this one has not still counts, so that a retest of two nodes has some peers."""
    if not (earlier or run.peers):
        return []
    retested = {sample.lasting_id or sample.host for own in measured.values() for sample in own.values}
    peers = [sample for sample in earlier if (sample.lasting_id or sample.host) not in retested]
    retested |= {sample.lasting_id or sample.host for sample in peers}
    return peers + [sample for sample in saved_samples(run.peers) if (sample.lasting_id or sample.host) not in retested]


def judge_fleet(run: Run, today: str | None = None, measured: dict[str, Samples] | None = None) -> Fleet:
    """A verdict that the play was already given stands, so that the report never disagrees with it.

    `measured` spares the work of samples_by_host, for a caller that has done it.
    """

    alike: dict[str, Limits] = {}

    @functools.cache
    def limits_of(name: str, model: str) -> Limits:
        """Hosts with equal limits get one object, so that what follows from them is worked out once."""
        limits = limits_of_host(run.hosts[name], model)
        return alike.setdefault(repr(limits.given), limits)

    measured, traits = measured or samples_by_host(run), traits_by_host(run)
    earlier = saved_samples(run.baseline["samples"]) if run.baseline else []
    peers = PeerCounts(dict)
    groups, outliers = judge_outliers(measured, _earlier_samples(run, earlier, measured), limits_of, peers)
    drift, drifted = judge_drift(traits, run.baseline["traits"] if run.baseline else {}, limits_of, peers)
    regressions = judge_regressions(run, measured, earlier, limits_of)
    by_host: dict[str, list[Finding]] = defaultdict(list)
    hot = judge_rack_heat(run, measured, limits_of, peers)
    for name, finding in (*outliers, *drifted, *hot, *blame_common_parts(regressions.found, measured)):
        by_host[name].append(finding)
    twins, day = TwinJudge(run, traits, limits_of), today or time.strftime("%Y-%m-%d", time.gmtime())
    for name, host in run.hosts.items():
        peers[name] |= twins.peers_of(host)

    def verdict_of(host: Host) -> Verdict:
        # These records are for the verdict only. The saved ones keep what each node found alone.
        counts = earlier_counts(host, run.baseline)
        records = {key: with_growth(twins.judged(host.name, record), counts) for key, record in host.records.items()}
        compared = replace(host, records=records)
        verdict = judge_host(compared, by_host[host.name], day)
        if not host.past:
            return verdict
        of_the_past = list(past_findings(observation_of(run, host, verdict, peers[host.name]), host.past, day))
        return judge_host(compared, by_host[host.name] + of_the_past, day) if of_the_past else verdict

    verdicts = {name: host.verdict or verdict_of(host) for name, host in run.hosts.items()}
    return Fleet(verdicts, groups, drift, changes_since(run, verdicts, regressions), measured, traits, peers)


def observation_of(run: Run, host: Host, verdict: Verdict, peers: Mapping[str, int]) -> Observation:
    at = run.began(host)
    return Observation(
        run.validation_of(host),
        run.probed_by(host),
        at,
        host,
        verdict,
        date_is_trusted=not is_in_the_future(at),
        peers=peers,
    )


def unmatched_models(run: Run) -> list[str]:
    """The keys of gpu_validate_model_thresholds that name no model of this run."""
    hosts = run.hosts.values()
    models = {model for host in hosts for model in host.plan["model_thresholds"]}
    names = {gpu["name"] for host in hosts if host.info for gpu in host.info["gpus"]} - {None}
    records = [record for host in hosts for record in host.records.values()]
    parts = {entry["name"] for record in records for kind in PART_KINDS for entry in entries_of(record, kind)}
    return sorted(model for model in models if names and not any(names_model(model, name) for name in names | parts))


def rejudge(host: Host, policy: Policy) -> None:
    """Applies this release's rules to every record, under this policy."""
    host.plan = {**host.plan, **override_policy(host.plan, policy)}
    by_model = host.plan["model_thresholds"]
    host.records = {
        key: judge_record(PROBES[record["probe"]], record, record["thresholds"] | policy["thresholds"], by_model)
        for key, record in host.records.items()
    }
    host.verdict = None
