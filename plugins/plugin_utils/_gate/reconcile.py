"""Brings one scheduler in line with the decisions: read, change in batches, and read back.

Exit codes cannot say which nodes changed, as both schedulers fail a command over one name and change the others.
"""

from __future__ import annotations

from ...module_utils._core.untyped import Json
from .kubernetes import Kubernetes
from .reading import RunCommands, Unreadable, read_nodes, unknown_node
from .release import VisitOf
from .restraint import weighed, within_the_limit
from .scheduler import Change, Scheduler
from .slurm import Slurm

SCHEDULERS: dict[str, Scheduler] = {"slurm": Slurm(), "kubernetes": Kubernetes()}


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

    def needed(wanted: Json, state: Json) -> list[Change]:
        return [] if wanted["left"] else scheduler.changes(wanted, state)

    try:
        before = after = read_nodes(scheduler, run)
        # Only names that the scheduler itself listed reach a command: never ALL, a range or an option.
        known = within_the_limit(
            [weighed(scheduler, each, before[each["node"]], visit_of) for each in hosts if each["node"] in before]
        )
        changes = {wanted["node"]: needed(wanted, before[wanted["node"]]) for wanted in known}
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
        if wanted["over_limit"]:
            return {"changes": [], "closed": None, "trouble": wanted["left"], "over_limit": True}
        if wanted["left"]:
            closed = scheduler.closed_by_others(wanted, after[node])
            return {
                "changes": [],
                "closed": closed,
                "trouble": None,
                "left": wanted["left"],
                "open": not wanted["was_closed"],
            }
        left = [] if check_mode else needed(wanted, after[node])
        why = errors.get(node, "The command succeeded, but the node does not show it.")
        decision = {key: wanted[key] for key in ("hold", "status", "assumed", "must_pass")}
        return {
            **({"decision": decision} if wanted["must_pass"] else {}),
            "changes": [change.summary for change in changes[node] if change not in left],
            "closed": scheduler.closed_by_others(wanted, after[node]),
            "trouble": f"{scheduler.title} did not {left[0].summary} {node}: {why}" if left else None,
        }

    by_host = {wanted["host"]: wanted for wanted in (*hosts, *known)}
    return {host: outcome(wanted) for host, wanted in by_host.items()}
