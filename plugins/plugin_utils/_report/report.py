"""A run, its document, and the views of it that several files share."""

from __future__ import annotations

from functools import cached_property

from ...module_utils._core.subject import Kind
from .._fleet.judge import Fleet
from .._saved.run import Run
from .causes import Cause, causes_of
from .document import make_document
from .subjects import Examined, subjects_of
from .text import natural_order


class Report:
    def __init__(self, run: Run, fleet: Fleet | None = None) -> None:
        self.run = run
        self.document = document = make_document(run, fleet)
        self.hosts = {name: document["hosts"][name] for name in sorted(document["hosts"], key=natural_order)}

    @cached_property
    def causes(self) -> list[Cause]:
        return causes_of(self.document)

    @cached_property
    def subjects(self) -> dict[str, list[Examined]]:
        """By host."""
        return {name: subjects_of(host) for name, host in self.hosts.items()}

    def of_kind(self, host: str, kind: Kind) -> list[Examined]:
        """A CPU device is left out, so that its figures are never taken for a GPU's."""
        return [each for each in self.subjects[host] if each.subject["kind"] == kind and not each.is_cpu]
