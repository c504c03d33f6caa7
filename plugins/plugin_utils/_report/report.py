"""The input of every report file: a judged run, the content of its report.json, and data that several files need."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

from ...module_utils._core.subject import Kind, gpu_subject
from .._judge.fleet import Fleet, judge_fleet
from .._rounds.partners import Partners
from .._runs.past import Part
from .._runs.repairs import Repair
from .._runs.run import Run
from .._settings.hostlists import natural_order
from .causes import Cause, causes_of
from .document import make_document
from .repairs import repairs_by_host
from .subjects import Subjects, subjects_of


class Report:
    def __init__(self, run: Run, fleet: Fleet | None = None, folder: Path | None = None) -> None:
        """`folder` is where the run is saved."""
        self.run, self.fleet, self.folder = run, fleet or judge_fleet(run), folder
        self.document = document = make_document(run, self.fleet)
        self.hosts = {name: document["hosts"][name] for name in sorted(document["hosts"], key=natural_order)}

    @cached_property
    def causes(self) -> list[Cause]:
        return causes_of(self.document)

    @cached_property
    def repairs(self) -> dict[str, list[Repair]]:
        return repairs_by_host(self.run, self.fleet)

    @cached_property
    def partners(self) -> Partners:
        return Partners(self.run, self.fleet.verdicts)

    @cached_property
    def subjects(self) -> dict[str, dict[Kind, Subjects]]:
        """What was measured on each host, as a table for each kind of subject (GPU, port and so on)."""
        return {name: subjects_of(host, self.fleet.measured[name].tables) for name, host in self.hosts.items()}

    @cached_property
    def gpus_in_the_baseline(self) -> dict[str, list[Part]]:
        """The GPUs that the baseline runs saw, by host name."""
        found: dict[str, list[Part]] = {}
        if baseline := self.run.baseline:
            for gpu in baseline["gpus"]:
                slot, uuid = gpu_subject(gpu["pci_address"]), gpu["uuid"]
                part = Part(subject=slot, identity=uuid, serial=baseline["serials"].get(uuid), status=None)
                found.setdefault(gpu["host"], []).append(part)
        return found
