"""Starts a job that outlives the module, and the ssh connection."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

from ..._core.problem import Problem
from ..._runtime.build import ensure
from ..._runtime.locate import base_folder
from ..._worker import bootstrap
from . import logout
from .folder import JobFolder
from .main import run_job
from .plan import JobPlan

_UNCOLLECTED_KEPT_S = 8 * 86400


def _sweep() -> None:
    for folder in JobFolder.all():
        with contextlib.suppress(OSError):
            if time.time() - folder.path.stat().st_mtime > _UNCOLLECTED_KEPT_S and not folder.running_pid():
                folder.remove()


def wheelhouse_wanted_at(plan: JobPlan) -> str | None:
    """Where the controller should put its wheelhouse, if this node needs it and cannot see it."""
    runtime = plan["runtime"]
    if plan["check_mode"] or not runtime["carry_wheelhouse"]:
        return None
    if os.path.isdir(os.path.expanduser(runtime["wheelhouse"] or "")):
        return None
    with contextlib.suppress(Problem):  # The job meets the same problem, and reports it.
        preview = ensure(
            path=runtime["path"],
            wheelhouse=None,
            cuda=runtime["cuda"],
            with_cublas=runtime["with_cublas"],
            nccl=runtime["nccl"],
            host_root=plan["host_root"],
            check_mode=True,
        )
        if preview["changed"]:
            return os.path.join(base_folder(runtime["path"]), "wheelhouse")
    return None


def login_must_stay(plan: JobPlan) -> bool:
    """The job would die with this login, so the controller must first see to it that the login lasts."""
    return not (plan.get("login_stays") or logout.can_leave_the_login()) and logout.kills_the_job(plan["host_root"])


def start(plan: JobPlan) -> str:
    _sweep()
    # Ansible deletes its archive of our code when the module ends, so the job gets a copy.
    archive = next((path for path in Path(bootstrap.CODE_PATH).parents if path.is_file()), None)
    folder = JobFolder.create(plan, archive)
    code_path = str(folder.code / Path(bootstrap.CODE_PATH).relative_to(archive)) if archive else bootstrap.CODE_PATH
    scope = logout.OWN_SCOPE if logout.can_leave_the_login() and logout.kills_the_job(plan["host_root"]) else []
    job = subprocess.Popen(
        scope + bootstrap.command(sys.executable, run_job, str(folder.path), code_path=code_path),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    folder.note_process(job.pid)
    logout.wait_until_it_left(job.pid)
    job.returncode = 0  # Otherwise Popen warns that the job is still running when we exit.
    return str(folder.path)
