"""Each subject of a host, with all that the probes measured of it."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from ...module_utils._core.finding import counts
from ...module_utils._core.info import GpuIdentity, GpuInfo, gpu_key
from ...module_utils._core.metric import Metric, Reading
from ...module_utils._core.probe import Scope
from ...module_utils._core.record import Entry, GpuEntry, View, is_cpu, subject_of
from ...module_utils._core.status import Status, worst
from ...module_utils._core.subject import NODE, PART_KINDS, Kind, Subject, gpu_subject
from ...module_utils._probes.catalog import PROBES
from .document import HostReport, known_records


class Result(NamedTuple):
    """One record's entry for one subject."""

    key: str  # the record's: the probe's name, with a number from its second run on
    scope: Scope[Any, Any]
    view: View[Any, Any]
    entry: Entry
    readings: list[Reading]


@dataclass
class Examined:
    subject: Subject
    name: str | None
    status: Status
    tested: list[str]
    gpu: GpuIdentity | None = None
    facts: GpuInfo | None = None
    is_cpu: bool = False
    results: list[Result] = field(default_factory=list)
    # One value of each metric that is known. If a probe ran twice it is the worse, so that neither run is hidden.
    figures: dict[Metric[Any, Any], float] = field(default_factory=dict)

    def add(self, result: Result) -> None:
        self.results.append(result)
        # Nothing counts against it, but it was set aside, or a finding on another subject stands for it.
        if self.subject["kind"] in PART_KINDS and self.status in ("pass", "skip"):
            self.status = "skip" if all(each.entry["status"] == "skip" for each in self.results) else "pass"
        for metric, value, _warn, _fail, _nominal in result.readings:
            earlier = self.figures.get(metric)
            if earlier is not None and metric.adds_up:
                self.figures[metric] = earlier + value
            elif earlier is None or metric.is_worse(value, earlier):
                self.figures[metric] = value


def _key(kind: Kind, entry: Entry) -> Hashable:
    return gpu_key(cast(GpuEntry, entry)) if kind == "gpu" else entry.get("id")


def _from_the_verdict(host: HostReport) -> dict[tuple[Kind, Hashable], Examined]:
    facts = {gpu_key(gpu): gpu for gpu in (host["info"]["gpus"] if host["info"] else ())}
    found: dict[tuple[Kind, Hashable], Examined] = {}
    for gpu in host["gpus"]:
        subject, key = gpu_subject(gpu["pci_address"]), gpu_key(gpu)
        found["gpu", key] = Examined(subject, gpu["name"], gpu["status"], gpu["tested"], gpu, facts.get(key))
    for part in host["parts"]:
        subject = part["subject"]
        found[subject["kind"], subject["id"]] = Examined(subject, part["name"], part["status"], part["tested"])
    return found


def _from_an_entry(kind: Kind, entry: Entry, probe: str, host: HostReport) -> Examined:
    """For what a verdict does not list: the node itself, and a CPU device that was tested for lack of a GPU."""
    if kind != "gpu":
        own = (found["status"] for found in host["findings"] if found["subject"] == NODE and counts(found))
        return Examined(NODE, host["info"]["product"] if host["info"] else None, worst(own), [probe])
    gpu = cast(GpuEntry, entry)
    return Examined(subject_of(kind, gpu), gpu["name"], gpu["status"] or "error", [probe], gpu, is_cpu=is_cpu(gpu))


def subjects_of(host: HostReport) -> list[Examined]:
    found = _from_the_verdict(host)
    for key, record in known_records(host).items():
        for scope in PROBES[record["probe"]].scopes:
            view: View[Any, Entry] = View(record, scope.kind)
            for entry in view.peers:
                place = scope.kind, _key(scope.kind, entry)
                if place not in found:
                    found[place] = _from_an_entry(scope.kind, entry, record["probe"], host)
                readings = [reading for metric in scope.metrics if (reading := metric.read(entry, view))]
                found[place].add(Result(key, scope, view, entry, readings))
    return list(found.values())
