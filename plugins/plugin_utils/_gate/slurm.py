"""Slurm: a held node is drained. A node has only one reason, so the reason says whose drain it is."""

from __future__ import annotations

import re

from ...module_utils._core.untyped import Json
from .scheduler import Change

OUR_MARK = "fleetcheck.gpu "
_DRAINED = {"DRAIN", "DRAINED", "DRAINING", "FAIL", "FAILING"}
_CLOSED = _DRAINED | {"DOWN", "FUTURE", "INVAL", "INVALID_REG"}
_SLURMS_OWN_REASONS = ("Not responding", "Node unexpectedly rebooted")
# Slurm appends these to a reason, one after another, when it reboots a node or loses touch with it.
_SLURMS_ADDITIONS = re.compile(
    r"(?: : (?:Not responding|Node unexpectedly rebooted|Reboot ASAP|ResumeTimeout reached"
    r"|reboot (?:requested|issued|complete|timed out)))+\Z"
)
_STATE = re.compile(r"^ +State=(\S+)", re.MULTILINE)
# Who set it and when follows the first line. Further lines are indented to where the first began.
_REASON = re.compile(r"^( +)Reason=(.*?)(?: \[[^\[\]]*@[^\[\]]*\])?$((?:\n\1 {7}.*)*)", re.MULTILINE)


def _reason(block: str) -> str:
    found = _REASON.search(block)
    return found[2] + found[3].replace(f"\n{found[1]}{' ' * len('Reason=')}", "\n") if found else ""


def _as_given(reason: str) -> str:
    return _SLURMS_ADDITIONS.sub("", reason)


def _may_lift(wanted: Json, reason: str) -> bool:
    # The whole reason must match: "new" is not to release a node that "needs a new PSU".
    pattern = wanted["new_node_reason"]
    return reason.startswith(OUR_MARK) or bool(
        pattern and (re.fullmatch(pattern, reason) or re.fullmatch(pattern, _as_given(reason)))
    )


def _drain(reason: str) -> list[Change]:
    text = f'"{reason}"' if '"' in reason else reason  # scontrol drops one quote from each end.
    return [Change(0, "drain", ("state=drain", f"reason={text}"))]


class Slurm:
    title = "Slurm"
    nodes_per_command = 100
    # Not sinfo, which leaves out the nodes that are in no partition yet.
    listing: tuple[str, ...] = ("--all", "show", "nodes")

    def parse(self, listing: str) -> dict[str, Json]:
        nodes = {}
        for block in re.split(r"^NodeName=", listing, flags=re.MULTILINE)[1:]:
            if state := _STATE.search(block):
                flags = set(re.findall(r"[A-Z_]+", state[1]))
                nodes[block.split(None, 1)[0]] = {"flags": flags, "reason": _reason(block)}
        return nodes

    def our_reason(self, wanted: Json, state: Json) -> str | None:
        is_ours = state["flags"] & _CLOSED and state["reason"].startswith(OUR_MARK)
        return _as_given(state["reason"]).removeprefix(OUR_MARK) if is_ours else None

    def changes(self, wanted: Json, state: Json) -> list[Change]:
        flags, reason = state["flags"], state["reason"]
        if not wanted["hold"]:
            if not (flags & _CLOSED and _may_lift(wanted, reason)):
                return []
            # A node that was powered off for its repair is down as well, and only resume lifts that.
            return [Change(1, "resume", ("state=undrain" if flags & _CLOSED == {"DRAIN"} else "state=resume",))]
        ours = OUR_MARK + wanted["reason"]
        if flags & _DRAINED:
            return _drain(ours) if _as_given(reason) != ours and _may_lift(wanted, reason) else []
        if flags & _CLOSED and not (_may_lift(wanted, reason) or _as_given(reason) in _SLURMS_OWN_REASONS):
            # It is only down, and ReturnToService may revive it. It keeps its reason, so the gate will never resume it.
            return _drain(reason or "Down before its GPUs were validated")
        return _drain(ours)

    def closed_by_others(self, wanted: Json, state: Json) -> str | None:
        flags = state["flags"] & _CLOSED
        if not flags or _may_lift(wanted, state["reason"]):
            return None
        return f"Slurm has it as {'+'.join(sorted(flags))} for a reason that is not the gate's: {state['reason']!r}"

    def arguments(self, change: Change, nodes: list[str]) -> list[str]:
        return ["update", f"nodename={','.join(nodes)}", *change.words]
