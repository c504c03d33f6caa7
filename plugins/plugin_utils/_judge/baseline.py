"""Compares a run with earlier runs: those that the user named as the baseline, and those in the history.

It finds regressions (values that are worse than the same part's earlier values), GPUs whose status has got worse, and
GPUs that were swapped. Changes of versions are in upgrades.py.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import TypedDict

from ...module_utils._core.finding import Finding, Status, severity
from ...module_utils._core.subject import Subject
from ...module_utils._probes.declarations import METRICS
from ...module_utils._rules.controller_checks import GONE, OUTLIER_DEVIATIONS, REGRESSION, REGRESSION_PERCENT
from .._runs.past import Baseline, EarlierGpu, Loss, Sample, saved_sample
from .._runs.run import Host, Run, Verdict
from .._state.machines import parts_of
from .._state.samples import GroupKey, Samples, group_key, samples_of
from .._state.traits import traits_by_host, versions_of
from .._state.trends import Trends
from .drift import features_by_host
from .growth import counts_by_host
from .link_blame import SampleFinding
from .outliers import LimitsOf, statistics_of
from .upgrades import SLOWER_ACTION, HostUpgrades, VersionGroup, upgrades_since_baseline

_ACCEPT_ACTION = "If the change is meant, set baseline_since to this run's id."


class SlowerValue(TypedDict):
    host: str
    subject: Subject
    gpu: str | None
    uuid: str | None
    metric: str
    label: str
    unit: str
    before: float
    now: float
    changed: str | None  # which conditions differ between the two measurements, in words
    after_upgrade: str | None  # the change of versions with which the loss began


class WorseGpu(TypedDict):
    host: str
    gpu: str | None
    uuid: str
    before: Status
    now: Status


class SwappedGpu(TypedDict):
    host: str
    gpu: str | None
    before: str
    now: str
    came_from: str | None
    before_serial: str | None
    now_serial: str | None


class Changes(TypedDict):
    """What has changed since the earlier runs, as the report shows it."""

    runs: list[str]  # the runs that were named as the baseline
    history: bool  # Some host has earlier runs in the history.
    compared: int  # how many values were compared
    not_compared: dict[str, int]  # how many were not, by reason
    hosts_not_compared: list[str]  # the hosts that measured nothing
    slower: list[SlowerValue]
    worse: list[WorseGpu]
    swapped: list[SwappedGpu]
    versions: list[VersionGroup]


@dataclass
class Regressions:
    slower: list[SlowerValue] = field(default_factory=list)
    findings: list[SampleFinding] = field(default_factory=list)
    compared: int = 0
    not_compared: Counter[str] = field(default_factory=Counter)
    hosts_with_values: set[str] = field(default_factory=set)
    since_baseline: dict[str, HostUpgrades] = field(default_factory=dict)  # the hosts whose versions have changed


def baseline_from(run: Run, verdicts: dict[str, Verdict]) -> Baseline:
    """Reduce an earlier run to the data needed for comparisons. The new run saves this, so it needs no old files."""
    return {
        "runs": run.header["sources"],
        "samples": [list(sample) for host in run.hosts.values() for sample in samples_of(host).values],
        "traits": traits_by_host(run),
        "versions": {name: versions_of(host.info, host.records.values()) for name, host in run.hosts.items()},
        "features": features_by_host(run),
        "counts": counts_by_host(run),
        "serials": {uuid: serial for host in run.hosts.values() for uuid, serial in _serials(host).items() if uuid},
        "gpus": [
            {"host": name, "pci_address": gpu["pci_address"], "uuid": gpu["uuid"], "status": gpu["status"]}
            for name, verdict in verdicts.items()
            for gpu in verdict["gpus"]
            if gpu["uuid"]
        ],
    }


def _serials(host: Host) -> dict[str | None, str | None]:
    return {gpu["uuid"]: gpu["serial"] for gpu in host.info["gpus"]} if host.info else {}


def merged_baseline(runs: list[Run]) -> Baseline | None:
    """Join the baselines of `runs`, which are given oldest first. Each host keeps the baseline of its first run.

    For example, run A has last month's run as its baseline, and the retest B has A. The merge of A and B is then
    compared with last month's run.
    """
    baselines = [run.baseline for run in runs if run.baseline]
    if not baselines:
        return None
    merged_hosts = {name for run in runs for name in run.hosts}
    chosen: dict[str, Baseline] = {}  # by host
    for run in runs:
        if baseline := run.baseline:
            hosts = {*baseline["traits"], *(gpu["host"] for gpu in baseline["gpus"])}
            hosts |= {saved_sample(sample).host for sample in baseline["samples"]}
            # Skip a host that only another of the merged runs tested. This baseline may be that very run, and the host
            # would then be compared with itself. Keep a host that no merged run tested, as a like node to compare with.
            chosen = {name: baseline for name in hosts if name in run.hosts or name not in merged_hosts} | chosen
    # Error counts come from the baseline of the host's last run. Errors from before a repair are then not new again.
    counts = {name: run.baseline["counts"].get(name) if run.baseline else None for run in runs for name in run.hosts}
    return {
        "runs": list(dict.fromkeys(name for baseline in baselines for name in baseline["runs"])),
        "samples": [
            sample
            for baseline in baselines
            for sample in baseline["samples"]
            if chosen.get(saved_sample(sample).host) is baseline
        ],
        "gpus": [gpu for baseline in baselines for gpu in baseline["gpus"] if chosen.get(gpu["host"]) is baseline],
        "traits": {name: chosen[name]["traits"][name] for name in sorted(chosen) if name in chosen[name]["traits"]},
        "versions": {name: baseline.get("versions", {}).get(name, {}) for name, baseline in sorted(chosen.items())},
        "features": {name: chosen[name]["features"][name] for name in chosen if name in chosen[name]["features"]},
        "counts": {name: host_counts for name, host_counts in counts.items() if host_counts},
        "serials": {uuid: serial for baseline in baselines for uuid, serial in baseline["serials"].items()},
    }


def judge_regressions(
    run: Run, measured: dict[str, Samples], baseline_samples: list[Sample], limits_of: LimitsOf
) -> Regressions:
    """Compare each host's values with the named baseline, and with its parts' usual values in the history."""
    baseline = _baseline_trends(baseline_samples, limits_of, run.hosts) if run.baseline and run.hosts else None
    result = Regressions()
    upgrades = upgrades_since_baseline(run)
    for name, host in run.hosts.items():
        if measured[name].count or measured[name].spoiled:
            result.hosts_with_values.add(name)
        with_baseline = baseline.compare(measured[name], upgrades.get(name, [])) if baseline else None
        if with_baseline and name in upgrades:
            result.since_baseline[name] = HostUpgrades(upgrades[name], with_baseline.get("rates", []))
        with_history = host.past["comparison"] if host.past else None
        comparisons = [comparison for comparison in (with_baseline, with_history) if comparison]
        reported = set()  # A value that both comparisons find too slow is reported once.
        for comparison in comparisons:
            for loss in comparison["losses"]:
                sample = saved_sample(loss["sample"])
                key = sample.kind, sample.id, sample.metric, sample.value
                finding = _regression_finding(sample, loss, limits_of, is_from_baseline=comparison is with_baseline)
                if finding and key not in reported:
                    reported.add(key)
                    result.slower.append(_slower_value(sample, loss, finding))
                    result.findings.append((sample, finding))
        if comparisons:
            fullest = max(comparisons, key=lambda comparison: comparison["compared"])
            result.compared += fullest["compared"]
            result.not_compared += Counter(fullest["not_compared"])
    return result


def _baseline_trends(samples: list[Sample], limits_of: LimitsOf, hosts: Collection[str]) -> Trends:
    """Index the baseline's values by part, each with its normal noise. `hosts` are those of the run being judged."""
    values: dict[GroupKey, list[float]] = defaultdict(list)
    for sample in samples:
        values[group_key(sample)].append(sample.value)
    # The noise is the spread among like parts in the baseline. In this run, a fault on half of the GPUs would widen the
    # spread enough to hide itself.
    scatter = {key: statistics_of(group_values).deviation for key, group_values in values.items()}

    def noise_of(sample: Sample) -> float:
        host = sample.host if sample.host in hosts else next(iter(hosts))
        return limits_of(host, sample.model)[OUTLIER_DEVIATIONS] * scatter[group_key(sample)]

    return Trends.from_baseline(samples, noise_of)


def _regression_finding(sample: Sample, loss: Loss, limits_of: LimitsOf, *, is_from_baseline: bool) -> Finding | None:
    """Return a finding if the value has got worse by more than both regression_percent and the normal noise."""
    if not (metric := METRICS.get((sample.kind, sample.metric))):
        return None
    before = loss["before"]
    percent = max(limits_of(sample.host, sample.model)[REGRESSION_PERCENT], metric.noise_percent)
    limit = metric.worsened(before, max(before * percent / 100, loss["noise"]))
    if not metric.is_worse(sample.value, limit):
        return None
    moved, now = "fell" if sample.value < before else "rose", metric.worded(sample.value)
    if is_from_baseline:
        message, action = f"{metric.label} {moved} from {before:,.1f} to {now} since the baseline.", None
    else:
        message = f"{metric.label} {moved} from its usual {before:,.1f} to {now}."
        action = f"{REGRESSION.action} {_ACCEPT_ACTION}"
    if changed := _changed_conditions(loss["platform"], sample.platform):
        message += f" What changed: {changed}."
    if cause := loss.get("after_upgrade"):
        message += f" Likely cause: {cause}."
        action = SLOWER_ACTION if is_from_baseline else f"{SLOWER_ACTION} {_ACCEPT_ACTION}"
    finding = REGRESSION.warn(
        message, measured=sample.value, limit=round(limit, 2), subject=sample.subject, action=action
    )
    finding["bars"] = [{"subject": sample.subject, "metric": sample.metric, "limit": round(limit, 2)}]
    if cause:
        finding["after_upgrade"] = cause
    return finding


def _slower_value(sample: Sample, loss: Loss, finding: Finding) -> SlowerValue:
    metric = METRICS[sample.kind, sample.metric]
    return {
        "host": sample.host,
        "subject": sample.subject,
        "gpu": finding["gpu"],
        "uuid": sample.lasting_id if sample.kind == "gpu" else None,
        "metric": metric.key,
        "label": metric.label,
        "unit": metric.unit,
        "before": loss["before"],
        "now": sample.value,
        "changed": _changed_conditions(loss["platform"], sample.platform),
        "after_upgrade": loss.get("after_upgrade"),
    }


def _changed_conditions(before: str, now: str) -> str | None:
    """Describe how two comma-separated lists of conditions differ, as in "x16 is now x8"."""
    old, new = before.split(", "), now.split(", ")
    removed = ", ".join(condition for condition in old if condition not in new)
    added = ", ".join(condition for condition in new if condition not in old)
    if removed and added:
        return f"{removed} is now {added}"
    if removed:
        return f"no longer {removed}"
    return f"now {added}" if added else None


def changes_since(
    run: Run, verdicts: dict[str, Verdict], regressions: Regressions, versions: list[VersionGroup]
) -> Changes | None:
    """Return all that has changed since the earlier runs, or None if there is no earlier run to compare with."""
    has_earlier_runs = any(host.past and host.past["runs"] for host in run.hosts.values())
    has_history = bool(regressions.compared and not run.baseline) or has_earlier_runs
    if not (run.baseline or has_history or versions):
        return None
    earlier_gpus = list(_gpus_in_history(run))
    if run.baseline:
        earlier_gpus += run.baseline["gpus"]
    by_uuid = {gpu["uuid"]: gpu for gpu in earlier_gpus}
    uuid_by_slot = _uuid_by_slot(earlier_gpus)
    # A run of only passive probes measures no rates. Its hosts still count as compared, through their GPU statuses.
    compared_hosts = regressions.hosts_with_values or {host for host, verdict in verdicts.items() if verdict["tested"]}
    return {
        "runs": run.baseline["runs"] if run.baseline else [],
        "history": has_history,
        "compared": regressions.compared,
        "not_compared": dict(regressions.not_compared),
        "hosts_not_compared": [host for host in verdicts if host not in compared_hosts],
        "slower": regressions.slower,
        "worse": [gpu for host in verdicts for gpu in _worse_gpus(host, verdicts[host], by_uuid, uuid_by_slot)],
        "swapped": _swapped_gpus(run, verdicts, by_uuid),
        "versions": versions,
    }


def _gpus_in_history(run: Run) -> Iterator[EarlierGpu]:
    for name, host in run.hosts.items():
        for part in parts_of(host.past["machine"] if host.past else None):
            if part["subject"]["kind"] == "gpu" and part["identity"] and part["status"]:
                yield EarlierGpu(
                    host=name, pci_address=part["subject"]["id"], uuid=part["identity"], status=part["status"]
                )


def _uuid_by_slot(gpus: list[EarlierGpu]) -> dict[tuple[str, str | None], str]:
    return {(gpu["host"], gpu["pci_address"]): gpu["uuid"] for gpu in gpus}


def _worse_gpus(
    host: str, verdict: Verdict, earlier: dict[str, EarlierGpu], uuid_by_slot: dict[tuple[str, str | None], str]
) -> Iterator[WorseGpu]:
    """Yield the host's GPUs that are missing, and those whose status is worse than it was."""
    # A GPU that has fallen off the bus no longer reports its UUID. Use the UUID that its slot had.
    uuids = [gpu["uuid"] or uuid_by_slot.get((host, gpu["pci_address"])) for gpu in verdict["gpus"]]
    if any(finding["check"] == GONE.name for finding in verdict["findings"]):
        for old in earlier.values():
            if old["host"] == host and old["uuid"] not in uuids:
                yield WorseGpu(host=host, gpu=old["pci_address"], uuid=old["uuid"], before=old["status"], now="fail")
    for gpu, uuid in zip(verdict["gpus"], uuids):
        if uuid and uuid in earlier and severity(gpu["status"]) < severity(earlier[uuid]["status"]):
            before = earlier[uuid]["status"]
            yield WorseGpu(host=host, gpu=gpu["pci_address"], uuid=uuid, before=before, now=gpu["status"])


def _swapped_gpus(run: Run, verdicts: dict[str, Verdict], earlier: dict[str, EarlierGpu]) -> list[SwappedGpu]:
    """Return the swaps that the history noticed, and the slots that hold another GPU than in the baseline."""
    swapped = {(swap["host"], swap["before"], swap["now"]): swap for swap in _swaps_in_history(run)}
    if not run.baseline:
        return list(swapped.values())
    in_baseline = _uuid_by_slot(run.baseline["gpus"])
    for host, verdict in verdicts.items():
        for gpu in verdict["gpus"]:
            before, now = in_baseline.get((host, gpu["pci_address"])), gpu["uuid"]
            if before and now and before != now and (host, before, now) not in swapped:
                swapped[host, before, now] = {
                    "host": host,
                    "gpu": gpu["pci_address"],
                    "before": before,
                    "now": now,
                    "came_from": earlier[now]["host"] if now in earlier else None,
                    "before_serial": run.baseline["serials"].get(before),
                    "now_serial": _serials(run.hosts[host]).get(now),
                }
    return list(swapped.values())


def _swaps_in_history(run: Run) -> Iterator[SwappedGpu]:
    for name, host in run.hosts.items():
        if not host.past:
            continue
        for swap in host.past["swaps"]:
            if swap["subject"]["kind"] == "gpu":
                yield {
                    "host": name,
                    "gpu": swap["subject"]["id"],
                    "before": swap["before"],
                    "now": swap["now"],
                    "came_from": swap["came_from"],
                    "before_serial": swap["before_serial"],
                    "now_serial": swap["now_serial"],
                }
