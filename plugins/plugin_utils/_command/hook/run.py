"""Runs Slurm's prolog, epilog or health check: checks the node, and then drains or resumes it.

A fault of the node drains the node. A fault of our own set-up, such as a bad setting, is logged and stops no job.
"""

from __future__ import annotations

import argparse
import contextlib
import syslog
import time
from dataclasses import replace

from ....module_utils._core import processes
from ....module_utils._core.finding import Finding, affects_verdict, original_check
from ....module_utils._core.input import BadInput
from ....module_utils._core.problem import BUSY, FABRIC_NOT_READY, NO_CUDA, Problem
from ....module_utils._worker.lock import node_lock
from ..._gate.decision import Decision, name_the_findings
from ..._gate.node_plan import needs_review
from ..._gate.reason import HOOK_STATUSES, Reason
from ..checking import CheckResult, ProberProcess, finish_check, start_prober
from ..slurm_programs import SlurmUnavailable
from .faults import (
    check_obstacles,
    failures_from_playbooks,
    faults_at_a_jobs_start_or_end,
    leftover_processes,
    node_faults,
    stops_jobs,
)
from .log import HookLog, describe_finding
from .settings import HookSettings, fallback_gate_settings, read_hook_settings
from .slurm_node import SlurmNode

# How long the processes of the previous user's job get to exit. The driver takes seconds to free a GPU's memory.
_EXITING_S = 8.0
# Slurm kills a health check after 60 s. So a load test may start only in the first 10 s, and gets 30 s.
_LOAD_BEFORE_S, _LOAD_DEADLINE = 10.0, "30s"
_SEEN_ONLY_UNDER_LOAD = (NO_CUDA.name, FABRIC_NOT_READY.name)
_MAX_LOGGED_FINDINGS = 20


class _Hook:
    """One run of a hook."""

    def __init__(self, arguments: argparse.Namespace, installed_in: str | None, started: float, log: HookLog) -> None:
        self._arguments, self._installed_in, self._started, self._log = arguments, installed_in, started, log
        self._name: str = arguments.hook
        self._troubles: list[str] = []  # what kept the hook from doing its work; the next patrol warns of it
        try:
            self._settings: HookSettings = read_hook_settings(arguments, installed_in)
        except Exception:
            # Even with bad settings, remove an outdated copy of our drain reason from the node's Comment in Slurm.
            if self._name == "health-check":
                with contextlib.suppress(SlurmUnavailable):
                    SlurmNode(fallback_gate_settings(arguments, installed_in)).drop_stale_copy()
            raise
        log.host_root = self._settings.host_root

    def _check_again(self, **changes: object) -> CheckResult:
        arguments = argparse.Namespace(**vars(self._arguments) | changes)
        return finish_check(start_prober(arguments, self._installed_in))

    def _faults(self, checked: CheckResult) -> list[Finding]:
        return node_faults(checked) if self._name == "health-check" else faults_at_a_jobs_start_or_end(checked)

    def _after_exiting_processes(self, checked: CheckResult) -> CheckResult:
        """Check again for a few seconds while a busy GPU is the only fault. The previous job may still be exiting."""
        # Stop only when a check that began after the grace time still finds the GPU busy. A slow check that began
        # earlier may have seen processes that have exited since.
        began = self._started
        while began - self._started < _EXITING_S and {fault["check"] for fault in self._faults(checked)} == {BUSY.name}:
            began = time.monotonic()
            checked = self._check_again()
        return checked

    def _log_findings(self, checked: CheckResult, faults: list[Finding]) -> None:
        warnings = [each for each in checked.verdict["findings"] if affects_verdict(each) and each["status"] == "warn"]
        for finding in [*faults, *warnings][:_MAX_LOGGED_FINDINGS]:
            priority = syslog.LOG_ERR if finding in faults else syslog.LOG_WARNING
            self._log.to_syslog(f"{finding['status']}: {describe_finding(finding)}", priority)
        for note in checked.host.plan["notes"]:
            self._log.to_syslog(note)

    def _reason_for(self, faults: list[Finding]) -> Reason:
        decision = Decision("fail", None, checks=tuple(map(original_check, faults)))
        awaits_review = needs_review(self._settings.gate, decision) or self._log.is_flapping()
        return Reason(HOOK_STATUSES[self._name], name_the_findings(faults), until_reviewed=awaits_review)

    def _drain(self, faults: list[Finding]) -> bool:
        """Drain the node, and return whether it is closed to users' jobs now.

        Wrong data or a dead GPU always drains the node. Other faults do so only until gpu_gate_max_held is reached.
        """
        node, hold = SlurmNode(self._settings.gate), self._reason_for(faults)
        if reason := node.reason:
            # We have drained this node already. If the health check may resume it, add the new faults to the drain
            # reason, so that it waits for those too. Any other drain of ours lasts until a person or retest ends it.
            if reason.resumes_by_itself and not set(hold.named_faults) <= set(reason.named_faults):
                node.drain(replace(hold, faults=hold.faults_with(reason)))
            return True
        # When draining for a leftover process, count only the nodes drained for that cause against the limit. Otherwise
        # broken nodes could use up the limit, and a user's job would start on a GPU that is in use.
        only_for = BUSY.name if {fault["check"] for fault in faults} == {BUSY.name} else None
        if node.is_closed or stops_jobs(faults[0]):
            node.drain(hold)
        elif not node.drain_within_the_limit(hold, only_for):
            self._log.to_syslog(
                "The node stays open: gpu_gate_max_held is reached. Look for a cause that all nodes share."
            )
            if only_for:  # Save a warning about the leftover process, because a patrol would take it for a user's job.
                self._troubles.append(
                    f"At gpu_gate_max_held, a job started all the same. {describe_finding(faults[0])}"
                )
            return False
        if not node.is_closed:  # `node` still has the state from before the drain.
            self._log.to_syslog(f"Drained the node: {hold.faults}.", syslog.LOG_ERR)
            if self._log.is_flapping():
                self._log.to_syslog("It was resumed twice within a day, so it now waits for a person.", syslog.LOG_ERR)
                self._log.forget_resumes()
        return True

    def _act_on(self, faults: list[Finding]) -> bool:
        """Drain the node, unless the hooks only observe. Return whether the node must take no job."""
        if self._settings.observe_only:
            self._log.to_syslog("The node is left as it is, as gpu_hooks_observe_only is set.")
            return False
        try:
            return self._drain(faults)
        except SlurmUnavailable as why:
            self._troubles.append(f"The node could not be drained. {why}")
            # Fail the hook only for wrong data or a dead GPU: Slurm then drains the node, ignoring gpu_gate_max_held.
            return stops_jobs(faults[0])

    def _retested_under_load(self, node: SlurmNode, checked: CheckResult) -> CheckResult | None:
        """Run a short load test. Return None if the node has a user's job or another fault, or if time is short."""
        others = [fault for fault in node_faults(checked) if original_check(fault) not in _SEEN_ONLY_UNDER_LOAD]
        if others or node.has_jobs or time.monotonic() - self._started > _LOAD_BEFORE_S:
            return None
        return self._check_again(level="prolog", deadline=_LOAD_DEADLINE)

    def _is_under_test(self) -> bool:
        """Return whether a playbook or a person is testing the node. That test relies on the node staying closed."""
        try:
            with node_lock(self._settings.host_root, 0):
                return False
        except Problem:
            return True

    def _read_node_first(self) -> SlurmNode | None:
        """Read the node from Slurm, and remove an outdated copy of our drain reason from the node's Comment.

        This comes first, because the check may fail or run out of time. slurmd runs the health check just before it
        registers, and registering may overwrite a person's reason. Our old copy would then make their drain look like
        ours.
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
        """Resume the node if a hook drained it and the fault is gone.

        Return `checked`, or the result of the load test if one was needed to show that the fault is gone.
        """
        if not (reason := node.reason):
            return checked
        node.read_again()  # A person may have set their own drain reason while the probes ran.
        if self._settings.observe_only:
            node.drop_stale_copy()
        else:
            node.sync_comment()
        if node.reason != reason:  # Another hook may have added a fault that is newer than our measurements.
            return checked
        if not (reason.resumes_by_itself and self._settings.gate.release) or self._is_under_test():
            return checked
        named = reason.named_faults
        if any(check in _SEEN_ONLY_UNDER_LOAD for check, _place in named):
            if not (loaded := self._retested_under_load(node, checked)):
                return checked
            checked = loaded
        busy_gpus: list[str | None] = [place for check, place in named if check == BUSY.name]
        if busy_gpus and not node.has_jobs:  # A reason names only the first busy GPU. With no job, all must be free.
            busy_gpus = [gpu["pci_address"] for gpu in checked.verdict["gpus"]]
        if node_faults(checked) or check_obstacles(checked) or leftover_processes(checked, busy_gpus):
            return checked
        if failures := failures_from_playbooks(checked):
            self._log.to_syslog(
                f"Its fault has passed, but the node waits for a retest. {describe_finding(failures[0])}"
            )
        elif node.is_down:
            self._log.to_syslog(
                "Its fault has passed, but Slurm has the node as down. A patrol or onboard can resume it."
            )
        elif node.resume(reason):
            self._log.count_a_resume()
            self._log.to_syslog(f"Resumed the node, as this has passed: {reason.faults}.", syslog.LOG_NOTICE)
        return checked

    def run(self, prober: ProberProcess) -> bool:
        """Check the node, and drain or resume it. Return whether the hook must fail, which stops the user's job."""
        node = self._read_node_first() if self._name == "health-check" else None
        checked = finish_check(prober)
        if self._name == "prolog":
            checked = self._after_exiting_processes(checked)
        elif node:
            try:
                checked = self._resume_if_passed(node, checked)
            except SlurmUnavailable as why:
                self._troubles.append(f"Slurm cannot be read. {why}")
        faults = self._faults(checked)
        self._log_findings(checked, faults)
        must_stop = False
        if faults:
            is_closed = self._act_on(faults)
            must_stop = is_closed and self._name != "health-check"
        if must_stop:
            print(f"Unfit: {describe_finding(faults[0])}")

        if processes.stop_reason():  # Slurm stops the prolog of a cancelled job. That is normal, so report nothing.
            return must_stop
        # A fault such as a dead driver also causes errors in other probes. Do not report those as a broken hook.
        obstacles = [] if faults else check_obstacles(checked)
        if troubles := [*self._troubles, *map(describe_finding, obstacles)]:
            self._log.report_trouble(troubles[0])
        elif self._name != "prolog" or _has_loaded(checked):
            self._log.clear_trouble()
        return must_stop


def _has_loaded(checked: CheckResult) -> bool:
    """Return whether the prolog had a GPU to test. If not, it cannot show that an earlier library error is gone."""
    return checked.host.plan["load_only"] != []


def run_hook(arguments: argparse.Namespace, installed_in: str | None, prober: ProberProcess) -> bool:
    """Run the hook, and return whether the user's job must stop. It never raises, so a bug of ours stops no job."""
    log = HookLog(arguments.hook, arguments.host_root or "/")
    try:
        return _Hook(arguments, installed_in, prober.started, log).run(prober)
    except BadInput as error:
        log.report_trouble(str(error))
    except Exception as error:
        log.report_trouble(f"{type(error).__name__}: {error}")
    return False
