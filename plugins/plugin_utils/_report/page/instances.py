"""Puts the MIG instances of a node's GPUs into words for scripts/instances.js, which draws them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ....module_utils._core.finding import Finding, Status, affects_verdict, worst
from ....module_utils._core.metric import Reading
from ....module_utils._core.mig import Instance
from ....module_utils._core.record import GpuEntry, instances_of
from ....module_utils._core.untyped import Json
from ..._state.samples import ColumnTable
from ..subjects import Subjects
from ..text import one_line
from .formats import figure


class _Load(NamedTuple):
    """What one probe measured on one instance."""

    table: ColumnTable
    entry: GpuEntry

    @property
    def probe(self) -> str:
        return self.table.view.record["probe"]


def _loads_of(instance: Instance, gpus: Subjects) -> list[_Load]:
    return [
        _Load(table, entry)
        for table, _rows in gpus.tables
        for parent in table.view.peers
        for entry in instances_of(parent)
        if entry["instance"]["uuid"] == instance["uuid"]
    ]


def _status(instance: Instance, loads: list[_Load], findings: list[Finding]) -> Status:
    """`findings` are those of the parent GPU that affect the verdict. A waived one leaves the instance as passed."""
    statuses = [finding["status"] for finding in findings if finding["subject"]["id"] == instance["id"]]
    # A fault of all the instances is one finding about the parent, so only the instance's own entry shows it.
    probes = {finding.get("probe") for finding in findings if finding["subject"]["kind"] == "gpu"}
    statuses += [load.entry["status"] or "error" for load in loads if load.probe in probes]
    return worst([*statuses, "pass" if any(load.entry["tested"] for load in loads) else "skip"])


def _readings(loads: list[_Load]) -> Iterator[Reading]:
    """Yield the figures that the table of nodes has too, and any other that is past a limit."""
    for table, entry in loads:
        for metric in table.scope.metrics:
            reading = metric.read(entry, table.view)
            if reading and ((metric.column and metric.comparable_when) or reading.status in ("fail", "warn")):
                yield reading


def _instance_row(instance: Instance, gpus: Subjects, findings: list[Finding]) -> Json:
    loads = _loads_of(instance, gpus)
    return {
        "id": instance["id"],
        "uuid": one_line(instance["uuid"]),
        "profile": one_line(instance["profile"]),
        "status": _status(instance, loads, findings),
        "tested": list(dict.fromkeys(load.probe for load in loads if load.entry["tested"])),
        "figures": {
            reading.metric.label: (f"{figure(reading.value)} {reading.metric.unit}", reading.status)
            for reading in _readings(loads)
        },
    }


def instance_details(gpus: Subjects, findings: list[Finding]) -> dict[str, list[Json]]:
    """Return the instances of each GPU that has some, by the GPU's PCI address."""
    details = {}
    for gpu in gpus.facts:
        if not (gpu and (layout := gpu.get("instances"))):
            continue
        own = [finding for finding in findings if finding["gpu"] == gpu["pci_address"] and affects_verdict(finding)]
        details[str(gpu["pci_address"])] = [_instance_row(instance, gpus, own) for instance in layout]
    return details
