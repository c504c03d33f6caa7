"""What the detached job does: set the node up, wait for its turn, and run its probes.

Brings the node's command up to date.

That comes before the probes, so that their pass is later than any failure that a hook found under the old settings.

Whether the controller must bring its wheelhouse before the job can start.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable
from typing import cast

from ..._core import processes
from ..._core.problem import CANCELLED, Problem
from ..._core.settings import Settings
from ..._core.untyped import Json
from ..._runtime.build import ensure_environment
from ..._runtime.command_install import CommandContent, refresh_command
from ..._runtime.command_lookup import find_stale_commands
from ..._runtime.locate import base_folder, find_python
from ..journal import LOAD_TRIED, Journal
from ..prestart import WorkerPools, gpus_to_expect
from .control import was_cancelled
from .folder import JobFolder
from .packing import unpack
from .plan import CommandPlan, JobPlan


def _build(plan: JobPlan, with_command: bool) -> Json:
    from ..._runtime.build import ensure_environment

    wanted = plan["runtime"]
    return ensure_environment(
        path=wanted["path"],
        wheelhouse=wanted["wheelhouse"],
        cuda=wanted["cuda"],
        with_cublas=wanted["with_cublas"],
        with_command=with_command,
        nccl=wanted["nccl"],
        host_root=plan["host_root"],
        check_mode=plan["check_mode"],
    )


def _set_up(folder: JobFolder, plan: JobPlan) -> str | None:
    """The workers' interpreter."""
    wanted = plan["runtime"]
    if not wanted["install"]:
        return find_python(wanted["path"])
    runtime = _build(plan, wanted["with_command"])
    folder.add("runtime", runtime=runtime)
    return runtime["python"] or find_python(wanted["path"])


def _add_the_commands_libraries(plan: JobPlan) -> str | None:
    return _build(plan, with_command=True)["python"] if plan["runtime"]["install"] else None


def carry_out(plan: JobPlan, folder: JobFolder, ending: contextlib.ExitStack) -> None:
    """The workers and the node's lock are left to `ending`."""
    if was_cancelled(plan):
        folder.add("cancelled")
        raise Problem(CANCELLED, processes.CANCELLED_BY_SOMEONE)
    if plan.get("counts_as_a_load"):  # Before the set-up, or a node on which that fails would take every turn.
        Journal(plan["host_root"]).mark(LOAD_TRIED)
    python = _set_up(folder, plan)
    if (command := plan.get("command")) and "content" in command:
        refresh_commands(command, plan["host_root"], folder, lambda: _add_the_commands_libraries(plan))
    start_at = time.monotonic() + plan["delay_s"]
    while time.monotonic() < start_at:
        processes.stop_if_asked()
        time.sleep(0.1)
    pools = ending.enter_context(WorkerPools())
    if options := plan["probes"].get(plan.get("first_load") or ""):
        settings = Settings.parse(options, {})
        settings.python = settings.python or python
        pools.of(settings).prestart(gpus_to_expect(settings))
    from .probing import run_probes  # This takes a third as long as the workers' own imports, which have now begun.

    run_probes(plan, folder.add, python, pools, ending)


def refresh_commands(
    command: CommandPlan, host_root: str, folder: JobFolder, add_libraries: Callable[[], str | None]
) -> None:
    """The event `command` says how it went. No failure here may keep the probes from running."""
    failure = None
    try:
        content = cast(CommandContent, {**command["content"], "code": unpack(command["code"])[0]})
        for stale in find_stale_commands(command["wanted"], host_root):
            if stale.is_own:
                refresh_command(stale, command["wanted"], content, host_root, add_libraries)
    except Problem as why:
        if why.check is CANCELLED:
            raise
        failure = str(why)
    except Exception as error:
        failure = f"{type(error).__name__}: {error}"
    folder.add("command", failure=failure)


def wanted_at(plan: JobPlan) -> str | None:
    """Where the controller should put it, if this node needs it and cannot see it."""
    runtime = plan["runtime"]
    if plan["check_mode"] or os.path.isdir(os.path.expanduser(runtime["wheelhouse"] or "")):
        return None
    with contextlib.suppress(Problem):  # The job meets the same problem, and reports it.
        preview = ensure_environment(
            path=runtime["path"],
            wheelhouse=None,
            cuda=runtime["cuda"],
            with_cublas=runtime["with_cublas"],
            with_command=runtime["with_command"],
            nccl=runtime["nccl"],
            host_root=plan["host_root"],
            check_mode=True,
        )
        if preview["changed"]:
            return os.path.join(base_folder(runtime["path"]), "wheelhouse")
    return None
