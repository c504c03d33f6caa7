"""The three hooks. A fault of the node drains it; a fault of our own set-up stops no job.

What a hook needs of the node's settings and of Slurm's environment.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import syslog
import time
from dataclasses import replace
from typing import NamedTuple

from ....module_utils._core import processes
from ....module_utils._core.finding import Finding, affects_verdict, original_check
from ....module_utils._core.input import BadInput
from ....module_utils._core.problem import BUSY, FABRIC_NOT_READY, NO_CUDA, Problem
from ....module_utils._worker.lock import node_lock
from ..._gate.decision import Decision, name_the_findings
from ..._gate.limit import needs_review
from ..._gate.reason import HOOK_STATUSES, Reason
from ..._gate.settings import GateSettings, read_gate_settings
from ..._settings.plan import read_host_root
from ..._settings.variables import Variables, ignore_warning
from ..checking import CheckResult, ProberProcess, finish_check, start_prober
from ..config import CommandConfig, read_config, short_host_name
from ..planning import effective_variables, parse_assignments
from ..slurm_programs import SlurmUnavailable
from .faults import failures_from_playbooks, faults_of, leftovers, obstacles_of, stops_jobs
from .log import HookLog, in_words
from .slurm_node import SlurmNode


class HookSettings(NamedTuple):
    host_root: str
    gate: GateSettings
    observe_only: bool


def _slurms_variables() -> dict[str, str]:
    """Return the variables that hold for any hook, whatever the node's settings say."""
    variables = {"gpu_gate_scheduler": "slurm"}
    if node := os.environ.get("SLURMD_NODENAME"):
        variables["gpu_gate_node_name"] = node
    return variables


def read_hook_settings(arguments: argparse.Namespace, installed_in: str | None) -> HookSettings:
    """Raises BadInput."""
    config = read_config(arguments.config, installed_in, ignore_warning)  # The prober reports the warnings.
    variables = effective_variables(arguments, config._replace(variables=config.variables | _slurms_variables()))
    gate = read_gate_settings(variables, config.host or short_host_name(), ignore_warning)
    return HookSettings(read_host_root(variables), gate, variables.flag("gpu_hooks_observe_only", False))


def _fallback_gate_settings(arguments: argparse.Namespace, installed_in: str | None) -> GateSettings:
    """Return the least that reaches Slurm, for when the node's settings are bad."""
    config = CommandConfig({}, None)
    with contextlib.suppress(BadInput):
        config = read_config(arguments.config, installed_in, ignore_warning)
    readable = config.variables | _slurms_variables()
    for assignment in arguments.set:
        with contextlib.suppress(BadInput):
            readable |= parse_assignments([assignment])
    needed = {name: readable.get(name) for name in ("gpu_gate_scheduler", "gpu_gate_node_name", "gpu_gate_scontrol")}
    variables = Variables(needed, template=lambda value: value)
    return read_gate_settings(variables, config.host or short_host_name(), ignore_warning)


_EXITING_S = 8.0  # The driver takes seconds to free a whole card's memory.
_LOAD_BEFORE_S, _LOAD_DEADLINE = 10.0, "30s"  # Slurm kills a health check after 60 s.
_SEEN_ONLY_UNDER_LOAD = (NO_CUDA.name, FABRIC_NOT_READY.name)
_MOST_LOGGED = 20


class _Hook:
    def __init__(self, arguments: argparse.Namespace, installed_in: str | None, started: float, notes: HookLog) -> None:
        self._arguments, self._installed_in, self._started, self._notes = arguments, installed_in, started, notes
        self._name: str = arguments.hook
        self._troubles: list[str] = []
        try:
            self._settings: HookSettings = read_hook_settings(arguments, installed_in)
        except Exception:
            if self._name == "health-check":  # A stale copy of our reason must go even so.
                with contextlib.suppress(SlurmUnavailable):
                    SlurmNode(_fallback_gate_settings(arguments, installed_in)).drop_stale_copy()
            raise
        notes.host_root = self._settings.host_root

    def _check_again(self, **changes: object) -> CheckResult:
        arguments = argparse.Namespace(**vars(self._arguments) | changes)
        return finish_check(start_prober(arguments, self._installed_in))

    def _after_exiting_processes(self, checked: CheckResult) -> CheckResult:
        """The last job's processes may still be on their way out."""
        began = self._started  # By a check's start, so that a slow check does not use up the time that they are given.
        while began - self._started < _EXITING_S and {fault["check"] for fault in faults_of(checked)} == {BUSY.name}:
            began = time.monotonic()
            checked = self._check_again()
        return checked

    def _log(self, checked: CheckResult, faults: list[Finding]) -> None:
        warnings = [each for each in checked.verdict["findings"] if affects_verdict(each) and each["status"] == "warn"]
        for finding in [*faults, *warnings][:_MOST_LOGGED]:
            priority = syslog.LOG_ERR if finding in faults else syslog.LOG_WARNING
            self._notes.log(f"{finding['status']}: {in_words(finding)}", priority)
        for note in checked.host.plan["notes"]:
            self._notes.log(note)

    def _reason_for(self, faults: list[Finding]) -> Reason:
        decision = Decision("fail", None, checks=tuple(map(original_check, faults)))
        waits = needs_review(self._settings.gate, decision) or self._notes.is_flapping()
        return Reason(HOOK_STATUSES[self._name], name_the_findings(faults), until_reviewed=waits)

    def _drain(self, faults: list[Finding]) -> bool:
        """Whether the node is closed to jobs now."""
        node, hold = SlurmNode(self._settings.gate), self._reason_for(faults)
        if reason := node.reason:
            # Any other reason asks for a person or a retest already.
            if reason.resumes_by_itself and not set(hold.named_faults) <= set(reason.named_faults):
                node.drain(replace(hold, faults=hold.faults_with(reason)))
            return True
        # A leftover process is no threshold's doing, so nodes that wait for their repair must not let a job meet one.
        only_for = BUSY.name if {fault["check"] for fault in faults} == {BUSY.name} else None
        if node.is_closed or stops_jobs(faults[0]):
            node.drain(hold)
        elif not node.drain_within_the_limit(hold, only_for):
            self._notes.log("The node stays open: gpu_gate_max_held is reached. Look for a cause that all nodes share.")
            if only_for:  # A patrol finds the other faults itself, but would take this one for a job.
                self._troubles.append(f"At gpu_gate_max_held, a job started all the same. {in_words(faults[0])}")
            return False
        if not node.is_closed:  # as it was before the drain
            self._notes.log(f"Drained the node: {hold.faults}.", syslog.LOG_ERR)
            if self._notes.is_flapping():
                self._notes.log("It was resumed twice within a day, so it now waits for a person.", syslog.LOG_ERR)
                self._notes.forget_resumes()
        return True

    def _act_on(self, faults: list[Finding]) -> bool:
        """Whether the job must stop."""
        if self._settings.observe_only:
            self._notes.log("The node is left as it is, as gpu_hooks_observe_only is set.")
            return False
        try:
            return self._drain(faults)
        except SlurmUnavailable as why:
            self._troubles.append(f"The node could not be drained. {why}")
            return stops_jobs(faults[0])  # Slurm then drains it itself, and knows no limit.

    def _retested_under_load(self, node: SlurmNode, checked: CheckResult) -> CheckResult | None:
        """None if it cannot be loaded now, or something else would keep it closed anyway."""
        others = [fault for fault in faults_of(checked) if original_check(fault) not in _SEEN_ONLY_UNDER_LOAD]
        if others or node.has_jobs or time.monotonic() - self._started > _LOAD_BEFORE_S:
            return None
        return self._check_again(level="prolog", deadline=_LOAD_DEADLINE)

    def _is_under_test(self) -> bool:
        """A playbook or a person takes the node for closed, and loads it."""
        try:
            with node_lock(self._settings.host_root, 0):
                return False
        except Problem:
            return True

    def _read_node_first(self) -> SlurmNode | None:
        """Read the node from Slurm and drop a stale copy of our reason, before the check can fail or use up the time.

        slurmd runs the health check as it starts, just before the registration that may replace a person's reason.
        """
        try:
            node = SlurmNode(self._settings.gate)
            node.drop_stale_copy()
        except SlurmUnavailable as why:
            self._troubles.append(f"Slurm cannot be read. {why}")
            return None
        if error := node.state.accounting_error:
            self._troubles.append(f"Slurm's accounting cannot show whose drain this is. {error}")
        return node

    def _resume_if_passed(self, node: SlurmNode, checked: CheckResult) -> CheckResult:
        """Gives the last check that it made."""
        if not node.reason:
            return checked
        node.read_again()  # A person may have taken the drain over during the check.
        if self._settings.observe_only:
            node.drop_stale_copy()
        else:
            node.sync_comment()
        reason = node.reason
        if not (reason and reason.resumes_by_itself and self._settings.gate.release) or self._is_under_test():
            return checked
        named = reason.named_faults
        if any(check in _SEEN_ONLY_UNDER_LOAD for check, _place in named):
            if not (loaded := self._retested_under_load(node, checked)):
                return checked
            checked = loaded
        still_busy = leftovers(checked, [place for check, place in named if check == BUSY.name])
        if faults_of(checked) or obstacles_of(checked) or still_busy:
            return checked
        if failures := failures_from_playbooks(checked):
            self._notes.log(f"Its fault has passed, but the node waits for a retest. {in_words(failures[0])}")
        elif node.is_down:
            self._notes.log("Its fault has passed, but Slurm has the node as down. A patrol or onboard can resume it.")
        elif node.resume(reason):
            self._notes.count_a_resume()
            self._notes.log(f"Resumed the node, as this has passed: {reason.faults}.", syslog.LOG_NOTICE)
        return checked

    def run(self, prober: ProberProcess) -> bool:
        """Whether the job must stop."""
        node = self._read_node_first() if self._name == "health-check" else None
        checked = finish_check(prober)
        if self._name == "prolog":
            checked = self._after_exiting_processes(checked)
        elif node:
            try:
                checked = self._resume_if_passed(node, checked)
            except SlurmUnavailable as why:
                self._troubles.append(f"Slurm cannot be read. {why}")
        faults = faults_of(checked)
        self._log(checked, faults)
        must_stop = False
        if faults:
            is_closed = self._act_on(faults)
            must_stop = is_closed and self._name != "health-check"
        if must_stop:
            print(f"Unfit: {in_words(faults[0])}")

        if processes.stop_reason():  # Slurm stops the prolog of a job that is cancelled.
            return must_stop
        # A fault that stops the test, such as a dead driver, leaves errors behind that say nothing more.
        obstacles = [] if faults else obstacles_of(checked)
        if troubles := [*self._troubles, *map(in_words, obstacles)]:
            self._notes.report_trouble(troubles[0])
        elif self._name != "prolog" or _has_loaded(checked):
            self._notes.clear_trouble()
        return must_stop


def _has_loaded(checked: CheckResult) -> bool:
    """A job with no GPU shows nothing of the libraries that a load needs."""
    return checked.host.plan["load_only"] != []


def run_hook(arguments: argparse.Namespace, installed_in: str | None, prober: ProberProcess) -> bool:
    """Whether the job must stop. It raises nothing."""
    notes = HookLog(arguments.hook, arguments.host_root or "/")
    try:
        return _Hook(arguments, installed_in, prober.started, notes).run(prober)
    except BadInput as error:
        notes.report_trouble(str(error))
    except Exception as error:
        notes.report_trouble(f"{type(error).__name__}: {error}")
    return False
