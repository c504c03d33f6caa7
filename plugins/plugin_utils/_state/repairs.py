"""Keeps each host's repairs up to date, and ends the open one when the node is back in service."""

from __future__ import annotations

from collections.abc import Iterable

from ...module_utils._core.finding import UNFIT
from .._runs.repairs import Repair, awaits_a_retest, cure_of
from .observation import Observation

_MAX_REPAIRS = 20  # for each host; every run saves a copy, so the list needs a limit


def repairs_after(observation: Observation, known: Iterable[Repair] = ()) -> list[Repair]:
    """Return the host's repairs, oldest first: those in `known`, in `Host.past`, and in this validation."""
    host = observation.host
    newest: dict[str, Repair] = {}
    for repair in (*known, *(host.past.get("repairs", ()) if host.past else ()), *host.repairs):
        other = newest.get(repair["id"], repair)
        newer = repair if repair["revision"] > other["revision"] else other
        newest[repair["id"]] = {**newer, "back_at": other["back_at"] or repair["back_at"]}
    repairs = list(newest.values())[-_MAX_REPAIRS:]
    if _is_in_service(observation, open_repair(repairs)):
        return [_ended(repair, observation) for repair in repairs]
    if host.plan["held_for"] is not None and not host.plan["has_repair_steps"]:
        # The node has been resumed since its last step. If that step had cured it, any fault now is a new one.
        return [_ended(repair, observation) if cure_of(repair) else repair for repair in repairs]
    return repairs


def _is_in_service(observation: Observation, repair: Repair | None) -> bool:
    """Return whether the gate admitted the node, or the node is fit and a person has opened it."""
    host = observation.host
    if host.gate and host.gate["scheduler"] and host.gate["admitted"]:
        return True
    if repair and awaits_a_retest(repair) and not observation.completed_a_load:
        return False  # The passive probes alone do not show that a node is fit after a step.
    return host.plan["held_for"] == "" and observation.verdict["status"] not in UNFIT


def _ended(repair: Repair, observation: Observation) -> Repair:
    if repair["back_at"] or not observation.began_after(repair["began"], repair["at"]):
        return repair
    return {**repair, "back_at": observation.host.arrived or observation.at}


def open_repair(repairs: list[Repair]) -> Repair | None:
    return repairs[-1] if repairs and not repairs[-1]["back_at"] else None
