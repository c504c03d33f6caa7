"""Makes a node's record of the rounds, and judges it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from ....module_utils._core.log_events import KernelLog
from ....module_utils._core.problem import SavedProblem
from ....module_utils._core.record import NodeEntry, Record
from ....module_utils._core.untyped import Json
from ....module_utils._probes.internode.probe import INTERNODE
from ....module_utils._rules.judge import judge_record
from .entries import Entries
from .network_test import RoundsNode


def _joined_logs(logs: Sequence[KernelLog]) -> KernelLog | None:
    """Each job watched the log while it ran."""
    joined: Json = {}
    for log in logs:
        for key, value in log.items():
            joined[key] = (joined.get(key) or []) + value if isinstance(value, list) else joined.get(key) or value
    return cast(KernelLog, joined) or None


def _judged(roll_call: Record, node: Json, **entries: object) -> Record:
    own = {key: value for key, value in roll_call["node"].items() if key != "roll_call"}
    record = cast(Record, {**roll_call, "findings": [], "node": cast(NodeEntry, own | node), **entries})
    return judge_record(INTERNODE, record, record["thresholds"], record["model_thresholds"])


def record_of_an_entrant(
    roll_call: Record, entrant: RoundsNode, entries: Entries, jobs: Sequence[Record], problem: SavedProblem | None
) -> Record:
    """`jobs` are the records that its jobs in the rounds gave."""
    attended = [cast(Json, job["node"]).get("attendance") or {} for job in jobs]
    node = {
        "problem": problem,
        "tested": not problem,
        "address": entrant.roll_call["address"],
        "ports_left_out": entrant.roll_call["ports_left_out"],
        "plugin": entrant.roll_call["plugin"],
        "partners_network": entries.partners_network,
        "rack_mates": entrant.rack_mates,
        "ecc": {address: ecc for each in attended for address, ecc in each.get("ecc", {}).items()},
        "kernel_log": _joined_logs([log for job in jobs if (log := job["node"]["kernel_log"])]),
    }
    duration_s = round(sum(job["duration_s"] for job in jobs), 2)
    return _judged(
        roll_call, node, duration_s=duration_s, pairs=entries.pairs, ports=entries.ports, groups=entries.groups
    )


def record_of_the_unfit(roll_call: Record) -> Record:
    return _judged(roll_call, {"skipped": "it was unfit before the rounds began", "tested": False, "problem": None})
