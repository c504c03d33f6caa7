"""What the detached job does: set the node up, then hand each probe of its plan to the runner."""

from __future__ import annotations

import time
from dataclasses import replace

from ..._core.problem import CANCELLED, Problem
from ..._probes.catalog import PROBES
from ..._probes.vocabulary import parse_settings
from ..._runtime.build import ensure
from ..._runtime.locate import find_python
from ..._worker import processes
from ..runner import Runner
from ..staffing import in_running_order
from .control import was_cancelled
from .folder import JobFolder
from .plan import JobPlan


def _stop_if_asked() -> None:
    if reason := processes.stop_reason():
        raise Problem(CANCELLED, reason)


def _set_up(folder: JobFolder, plan: JobPlan) -> str | None:
    """The workers' interpreter."""
    wanted = plan["runtime"]
    if not wanted["install"]:
        return find_python(wanted["path"])
    runtime = ensure(
        path=wanted["path"],
        wheelhouse=wanted["wheelhouse"],
        cuda=wanted["cuda"],
        with_cublas=wanted["with_cublas"],
        nccl=wanted["nccl"],
        host_root=plan["host_root"],
        check_mode=plan["check_mode"],
    )
    folder.add("runtime", runtime=runtime)
    return runtime["python"] or find_python(wanted["path"])


def carry_out(plan: JobPlan, folder: JobFolder) -> None:
    if was_cancelled(plan):
        raise Problem(CANCELLED, processes.CANCELLED_BY_SOMEONE)
    python = _set_up(folder, plan)
    start_at = time.monotonic() + plan["delay_s"]
    while time.monotonic() < start_at:
        _stop_if_asked()
        time.sleep(0.1)
    probes = in_running_order(PROBES[name] for name in plan["probes"])
    with Runner(
        probes,
        check_mode=plan["check_mode"],
        lock_wait_s=plan["lock_wait_s"],
        allow_cpu=plan["allow_cpu"],
        on_survey=lambda survey: folder.add("info", info=survey.info()),
    ) as runner:
        for probe in probes:
            _stop_if_asked()
            options = plan["probes"][probe.name]
            settings = parse_settings(options)
            settings = replace(settings, python=settings.python or python, model_thresholds=plan["model_thresholds"])
            folder.add("record", record=runner.run_or_explain(probe, probe.parameters(options), settings))
