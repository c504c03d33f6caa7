"""The interface that the gate needs of a scheduler, and the functions that read a scheduler through it.

slurm.py and kubernetes.py implement it. They only build commands and parse output; the caller runs the commands.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

from ...module_utils._core.untyped import Json
from .decision import Decision
from .reason import Reason
from .settings import GateSettings

# Takes a list of commands, each as its arguments. Returns each command's `output`, and its `error` or None.
RunCommands = Callable[[list[list[str]]], list[Json]]


class NodeState(NamedTuple):
    """A node as its scheduler lists it."""

    flags: frozenset[str]  # Slurm's states, or the keys of Kubernetes' NoSchedule taints
    reason: str  # the reason's text, whoever wrote it
    label: str = ""  # Kubernetes: the verdict in the gate's label
    reserved: str | None = None  # Kubernetes: the value of the gate's reservation taint
    comment: str | None = ""  # Slurm: the node's Comment; None if its exact text could not be read
    has_gpus: bool = False  # The node has a GPU GRES in Slurm, or a GPU capacity in Kubernetes.
    reason_since: str = ""  # Slurm: when the reason was set, as scontrol prints the time
    after_comment: str = ""  # Slurm: the lines after the comment, which are other fields or more of the comment
    replaced_reason: str | None = None  # Slurm: our reason from its copy in the comment, if Slurm has overwritten it
    accounting_error: str | None = None  # Slurm: why sacctmgr could not confirm that the overwritten reason was ours


class Change(NamedTuple):
    """One change to a node. Nodes that need the same change share a command."""

    order: int  # Lower numbers run first, so that nodes are held before others are opened.
    summary: str  # for the result, such as "drain"
    words: tuple[str, ...]  # the command's arguments, without the nodes
    opens: bool = False  # The change lets jobs onto the node.


class NodeUsage(NamedTuple):
    """Which nodes are in use. Each dict maps a node to a phrase that can follow "No load probe ran:"."""

    busy: dict[str, str]  # the nodes that have a job, which no run may load
    set_aside: dict[str, str]  # the nodes that are reserved or about to be used, which a patrol does not load
    asleep: set[str]  # the nodes that the scheduler has powered down
    reserved: int  # how many nodes other runs of the gate have reserved


class Reservation(NamedTuple):
    """Keeps new jobs off the nodes that a run is loading."""

    token: str  # the id of the controller's process, which tells this run's reservation from other runs'
    seconds: int
    until: int  # when the reservation ends, as a Unix time by the controller's clock


class Scheduler(Protocol):
    title: str
    nodes_per_command: int
    listing: tuple[str, ...]  # the arguments that print every node
    usage_listing: tuple[str, ...]  # the arguments that print Slurm's reservations or Kubernetes' pods, for `usage`
    driver_listing: tuple[str, ...]  # the arguments that print the DaemonSets that install the driver; empty for Slurm
    settle_s: float  # how long a job that was placed just before a reservation may take to appear in a listing

    def parse(self, listing: str) -> dict[str, NodeState]:
        """Return each node's state, keyed by the node's name."""

    def resolve_doubts(self, nodes: dict[str, NodeState], run: RunCommands) -> dict[str, NodeState]:
        """Run further commands for the few nodes whose listing is ambiguous, and return every node's state."""

    def is_closed(self, settings: GateSettings, state: NodeState) -> bool:
        """Return whether the node is closed to new jobs, whoever closed it."""

    def our_reason(self, settings: GateSettings, state: NodeState) -> Reason | None:
        """Return the reason for which the gate or a hook holds the node now, or None."""

    def changes(self, settings: GateSettings, decision: Decision, state: NodeState) -> list[Change]:
        """Return the changes that the decision still needs. The list is empty once the node is as it should be."""

    def upkeep(self, state: NodeState) -> list[Change]:
        """Return the changes that bring the gate's notes on the node up to date. They neither open nor close it."""

    def keeps_the_driver_off(self, settings: GateSettings, driver_listing: str | None) -> str | None:
        """Return a sentence if holding a node keeps the driver from being installed on it.

        `driver_listing` is None if it could not be read.
        """

    def closed_by_others(self, settings: GateSettings, state: NodeState) -> str | None:
        """Return why the node is closed to jobs, if the gate may not or cannot open it."""

    def arguments(self, change: Change, nodes: list[str]) -> list[str]: ...

    def usage(self, nodes: dict[str, NodeState], usage_listing: str, now: float) -> NodeUsage: ...

    def reserve(self, nodes: list[str], reservation: Reservation) -> list[list[str]]:
        """Return the commands that keep new jobs off these nodes, and leave running jobs alone."""

    def has_reserved(self, state: NodeState, usage_listing: str, token: str) -> bool: ...

    def unreserve(self, nodes: list[str], remaining: list[str], token: str) -> list[list[str]]:
        """Return the commands that take `nodes` out of this run's reservation, and leave `remaining` in it."""

    def lift_the_expired(self, nodes: dict[str, NodeState], now: float) -> list[list[str]]:
        """Return the commands that remove the expired reservations which killed runs have left behind."""


_Parsed = TypeVar("_Parsed")


class SchedulerUnreadable(Exception):
    """A command that reads the scheduler failed, or its output could not be parsed."""


def _read(
    scheduler: Scheduler, run: RunCommands, arguments: tuple[str, ...], parse: Callable[[str], _Parsed]
) -> _Parsed:
    (answer,) = run([list(arguments)])
    try:
        if not answer["error"]:
            return parse(answer["output"])
    except (ValueError, KeyError, TypeError):
        raise SchedulerUnreadable(f"{scheduler.title}'s list of nodes is not in the form expected.") from None
    raise SchedulerUnreadable(f"{scheduler.title} cannot be read: {answer['error']}")


def read_nodes(scheduler: Scheduler, run: RunCommands) -> dict[str, NodeState]:
    return scheduler.resolve_doubts(_read(scheduler, run, scheduler.listing, scheduler.parse), run)


def read_usage(scheduler: Scheduler, run: RunCommands, nodes: dict[str, NodeState]) -> tuple[NodeUsage, str]:
    """Return the nodes' usage, and the listing that it was parsed from."""
    return _read(
        scheduler, run, scheduler.usage_listing, lambda text: (scheduler.usage(nodes, text, time.time()), text)
    )


def read_driver_listing(scheduler: Scheduler, run: RunCommands) -> str | None:
    """Return None if the listing cannot be read. It only helps to explain a finding, so that is no error."""
    (answer,) = run([list(scheduler.driver_listing)])
    return None if answer["error"] else str(answer["output"])


def unknown_node_message(scheduler: Scheduler, node: str) -> str:
    return f"{scheduler.title} has no node {node}. If it goes by another name there, set gpu_gate_node_name."
