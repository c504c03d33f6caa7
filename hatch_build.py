"""Makes an editable install importable as ansible_collections.fleetcheck.gpu."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class LinkCollection(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":
            return
        collection = Path(self.root, ".dev/ansible_collections/fleetcheck/gpu")
        collection.mkdir(parents=True, exist_ok=True)
        # One link for each part: a link to the whole checkout would contain itself.
        for part in self.build_config.only_include:
            link = collection / Path(part).name
            if not link.is_symlink():
                link.symlink_to(Path("../../../..", link.name))
