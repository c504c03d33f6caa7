"""Judges a run's hosts as one fleet."""

from __future__ import annotations

import functools
import time
from collections import defaultdict
from dataclasses import dataclass, replace

from ...module_utils._core.finding import Finding
from ...module_utils._core.record import entries_of
from ...module_utils._core.subject import PART_KINDS
from ...module_utils._core.threshold import Limits, limits_for, names_model
from ...module_utils._core.untyped import Json
from ...module_utils._judging.judge import judge_record
from ...module_utils._probes.catalog import PROBES
from .._saved.baseline import earlier_samples
from .._saved.run import Host, Run
from .._saved.verdict import Verdict
from .._settings.policy import Policy, overridden
from .baseline import Changes, changes_since, judge_regressions
from .drift import Drift, judge_drift
from .growth import with_growth
from .outliers import Group, judge_outliers
from .samples import samples_of
from .traits import traits_by_host
from .twins import TwinJudge
from .verdict import judge_host


@dataclass
class Fleet:
    verdicts: dict[str, Verdict]
    groups: list[Group]
    drift: list[Drift]
    changes: Changes | None


def _thresholds(host: Host) -> Json:
    """A play that calls the modules itself has no plan, so their thresholds serve the fleet rules too."""
    from_records = {key: value for record in host.records.values() for key, value in record["thresholds"].items()}
    return {**from_records, **host.plan["thresholds"]}


def judge_fleet(run: Run, today: str | None = None) -> Fleet:
    """A verdict that the play was already given stands, so that the report never disagrees with it."""

    @functools.cache
    def limits_of(name: str, model: str) -> Limits:
        return limits_for(_thresholds(run.hosts[name]), run.hosts[name].plan["model_thresholds"], model)

    samples, traits = [sample for host in run.hosts.values() for sample in samples_of(host)], traits_by_host(run)
    earlier = earlier_samples(run.baseline) if run.baseline else []
    earlier_traits = run.baseline["traits"] if run.baseline else {}
    # What the baseline has and this run has not still counts among the peers, so that a retest of two nodes has some.
    retested = {sample.lasting_id or sample.host for sample in samples}
    peers = [sample for sample in earlier if (sample.lasting_id or sample.host) not in retested]
    groups, outliers = judge_outliers(samples, peers, limits_of)
    drift, drifted = judge_drift(traits, earlier_traits, limits_of)
    slower, regressions = judge_regressions(samples, earlier, groups, limits_of)

    by_host: dict[str, list[Finding]] = defaultdict(list)
    for name, finding in (*outliers, *drifted, *regressions):
        by_host[name].append(finding)
    twins, earlier_counts = TwinJudge(run, traits, limits_of), run.baseline.get("counts", {}) if run.baseline else {}

    def compared(host: Host) -> Host:
        """For the verdict only. The saved records keep what each node found alone."""
        counts = earlier_counts.get(host.name, {})
        records = {key: with_growth(twins.judged(host.name, record), counts) for key, record in host.records.items()}
        return replace(host, records=records)

    today = today or time.strftime("%Y-%m-%d", time.gmtime())
    verdicts = {
        name: host.verdict or judge_host(compared(host), by_host[name], today) for name, host in run.hosts.items()
    }
    return Fleet(verdicts, groups, drift, changes_since(run.baseline, verdicts, slower) if run.baseline else None)


def unmatched_models(run: Run) -> list[str]:
    """The keys of gpu_validate_model_thresholds that name no model of this run."""
    hosts = run.hosts.values()
    models = {model for host in hosts for model in host.plan["model_thresholds"]}
    names = {gpu["name"] for host in hosts if host.info for gpu in host.info["gpus"]} - {None}
    records = [record for host in hosts for record in host.records.values()]
    parts = {entry["name"] for record in records for kind in PART_KINDS for entry in entries_of(record, kind)}
    return sorted(model for model in models if names and not any(names_model(model, name) for name in names | parts))


def rejudge(host: Host, policy: Policy) -> None:
    """Apply the probes' rules again, under this policy."""
    host.plan = {**host.plan, **overridden(host.plan, policy)}
    given, by_model = policy["thresholds"], host.plan["model_thresholds"]
    host.records = {
        key: judge_record(PROBES[record["probe"]], record, record["thresholds"] | given, by_model)
        for key, record in host.records.items()
    }
    host.verdict = None
