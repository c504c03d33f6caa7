"""The child process that does all that could hang: it plans, probes, and sends each event to its parent."""

from __future__ import annotations

import argparse
import contextlib
import functools
import os
import sys
from typing import NoReturn

from ...module_utils._core import processes
from ...module_utils._core.input import BadInput
from ...module_utils._core.problem import CRASHED, Problem, problem
from ...module_utils._core.settings import Settings
from ...module_utils._core.units import utc_now
from ...module_utils._core.untyped import to_json
from ...module_utils._runner import survey_workers
from ...module_utils._runner.journal import BY_THE_COMMAND
from ...module_utils._runner.prestart import WorkerPools, gpus_to_expect
from ...module_utils._runtime.locate import find_python
from .config import PREFIX, CommandConfig, read_config


def _send(pipe: int, event: str, **content: object) -> None:
    with open(pipe, "w", closefd=False) as file:
        file.write(to_json({"event": event, **content}) + "\n")


def _start_workers_ahead(
    pools: WorkerPools, arguments: argparse.Namespace, config: CommandConfig, python: str | None
) -> None:
    """They get ready while this process imports the probes. If the plan names another Python, they go unused."""
    options = config.variables.get(f"{PREFIX}options")
    for_all = options.get("all") if isinstance(options, dict) else None
    given = {name: value for name in ("python", "host_root") if (value := getattr(arguments, name))}
    with contextlib.suppress(BadInput):
        settings = Settings.parse({**(for_all if isinstance(for_all, dict) else {}), **given, "gpus": None}, {})
        settings.python = settings.python or python
        pools.of(settings).prestart_readers(gpus_to_expect(settings) + 1, survey_workers.start_nvml)
        pools.of(settings).prestart(int(arguments.level != "passive"))


def _probe(pipe: int, arguments: argparse.Namespace, installed_in: str | None, ending: contextlib.ExitStack) -> None:
    notes: list[str] = []
    config = read_config(arguments.config, installed_in, notes.append)
    python = find_python(config.variables.get("gpu_runtime_path") or installed_in)
    pools = ending.enter_context(WorkerPools())
    _start_workers_ahead(pools, arguments, config, python)
    from ...module_utils._runner.job.probing import run_probes
    from .._settings.plan import without_secrets
    from .planning import plan_check

    plan = plan_check(arguments, config, notes.append)
    if (path := plan["runtime"]["path"]) and path != config.variables.get("gpu_runtime_path"):
        python = find_python(path)
    plan["validation"], plan["run_id"] = os.urandom(8).hex(), BY_THE_COMMAND
    _send(pipe, "plan", plan=without_secrets({**plan, "notes": notes, "at": utc_now()}), host=config.host)
    run_probes(plan, functools.partial(_send, pipe), python, pools, ending)


def run_prober(pipe: int, arguments: argparse.Namespace, installed_in: str | None) -> NoReturn:
    """It holds none of the caller's pipes, so that nobody waits for it if it is stuck in the driver."""
    try:
        processes.die_with_parent()
        processes.accept_stop_requests()
        with open(os.devnull, "r+") as nowhere:
            for stream in (1, 2):
                os.dup2(nowhere.fileno(), stream)
        with contextlib.ExitStack() as ending:
            try:
                _probe(pipe, arguments, installed_in, ending)
            except BadInput as error:
                _send(pipe, "refused", message=str(error))
            except Problem as why:
                _send(pipe, "problem", problem=why.saved())
            except Exception as error:
                _send(pipe, "problem", problem=problem(CRASHED, f"{type(error).__name__}: {error}"))
    finally:
        sys.stdout = sys.stderr = None
        os._exit(0)
