"""What the detached job does: set the node up, wait for its turn, and run its probes."""

from __future__ import annotations

import contextlib
import time

from ..._core.problem import CANCELLED, Problem
from ..._core.settings import Settings
from ..._core.untyped import Json
from ..._runtime.locate import find_python
from ..._worker import processes
from ..journal import LOAD_TRIED, Journal
from ..prestart import WorkerPools, gpus_to_expect
from .control import was_cancelled
from .folder import JobFolder
from .plan import JobPlan


def _build(plan: JobPlan, with_command: bool) -> Json:
    from ..._runtime.build import ensure

    wanted = plan["runtime"]
    return ensure(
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
        from .refreshing import refresh_commands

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
