"""Kubernetes: a held node has the gate's NoSchedule taint. Other taints, and cordons, are left to their owners."""

from __future__ import annotations

import json

from ...module_utils._core.untyped import Json
from .scheduler import Change

LABEL = "fleetcheck.gpu/verdict"
ANNOTATION = "fleetcheck.gpu/reason"  # A label's value cannot hold a sentence.
# Whole Node objects, with their lists of images, would be tens of megabytes on a large cluster.
_FIELDS = (
    "metadata.name",
    "spec.taints",
    "metadata.labels." + LABEL.replace(".", r"\."),
    "metadata.annotations." + ANNOTATION.replace(".", r"\."),
)
_LINE = r'{"\t"}'.join(f"{{.{field}}}" for field in _FIELDS) + r'{"\n"}'


class Kubernetes:
    title = "Kubernetes"
    nodes_per_command = 10  # Past its tenth node, kubectl throttles itself to five a second.
    listing: tuple[str, ...] = ("get", "nodes", f"--output=jsonpath={{range .items[*]}}{_LINE}{{end}}")

    def parse(self, listing: str) -> dict[str, Json]:
        rows = (line.split("\t", len(_FIELDS) - 1) for line in listing.split("\n"))
        return {
            name: {
                "taints": {taint["key"] for taint in json.loads(taints or "[]") if taint["effect"] == "NoSchedule"},
                "label": label,
                "reason": reason,
            }
            for name, taints, label, reason in (row for row in rows if len(row) == len(_FIELDS))
        }

    def our_reason(self, wanted: Json, state: Json) -> str | None:
        """Whoever has lifted the taint by hand has overruled it."""
        return str(state["reason"]) if wanted["taint"] in state["taints"] else None

    def changes(self, wanted: Json, state: Json) -> list[Change]:
        taint, tainted = f"{wanted['taint']}:NoSchedule", wanted["taint"] in state["taints"]
        changes = []
        if wanted["hold"] and not tainted:
            changes.append(Change(0, "taint", ("taint", taint)))
        if state["label"] != wanted["status"]:
            changes.append(Change(1, f"label {wanted['status']}", ("label", f"{LABEL}={wanted['status']}")))
        if state["reason"] != (wanted["reason"] or ""):
            annotation = f"{ANNOTATION}={wanted['reason']}" if wanted["hold"] else f"{ANNOTATION}-"
            changes.append(Change(2, "annotate", ("annotate", annotation)))
        if tainted and not wanted["hold"]:
            changes.append(Change(3, "untaint", ("taint", f"{taint}-")))
        return changes

    def closed_by_others(self, wanted: Json, state: Json) -> str | None:
        return None

    def arguments(self, change: Change, nodes: list[str]) -> list[str]:
        verb, argument = change.words
        return [verb, "nodes", *nodes, argument, "--overwrite"]
