"""Writes a ticket's block for a GPU or a card that failed and has since left its slot.

The failure stands in the slot until the new part passes the same test. But the vendor must be told of the old part.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ....module_utils._core.finding import Finding
from ..._runs.past import Fault, Machine, Past
from ..._state.faults import is_a_failure
from ..._state.machines import parts_of
from ..text import STATUS_WORDS
from .fields import Field, field_lines, finding_lines


class SwappedOut(NamedTuple):
    standing: Finding  # as the verdict has it
    faults: list[Fault]  # the failures behind that finding, all of parts that have left the slot


def faults_behind(standing: Finding, past: Past | None) -> list[Fault]:
    """Return the open failures of the finding's slot that the finding repeats. A finding of this run has none."""
    if not (past and "earlier" in standing):
        return []
    wanted = standing["earlier"]["check"], standing["subject"]
    failures = (fault for fault in past["faults"] if is_a_failure(fault) and not fault["ending"])
    return [fault for fault in failures if (fault["finding"]["check"], fault["finding"]["subject"]) == wanted]


def swapped_out(standing: Finding, past: Past | None, machine: Machine | None, host: str) -> SwappedOut | None:
    """Return the failures behind a standing finding, if none of them is of the part that is in the slot now."""
    parts = [*machine["parts"], *machine["gone"]] if machine else []  # The new part may have left the bus since.
    in_slot = next((part["identity"] for part in parts if part["subject"] == standing["subject"]), None)
    if not (past and in_slot and "earlier" in standing):
        return None
    for fault in past["faults"]:  # The new part may have failed the same check, here or in another slot.
        if (fault["part"], fault["finding"]["check"], fault["ending"]) == (in_slot, standing["earlier"]["check"], None):
            return None
    faults = [fault for fault in faults_behind(standing, past) if fault["host"] == host and fault["part"]]
    return SwappedOut(standing, faults) if faults else None


def _finding_as_found(standing: Finding, fault: Fault) -> Finding:
    finding = fault["finding"].copy()
    finding.pop("waived", None)  # Only today's waivers count.
    finding.pop("expired_waiver", None)
    if "waived" in standing:
        finding["waived"] = standing["waived"]
    return {**finding, "repair": []}  # No repair step on this node reaches a part that has left it.


def swapped_out_blocks(failures: list[SwappedOut], machine: Machine | None) -> Iterator[list[str]]:
    """Yield a block for each part that failed in one slot. `machine` is the node as it is now."""
    by_part: dict[str | None, dict[str, tuple[Finding, Fault]]] = {}
    for standing, faults in failures:
        for fault in faults:
            by_message = by_part.setdefault(fault["part"], {})
            by_message[fault["finding"]["message"]] = _finding_as_found(standing, fault), fault
    for identity, by_message in by_part.items():
        finding, fault = next(iter(by_message.values()))
        slot, first = finding["subject"]["id"], fault["first"]
        fields: list[Field]
        if finding["subject"]["kind"] == "gpu":
            title = f"The GPU that was at {slot}"
            fields = [("Serial", first["serial"] or "never known: the GPU did not tell one"), ("UUID", identity)]
        else:
            title, fields = f"The card that had port {slot}", [("GUID", first["serial"])]
        now_at = next((part["subject"]["id"] for part in parts_of(machine) if part["identity"] == identity), None)
        fields.append(("First found", first["at"] + (f", in run {first['run']}" if first["run"] else "")))
        fields.append(("Now", f"at {now_at} in this node" if now_at else "no longer in this node"))
        findings = (each for each, _fault in by_message.values())
        yield [f"{title}: {STATUS_WORDS[finding['status']]}", *finding_lines(findings), *field_lines(fields)]
