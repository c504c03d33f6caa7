"""The result of a public module in someone's own play: its events, and what the host's past adds to its status.

The action of the probes' modules. It adds the host's past to the result, and shortens what `ansible -m` prints.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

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
from .action import TaskFailed
from .command_line import later_actions
from .judging import open_history
from .validations import with_arrival_time

_OF_THE_PAST = {check.name for check in (GONE, GROWTH, IDENTITY, REGRESSION, REPEAT, SWAPPED)}
_LARGEST_EXCERPT_BYTES = 16 * MIB


def _is_ours(fact: object, key: str) -> bool:
    return isinstance(fact, Mapping) and fact.get("schema") == 1 and key in fact


def _as_saved(fact: object) -> Any:
    """As it will read back from the saved run, where a NaN is null."""
    return from_json(to_json(to_plain(fact)))


def events_of_a_module(host: str, result: Mapping[str, Any]) -> list[Json]:
    facts, events = result["ansible_facts"], list[Json]()
    if _is_ours(facts.get("gpu_info"), "gpus"):
        events.append({"event": "info", "host": host, "info": _as_saved(facts["gpu_info"])})
    records = [facts[probe.fact] for probe in PROBES.values() if _is_ours(facts.get(probe.fact), "probe")]
    events += [{"event": "record", "host": host, "record": _as_saved(record)} for record in records]
    if records and result.get("journal"):
        (excerpt,) = unpack(str(result["journal"]), _LARGEST_EXCERPT_BYTES)
        events.append({"event": "journal", "host": host, "journal": excerpt})
    return events


def findings_of_the_past(
    name: str, result: Mapping[str, Any], variables: Variables, warn: Callable[[str], None], inventory: Collection[str]
) -> list[tuple[Finding, set[str | None]]]:
    """What the report will add to the module's own findings, each with the probes that could clear it.

    Raises BadInput.
    """
    facts, waivers = store.run_facts(), read_waivers(variables)
    target = {"event": "target", "host": name, "validation": store.new_id(), "began": facts.began}
    run = Run({"id": facts.id, "started_at": utc_now()}, replaced=store.MODULE_RUNS.read(name) or [])
    host = run.apply([target, *map(with_arrival_time, events_of_a_module(name, result))]).hosts[name]
    host.past, measured = {**no_past(), "waivers": waivers}, samples_by_host(run)
    with state_of(open_history(variables, warn)) as state:
        attach_pasts(state, run, measured, inventory)
    verdict = judge_fleet(run, measured=measured).verdicts[name]
    store.MODULE_WAIVERS.write(waivers, name)
    store.MODULE_RUNS.write([*run.replaced, replace(host, past=None)], name)

    def probes_behind(finding: Finding) -> set[str | None]:
        faults = host.past["faults"] if host.past and "earlier" in finding else []
        return {
            each["probe"]
            for each in faults
            if not each["ending"] and each["finding"]["check"] == finding["earlier"]["check"]
        }

    return [
        (finding, probes_behind(finding))
        for finding in filter(affects_verdict, verdict["findings"])
        if (not finding["earlier"]["planned"] if "earlier" in finding else finding["check"] in _OF_THE_PAST)
    ]


_NOT_FOR_A_PERSON = ("ansible_facts", "exception", "journal", "past_findings")


def _only_a_person_reads_it(module: str) -> bool:
    """An ad hoc command for this very module, whose facts go to no file, cache or callback."""
    cli = context.CLIARGS
    is_kept = (
        cli.get("tree") or constants.DEFAULT_LOAD_CALLBACK_PLUGINS or not constants.CACHE_PLUGIN.endswith("memory")
    )
    return cli.get("module_name") == module and not (cli.get("verbosity") or is_kept)


def _line(finding: Finding) -> str:
    return f"{finding['status']}: {headline([finding])} {finding['action']}"


def _is_of_this_run(finding: Finding) -> bool:
    """Then an earlier task has had it, and the play has chosen to go on."""
    return "earlier" in finding and finding["earlier"]["run"] == store.run_facts().id


class ProbeAction(normal.ActionModule):
    _poll_s = 0  # Kept here for the next attempt of a task with `until`.

    def run(self, tmp: None = None, task_vars: Json | None = None) -> Json:
        task_vars = task_vars or {}
        if self._task.async_val and self._task.poll:
            # Ansible's own polling would hand the result to the play without the past.
            self._poll_s, self._task.poll = self._task.poll, 0
        try:
            if self._task.async_val and not self._poll_s and (refusal := self._refusal_of_an_async_task(task_vars)):
                return refusal
            result = super().run(tmp, task_vars)
            if self._poll_s and "ansible_job_id" in result:
                result = self._polled(result, task_vars)
            result, past = self._with_the_past(result, task_vars)
        except BadInput as error:
            raise TaskFailed({"changed": False, "failed": True, "status": "error", "msg": str(error)}) from None
        if not ("ansible_facts" in result and "status" in result and _only_a_person_reads_it(self._task.action)):
            return result
        records = [fact for fact in result["ansible_facts"].values() if isinstance(fact, dict) and "findings" in fact]
        short = {key: value for key, value in result.items() if key not in _NOT_FOR_A_PERSON}
        short["findings"] = list(map(_line, [*(found for record in records for found in record["findings"]), *past]))
        short["note"] = "Add -v for the measurements."
        if short.get("failed"):
            raise TaskFailed(short)
        return short

    def _polled(self, started: Json, task_vars: Json) -> Json:
        """The result of the async job. As in Ansible's polling, the connection may drop meanwhile."""
        job = {"jid": started["ansible_job_id"], "_async_dir": os.path.dirname(started["results_file"])}

        def async_status(mode: str) -> Json:
            return dict(self._execute_module("ansible.legacy.async_status", {**job, "mode": mode}, task_vars=task_vars))

        deadline = time.monotonic() + self._task.async_val
        while time.monotonic() < deadline:
            time.sleep(self._poll_s)
            with contextlib.suppress(AnsibleConnectionFailure):
                if (result := async_status("status")).get("finished"):
                    with contextlib.suppress(AnsibleConnectionFailure):
                        async_status("cleanup")
                        self.cleanup(force=True)
                    return result
        message = f"async task did not complete within the requested time - {self._task.async_val}s"
        return {"changed": False, "failed": True, "status": "error", "msg": message}

    def _with_the_past(self, result: Json, task_vars: Json) -> tuple[Json, list[Finding]]:
        if not ("ansible_facts" in result and "status" in result):
            return result, []
        variables = Variables(task_vars, self._templar.template)
        host = str(self._task.delegate_to or task_vars["inventory_hostname"])
        found = findings_of_the_past(host, result, variables, Display().warning, task_vars["groups"]["all"])
        if not (findings := [finding for finding, _probes in found]):
            return result, []
        status = worst([result["status"], *(finding["status"] for finding in findings)])
        result = {**result, "past_findings": findings}
        if status != result["status"]:
            result |= {"status": status, "msg": f"{status}: {headline(findings)}"}
        # A play that repeats the failed test further on must get that far.
        modules_to_come = later_actions(self._task)
        to_come = {name for name, probe in PROBES.items() if probe.module in modules_to_come}
        final = [
            finding["status"]
            for finding, probes in found
            if not (probes and probes <= to_come) and not _is_of_this_run(finding)
        ]
        if fails_task(worst(final), self._task.args.get("fail_on") or "fail"):
            result["failed"] = True
        return result, findings

    def _refusal_of_an_async_task(self, task_vars: Json) -> Json | None:
        """With `poll: 0` the result never comes back here. So a task that could only pass wrongly is not started."""
        check_mode, self._task.check_mode = self._task.check_mode, True
        try:
            preview = self._execute_module(task_vars=task_vars)
        finally:
            self._task.check_mode = check_mode
        result, _ = self._with_the_past({**preview, "status": "pass", "failed": False}, task_vars)
        if not result["failed"]:
            return None
        return {**result, "msg": f"{result['msg']} This test cannot clear that, so it was not started."}
