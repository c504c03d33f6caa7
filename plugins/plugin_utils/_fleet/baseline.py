"""An earlier run, boiled down to what a later one is compared with."""

from __future__ import annotations

from ...module_utils._findings import Json, severity
from .._saved.run import Run
from .checks import REGRESSION
from .outliers import HostFinding, LimitsOf
from .samples import METRICS, Sample, samples_of, traits_of


def digest(run: Run, verdicts: dict[str, Json]) -> Json:
    """It is saved with the later run, which therefore never needs the earlier one again."""
    return {
        "runs": run.header["sources"],
        "samples": [list(sample) for host in run.hosts.values() for sample in samples_of(host)],
        "traits": {name: traits for name, host in run.hosts.items() if (traits := traits_of(host))},
        "gpus": [
            {"host": name, **{key: gpu[key] for key in ("pci_address", "uuid", "status")}}
            for name, verdict in verdicts.items()
            for gpu in verdict["gpus"]
            if gpu["uuid"]
        ],
    }


def judge_regressions(
    samples: list[Sample], earlier: list[Sample], groups: list[Json], limits_of: LimitsOf
) -> tuple[list[Json], list[HostFinding]]:
    before = {(sample.uuid, sample.metric, sample.platform): sample.value for sample in earlier if sample.uuid}
    # On a shared host copy rates wander by more than the threshold, and the twins' scatter shows by how much.
    scatter = {(group["model"], group["metric"], group["platform"]): group["deviation"] for group in groups}
    slower, findings = [], []
    for sample in samples:
        was = before.get((sample.uuid or "", sample.metric, sample.platform), 0)
        limits, deviation = limits_of(sample.host, sample.model), scatter[sample.model, sample.metric, sample.platform]
        floor = was - max(was * limits["regression_percent"] / 100, limits["outlier_deviations"] * deviation)
        if sample.value < floor:
            label, unit = METRICS[sample.metric]
            message = f"{label} fell from {was:,.1f} to {sample.value:,.1f} {unit} since the baseline."
            finding = REGRESSION.warn(message, measured=sample.value, limit=round(floor, 2), gpu=sample.gpu)
            findings.append((sample.host, finding))
            where = {"host": sample.host, "gpu": sample.gpu, "uuid": sample.uuid, "metric": sample.metric}
            slower.append(where | {"label": label, "unit": unit, "before": was, "now": sample.value})
    return slower, findings


def gpu_changes(baseline: Json, verdicts: dict[str, Json]) -> Json:
    """GPUs whose status is worse than it was, and slots that hold another GPU than they did."""
    by_uuid = {gpu["uuid"]: gpu for gpu in baseline["gpus"]}
    by_slot = {(gpu["host"], gpu["pci_address"]): gpu["uuid"] for gpu in baseline["gpus"]}
    worse, swapped = [], []
    for host, verdict in verdicts.items():
        for gpu in verdict["gpus"]:
            where, in_slot = {"host": host, "gpu": gpu["pci_address"]}, by_slot.get((host, gpu["pci_address"]))
            uuid = gpu["uuid"] or in_slot  # A lost GPU no longer tells its UUID.
            if uuid in by_uuid and severity(gpu["status"]) < severity(by_uuid[uuid]["status"]):
                worse.append(where | {"uuid": uuid, "before": by_uuid[uuid]["status"], "now": gpu["status"]})
            if in_slot and uuid != in_slot:
                swapped.append(where | {"before": in_slot, "now": uuid, "came_from": by_uuid.get(uuid, {}).get("host")})
    return {"worse": worse, "swapped": swapped}
