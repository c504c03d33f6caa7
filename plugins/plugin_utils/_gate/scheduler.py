"""What the gate needs of a scheduler. An implementation parses text and writes commands, which its caller runs.

Reads a scheduler.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

from ...module_utils._core.untyped import Json
from .decision import Decision
from .reason import Reason
from .settings import GateSettings


class NodeState(NamedTuple):
    """A node as its scheduler lists it."""

    flags: frozenset[str]  # Slurm's states, or the keys of Kubernetes' NoSchedule taints
    reason: str  # anyone's
    label: str = ""  # the verdict, in Kubernetes
    reserved: str | None = None  # the value of the taint that reserves it, in Kubernetes
    comment: str | None = ""  # Slurm's Comment; None if its exact text could not be read
    has_gpus: bool = False  # by its GRES or its capacity
    reason_since: str = ""  # when Slurm got the reason, in its own format
    after_comment: str = ""  # the lines that Slurm lists after the comment: other fields, or more of the comment
    replaced_reason: str | None = None  # our reason, if Slurm has put its own words in place of it
    accounting_error: str | None = None  # why Slurm's accounting could not confirm that the replaced reason was ours


class Change(NamedTuple):
    """Nodes that need the same change share a command. Commands run in this tuple's order: holds come first."""

    order: int
    summary: str
    words: tuple[str, ...]
    opens: bool = False  # It lets jobs onto the node.


class Uses(NamedTuple):
    """What the nodes are used for. The dicts give a node's use in words that can follow "No load probe ran:"."""

    busy: dict[str, str]  # No run may load these.
    spoken_for: dict[str, str]  # A patrol leaves these alone too.
    asleep: set[str]  # They are powered down on purpose.
    reserved: int  # the nodes that other runs of ours have reserved


class Reservation(NamedTuple):
    token: str  # the id of the controller's process
    seconds: int
    until: int  # by the controller's clock


class Scheduler(Protocol):
    title: str
    nodes_per_command: int
    listing: tuple[str, ...]  # the arguments that print every node
    use_listing: tuple[str, ...]  # and those that print the rest that `uses` needs
    driver_listing: tuple[str, ...]  # and those that print what installs the nodes' driver; empty if nothing does
    settle_s: float  # how long a job that was placed before a reservation may take to show

    def parse(self, listing: str) -> dict[str, NodeState]:
        """Each node's state, by name."""

    def resolve_doubts(self, nodes: dict[str, NodeState], run: RunCommands) -> dict[str, NodeState]:
        """Ask further about the few nodes whose listing can be read in two ways, and return every node's state."""

    def is_closed(self, settings: GateSettings, state: NodeState) -> bool:
        """To new jobs, by the gate or by anyone else."""

    def our_reason(self, settings: GateSettings, state: NodeState) -> Reason | None:
        """The reason for which the gate holds the node now, if it does."""

    def changes(self, settings: GateSettings, decision: Decision, state: NodeState) -> list[Change]:
        """What is left to do for one host's settings and decision. Empty once the node is as it should be."""

    def upkeep(self, state: NodeState) -> list[Change]:
        """What the gate's own notes on the node need, whatever the decision. It neither opens nor closes the node."""

    def keeps_the_driver_off(self, settings: GateSettings, driver_listing: str | None) -> str | None:
        """A sentence, if holding a node keeps it from getting its driver. The listing is None if it cannot be read."""

    def closed_by_others(self, settings: GateSettings, state: NodeState) -> str | None:
        """What keeps jobs off the node that the gate may not lift."""

    def arguments(self, change: Change, nodes: list[str]) -> list[str]: ...

    def uses(self, nodes: dict[str, NodeState], use_listing: str, now: float) -> Uses: ...

    def reserve(self, nodes: list[str], reservation: Reservation) -> list[list[str]]:
        """Commands that keep new jobs off these nodes, and leave running ones alone."""

    def has_reserved(self, state: NodeState, use_listing: str, token: str) -> bool: ...

    def unreserve(self, nodes: list[str], remaining: list[str], token: str) -> list[list[str]]: ...

    def lift_the_expired(self, nodes: dict[str, NodeState], now: float) -> list[list[str]]: ...


# Takes each command's arguments; gives each one's `output`, and its `error` or None.
RunCommands = Callable[[list[list[str]]], list[Json]]
_Read = TypeVar("_Read")


class SchedulerUnreadable(Exception):
    """The scheduler did not say how its nodes are."""


def _read(scheduler: Scheduler, run: RunCommands, arguments: tuple[str, ...], parse: Callable[[str], _Read]) -> _Read:
    (answer,) = run([list(arguments)])
    try:
        if not answer["error"]:
            return parse(answer["output"])
    except (ValueError, KeyError, TypeError):
        raise SchedulerUnreadable(f"{scheduler.title}'s list of nodes is not in the form expected.") from None
    raise SchedulerUnreadable(f"{scheduler.title} cannot be read: {answer['error']}")


def read_nodes(scheduler: Scheduler, run: RunCommands) -> dict[str, NodeState]:
    return scheduler.resolve_doubts(_read(scheduler, run, scheduler.listing, scheduler.parse), run)


def read_uses(scheduler: Scheduler, run: RunCommands, nodes: dict[str, NodeState]) -> tuple[Uses, str]:
    """Also gives the listing that they were read from."""
    return _read(scheduler, run, scheduler.use_listing, lambda text: (scheduler.uses(nodes, text, time.time()), text))


def read_driver_listing(scheduler: Scheduler, run: RunCommands) -> str | None:
    """None if it cannot be read. It only explains a finding, so the gate's user need not have the right."""
    (answer,) = run([list(scheduler.driver_listing)])
    return None if answer["error"] else str(answer["output"])


def unknown_node_message(scheduler: Scheduler, node: str) -> str:
    return f"{scheduler.title} has no node {node}. If it goes by another name there, set gpu_gate_node_name."
