"""What keeps the gate from doing all that the verdicts ask: a deferral, a person's say, and the limit on holds.

Two of them must outlast the run, so they end the node's reason.
"""

from __future__ import annotations

from ...module_utils._core.untyped import Json
from .release import VisitOf, with_demands
from .scheduler import Scheduler
from .shares import NO_LIMIT, nodes_in

_UNTIL_REVIEWED, _AT_THE_LIMIT = "; until reviewed", "; at the limit"
_PATROLS_LIMIT = "10%"
_REVIEW = "it is held until a person has looked. Release it by hand, or set gpu_gate_reviewed"


def waits_for_a_person(reason: str) -> bool:
    return _UNTIL_REVIEWED in reason


def _needs_review(wanted: Json) -> bool:
    names = {"all", *wanted.get("checks", ()), *(check.partition(".")[0] for check in wanted.get("checks", ()))}
    return not names.isdisjoint(wanted["review"])


def weighed(scheduler: Scheduler, wanted: Json, state: Json, visit_of: VisitOf) -> Json:
    """Adds the whole `reason`, and `left`: why the node stays as it is, if it does."""
    whole = scheduler.our_reason(wanted, state)
    reason = whole and whole.replace(_UNTIL_REVIEWED, "").replace(_AT_THE_LIMIT, "")
    waits = waits_for_a_person(whole or "") and not wanted["reviewed"]
    is_closed = whole is not None or scheduler.is_closed(wanted, state)
    wanted = wanted | {"was_closed": is_closed, "left": None, "over_limit": False, "must_pass": None}
    if wanted.get("deferred") and not wanted["hold"]:
        return wanted | {"left": wanted["deferred"] + (f"; still held for {reason}" if reason else "")}
    wanted = with_demands(wanted, reason, visit_of)
    if wanted["hold"]:
        marks = _UNTIL_REVIEWED * (waits or _needs_review(wanted)) + _AT_THE_LIMIT * (_AT_THE_LIMIT in (whole or ""))
        return wanted | {"reason": wanted["reason"] + marks}
    would_open = any(change.summary in ("resume", "untaint") for change in scheduler.changes(wanted, state))
    if would_open and (waits or not wanted["release"]):
        return wanted | {"left": f"fit, but {_REVIEW if waits else 'gpu_gate_release is off'}"}
    return wanted


def within_the_limit(hosts: list[Json]) -> list[Json]:
    """The worst are held first. Nodes that were closed already do not count.

    But those that a run held at the limit do, or a patrol would take as many again every hour.
    """

    def share(wanted: Json) -> str:
        is_a_patrol = wanted.get("turn") and wanted["turn"]["purpose"] == "patrol"
        return str(wanted["max_held"] or (_PATROLS_LIMIT if is_a_patrol else NO_LIMIT))

    most = min((nodes_in(share(wanted), len(hosts)) for wanted in hosts), default=0)
    room = max(most - sum(_AT_THE_LIMIT in wanted["reason"] for wanted in hosts if wanted["hold"]), 0)
    new = sorted((each for each in hosts if each["hold"] and not each["was_closed"]), key=lambda each: each["rank"])
    if len(new) <= room:
        return hosts
    why = f"gpu_gate_max_held allows {most}, and worse nodes have taken that. Look for a cause that they all share."
    changed = {wanted["host"]: {"reason": wanted["reason"] + _AT_THE_LIMIT} for wanted in new[:room]}
    changed |= {wanted["host"]: {"left": why, "over_limit": True} for wanted in new[room:]}
    return [wanted | changed.get(wanted["host"], {}) for wanted in hosts]
