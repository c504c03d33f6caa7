"""Each host's turn, from the step that reserves the nodes until the gate has given them back."""

from __future__ import annotations

import hashlib

from ...module_utils._core.problem import BUSY, LOCKED
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from .._saved.turn import Turn
from .ledger import keep, kept


def _ticket(host: str) -> str:
    return hashlib.sha256(host.encode(errors="replace")).hexdigest()


def set_turn(host: str, turn: Turn | None) -> None:
    keep(_ticket(host), "turn", turn)


def turn_of(host: str) -> Json | None:
    turn: Json | None = kept(_ticket(host), "turn")
    return turn


def without_the_loads(events: list[Json], turn: Json | None) -> tuple[list[Json], Json | None]:
    """A node that its scheduler took for idle may be in use all the same. It is then deferred, unless a load failed.

    Gives the events that count, and the new turn if there is one.
    """
    loads = [each for each in events if each["event"] == "record" and PROBES[each["record"]["probe"]].loads]
    findings = [finding for each in loads for finding in each["record"]["findings"]]
    busy = next((finding for finding in findings if finding["check"] in (BUSY.name, LOCKED.name)), None)
    if not (turn and busy) or any(finding["status"] == "fail" for finding in findings):
        return events, None
    turn = turn | {"deferred": busy["message"][0].lower() + busy["message"][1:].rstrip(".")}
    passive = [name for name, probe in PROBES.items() if not probe.loads]
    return [
        *(each for each in events if each not in loads),
        {"event": "deferred", "turn": turn, "probes": passive},
    ], turn
