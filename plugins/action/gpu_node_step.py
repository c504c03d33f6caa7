"""Runs one of the collection's internal steps that connect to a host. The task's argument `step` says which."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import ClassVar

from ..module_utils._core.untyped import Json
from ..plugin_utils._play.node_action import NodeAction
from ..plugin_utils._play.steps import (
    candidates,
    command,
    diagnose,
    evidence,
    facts,
    job,
    repair_nodes,
    rounds,
    scheduler,
    stop,
    verdict,
)


class ActionModule(NodeAction):
    VALID_ARGUMENTS = frozenset(["step", "validation", "job", "batch"])
    STEPS: ClassVar[Mapping[str, Callable[[NodeAction], Json]]] = {
        "start": job.start_job,
        "collect": job.collect_job,
        "start_round": rounds.start_round,
        "collect_round": rounds.collect_round,
        "update_journal": verdict.update_journal,
        "cancel": job.cancel_job,
        "stop": stop.stop_job,
        "facts": facts.collect_facts,
        "evidence": evidence.collect_evidence,
        "try_scheduler": scheduler.try_scheduler,
        "look_up": scheduler.look_up_nodes,
        "find_job": diagnose.find_job,
        "ask_node": candidates.ask_node,
        "reserve": scheduler.reserve_nodes,
        "install_command": command.install_command,
        "tell_scheduler": scheduler.tell_scheduler,
        "tell_after_stop": scheduler.tell_scheduler_after_a_stop,
        "repair_find": repair_nodes.find_nodes,
        "repair_ask": repair_nodes.ask_node,
        "repair_evidence": repair_nodes.collect_evidence,
        "repair_reserve": repair_nodes.reserve,
        "repair_start": repair_nodes.start,
        "repair_wait": repair_nodes.wait,
    }
