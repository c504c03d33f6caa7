"""The detached job's process: it carries out its plan, and always ends with the event `done`."""

from __future__ import annotations

import contextlib
import shutil
import signal
from pathlib import Path
from typing import cast

from ..._core.problem import CRASHED, Problem, problem
from ..._worker import bootstrap, processes
from .folder import JobFolder
from .plan import JobPlan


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
