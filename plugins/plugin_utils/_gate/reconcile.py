"""Brings one scheduler in line with the decisions: read, change in batches, and read back.

Exit codes cannot say which nodes changed, as both schedulers fail a command over one name and change the others.
"""

from __future__ import annotations

from collections.abc import Callable

from ...module_utils._core.untyped import Json
from .kubernetes import Kubernetes
from .release import VisitOf, with_demands
from .scheduler import Change, Scheduler
from .slurm import Slurm

SCHEDULERS: dict[str, Scheduler] = {"slurm": Slurm(), "kubernetes": Kubernetes()}

# Takes each command's arguments; gives each one's `output`, and its `error` or None.
RunCommands = Callable[[list[list[str]]], list[Json]]


class Unreadable(Exception):
    """The scheduler did not say how its nodes are."""


def read_nodes(scheduler: Scheduler, run: RunCommands) -> dict[str, Json]:
    (answer,) = run([list(scheduler.listing)])
    try:
        if not answer["error"]:
            return scheduler.parse(answer["output"])
    except (ValueError, KeyError, TypeError):
        raise Unreadable(f"{scheduler.title}'s list of nodes is not in the form expected.") from None
    raise Unreadable(f"{scheduler.title} cannot be read: {answer['error']}")


def unknown_node(scheduler: Scheduler, node: str) -> str:
    return f"{scheduler.title} has no node {node}. If it goes by another name there, set gpu_gate_node_name."


def _carry_out(scheduler: Scheduler, run: RunCommands, changes: dict[str, list[Change]]) -> dict[str, str]:
    """The first error that each node's commands gave."""
    sharing: dict[Change, list[str]] = {}
    for node, own in changes.items():
        for change in own:
            sharing.setdefault(change, []).append(node)
    batches = [
        (change, nodes[first : first + scheduler.nodes_per_command])
        for change, nodes in sorted(sharing.items())
        for first in range(0, len(nodes), scheduler.nodes_per_command)
    ]
    answers = run([scheduler.arguments(change, nodes) for change, nodes in batches])
    errors: dict[str, str] = {}
    for (_change, nodes), answer in zip(batches, answers):
        if answer["error"]:
            errors = dict.fromkeys(nodes, str(answer["error"])) | errors
    return errors


def reconcile(
    scheduler: Scheduler, run: RunCommands, hosts: list[Json], check_mode: bool, visit_of: VisitOf = lambda _host: None
) -> dict[str, Json]:
    """By host: the `changes` that were made, what else keeps the node `closed`, and any `trouble`.

    A node that must pass something also has its `decision`, as that can hold one that this run found fit.
    """
    try:
        before = after = read_nodes(scheduler, run)
        # Only names that the scheduler itself listed reach a command: never ALL, a range or an option.
        known = [
            with_demands(wanted, scheduler.our_reason(wanted, before[wanted["node"]]), visit_of)
            for wanted in hosts
            if wanted["node"] in before
        ]
        changes = {wanted["node"]: scheduler.changes(wanted, before[wanted["node"]]) for wanted in known}
        errors: dict[str, str] = {}
        if any(changes.values()) and not check_mode:
            errors = _carry_out(scheduler, run, changes)
            after = read_nodes(scheduler, run)
    except Unreadable as error:
        return {wanted["host"]: {"changes": [], "closed": None, "trouble": str(error)} for wanted in hosts}

    def outcome(wanted: Json) -> Json:
        node = wanted["node"]
        if node not in before or node not in after:
            return {"changes": [], "closed": None, "trouble": unknown_node(scheduler, node)}
        left = [] if check_mode else scheduler.changes(wanted, after[node])
        why = errors.get(node, "The command succeeded, but the node does not show it.")
        decision = {key: wanted[key] for key in ("hold", "status", "assumed", "must_pass")}
        return {
            **({"decision": decision} if wanted["must_pass"] else {}),
            "changes": [change.summary for change in changes[node] if change not in left],
            "closed": scheduler.closed_by_others(wanted, after[node]),
            "trouble": f"{scheduler.title} did not {left[0].summary} {node}: {why}" if left else None,
        }

    weighed = {wanted["host"]: wanted for wanted in (*hosts, *known)}
    return {host: outcome(wanted) for host, wanted in weighed.items()}
