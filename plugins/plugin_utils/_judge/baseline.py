"""What changed since the earlier runs: those in the history, and those named as the baseline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypedDict

from ...module_utils._core.finding import Status, severity
from ...module_utils._judging.history_checks import GONE
from .._runs.baseline import Baseline, EarlierGpu, Sample
from .._runs.run import Host, Run
from .._runs.verdict import Verdict
from .._state.samples import Samples, samples_of
from .._state.traits import traits_by_host
from .growth import counts_by_host
from .link_blame import Found
from .outliers import LimitsOf
from .regressions import Slower, judge_loss, trends_of_a_baseline
from .twins import features_by_host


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
    found: list[Found] = field(default_factory=list)
    compared: int = 0
    not_compared: Counter[str] = field(default_factory=Counter)
    hosts_with_values: set[str] = field(default_factory=set)


def _serials(host: Host) -> dict[str | None, str | None]:
    return {gpu["uuid"]: gpu["serial"] for gpu in host.info["gpus"]} if host.info else {}


def digest(run: Run, verdicts: dict[str, Verdict]) -> Baseline:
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
        once: dict[object, tuple[Slower, Found]] = {}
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
