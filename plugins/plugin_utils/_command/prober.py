"""The prober is the command's child process. It runs the probes, which may hang, and sends results to its parent."""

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
from ...module_utils._hardware.pci.sysfs import has_only_amd_gpus
from ...module_utils._runner import survey_workers
from ...module_utils._runner.journal import BY_THE_COMMAND
from ...module_utils._runner.prestart import WorkerPools, gpus_to_expect
from ...module_utils._runtime.locate import find_python
from .config import PREFIX, CommandConfig, read_config


def _send(pipe: int, event: str, **content: object) -> None:
    with open(pipe, "w", closefd=False) as file:
        file.write(to_json({"event": event, **content}) + "\n")


def _prestart_workers(
    pools: WorkerPools, arguments: argparse.Namespace, config: CommandConfig, python: str | None
) -> None:
    """Start the worker processes now, so that they get ready while this process imports the probes.

    The settings are not fully read yet, so they are guessed. If they turn out to name another Python, these workers go
    unused.
    """
    options = config.variables.get(f"{PREFIX}options")
    guess = {}
    if isinstance(options, dict) and isinstance(options.get("all"), dict):
        guess = dict(options["all"])
    guess |= {name: value for name in ("python", "host_root") if (value := getattr(arguments, name))}
    with contextlib.suppress(BadInput):  # A bad option is reported later, by `plan_check`.
        settings = Settings.parse({**guess, "gpus": None}, {})
        if has_only_amd_gpus(settings.host_root):  # These workers would import NVIDIA's libraries.
            return
        settings.python = settings.python or python
        pools.pool_for(settings).prestart_readers(gpus_to_expect(settings) + 1, survey_workers.start_driver)
        pools.pool_for(settings).prestart(0 if arguments.level == "passive" else 1)


def _plan_and_probe(
    pipe: int, arguments: argparse.Namespace, installed_in: str | None, cleanup: contextlib.ExitStack
) -> None:
    notes: list[str] = []
    config = read_config(arguments.config, installed_in, notes.append)
    python = find_python(config.variables.get("gpu_runtime_path") or installed_in)
    pools = cleanup.enter_context(WorkerPools())
    _prestart_workers(pools, arguments, config, python)
    from ...module_utils._runner.job.probing import run_probes
    from .._settings.plan import without_secrets
    from .planning import plan_check

    plan = plan_check(arguments, config, notes.append)
    if (path := plan["runtime"]["path"]) and path != config.variables.get("gpu_runtime_path"):
        python = find_python(path)
    plan["validation"], plan["run_id"] = os.urandom(8).hex(), BY_THE_COMMAND
    _send(pipe, "plan", plan=without_secrets({**plan, "notes": notes, "at": utc_now()}), host=config.host)
    run_probes(plan, functools.partial(_send, pipe), python, pools, cleanup)


def run_prober(pipe: int, arguments: argparse.Namespace, installed_in: str | None) -> NoReturn:
    """The prober's main function. Events go to `pipe`."""
    try:
        processes.die_with_parent()
        processes.accept_stop_requests()
        # Let go of stdout and stderr. A caller that reads them to their end, as Slurm does, would otherwise wait
        # forever for a prober that is stuck in the driver.
        with open(os.devnull, "r+") as devnull:
            for stream in (1, 2):
                os.dup2(devnull.fileno(), stream)
        with contextlib.ExitStack() as cleanup:
            try:
                _plan_and_probe(pipe, arguments, installed_in, cleanup)
            except BadInput as error:
                _send(pipe, "refused", message=str(error))
            except Problem as error:
                _send(pipe, "problem", problem=error.saved())
            except Exception as error:
                _send(pipe, "problem", problem=problem(CRASHED, f"{type(error).__name__}: {error}"))
    finally:
        sys.stdout = sys.stderr = None
        os._exit(0)
