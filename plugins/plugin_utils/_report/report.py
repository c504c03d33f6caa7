"""The document, and the views of it that several files share."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from ...module_utils._findings import Json
from .causes import Cause, causes_of
from .gpus import Gpu, gpus_of
from .text import natural_order

SavedText = Callable[[Json], "str | None"]  # a record's JSON, if it has been encoded before


class Report:
    def __init__(self, document: Json, saved_text: SavedText | None = None) -> None:
        self.document = document
        self.saved_text: SavedText = saved_text or (lambda _record: None)
        self.hosts: dict[str, Json] = {
            name: document["hosts"][name] for name in sorted(document["hosts"], key=natural_order)
        }

    @cached_property
    def causes(self) -> list[Cause]:
        return causes_of(self.document)

    @cached_property
    def gpus(self) -> dict[str, list[Gpu]]:
        return {name: gpus_of(host) for name, host in self.hosts.items()}
