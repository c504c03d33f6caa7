"""The repairs in the history of `make demo`.

The playbook repair needs root and a scheduler, so the demo records the events that it would have saved.
"""

from __future__ import annotations

from typing import Any

from tests.support.fleet import Fleet
from tests.support.history import Diary
from tests.support.repair_runs import RepairedNode
from tests.support.simulated import measure

PROBES = ("health", "pcie")


def _held_node(diary: Diary, name: str, facts: dict[str, Any], check: str) -> RepairedNode:
    """Record the run that found the node's fault and held it."""
    node = RepairedNode(diary, (facts, facts), name)
    node.faulty = facts
    finding = next(each for each in node.fail()["findings"] if each["check"] == check)
    node.check, node.address, node.ladder = check, finding["gpu"], finding["repair"]
    return node


def record_repairs(fleet: Fleet) -> None:
    """A reset cures gpu06. No step cures gpu07's narrow link."""
    diary, gpu = Diary(fleet.latest.parent, days_ago=0.2), fleet.nodes["gpu06"].gpus[0]
    gpu.answer("GetRemappedRows", [0, 0, 1, 0])
    cured = _held_node(diary, "gpu06", measure(fleet.nodes["gpu06"], PROBES), "memory.remap_pending")
    spent = _held_node(diary, "gpu07", measure(fleet.nodes["gpu07"], PROBES), "pcie.width")
    gpu.answer("GetRemappedRows", [0, 0, 0, 0])
    cured.sound = measure(fleet.nodes["gpu06"], PROBES)

    recording = spent.begin(cured.begin())
    cured.step(recording, "reset")
    cured.retest(recording, cured=True)
    spent.try_steps(recording, "reboot", "power_cycle", cured=False)
    spent.hand_over(recording)
    recording.finish(partial=False)
