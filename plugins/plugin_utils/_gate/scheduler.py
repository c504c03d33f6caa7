"""What the gate needs of a scheduler. Implementations only read text and write commands; they run nothing."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from ...module_utils._core.untyped import Json


class Change(NamedTuple):
    """Nodes that need the same change share a command. Commands run in this tuple's order: holds come first."""

    order: int
    summary: str
    words: tuple[str, ...]


class Scheduler(Protocol):
    title: str
    nodes_per_command: int
    listing: tuple[str, ...]  # the arguments that print every node

    def parse(self, listing: str) -> dict[str, Json]:
        """Each node's state, by name."""

    def our_reason(self, wanted: Json, state: Json) -> str | None:
        """The reason for which the gate holds the node now, if it does."""

    def changes(self, wanted: Json, state: Json) -> list[Change]:
        """What is left to do for one host's settings and decision. Empty once the node is as it should be."""

    def closed_by_others(self, wanted: Json, state: Json) -> str | None:
        """What keeps jobs off the node that the gate may not lift."""

    def arguments(self, change: Change, nodes: list[str]) -> list[str]: ...
