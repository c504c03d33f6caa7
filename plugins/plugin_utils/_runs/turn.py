"""Whether a run loads a node of a cluster that is in use, and what the gate then did with it."""

from __future__ import annotations

from typing import Literal, TypedDict

Purpose = Literal["onboard", "patrol"]
# The reasons for which only a preview does not admit a node.
ASSUMED = "check mode ran no load probe; fit if they pass"
PREVIEW = "fit, but check mode admits nobody"


class Turn(TypedDict):
    purpose: Purpose
    deferred: str | None  # why it is not loaded
    reserved_until: float | None  # by the controller's clock
    last_load: str | None  # before this run; only a patrol looks that up
    is_due: bool  # That was at least gpu_patrol_every ago, or never.


class GateResult(TypedDict):
    admitted: bool
    deferred: bool  # It is open to jobs as it was, though this run has not found it fit.
    status: str
    reason: str | None
    must_pass: str | None
    node: str
    scheduler: str | None
    changes: list[str]
    trouble: str | None
    last_load: str | None
    overdue: bool


def decision_of(result: GateResult) -> str:
    if result["admitted"]:
        return "admitted"
    if result["trouble"]:  # Not "held": the node may be open to jobs.
        return "not gated"
    return "deferred" if result["deferred"] else "undecided" if result["reason"] in (ASSUMED, PREVIEW) else "held"
