"""Starts a job that outlives the module, and the ssh connection.

The module brings only what it imports. All else comes as the job's code, and so is named here in strings.

With KillUserProcesses, logind kills all that a login started as soon as its ssh connection closes.

The detached job's process: it carries out its plan, and always ends with the event `done`.

MERGED: rewrite this docstring.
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
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from ..._core import processes
from ..._core.problem import CRASHED, Problem, problem
from ..._core.untyped import Json
from ..._hardware.files import read_text
from ..._hardware.host import process_name
from ..._runtime.command_lookup import find_stale_commands
from ..._worker import bootstrap
from .folder import JobFolder
from .plan import JobPlan

_UNCOLLECTED_KEPT_S = 8 * 86400


def _sweep() -> None:
    for folder in JobFolder.all():
        with contextlib.suppress(OSError):
            if time.time() - folder.path.stat().st_mtime > _UNCOLLECTED_KEPT_S and not folder.running_pid():
                folder.remove()


def _detach(folder: JobFolder, leave_the_login: bool) -> None:
    command = bootstrap.command(sys.executable, run_job, str(folder.path), code_path=str(folder.code))
    job = subprocess.Popen(
        OWN_SCOPE * leave_the_login + command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    folder.note_process(job.pid)
    wait_until_it_left(job.pid)
    job.returncode = 0  # Otherwise Popen warns that the job is still running when we exit.


def start(plan: JobPlan, code: Mapping[str, str]) -> Json:
    """Gives the job's `folder`, or else what the controller must see to first."""
    can_leave = can_leave_the_login()
    dies_with_the_login = (can_leave or not plan.get("login_stays")) and kills_the_job(plan["host_root"])
    if dies_with_the_login and not can_leave:
        return {"login_must_stay": True}
    command = plan.get("command")
    stale = find_stale_commands(command["wanted"], plan["host_root"]) if command else []
    own, refreshes = [each for each in stale if each.is_own], bool(command and command["refreshes"])
    if command and own and refreshes and "content" not in command:
        return {"command_wanted": True, "code_wanted": any(each.lacks_code for each in own)}
    _sweep()
    with contextlib.ExitStack() as unless_started:
        folder = JobFolder.create(plan, code)
        unless_started.callback(folder.remove)
        if plan["runtime"]["carry_wheelhouse"] and (
            place := bootstrap.function_under(str(folder.code), "._runner.job.work:wanted_at")(plan)
        ):
            return {"wheelhouse_wanted_at": place}
        _detach(folder, dies_with_the_login)
        unless_started.pop_all()
    return {
        "folder": str(folder.path),
        "own_command_is_stale": bool(own) and not refreshes,
        "other_command_is_stale": len(own) < len(stale),
    }


_LIMIT_S = 10
# It moves itself out of the login, and then becomes the command. Only root may do so for good.
OWN_SCOPE = ["systemd-run", "--scope", "--quiet", "--collect", "--"]


def kills_the_job(host_root: str) -> bool:
    if not re.search(r"/session-\w+\.scope", read_text(Path(host_root, "proc/self/cgroup")) or ""):
        return False
    try:
        # With no session named, it shows logind's own settings.
        asked = subprocess.run(["loginctl", "show-session"], capture_output=True, text=True, timeout=_LIMIT_S)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return "KillUserProcesses=yes" in asked.stdout.splitlines()


def can_leave_the_login() -> bool:
    return os.geteuid() == 0


def wait_until_it_left(pid: int) -> None:
    deadline = time.monotonic() + _LIMIT_S
    while process_name(pid) == OWN_SCOPE[0] and time.monotonic() < deadline:
        time.sleep(0.01)


def run_job(path: str) -> None:
    processes.accept_stop_requests()
    folder = JobFolder(Path(path))
    plan = cast(JobPlan, folder.plan())
    signal.alarm(int(plan["deadline_s"]))
    # The driver takes a moment to let the idle workers go. The controller need not wait for that; the next load does.
    with contextlib.ExitStack() as ending:
        try:
            # By name, so that Ansible does not pack every probe into the module which starts this job.
            bootstrap.function_named("._runner.job.work:carry_out")(plan, folder, ending)
        except Problem as why:
            folder.add("problem", problem=why.saved())
        except Exception as error:
            folder.add("problem", problem=problem(CRASHED, f"The job failed. {type(error).__name__}: {error}"))
        if processes.is_cancelled():
            folder.add("cancelled")
        folder.finish()
    shutil.rmtree(folder.code, ignore_errors=True)
