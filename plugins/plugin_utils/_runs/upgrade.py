"""Adds to a saved event the keys that its release did not write yet. Nothing is changed or taken out."""

from __future__ import annotations

from ...module_utils._core.subject import NODE, gpu_subject
from ...module_utils._core.untyped import Json


def _add_subjects(findings: list[Json]) -> None:
    for finding in findings:
        finding.setdefault("subject", gpu_subject(finding["gpu"]) if finding["gpu"] else NODE)


def _add_gate_fields(gate: Json) -> None:
    """Release 1.2.0 told these only in the reason's words."""
    previews = ("check mode ran no load probe; fit if they pass", "fit, but check mode admits nobody")
    gate.setdefault("undecided", gate["reason"] in previews)
    gate.setdefault("needs_retest", str(gate["reason"]).startswith(f"{gate['status']}: "))


def upgraded(event: Json, header: Json) -> Json:
    """Releases before 1.2.0 knew no subject but the node and its GPUs."""
    if event["event"] == "record":
        _add_subjects(event["record"].get("findings", []))
    elif event["event"] == "verdict":
        _add_subjects(event["verdict"]["findings"])
        event["verdict"].setdefault("parts", [])
    elif event["event"] == "plan":
        for waiver in event["plan"].get("waivers", ()):
            waiver.setdefault("part", None)
    elif event["event"] == "gate":
        _add_gate_fields(event["gate"])
    if event["event"] in ("plan", "deferred") and (turn := event.get("plan", event).get("turn")):
        turn.setdefault("obstacle", None)
    return event
