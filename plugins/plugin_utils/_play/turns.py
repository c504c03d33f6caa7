"""Each host's turn, from the step that reserves the nodes until the gate has given them back."""

from __future__ import annotations

import hashlib
import time

from ...module_utils._core.problem import BUSY, LOCKED
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from .._runs.turn import Turn
from .ledger import keep, kept

PASSIVE = [name for name, probe in PROBES.items() if not probe.loads]
TOO_LATE = "its reservation would end before the load does (gpu_gate_reserve_for)"
_STOPPING_S = 5


def _ticket(host: str) -> str:
    return hashlib.sha256(host.encode(errors="replace")).hexdigest()


def set_turn(host: str, turn: Turn | None) -> None:
    keep(_ticket(host), "turn", turn)


def turn_of(host: str) -> Json | None:
    turn: Json | None = kept(_ticket(host), "turn")
    return turn


def time_for_a_load(turn: Json | None) -> float | None:
    """Until jobs can come back, less what a load needs to stop. None if the node is not reserved."""
    return turn["reserved_until"] - time.time() - _STOPPING_S if turn and turn["reserved_until"] else None


def deferring(turn: Json, why: str) -> tuple[Json, Json]:
    """The event that takes the load probes out of a plan, and the new turn."""
    turn = turn | {"deferred": why}
    return {"event": "deferred", "turn": turn, "probes": PASSIVE}, turn


def without_the_loads(events: list[Json], turn: Json | None) -> tuple[list[Json], Json | None]:
    """A node that its scheduler took for idle may be in use all the same. It is then deferred, unless a load failed.

    Gives the events that count, and the new turn if there is one.
    """
    loads = [each for each in events if each["event"] == "record" and PROBES[each["record"]["probe"]].loads]
    findings = [finding for each in loads for finding in each["record"]["findings"]]
    busy = next((finding for finding in findings if finding["check"] in (BUSY.name, LOCKED.name)), None)
    if not (turn and busy) or any(finding["status"] == "fail" for finding in findings):
        return events, None
    event, turn = deferring(turn, busy["message"][0].lower() + busy["message"][1:].rstrip("."))
    return [*(each for each in events if each not in loads), event], turn
