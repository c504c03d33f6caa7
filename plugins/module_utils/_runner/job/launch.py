"""Starts the probe job: a process that sets the node up and runs its probes, and outlives the ssh connection.

Ansible packs every file that the module gpu_node_step imports, for each call. So this file imports little. The rest of
the job's code comes from the controller as an argument, and is named here in strings and not in imports.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import cast

from ..._core import processes
from ..._core.commands import run_command
from ..._core.problem import CRASHED, Problem, problem
from ..._core.untyped import Json
from ..._hardware.files import read_text
from ..._hardware.host import process_name
from ..._runtime.command_lookup import find_stale_commands
from ..._worker import bootstrap
from .folder import JobFolder
from .plan import JobPlan

_UNCOLLECTED_KEPT_S, _COLLECTED_KEPT_S = 8 * 86400, 1800
_SYSTEMD_TIMEOUT_S = 10
# This prefix takes a command out of the login session: systemd-run moves itself to a new scope, and then execs it.
_OUTSIDE_THE_LOGIN = ["systemd-run", "--scope", "--quiet", "--collect", "--"]


def logout_kills_processes(host_root: str) -> bool:
    """Return whether logind will kill all that this login started when ssh disconnects (KillUserProcesses=yes)."""
    if not re.search(r"/session-\w+\.scope", read_text(Path(host_root, "proc/self/cgroup")) or ""):
        return False
    # With no session named, loginctl shows logind's own settings.
    result = run_command(["loginctl", "show-session"], _SYSTEMD_TIMEOUT_S)
    return "KillUserProcesses=yes" in result.output.splitlines()


def _wait_for_systemd_run(pid: int) -> None:
    """Wait until systemd-run has exec'd the probe job. Until then, closing the ssh connection would kill it."""
    deadline = time.monotonic() + _SYSTEMD_TIMEOUT_S
    while process_name(pid) == _OUTSIDE_THE_LOGIN[0] and time.monotonic() < deadline:
        time.sleep(0.01)


def _remove_abandoned_folders() -> None:
    for folder in JobFolder.all():
        with contextlib.suppress(OSError):
            kept_s = _COLLECTED_KEPT_S if folder.plan().get("was_sent") else _UNCOLLECTED_KEPT_S
            if time.time() - folder.path.stat().st_mtime > kept_s and not folder.running_pid():
                folder.remove()


def _code_path(folder: JobFolder) -> str:
    return str(folder.code) if folder.code.exists() else bootstrap.CODE_PATH


def start_detached(folder: JobFolder, main: Callable[..., None], arguments: list[str], leave_the_login: bool) -> int:
    """Call a function of the folder's code in a process that outlives the ssh connection. Return its PID."""
    command = bootstrap.command(sys.executable, main, *arguments, code_path=_code_path(folder))
    if leave_the_login:
        command = _OUTSIDE_THE_LOGIN + command
    job = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    folder.save_pid(job.pid)
    _wait_for_systemd_run(job.pid)
    job.returncode = 0  # Otherwise Popen warns that the job is still running when we exit.
    return job.pid


def start(plan: JobPlan, code: Mapping[str, str]) -> Json:
    """Start the job, and return its `folder`. The command fleetcheck-gpu has all the code itself, and gives none.

    If the job needs something first, start nothing and return one of these keys. The controller then calls again.

        login_must_stay         keep the ssh connection open, or logind will kill the job
        command_wanted          send the content with which to refresh the command fleetcheck-gpu
        wheelhouse_wanted_at    copy the wheelhouse to this folder
    """
    is_root = os.geteuid() == 0  # Only root can move a process out of its login session.
    leave_the_login = is_root and logout_kills_processes(plan["host_root"])
    if not is_root and not plan.get("login_stays") and logout_kills_processes(plan["host_root"]):
        return {"login_must_stay": True}

    own_command_is_stale = other_command_is_stale = False
    if command := plan.get("command"):
        all_stale = find_stale_commands(command["wanted"], plan["host_root"])
        own_stale = [stale for stale in all_stale if stale.is_own]
        if own_stale and command["refreshes"] and "content" not in command:
            return {"command_wanted": True, "code_wanted": any(stale.lacks_code for stale in own_stale)}
        own_command_is_stale = bool(own_stale) and not command["refreshes"]
        other_command_is_stale = len(own_stale) < len(all_stale)

    _remove_abandoned_folders()
    with contextlib.ExitStack() as unless_started:
        folder = JobFolder.create(plan, code)
        unless_started.callback(folder.remove)
        if plan["runtime"]["carry_wheelhouse"]:
            find_destination = bootstrap.function_under(_code_path(folder), "._runner.job.work:wheelhouse_destination")
            if destination := find_destination(plan):
                return {"wheelhouse_wanted_at": destination}
        with processes.stop_requests_held():  # Otherwise an early `cancel` would kill it, which looks like a crash.
            start_detached(folder, run_job, [str(folder.path)], leave_the_login)
        unless_started.pop_all()
    return {
        "folder": str(folder.path),
        "own_command_is_stale": own_command_is_stale,
        "other_command_is_stale": other_command_is_stale,
    }


def run_job(path: str) -> None:
    """The main function of the job's process. It runs the plan in the job's folder, and ends with the event `done`."""
    processes.accept_stop_requests()
    folder = JobFolder(Path(path))
    plan = cast(JobPlan, folder.plan())
    signal.alarm(int(plan["deadline_s"]))
    # `cleanup` ends the idle workers, which is slow, and then frees the node's lock. The job is marked as finished
    # before that, so that the controller can already collect the results.
    with contextlib.ExitStack() as cleanup:
        try:
            # The function is named in a string. With an import, Ansible would pack every probe into gpu_node_step.
            bootstrap.function_named("._runner.job.work:run_plan")(plan, folder, cleanup)
        except Problem as error:
            folder.add_event("problem", problem=error.saved())
        except Exception as error:
            folder.add_event("problem", problem=problem(CRASHED, f"The job failed. {type(error).__name__}: {error}"))
        if processes.is_cancelled():
            folder.add_event("cancelled")
        folder.finish()
    shutil.rmtree(folder.code, ignore_errors=True)
