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

from ..module_utils._core.input import BadInput
from ..plugin_utils._play import store
from ..plugin_utils._play.action import OUT_OF_MEMORY
from ..plugin_utils._play.command_line import skipped_task_error, why_nothing_ran
from ..plugin_utils._play.listener import VALIDATING, ResultListener
from ..plugin_utils._play.progress import ProgressTicker
from ..plugin_utils._play.recording import Recording
from ..plugin_utils._play.signals import StopSignals
from ..plugin_utils._play.stopping import StoppedRun
from ..plugin_utils._report.templates import compile_templates
from ..plugin_utils._settings.names import NOTIFY
from ..plugin_utils._settings.variables import Variables

_COLLECTION = "fleetcheck.gpu."
_ROOT = Path(__file__).resolve().parents[2]
_STARTING = ("start", "start_round")
_NEED_WINDING_UP = (*VALIDATING, "plan_setup", "gate_plan_loads")  # if the run is stopped from here on
_FIRST_STEPS = (
    "plan",
    "plan_setup",
    "gate_plan",
    "gate_plan_loads",
    "validate_sort",
    "facts",
    "report",
    "history",
    "plan_evidence",
    "cancel",
    "check_names",
    "gpu_wheelhouse",
)


def _part(result: Any, name: str) -> Any:
    """A result's host, task or result. Before ansible-core 2.19 their names start with an underscore."""
    return getattr(result, name if hasattr(type(result), name) else f"_{name}")


def _ours(task: Any) -> str | None:
    """The name of our public module, or of the internal step. None for anyone else's task."""
    name = str(task.resolved_action or task.action)
    if not name.startswith(_COLLECTION):
        return None
    return str(task.args.get("step")) if name.endswith("_step") else name.removeprefix(_COLLECTION)


def _is_written_here(play_or_task: Any) -> bool:
    path = Path(str(play_or_task.get_path()).rpartition(":")[0]).resolve()
    return any(path.is_relative_to(_ROOT / folder) for folder in ("playbooks", "roles"))


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "fleetcheck.gpu.report"
    CALLBACK_NEEDS_ENABLED = True

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # It can be loaded twice, by our playbooks and by callbacks_enabled. Only the first copy records.
        self.disabled = store.run_facts().callback_on
        store.RUN.write(replace(store.run_facts(), callback_on=True))
        self._listener, self._progress = ResultListener(), ProgressTicker(self._show)
        self._play: Any = None
        self._play_is_targeted = self._became = False
        self._met_our_play = self._matched_hosts = self._began = False
        self._starting: set[str] = set()
        self._pid, self._signals, self._has_ended = os.getpid(), StopSignals(), False
        if not self.disabled:
            atexit.register(self._on_exit)

    def _show(self, text: str) -> None:
        with contextlib.suppress(OSError):  # After HUP the terminal may be gone.
            self._display.display(text)

    def _warn(self, text: str) -> None:
        with contextlib.suppress(OSError):
            self._display.warning(text)

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self._has_ended = False
        # Under serial this comes again for each batch, of a play whose hosts are all targeted already.
        self._play_is_targeted &= self._play is not None and play._uuid == self._play._uuid
        self._play = play
        if _is_written_here(play):
            self._met_our_play = True
            self._matched_hosts |= bool(play.get_variable_manager()._inventory.get_hosts(play.hosts))

    def v2_playbook_on_task_start(self, task: Any, is_conditional: bool) -> None:
        starts_here = context.CLIARGS.get("start_at_task") and not self._began
        if starts_here and _ours(task) not in _FIRST_STEPS and _is_written_here(task):
            self._fail(str(skipped_task_error(f"What comes before the task '{task.name}'")))
        if _ours(task) in _NEED_WINDING_UP:
            self._signals.catch()
        # Ansible forks for each host. A fork's garbage collector would touch, and so copy, every page that it inherits.
        if _ours(task):
            gc.freeze()

    def v2_runner_on_start(self, host: Any, task: Any) -> None:
        self._began = True
        if _ours(task) in _STARTING:
            self._starting.add(host.name)
            self._became |= task.become is True
        if self._play_is_targeted or _ours(task) not in VALIDATING:
            return
        self._play_is_targeted = True
        task_vars = self._play.get_variable_manager().get_vars(play=self._play, host=host, task=task)
        if not (self._listener.recording or store.run_facts().cannot_record):
            self._begin_recording(task, task_vars)
        elif self._listener.recording:
            self._listener.recording.begin_tests()
        if recording := self._listener.recording:
            store.RUN.write(replace(store.run_facts(), began=recording.began))
            inventory = self._play.get_variable_manager()._inventory
            recording.fleet.update(str(each.name) for each in inventory.get_hosts(self._play.hosts, True, True))
        self._listener.target([str(name) for name in task_vars["ansible_play_hosts_all"]])

    def _begin_recording(self, task: Any, task_vars: dict[str, Any]) -> None:
        variables = Variables(task_vars, Templar(loader=self._play.get_loader(), variables=task_vars).template)
        try:
            recording = Recording(variables, self._warn, check_mode=bool(task_vars["ansible_check_mode"]))
        except BadInput as error:
            store.RUN.write(replace(store.run_facts(), cannot_record=str(error)))
            if _ours(task) != "plan":  # That step fails with it.
                self._display.warning(f"There will be no GPU report. {error}")
            return
        self._listener.recording, recording.inventory = recording, list(map(str, task_vars["groups"]["all"]))
        recording.without_a_gpu = set(map(str, task_vars["groups"].get("gpu_absent", ())))
        folder = recording.folder.path
        store.RUN.write(
            store.RunFacts(folder.name, True, folder, recording.history_settings, has_notify=NOTIFY in task_vars)
        )
        # One command can run several playbooks, each as a run of its own. An earlier one's verdicts no longer count.
        store.VERDICT.remove_all()

    def _hear(self, result: Any, went_wrong: bool) -> None:
        host, task, content = str(_part(result, "host").name), _part(result, "task"), _part(result, "result")
        ours = _ours(task)
        if ours in ("plan", "plan_setup"):
            self._progress.planned(host)
        elif ours in _STARTING and content.get("expected_s") is not None:
            self._progress.started(host, content["expected_s"])
            # The end of the run needs these, and now the controller only waits.
            compile_templates()
        elif ours in (*_STARTING, "collect", "collect_round", "cancel"):
            self._starting.discard(host)
            self._progress.finished(host)
        if ours != "plan_setup":
            try:
                self._listener.result(host, ours, content, went_wrong)
            except MemoryError:
                self._fail(OUT_OF_MEMORY)

    def v2_runner_on_ok(self, result: Any) -> None:
        self._hear(result, went_wrong=False)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        self._hear(result, went_wrong=True)

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self._hear(result, went_wrong=True)

    def v2_runner_on_skipped(self, result: Any) -> None:
        if _ours(_part(result, "task")) in VALIDATING:
            self._listener.skipped(str(_part(result, "host").name))

    def v2_playbook_on_stats(self, stats: Any) -> None:
        with self._signals.postponed():
            self._has_ended = True
            failure = self._finish(partial=False)
        if failure:
            self._fail(failure)
        if self._met_our_play and not self._began:
            self._fail(why_nothing_ran(self._matched_hosts))

    def _fail(self, message: str) -> NoReturn:
        """Ansible turns a callback's exception into a warning, so only this reaches the exit code."""
        self._display.error(message)
        raise SystemExit(1)

    def _on_exit(self) -> None:
        """A run that is stopped skips the stats event."""
        if os.getpid() != self._pid or (self._has_ended and not self._starting):
            return
        self._progress.stop()
        stopped = StoppedRun(context.CLIARGS, self._listener, self._show, self._warn)
        with contextlib.suppress(KeyboardInterrupt), self._signals.postponed():
            try:
                stopped.cancel_jobs(self._became)
                if not self._has_ended:
                    stopped.hold_the_failed()
            finally:
                if failure := self._finish(partial=True):
                    self._display.error(failure)

    def _finish(self, partial: bool) -> str | None:
        """Returns why the report could not be written whole, if so."""
        self._progress.stop()
        self._listener.explain_the_silent()
        recording, self._listener.recording = self._listener.recording, None
        with contextlib.suppress(OSError):  # A full disk must not cost the report.
            store.REPLACED.remove_all()
            store.MODULE_RUNS.remove_all()
            store.RUN.write(store.RunFacts(store.run_facts().id, callback_on=True))
        if recording is None:
            return None
        if not recording.run.hosts or self._listener.refused:
            recording.folder.discard()
            return None
        try:
            _, summary = recording.finish(partial)
        except MemoryError:
            return f"{OUT_OF_MEMORY} There is no report, but the results are in {recording.folder.path}."
        self._show(summary)
        return recording.failure
