"""The action of the probes' modules. It adds the host's past to the result, and shortens what `ansible -m` prints."""

from __future__ import annotations

import contextlib
import os
import time

from ansible import constants, context
from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import normal
from ansible.utils.display import Display

from ...module_utils._core.finding import Finding, headline, worst
from ...module_utils._core.input import BadInput
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._runner.module import fails_task
from .._settings.variables import Variables
from . import store
from .failing import Failed
from .module_results import findings_of_the_past
from .skipping import later_actions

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
            raise Failed({"changed": False, "failed": True, "status": "error", "msg": str(error)}) from None
        if not ("ansible_facts" in result and "status" in result and _only_a_person_reads_it(self._task.action)):
            return result
        records = [fact for fact in result["ansible_facts"].values() if isinstance(fact, dict) and "findings" in fact]
        short = {key: value for key, value in result.items() if key not in _NOT_FOR_A_PERSON}
        short["findings"] = list(map(_line, [*(found for record in records for found in record["findings"]), *past]))
        short["note"] = "Add -v for the measurements."
        if short.get("failed"):
            raise Failed(short)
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
