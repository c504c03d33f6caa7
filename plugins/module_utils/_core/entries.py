"""Builds the entries of a record: those of GPUs, of their MIG instances, and of other parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from .info import GpuIdentity, GpuInfo, gpu_identity
from .mig import Instance, layout_in_words, percent_left_out
from .problem import SavedProblem
from .record import GpuEntry, LoadedGpu, PartEntry
from .task import WorkerOutcome
from .telemetry import MemoryErrorsUnderLoad


def gpu_entry(
    gpu: GpuIdentity,
    outcome: WorkerOutcome | None = None,
    problem: SavedProblem | None = None,
    skipped: str | None = None,
) -> GpuEntry:
    """Return a GPU's entry for a record. The GPU counts as tested only if its worker finished without a problem."""
    entry = {**gpu_identity(gpu), "status": None, "tested": False, "problem": problem, "skipped": skipped}
    if outcome:
        entry |= {"tested": not outcome.problem, "problem": outcome.problem, **outcome.data}
    return cast(GpuEntry, entry)


def untested_entries(gpus: list[GpuInfo]) -> list[GpuEntry]:
    return [gpu_entry(gpu, problem=gpu["problem"]) for gpu in gpus]


def part_entry(part_id: str, model: str | None, problem: SavedProblem | None = None) -> PartEntry:
    """Return the entry of a link, a port, a pair or a group. With a problem, the part counts as untested."""
    return {"id": part_id, "name": model, "status": None, "tested": not problem, "problem": problem, "skipped": None}


def instance_entry(
    gpu: GpuInfo, instance: Instance, outcome: WorkerOutcome | None = None, skipped: str | None = None
) -> LoadedGpu:
    """Return a MIG instance's entry. It is a GPU's entry, with the index and the PCI address of its parent."""
    name = f"{gpu['name']} MIG {instance['profile']}"
    identity: GpuIdentity = {**gpu_identity(gpu), "uuid": instance["uuid"], "name": name}
    return cast(LoadedGpu, {**gpu_entry(identity, outcome, skipped=skipped), "instance": instance})


def parent_entry(gpu: GpuInfo, instances: list[LoadedGpu], all_selected: bool) -> LoadedGpu:
    """Return the entry of a GPU under MIG. It counts as tested only if all its instances were.

    Every worker has read the parent's ECC counters. The parent takes the reading with the most new errors.
    """
    readings = [reading for instance in instances if (reading := instance.pop("ecc", None))]
    layout = gpu["instances"] or []
    return {
        **gpu_entry(gpu),
        "tested": all_selected and all(instance["tested"] for instance in instances),
        "shared": not all_selected or any(instance.get("shared") for instance in instances),
        "ecc": max(readings, key=_new_errors, default=None),
        "mig": {
            "layout": layout_in_words(layout),
            "leaves_nothing_out": not any(percent_left_out(layout)),
            "instances": instances,
        },
    }


def _new_errors(ecc: MemoryErrorsUnderLoad) -> list[int]:
    worst_first = ecc["new_uncorrected"], ecc["new_uncorrected_rows"], ecc["new_corrected"], ecc["new_corrected_rows"]
    return [count or 0 for count in worst_first]


def total_of(instances: Sequence[GpuEntry], key: str) -> Any:
    """Return the sum of one measurement over a GPU's instances, or None if none of them has it."""
    values: list[Any] = [value for instance in instances if (value := instance.get(key)) is not None]
    return round(sum(values), 2) if values else None
