# Copyright: The fleetcheck.gpu maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: report
type: aggregate
short_description: Save a GPU validation and write its fleet report
version_added: 1.0.0
description:
  - Saves the results of this collection's modules and roles as they arrive, and writes the report files at the end.
  - The run goes to a new folder under the variable C(gpu_report_dir), by default C(gpu-reports). See C(docs/report.md).
  - It stays silent in a run that holds none of them.
requirements:
  - The collection's own playbooks turn it on. For yours, add C(fleetcheck.gpu.report) to C(callbacks_enabled).
"""

import atexit
import contextlib
import gc
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from ansible import context
from ansible.plugins.callback import CallbackBase
from ansible.template import Templar
from ansible.utils.display import Display

from ..module_utils._core.input import BadInput
from ..module_utils._core.untyped import Json
from ..plugin_utils._play import store
from ..plugin_utils._play.action import OUT_OF_MEMORY
from ..plugin_utils._play.ansible_adapter import host_result, matching_hosts, play_has_hosts, play_id, register
from ..plugin_utils._play.command_line import skipped_task_error, why_nothing_ran
from ..plugin_utils._play.host_results import take_host_results, take_summary_of_ways
from ..plugin_utils._play.listener import VALIDATING, ResultListener
from ..plugin_utils._play.progress import ProgressTicker
from ..plugin_utils._play.recording import Recording
from ..plugin_utils._play.repair_lock import take_repair_lock
from ..plugin_utils._play.signals import StopSignals
from ..plugin_utils._play.stopping import StoppedRun
from ..plugin_utils._report.templates import compile_templates
from ..plugin_utils._settings.names import NOTIFY
from ..plugin_utils._settings.variables import Variables

_COLLECTION = "fleetcheck.gpu."
_ROOT = Path(__file__).resolve().parents[2]
_JOB_STARTING_STEPS = ("start", "start_round")
# Once one of these tasks has begun, stop signals are caught, so that a stopped run can still cancel its jobs on the
# nodes and write a partial report.
_TASKS_TO_WIND_UP = (*VALIDATING, "plan_setup", "gate_plan_loads", "plan_all", "gate_plan_loads_all")
# The tasks that need no earlier task of ours, so --start-at-task may begin with them.
_FIRST_STEPS = (
    "plan_all",
    "gate_plan_loads_all",
    "cancel_all",
    "plan",
    "plan_setup",
    "gate_plan",
    "gate_plan_loads",
    "validate_sort",
    "repair_plan",
    "facts",
    "report",
    "history",
    "plan_evidence",
    "read_job",
    "cancel",
    "check_names",
    "gpu_wheelhouse",
)


def _our_task_name(task: Any) -> str | None:
    """Return the name of our public module or internal step that the task runs, or None for any other task."""
    name = str(task.resolved_action or task.action)
    if not name.startswith(_COLLECTION):
        return None
    return str(task.args.get("step")) if name.endswith("_step") else name.removeprefix(_COLLECTION)


def _is_from_this_collection(play_or_task: Any) -> bool:
    """Whether the play or task is written in one of this collection's playbooks or roles."""
    path = Path(str(play_or_task.get_path()).rpartition(":")[0]).resolve()
    return any(path.is_relative_to(_ROOT / folder) for folder in ("playbooks", "roles"))


def _show(text: str) -> None:
    with contextlib.suppress(OSError):  # After a SIGHUP the terminal may be gone.
        Display().display(text)


def _warn(text: str) -> None:
    with contextlib.suppress(OSError):
        Display().warning(text)


def _exit_with_error(message: str) -> NoReturn:
    """End the playbook with exit code 1. Ansible would turn any other exception of a callback into a warning."""
    Display().error(message)
    raise SystemExit(1)


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "fleetcheck.gpu.report"
    CALLBACK_NEEDS_ENABLED = True

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # This callback can be loaded twice, by our playbooks and by callbacks_enabled. Only the first copy records.
        self.disabled = store.run_facts().callback_on
        store.RUN.write(replace(store.run_facts(), callback_on=True))
        self._listener, self._progress, self._signals = ResultListener(), ProgressTicker(_show), StopSignals()
        self._pid = os.getpid()
        self._play: Any = None
        self._play_is_targeted = False  # The current play's hosts have been added to the run.
        self._saw_our_play = self._our_play_had_hosts = self._any_task_ran = self._has_ended = False
        self._hosts_with_a_job: set[str] = set()
        self._jobs_use_become = False
        if not self.disabled:
            atexit.register(self._on_exit)

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self._has_ended = False
        # Under `serial` Ansible calls this again for each batch of the same play, whose hosts are in the run already.
        if self._play is None or play_id(play) != play_id(self._play):
            self._play_is_targeted = False
        self._play = play
        if _is_from_this_collection(play):
            self._saw_our_play = True
            self._our_play_had_hosts |= play_has_hosts(play)

    def v2_playbook_on_task_start(self, task: Any, is_conditional: bool) -> None:
        name = _our_task_name(task)
        starts_here = context.CLIARGS.get("start_at_task") and not self._any_task_ran
        if starts_here and name not in _FIRST_STEPS and _is_from_this_collection(task):
            _exit_with_error(str(skipped_task_error(f"What comes before the task '{task.name}'")))
        if name in _TASKS_TO_WIND_UP:
            self._signals.catch()
        if name in (*_JOB_STARTING_STEPS, "start_all"):
            self._progress.start()
        if name:
            # Ansible is about to fork once for each host. gc.freeze() keeps each fork's garbage collector from writing
            # to the inherited objects, which would make the kernel copy all their memory pages.
            gc.freeze()

    def v2_runner_on_start(self, host: Any, task: Any) -> None:
        self._any_task_ran = True
        name = _our_task_name(task)
        if name in _JOB_STARTING_STEPS:
            self._jobs_use_become |= task.become is True
        if name in (*VALIDATING, "plan_all") and not self._play_is_targeted:
            self._play_is_targeted = True
            self._target_the_play(host, task)

    def _target_the_play(self, host: Any, task: Any) -> None:
        """Add the current play's hosts to the run. The first play that tests anything also begins saving results."""
        task_vars = self._play.get_variable_manager().get_vars(play=self._play, host=host, task=task)
        if self._listener.recording:
            self._listener.recording.begin_tests()
        elif not store.run_facts().cannot_record:
            self._begin_recording(task, task_vars)
        if recording := self._listener.recording:
            store.RUN.write(replace(store.run_facts(), began=recording.began))
            recording.fleet.update(matching_hosts(self._play, self._play.hosts))
        self._listener.target([str(name) for name in task_vars["ansible_play_hosts_all"]])

    def _begin_recording(self, task: Any, task_vars: dict[str, Any]) -> None:
        variables = Variables(task_vars, Templar(loader=self._play.get_loader(), variables=task_vars).template)
        try:
            recording = Recording(variables, _warn, check_mode=bool(task_vars["ansible_check_mode"]))
        except BadInput as error:
            store.RUN.write(replace(store.run_facts(), cannot_record=str(error)))
            if _our_task_name(task) not in ("plan", "plan_all"):  # The plan step shows the error itself, and fails.
                Display().warning(f"There will be no GPU report. {error}")
            return
        self._listener.recording = recording
        recording.inventory = list(map(str, task_vars["groups"]["all"]))
        recording.without_a_gpu = set(map(str, task_vars["groups"].get("gpu_absent", ())))
        store.RUN.write(
            store.RunFacts(
                id=recording.folder.path.name,
                callback_on=True,
                folder=recording.folder.path,
                history=recording.history_settings,
                has_notify=NOTIFY in task_vars,
            )
        )
        # One command can run several playbooks, each as a run of its own. Drop the verdicts of the earlier playbooks.
        store.VERDICT.remove_all()

    def _on_result(self, result: Any, went_wrong: bool) -> None:
        host, task, content = host_result(result)
        name = _our_task_name(task)
        self._share_the_way(name, content)
        try:
            if name and (step := content.get("ran_for_all_hosts")):
                for each_host, its_result in take_host_results(self._play, step, self._listener.recording):
                    went_wrong_there = bool(its_result.get("failed") or its_result.get("unreachable"))
                    self._note_result(each_host, step, its_result, went_wrong_there)
            else:
                self._note_result(host, "plan" if name == "plan_all" and went_wrong else name, content, went_wrong)
        except MemoryError:
            _exit_with_error(OUT_OF_MEMORY)

    def _share_the_way(self, name: str | None, content: Json) -> None:
        """Tell the later plays whether the run fans out. A play's `hosts` can read only a named host's variables."""
        if name in ("plan_all", "gate_plan_loads_all"):
            register(self._play, "localhost", "gpu_way", {"fans_out": bool(content.get("fans_out"))})

    def _note_result(self, host: str, name: str | None, content: Json, went_wrong: bool) -> None:
        if name == "repair_plan" and not went_wrong:
            take_repair_lock()
        elif name in _JOB_STARTING_STEPS and content.get("expected_s") is not None:
            self._hosts_with_a_job.add(host)
            # Compile the report's templates now, while the controller only waits for the probe jobs.
            compile_templates()
        elif name in (*_JOB_STARTING_STEPS, "collect", "collect_round", "cancel"):
            self._hosts_with_a_job.discard(host)
        if name != "plan_setup":
            self._listener.result(host, name, content, went_wrong)

    def v2_runner_on_ok(self, result: Any) -> None:
        self._on_result(result, went_wrong=False)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        self._on_result(result, went_wrong=True)

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self._on_result(result, went_wrong=True)

    def v2_runner_on_skipped(self, result: Any) -> None:
        host, task, content = host_result(result)
        self._share_the_way(_our_task_name(task), content)
        if _our_task_name(task) in VALIDATING:
            self._listener.skipped(host)

    def v2_playbook_on_stats(self, stats: Any) -> None:
        with self._signals.postponed():
            self._has_ended = True
            failure = self._finish(partial=False)
        if failure:
            _exit_with_error(failure)
        if self._saw_our_play and not self._any_task_ran:
            _exit_with_error(why_nothing_ran(self._our_play_had_hosts))

    def _on_exit(self) -> None:
        """Cancel the probe jobs that still run, and write a partial report if the playbook was interrupted.

        This runs at exit because Ansible does not call v2_playbook_on_stats for an interrupted playbook.
        """
        if os.getpid() != self._pid or (self._has_ended and not self._hosts_with_a_job):
            return
        self._progress.stop()
        stopped = StoppedRun(context.CLIARGS, self._listener, _show, _warn)
        with contextlib.suppress(KeyboardInterrupt), self._signals.postponed():
            try:
                stopped.cancel_jobs(self._jobs_use_become)
                if not self._has_ended:
                    stopped.hold_failed_nodes()
            finally:
                if failure := self._finish(partial=True):
                    Display().error(failure)

    def _finish(self, partial: bool) -> str | None:
        """Write the report and show its summary. Return an error message if the report is incomplete, or else None."""
        self._progress.stop()
        self._listener.explain_missing_results()
        if ways := take_summary_of_ways():
            _show(ways)
        recording, self._listener.recording = self._listener.recording, None
        # Clear this run's shared state, as the same command may run another playbook next. If the disk is full, go on
        # to the report anyway.
        with contextlib.suppress(OSError):
            store.REPLACED.remove_all()
            store.MODULE_RUNS.remove_all()
            store.PROGRESS.remove_all()
            store.UNFIT_SO_FAR.remove_all()
            store.RUN.write(store.RunFacts(store.run_facts().id, callback_on=True))
        if recording is None:
            return None
        if not recording.run.hosts or self._listener.settings_were_refused:
            recording.folder.discard()
            return None
        try:
            _, summary = recording.finish(partial)
        except MemoryError:
            return f"{OUT_OF_MEMORY} There is no report, but the results are in {recording.folder.path}."
        _show(summary)
        return recording.failure
