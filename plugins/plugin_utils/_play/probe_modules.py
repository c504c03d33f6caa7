"""The controller's part when a user calls a probe's module, such as gpu_memtest, in their own play or ad hoc.

The module knows only what it has just measured. Its action adds the findings that come from the host's past, such as
a standing failure, and shortens what `ansible -m` prints.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ansible import constants, context
from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import normal
from ansible.utils.display import Display

from ...module_utils._core.finding import Finding, affects_verdict, headline, worst
from ...module_utils._core.input import BadInput
from ...module_utils._core.units import MIB, utc_now
from ...module_utils._core.untyped import Json, from_json, to_json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.controller_checks import GONE, GROWTH, IDENTITY, REGRESSION, REPEAT, SWAPPED
from ...module_utils._runner.job.packing import unpack
from ...module_utils._runner.module import fails_task
from .._judge.fleet import judge_fleet
from .._judge.pasts import attach_pasts
from .._runs.past import no_past
from .._runs.run import Run
from .._settings.policy import read_waivers
from .._settings.variables import Variables, to_plain
from .._state.samples import samples_by_host
from .._store.history import state_of
from . import store
from .ansible_adapter import AdaptedAction, TaskFailed, later_modules
from .judging import open_history
from .validations import with_arrival_time

# The checks that compare a host with its own earlier runs.
_CHECKS_OF_THE_PAST = {check.name for check in (GONE, GROWTH, IDENTITY, REGRESSION, REPEAT, SWAPPED)}
_MAX_JOURNAL_BYTES = 16 * MIB
_HIDDEN_IN_AD_HOC_OUTPUT = ("ansible_facts", "exception", "journal", "past_findings")


class PastFinding(NamedTuple):
    finding: Finding
    probes: set[str | None]  # For a standing failure, the probes that must pass to clear it. Otherwise empty.


def _is_our_fact(fact: object, required_key: str) -> bool:
    return isinstance(fact, Mapping) and fact.get("schema") == 1 and required_key in fact


def _as_saved(fact: object) -> Any:
    """Return the fact as it will read back from the saved run, where a NaN is null."""
    return from_json(to_json(to_plain(fact)))


def module_events(host: str, result: Mapping[str, Any]) -> list[Json]:
    """Return the events that a module's result adds to the run: its gpu_info, its records and the node's journal."""
    facts = result["ansible_facts"]
    events: list[Json] = []
    if _is_our_fact(facts.get("gpu_info"), "gpus"):
        events.append({"event": "info", "host": host, "info": _as_saved(facts["gpu_info"])})
    records = [facts[probe.fact] for probe in PROBES.values() if _is_our_fact(facts.get(probe.fact), "probe")]
    events += [{"event": "record", "host": host, "record": _as_saved(record)} for record in records]
    if records and result.get("journal"):
        (excerpt,) = unpack(str(result["journal"]), _MAX_JOURNAL_BYTES)
        events.append({"event": "journal", "host": host, "journal": excerpt})
    return events


def _past_findings(
    name: str, result: Mapping[str, Any], variables: Variables, warn: Callable[[str], None], inventory: Collection[str]
) -> list[PastFinding]:
    """Judge the host as the report will, and return the findings that come from its past. Raises BadInput."""
    facts, waivers = store.run_facts(), read_waivers(variables)
    target = {"event": "target", "host": name, "validation": store.new_id(), "began": facts.began}
    run = Run({"id": facts.id, "started_at": utc_now()}, replaced=store.MODULE_RUNS.read(name) or [])
    host = run.apply([target, *map(with_arrival_time, module_events(name, result))]).hosts[name]
    host.past, measured = {**no_past(), "waivers": waivers}, samples_by_host(run)
    with state_of(open_history(variables, warn)) as state:
        attach_pasts(state, run, measured, inventory)
    verdict = judge_fleet(run, measured=measured).verdicts[name]
    store.MODULE_WAIVERS.write(waivers, name)
    store.MODULE_RUNS.write([*run.replaced, replace(host, past=None)], name)

    open_faults = [fault for fault in host.past["faults"] if not fault["ending"]]
    past_findings = []
    for finding in filter(affects_verdict, verdict["findings"]):
        if "earlier" not in finding:
            if finding["check"] in _CHECKS_OF_THE_PAST:
                past_findings.append(PastFinding(finding, set()))
        elif not finding["earlier"]["planned"]:
            check = finding["earlier"]["check"]
            probes = {fault["probe"] for fault in open_faults if fault["finding"]["check"] == check}
            past_findings.append(PastFinding(finding, probes))
    return past_findings


def _was_found_in_this_run(finding: Finding) -> bool:
    return "earlier" in finding and finding["earlier"]["run"] == store.run_facts().id


def _has_measurements(result: Json) -> bool:
    return "ansible_facts" in result and "status" in result


def _only_a_person_reads_the_result(module: str) -> bool:
    """Whether this is a plain `ansible -m <module>`, whose result goes to no file, fact cache or callback."""
    cli = context.CLIARGS
    is_saved = (
        cli.get("tree") or constants.DEFAULT_LOAD_CALLBACK_PLUGINS or not constants.CACHE_PLUGIN.endswith("memory")
    )
    return cli.get("module_name") == module and not (cli.get("verbosity") or is_saved)


def _shortened(result: Json, past_findings: list[Finding]) -> Json:
    """Return the result without its measurements, and with one line for each finding."""
    records = [fact for fact in result["ansible_facts"].values() if isinstance(fact, dict) and "findings" in fact]
    findings = [finding for record in records for finding in record["findings"]] + past_findings
    short = {key: value for key, value in result.items() if key not in _HIDDEN_IN_AD_HOC_OUTPUT}
    short["findings"] = [f"{finding['status']}: {headline([finding])} {finding['action']}" for finding in findings]
    short["note"] = "Add -v for the measurements."
    return short


class ProbeAction(AdaptedAction, normal.ActionModule):
    """The action plugin of every probe's module."""

    _poll_s = 0  # The task's original `poll`. run() sets the task's own to 0, and `until` may then call run() again.

    def run(self, tmp: None = None, task_vars: Json | None = None) -> Json:
        task_vars = task_vars or {}
        if self.task.async_val and self.task.poll:
            # Poll here. Ansible's own polling would give the result to the play without the past findings.
            self._poll_s, self.task.poll = self.task.poll, 0
        try:
            if self.task.async_val and not self._poll_s and (refusal := self._refusal_to_start_unpolled(task_vars)):
                return refusal
            result = super().run(tmp, task_vars)
            if self._poll_s and "ansible_job_id" in result:
                result = self._await_async_job(result, task_vars)
            result = self._with_past_findings(result, task_vars)
        except BadInput as error:
            raise TaskFailed({"changed": False, "failed": True, "status": "error", "msg": str(error)}) from None
        if _has_measurements(result) and _only_a_person_reads_the_result(self.task.action):
            result = _shortened(result, result.get("past_findings", []))
            if result.get("failed"):
                raise TaskFailed(result)
        return result

    def _await_async_job(self, started: Json, task_vars: Json) -> Json:
        """Poll the async job and return its result. As in Ansible's own polling, a lost connection is tried again."""
        job = {"jid": started["ansible_job_id"], "_async_dir": os.path.dirname(started["results_file"])}

        def async_status(mode: str) -> Json:
            return self.execute_module(task_vars, "ansible.legacy.async_status", {**job, "mode": mode})

        deadline = time.monotonic() + self.task.async_val
        while time.monotonic() < deadline:
            time.sleep(self._poll_s)
            with contextlib.suppress(AnsibleConnectionFailure):
                if (result := async_status("status")).get("finished"):
                    with contextlib.suppress(AnsibleConnectionFailure):
                        async_status("cleanup")
                        self.cleanup(force=True)
                    return result
        message = f"async task did not complete within the requested time - {self.task.async_val}s"
        return {"changed": False, "failed": True, "status": "error", "msg": message}

    def _with_past_findings(self, result: Json, task_vars: Json) -> Json:
        """Return the result with the key past_findings, and with the worse status that those findings may give."""
        if not _has_measurements(result):
            return result
        variables = Variables(task_vars, self.template)
        host = str(self.task.delegate_to or task_vars["inventory_hostname"])
        past = _past_findings(host, result, variables, Display().warning, task_vars["groups"]["all"])
        if not past:
            return result
        findings = [finding for finding, _probes in past]
        status = worst([result["status"], *(finding["status"] for finding in findings)])
        result = {**result, "past_findings": findings}
        if status != result["status"]:
            result |= {"status": status, "msg": f"{status}: {headline(findings)}"}
        if self._should_fail_for(past):
            result["failed"] = True
        return result

    def _should_fail_for(self, past: list[PastFinding]) -> bool:
        modules_to_come = later_modules(self.task)
        probes_to_come = {name for name, probe in PROBES.items() if probe.module in modules_to_come}
        statuses = []
        for finding, probes in past:
            if probes and probes <= probes_to_come:
                continue  # A later task repeats the failed test, so the host must stay in the play until then.
            if _was_found_in_this_run(finding):
                continue  # An earlier task has reported the failure, and the play chose to go on.
            statuses.append(finding["status"])
        return fails_task(worst(statuses), self.task.args.get("fail_on") or "fail")

    def _refusal_to_start_unpolled(self, task_vars: Json) -> Json | None:
        """With `async` and `poll: 0`, return a failed result if the host has a fault that the test cannot clear.

        The module's result never comes back to this action, so the host's past must be checked before the module
        starts.
        """
        check_mode, self.task.check_mode = self.task.check_mode, True
        try:
            preview = self.execute_module(task_vars)
        finally:
            self.task.check_mode = check_mode
        result = self._with_past_findings({**preview, "status": "pass", "failed": False}, task_vars)
        if not result["failed"]:
            return None
        return {**result, "msg": f"{result['msg']} This test cannot clear that, so it was not started."}
