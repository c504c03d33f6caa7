"""What changed since an earlier run."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TypedDict

from ...module_utils._core.status import Status, severity
from ...module_utils._core.subject import Subject
from ...module_utils._judging.fleet_checks import OUTLIER_DEVIATIONS, REGRESSION, REGRESSION_PERCENT
from ...module_utils._probes.vocabulary import METRICS
from .._saved.baseline import Baseline, Sample
from .._saved.run import Run
from .._saved.verdict import Verdict
from .growth import counts_by_host
from .link_blame import Found, blamed
from .outliers import Group, HostFinding, LimitsOf, key_of_group
from .samples import group_key, samples_of
from .traits import traits_by_host
from .twins import features_by_host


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


class Changes(TypedDict):
    runs: list[str]
    slower: list[Slower]
    worse: list[Worse]
    swapped: list[Swapped]


def digest(run: Run, verdicts: dict[str, Verdict]) -> Baseline:
    """It is saved with the later run, which therefore never needs the earlier one again."""
    return {
        "runs": run.header["sources"],
        "samples": [list(sample) for host in run.hosts.values() for sample in samples_of(host)],
        "traits": traits_by_host(run),
        "features": features_by_host(run),
        "counts": counts_by_host(run),
        "gpus": [
            {"host": name, "pci_address": gpu["pci_address"], "uuid": gpu["uuid"], "status": gpu["status"]}
            for name, verdict in verdicts.items()
            for gpu in verdict["gpus"]
            if gpu["uuid"]
        ],
    }


def judge_regressions(
    samples: list[Sample], earlier: list[Sample], groups: list[Group], limits_of: LimitsOf
) -> tuple[list[Slower], list[HostFinding]]:
    def key(sample: Sample) -> Hashable:
        return sample.kind, sample.lasting_id, sample.metric, sample.platform

    before = {key(sample): sample.value for sample in earlier if sample.lasting_id}
    # A change must also exceed the scatter among twins: on a shared host, copy rates wander by more than the threshold.
    scatter = {key_of_group(group): group["deviation"] for group in groups}
    slower: list[Slower] = []
    findings: list[Found] = []
    for sample in samples if before else ():
        if not (was := before.get(key(sample))):
            continue
        metric, limits = METRICS[sample.kind, sample.metric], limits_of(sample.host, sample.model)
        percent = max(limits[REGRESSION_PERCENT], metric.noise_percent)
        allowed = max(was * percent / 100, limits[OUTLIER_DEVIATIONS] * scatter[group_key(sample)])
        if not metric.is_worse(sample.value, limit := metric.worsened(was, allowed)):
            continue
        moved = "fell" if sample.value < was else "rose"
        message = f"{metric.label} {moved} from {was:,.1f} to {metric.worded(sample.value)} since the baseline."
        finding = REGRESSION.warn(message, measured=sample.value, limit=round(limit, 2), subject=sample.subject)
        findings.append((sample, finding))
        slower.append(
            {
                "host": sample.host,
                "subject": sample.subject,
                "gpu": finding["gpu"],
                "uuid": sample.lasting_id if sample.kind == "gpu" else None,
                "metric": metric.key,
                "label": metric.label,
                "unit": metric.unit,
                "before": was,
                "now": sample.value,
            }
        )
    return slower, blamed(findings, samples)


def changes_since(baseline: Baseline, verdicts: dict[str, Verdict], slower: list[Slower]) -> Changes:
    """Adds the GPUs whose status is worse than it was, and the slots that hold another GPU than they did."""
    by_uuid = {gpu["uuid"]: gpu for gpu in baseline["gpus"]}
    by_slot = {(gpu["host"], gpu["pci_address"]): gpu["uuid"] for gpu in baseline["gpus"]}
    changes: Changes = {"runs": baseline["runs"], "slower": slower, "worse": [], "swapped": []}
    for host, verdict in verdicts.items():
        for gpu in verdict["gpus"]:
            slot, in_slot = gpu["pci_address"], by_slot.get((host, gpu["pci_address"]))
            if not (uuid := gpu["uuid"] or in_slot):  # A lost GPU no longer tells its UUID.
                continue
            was = by_uuid.get(uuid)
            if was and severity(gpu["status"]) < severity(was["status"]):
                changes["worse"].append(Worse(host=host, gpu=slot, uuid=uuid, before=was["status"], now=gpu["status"]))
            if in_slot and uuid != in_slot:
                came_from = was["host"] if was else None
                changes["swapped"].append(Swapped(host=host, gpu=slot, before=in_slot, now=uuid, came_from=came_from))
    return changes
