"""What changed since the earlier runs: those in the history, and those named as the baseline.

Values that are worse than the same part's were, in the history or in a baseline.

The baselines of several runs as one, so that a retest does not erase what the others were compared with.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import TypedDict

from ...module_utils._core.finding import Status, severity
from ...module_utils._core.subject import Subject
from ...module_utils._probes.declarations import METRICS
from ...module_utils._rules.controller_checks import GONE, OUTLIER_DEVIATIONS, REGRESSION, REGRESSION_PERCENT
from .._runs.past import Baseline, EarlierGpu, Loss, Sample
from .._runs.run import Host, Run, Verdict
from .._state.samples import GroupKey, Samples, group_key, samples_of
from .._state.traits import traits_by_host
from .._state.trends import Trends
from .drift import features_by_host
from .growth import counts_by_host
from .link_blame import SampleFinding
from .outliers import LimitsOf, spread_of

_ACCEPT = "If the change is meant, set baseline_since to this run's id."


class Slower(TypedDict):
    host: str
    subject: Subject
    gpu: str | None
    uuid: str | None
    metric: str
    label: str
    unit: str
    before: float
    now: float
    changed: str | None  # the conditions that differ, in words


def trends_of_a_baseline(earlier: list[Sample], limits_of: LimitsOf, hosts: Collection[str]) -> Trends:
    """`earlier` are the samples of the runs in gpu_validate_baseline, and `hosts` are those of the later run."""
    values: dict[GroupKey, list[float]] = defaultdict(list)
    for sample in earlier:
        values[group_key(sample)].append(sample.value)
    # That of the earlier run: a fault on half the GPUs widens the scatter of this one until it hides itself.
    scatter = {key: spread_of(own).deviation for key, own in values.items()}

    def noise_of(sample: Sample) -> float:
        host = sample.host if sample.host in hosts else next(iter(hosts))
        return limits_of(host, sample.model)[OUTLIER_DEVIATIONS] * scatter[group_key(sample)]

    return Trends.of_a_baseline(earlier, noise_of)


def _what_changed(before: str, now: str) -> str | None:
    old, new = before.split(", "), now.split(", ")
    went, came = ", ".join(each for each in old if each not in new), ", ".join(each for each in new if each not in old)
    if went and came:
        return f"{went} is now {came}"
    return f"no longer {went}" if went else f"now {came}" if came else None


def judge_loss(loss: Loss, limits_of: LimitsOf, *, named: bool) -> tuple[Slower, SampleFinding] | None:
    """`named` says that it is against a baseline that the user named, and not against the history."""
    sample, was = Sample(*loss["sample"][: len(Sample._fields)]), loss["before"]
    if not (metric := METRICS.get((sample.kind, sample.metric))):
        return None
    percent = max(limits_of(sample.host, sample.model)[REGRESSION_PERCENT], metric.noise_percent)
    if not metric.is_worse(sample.value, limit := metric.worsened(was, max(was * percent / 100, loss["noise"]))):
        return None
    moved, changed = "fell" if sample.value < was else "rose", _what_changed(loss["platform"], sample.platform)
    now = metric.worded(sample.value)
    change = f"from {was:,.1f} to {now} since the baseline" if named else f"from its usual {was:,.1f} to {now}"
    finding = REGRESSION.warn(
        f"{metric.label} {moved} {change}." + (f" What changed: {changed}." if changed else ""),
        measured=sample.value,
        limit=round(limit, 2),
        subject=sample.subject,
        action=None if named else f"{REGRESSION.action} {_ACCEPT}",
    )
    finding["bars"] = [{"subject": sample.subject, "metric": sample.metric, "limit": round(limit, 2)}]
    slower: Slower = {
        "host": sample.host,
        "subject": sample.subject,
        "gpu": finding["gpu"],
        "uuid": sample.lasting_id if sample.kind == "gpu" else None,
        "metric": metric.key,
        "label": metric.label,
        "unit": metric.unit,
        "before": was,
        "now": sample.value,
        "changed": changed,
    }
    return slower, (sample, finding)


class Worse(TypedDict):
    host: str
    gpu: str | None
    uuid: str
    before: Status
    now: Status


class Swapped(TypedDict):
    host: str
    gpu: str | None
    before: str
    now: str
    came_from: str | None
    before_serial: str | None
    now_serial: str | None


class Changes(TypedDict):
    runs: list[str]  # those named as the baseline
    history: bool  # Some host has earlier runs in the history.
    compared: int  # values
    not_compared: dict[str, int]  # by reason
    hosts_not_compared: list[str]  # They measured nothing.
    slower: list[Slower]
    worse: list[Worse]
    swapped: list[Swapped]


@dataclass
class Regressions:
    slower: list[Slower] = field(default_factory=list)
    found: list[SampleFinding] = field(default_factory=list)
    compared: int = 0
    not_compared: Counter[str] = field(default_factory=Counter)
    hosts_with_values: set[str] = field(default_factory=set)


def _serials(host: Host) -> dict[str | None, str | None]:
    return {gpu["uuid"]: gpu["serial"] for gpu in host.info["gpus"]} if host.info else {}


def baseline_from(run: Run, verdicts: dict[str, Verdict]) -> Baseline:
    """It is saved with the later run, which therefore never needs the earlier one again."""
    return {
        "runs": run.header["sources"],
        "samples": [list(sample) for host in run.hosts.values() for sample in samples_of(host).values],
        "traits": traits_by_host(run),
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


def judge_regressions(run: Run, samples: dict[str, Samples], earlier: list[Sample], limits_of: LimitsOf) -> Regressions:
    baseline, result = (
        trends_of_a_baseline(earlier, limits_of, run.hosts) if run.baseline and run.hosts else None,
        Regressions(),
    )
    for name, host in run.hosts.items():
        if samples[name].count or samples[name].spoiled:
            result.hosts_with_values.add(name)
        named = baseline.compare(samples[name]) if baseline else None
        comparisons = list(filter(None, (named, host.past and host.past["comparison"])))
        judged = (judge_loss(loss, limits_of, named=each is named) for each in comparisons for loss in each["losses"])
        once: dict[object, tuple[Slower, SampleFinding]] = {}
        for slower, (sample, finding) in filter(None, judged):
            once.setdefault((sample.kind, sample.id, sample.metric, sample.value), (slower, (sample, finding)))
        result.slower += [slower for slower, _ in once.values()]
        result.found += [found for _, found in once.values()]
        if fullest := max(comparisons, key=lambda each: each["compared"], default=None):
            result.compared += fullest["compared"]
            result.not_compared += Counter(fullest["not_compared"])
    return result


def _remembered_gpus(run: Run) -> Iterator[EarlierGpu]:
    for name, host in run.hosts.items():
        for part in host.past["machine"]["parts"] if host.past and host.past["machine"] else ():
            if part["subject"]["kind"] == "gpu" and part["identity"] and part["status"]:
                yield {
                    "host": name,
                    "pci_address": part["subject"]["id"],
                    "uuid": part["identity"],
                    "status": part["status"],
                }


def _remembered_swaps(run: Run) -> Iterator[Swapped]:
    for name, host in run.hosts.items():
        for swap in host.past["swaps"] if host.past else ():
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


def changes_since(run: Run, verdicts: dict[str, Verdict], regressions: Regressions) -> Changes | None:
    """Adds the GPUs whose status is worse than it was, and the slots that hold another GPU than they did."""
    history = bool(regressions.compared and not run.baseline) or any(
        h.past and h.past["runs"] for h in run.hosts.values()
    )
    if not (run.baseline or history):
        return None
    named, serials = (run.baseline["gpus"], run.baseline["serials"]) if run.baseline else ([], {})
    earlier = [*_remembered_gpus(run), *named]
    by_uuid = {gpu["uuid"]: gpu for gpu in earlier}
    by_slot, named_by_slot = (
        {(gpu["host"], gpu["pci_address"]): gpu["uuid"] for gpu in own} for own in (earlier, named)
    )
    worse, swapped = (
        list[Worse](),
        {(swap["host"], swap["before"], swap["now"]): swap for swap in _remembered_swaps(run)},
    )
    for host, verdict in verdicts.items():
        if any(found["check"] == GONE.name for found in verdict["findings"]):
            here = {gpu["uuid"] or by_slot.get((host, gpu["pci_address"])) for gpu in verdict["gpus"]}
            gone = (gpu for gpu in by_uuid.values() if gpu["host"] == host and gpu["uuid"] not in here)
            worse += [
                Worse(host=host, gpu=gpu["pci_address"], uuid=gpu["uuid"], before=gpu["status"], now="fail")
                for gpu in gone
            ]
        for gpu in verdict["gpus"]:
            slot = gpu["pci_address"]
            if not (uuid := gpu["uuid"] or by_slot.get((host, slot))):  # A lost GPU no longer tells its UUID.
                continue
            was = by_uuid.get(uuid)
            if was and severity(gpu["status"]) < severity(was["status"]):
                worse.append(Worse(host=host, gpu=slot, uuid=uuid, before=was["status"], now=gpu["status"]))
            if (before := named_by_slot.get((host, slot), uuid)) != uuid and (host, before, uuid) not in swapped:
                swapped[host, before, uuid] = {
                    "host": host,
                    "gpu": slot,
                    "before": before,
                    "now": uuid,
                    "came_from": was["host"] if was else None,
                    "before_serial": serials.get(before),
                    "now_serial": _serials(run.hosts[host]).get(uuid),
                }
    # In a passive run no host has values, and only the GPUs' statuses are compared.
    measured = regressions.hosts_with_values or {host for host, verdict in verdicts.items() if verdict["tested"]}
    return {
        "runs": run.baseline["runs"] if run.baseline else [],
        "history": history,
        "compared": regressions.compared,
        "not_compared": dict(regressions.not_compared),
        "hosts_not_compared": [host for host in verdicts if host not in measured],
        "slower": regressions.slower,
        "worse": worse,
        "swapped": list(swapped.values()),
    }


def merged_baseline(runs: list[Run]) -> Baseline | None:
    """The oldest run comes first. Each host keeps the oldest baseline that it was compared with."""
    baselines = [run.baseline for run in runs if run.baseline]
    if not baselines:
        return None
    merged_hosts = {name for run in runs for name in run.hosts}
    chosen: dict[str, Baseline] = {}
    for run in runs:
        if baseline := run.baseline:
            known = {*baseline["traits"], *(gpu["host"] for gpu in baseline["gpus"])}
            known |= {sample[0] for sample in baseline["samples"]}
            # A host that this run did not retest would only be compared with itself. A stranger is a peer.
            chosen = {name: baseline for name in known if name in run.hosts or name not in merged_hosts} | chosen
    # Counters are those of the host's last run, as growth before a repair is no news after it.
    counts = {name: run.baseline["counts"].get(name) if run.baseline else None for run in runs for name in run.hosts}
    return {
        "runs": list(dict.fromkeys(name for each in baselines for name in each["runs"])),
        "samples": [sample for each in baselines for sample in each["samples"] if chosen.get(sample[0]) is each],
        "gpus": [gpu for each in baselines for gpu in each["gpus"] if chosen.get(gpu["host"]) is each],
        "traits": {name: each["traits"][name] for name, each in sorted(chosen.items()) if name in each["traits"]},
        "features": {name: each["features"][name] for name, each in chosen.items() if name in each["features"]},
        "counts": {name: own for name, own in counts.items() if own},
        "serials": {uuid: serial for each in baselines for uuid, serial in each["serials"].items()},
    }
