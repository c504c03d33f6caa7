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
    # Slurm: the listing's lines after the comment. They may be other fields, or further lines of the comment.
    after_comment: str = ""
    # Slurm: if Slurm has overwritten our drain reason with its own, this is ours, as read from its copy in the comment.
    replaced_reason: str | None = None
    # Slurm: the error from sacctmgr, if it could not show whether the reason that Slurm overwrote was still ours.
    accounting_error: str | None = None


class Change(NamedTuple):
    """One change to a node. Nodes that need the same change share a command."""

    order: int  # Lower numbers run first, so that nodes are held before others are opened.
    summary: str  # a word or two for the user, such as "drain"
    words: tuple[str, ...]  # the command's arguments, without the nodes
    opens: bool = False  # The change lets jobs onto the node.


class NodeUsage(NamedTuple):
    """Which nodes are in use. Each dict maps a node to the cause, such as "Slurm has given it to a job"."""

    busy: dict[str, str]  # the nodes that run a user's job, and so must not be loaded
    set_aside: dict[str, str]  # the nodes that are reserved or about to be used, which a patrol does not load
    asleep: set[str]  # the nodes that the scheduler has powered down
    reserved: int  # how many nodes other runs of the gate have reserved
    other_work: dict[str, str]  # the nodes whose work uses no GPU, but would be ended by a reboot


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

    def is_also_closed_by_others(self, state: NodeState) -> bool:
        """Return whether someone else has closed a node that we hold, as with a cordon in Kubernetes."""

    def our_reason(self, settings: GateSettings, state: NodeState) -> Reason | None:
        """Return the reason for which the gate or one of our Slurm hooks holds the node now, or None."""

    def changes(self, settings: GateSettings, decision: Decision, state: NodeState) -> list[Change]:
        """Return the changes that the decision still needs. The list is empty once the node is as it should be."""

    def upkeep(self, state: NodeState) -> list[Change]:
        """Return the changes that update the copy of our reason in a Slurm comment. They open or close nothing."""

    def keeps_the_driver_off(self, settings: GateSettings, driver_listing: str | None) -> str | None:
        """Return a message if the gate's taint keeps the pods that install the driver off a held node, or else None.

        `driver_listing` is the list of DaemonSets, or None if it could not be read.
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
    """Return which nodes are busy or reserved, and the raw output that this was parsed from."""
    return _read(
        scheduler, run, scheduler.usage_listing, lambda text: (scheduler.usage(nodes, text, time.time()), text)
    )


def read_driver_listing(scheduler: Scheduler, run: RunCommands) -> str | None:
    """Return the list of DaemonSets, or None if it cannot be read. That is no error, as it only adds a hint."""
    (answer,) = run([list(scheduler.driver_listing)])
    return None if answer["error"] else str(answer["output"])


def unknown_node_message(scheduler: Scheduler, node: str) -> str:
    return f"{scheduler.title} has no node {node}. If it goes by another name there, set gpu_gate_node_name."
