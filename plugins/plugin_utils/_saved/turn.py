"""Whether a run loads a node of a cluster that is in use, and what the gate then did with it."""

from __future__ import annotations

from typing import Literal, TypedDict

Purpose = Literal["onboard", "patrol"]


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
