"""What the probe job does: set the node up, update the installed command fleetcheck-gpu, and run the probes.

Some imports are inside functions, so that a job starts its workers as early as it can.
"""

from __future__ import annotations

import contextlib
import os
import time
from typing import cast

from ..._core import processes
from ..._core.problem import CANCELLED, Problem
from ..._core.settings import Settings
from ..._core.untyped import Json
from ..._runtime.command_lookup import find_stale_commands
from ..._runtime.locate import base_folder, find_python
from ..journal import LOAD_TRIED, Journal
from ..prestart import WorkerPools, gpus_to_expect
from .control import was_cancelled
from .folder import JobFolder
from .packing import unpack
from .plan import CommandPlan, JobPlan, RuntimePlan


def _ensure_environment(runtime: RuntimePlan, host_root: str, check_mode: bool) -> Json:
    from ..._runtime.build import ensure_environment

    return ensure_environment(
        path=runtime["path"],
        wheelhouse=runtime["wheelhouse"],
        cuda=runtime["cuda"],
        with_cublas=runtime["with_cublas"],
        with_command=runtime["with_command"],
        nccl=runtime["nccl"],
        host_root=host_root,
        check_mode=check_mode,
    )


def wheelhouse_destination(plan: JobPlan) -> str | None:
    """Return the folder on this node to which the controller must copy its wheelhouse (a folder of pip wheels).

    Return None if the node can already read the wheelhouse, or has nothing to install.
    """
    runtime = plan["runtime"]
    if plan["check_mode"] or os.path.isdir(os.path.expanduser(runtime["wheelhouse"] or "")):
        return None
    with contextlib.suppress(Problem):  # If this dry run fails, the real build will fail too, and report why.
        preview = _ensure_environment({**runtime, "wheelhouse": None}, plan["host_root"], check_mode=True)
        if preview["changed"]:
            return os.path.join(base_folder(runtime["path"]), "wheelhouse")
    return None


def _set_up(plan: JobPlan, folder: JobFolder) -> str | None:
    """Build the workers' environment if the plan allows that, and return the workers' interpreter."""
    runtime = plan["runtime"]
    if not runtime["install"]:
        return find_python(runtime["path"])
    built = _ensure_environment(runtime, plan["host_root"], plan["check_mode"])
    folder.add_event("runtime", runtime=built)
    return built["python"] or find_python(runtime["path"])


def _install_command_libraries(plan: JobPlan) -> str | None:
    """Install the libraries that fleetcheck-gpu needs into the workers' venv, and return the venv's interpreter.

    Return None if the plan forbids installing.
    """
    if not plan["runtime"]["install"]:
        return None
    built = _ensure_environment({**plan["runtime"], "with_command": True}, plan["host_root"], plan["check_mode"])
    return cast("str | None", built["python"])


def _refresh_commands(plan: JobPlan, command: CommandPlan, folder: JobFolder) -> None:
    """Update each copy of fleetcheck-gpu that this user installed, and report the result in the event `command`.

    A failure is only reported, because it must not keep the probes from running.
    """
    from ..._runtime.command_install import CommandContent, refresh_command

    wanted, host_root = command["wanted"], plan["host_root"]
    failure = None
    try:
        content = cast(CommandContent, {**command["content"], "code": unpack(command["code"])[0]})
        for stale in find_stale_commands(wanted, host_root):
            if stale.is_own:
                refresh_command(stale, wanted, content, host_root, lambda: _install_command_libraries(plan))
    except Problem as error:
        if error.check is CANCELLED:
            raise
        failure = str(error)
    except Exception as error:
        failure = f"{type(error).__name__}: {error}"
    folder.add_event("command", failure=failure)


def run_plan(plan: JobPlan, folder: JobFolder, cleanup: contextlib.ExitStack) -> None:
    """Do the job's work. The workers and the node's lock are released when the caller closes `cleanup`."""
    if was_cancelled(plan):
        folder.add_event("cancelled")
        raise Problem(CANCELLED, processes.CANCELLED_BY_SOMEONE)
    if plan.get("counts_as_a_load"):
        # Record the attempt before set-up, which may fail. Otherwise a node whose set-up always fails would look
        # untested, and every patrol would pick it again.
        Journal(plan["host_root"]).mark(LOAD_TRIED)
    python = _set_up(plan, folder)
    if (command := plan.get("command")) and "content" in command:
        # Update fleetcheck-gpu before probing. A Slurm hook may find a failure with the old settings until then, and
        # only a probe that passes after that failure can clear it.
        _refresh_commands(plan, command, folder)
    start_at = time.monotonic() + plan["delay_s"]
    while time.monotonic() < start_at:
        processes.stop_if_asked()
        time.sleep(0.1)
    pools = cleanup.enter_context(WorkerPools())
    if options := plan["probes"].get(plan.get("first_load") or ""):
        settings = Settings.parse(options, {})
        settings.python = settings.python or python
        pools.pool_for(settings).prestart(gpus_to_expect(settings))
    from .probing import run_probes  # Importing the probes is slow, so do it while the workers start.

    run_probes(plan, folder.add_event, python, pools, cleanup)
