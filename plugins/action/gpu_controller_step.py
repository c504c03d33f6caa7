"""Runs one of the collection's internal steps on the controller alone. The task's argument `step` says which."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import ClassVar

from ..module_utils._core.untyped import Json
from ..plugin_utils._play.action import Action
from ..plugin_utils._play.steps import (
    candidates,
    command,
    diagnose,
    evidence,
    facts,
    fanout,
    gate,
    plan,
    repair,
    rounds,
    saved_runs,
    verdict,
)


class ActionModule(Action):
    VALID_ARGUMENTS = frozenset(["step"])
    STEPS: ClassVar[Mapping[str, Callable[[Action], Json]]] = {
        "plan": plan.plan_validation,
        "plan_setup": plan.plan_setup,
        "conclude_setup": command.conclude_setup,
        "check_names": plan.check_names,
        "list_rounds": rounds.list_rounds,
        "plan_rounds": rounds.plan_rounds,
        "conclude_rounds": rounds.conclude_rounds,
        "judge": fanout.judge_and_update_journals,
        "verdict": verdict.give_verdict,
        "tally": verdict.tally_verdicts,
        "enforce": verdict.enforce,
        "report": saved_runs.report_again,
        "history": saved_runs.show_history,
        "plan_evidence": evidence.plan_evidence,
        "conclude_evidence": evidence.conclude_evidence,
        "read_job": diagnose.read_job,
        "inventory": facts.write_inventory,
        "gate_plan": gate.plan_gate,
        "gate_plan_loads": gate.plan_gate_and_loads,
        "onboard_recall": candidates.recall_for_onboarding,
        "patrol_recall": candidates.recall_for_a_patrol,
        "onboard_sort": candidates.sort_for_onboarding,
        "patrol_sort": candidates.sort_for_a_patrol,
        "validate_sort": candidates.sort_for_a_validation,
        "gate_sort": candidates.sort_by_scheduler,
        "gate_decide": gate.decide_all,
        "gate_tally": gate.tally_all,
        "gate_conclude": gate.admit_or_hold,
        "repair_plan": repair.plan_repair,
        "repair_sort": repair.sort_by_scheduler,
        "repair_choose": repair.choose,
        "repair_conclude": repair.conclude,
        "plan_all": fanout.plan_all,
        "gate_plan_loads_all": fanout.plan_all_gates_and_loads,
        "gate_plan_all": fanout.plan_all_gates,
        "ask_node_all": fanout.ask_nodes,
        "start_all": fanout.start_jobs,
        "collect_all": fanout.collect_jobs,
        "start_round_all": fanout.start_rounds,
        "collect_round_all": fanout.collect_rounds,
        "verdict_all": fanout.give_all_verdicts,
        "cancel_all": fanout.cancel_jobs,
        "stop_all": fanout.stop_jobs,
    }
