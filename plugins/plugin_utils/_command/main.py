"""The entry point of fleetcheck-gpu: its command line and its exit codes.

The command applies the playbooks' probes, rules, thresholds and waivers to this node, without Ansible. It starts by
forking the child process that runs the probes (see checking.py). This file imports little, so as not to delay that.
"""

from __future__ import annotations

import argparse
import gc
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import NoReturn

from ...module_utils._core.input import BadInput
from ...module_utils._core.node_state import HOOKS
from .._settings.libraries import missing_libraries
from .checking import BESIDE_JOBS_DEADLINE_S, start_prober

_FAIL, _ERROR, _WRONG_USE = 1, 2, 64
_SET_UP_AGAIN = "Run the playbook setup again."
_EXIT_CODES = (
    "It exits with 0 for pass or warn, 1 for fail, 2 for error (something was not tested) and 64 for a wrong use."
)
_HOOK_EXIT_CODES = "It exits with 1 if the job must stop, and else with 0. What it finds goes to syslog."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Exit with 64. argparse would exit with 2, which for this command means the verdict `error`."""
        self.print_usage(sys.stderr)
        self.exit(_WRONG_USE, f"{self.prog}: {message}\n")


def _add_settings_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", metavar="FILE", help="an Ansible vars file, in place of the settings that set-up installed")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="a variable; gpu_validate_ may be left out")


def _add_probe_options(parser: argparse.ArgumentParser) -> Callable[..., object]:
    """Add the options that apply to every probe. Return the group's add_argument, for adding more to the group."""
    add_probe_option = parser.add_argument_group("options for every probe").add_argument
    add_probe_option("--python", help="the workers' interpreter")
    add_probe_option("--host-root", metavar="FOLDER", help="where the node's sys/ and proc/ are")
    add_probe_option("--kernel-log", metavar="FILE", help="read this, and not the ring buffer")
    add_probe_option("--timeout", metavar="TIME", help="each worker's deadline")
    return add_probe_option


def _parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="fleetcheck-gpu", description="Validates this node's GPUs.", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    about = "Run the probes on this node and judge it, as the playbook validate does."
    check = commands.add_parser("check", help=about, description=about, epilog=_EXIT_CODES, allow_abbrev=False)
    add = check.add_argument
    add("--level", default="passive", help="passive (the default), prolog, quick, standard or soak")
    add("--probes", metavar="NAMES", help="only these probes, with commas between them")
    add(
        "--deadline",
        metavar="TIME",
        help=f"end by then. For passive and prolog the default is {BESIDE_JOBS_DEADLINE_S:g}s",
    )
    add("--name", help="the host's name in the results; by default the inventory's, or else the node's own")

    add_format = check.add_mutually_exclusive_group().add_argument
    add_format("--line", action="store_true", help="print one line, which starts with the name of the worst check")
    add_format("--json", action="store_true", help="print the verdict and the records")
    add("--prometheus", metavar="FILE", help="also write the metrics, for node_exporter's textfile collector")
    add("--save", metavar="FOLDER", help="also save the run there, for the playbook report")

    _add_settings_options(check)
    add_probe_option = _add_probe_options(check)
    add_probe_option(
        "--gpus", help="indexes, PCI addresses or UUIDs. At the level prolog, by default those of the Slurm job"
    )
    add_probe_option("--allow-busy", action="store_const", const=True, help="load a GPU that another process is using")

    about = "Check this node for Slurm, drain it for a fault, and resume it once the fault has passed."
    hook = commands.add_parser("hook", help=about, description=about, epilog=_HOOK_EXIT_CODES, allow_abbrev=False)
    hook.add_argument("hook", choices=HOOKS, help="what slurm.conf runs it as")
    hook.add_argument("--deadline", metavar="TIME", help="for the check. The default is 30s, and 40s for health-check")
    hook.set_defaults(probes=None, gpus=None, allow_busy=None)
    _add_settings_options(hook)
    _add_probe_options(hook)

    about = "Say which rank holds up a running job, or what this node logged during a job that has ended."
    diagnose = commands.add_parser("diagnose", help=about, description=about, epilog=_EXIT_CODES, allow_abbrev=False)
    add = diagnose.add_argument
    add("--job", metavar="ID", help="a Slurm job; by default, whatever runs on this node's GPUs")
    add("--json", action="store_true", help="print the diagnosis, the verdict and the records")
    add("--deadline", metavar="TIME", default="120s", help="end by then. The default is 120s")
    add("--name", help="the host's name in the results; by default the inventory's, or else the node's own")
    add("--save", metavar="FOLDER", help="also save the run there, for the playbook report")
    diagnose.set_defaults(level="passive", probes=None, gpus=None, allow_busy=None, line=False, prometheus=None)
    _add_settings_options(diagnose)
    _add_probe_options(diagnose)

    commands.add_parser("step", help="Internal: answer a playbook that has gpu_fanout set to clustershell.")

    arguments = parser.parse_args(argv)
    if arguments.command == "hook":
        arguments.level = "prolog" if arguments.hook == "prolog" else "passive"
        arguments.deadline = arguments.deadline or ("40s" if arguments.hook == "health-check" else "30s")
    return arguments


def _run(arguments: argparse.Namespace, installed_in: str | None, started: float) -> int:
    """Run the subcommand, and return the exit code."""
    if arguments.command == "step":
        from .step import run_step

        run_step()
        return 0
    prober = start_prober(arguments, installed_in, started)
    if arguments.command == "hook":
        from ...module_utils._runtime.launcher import STOP_THE_JOB
        from .hook.run import run_hook

        must_stop_the_job = run_hook(arguments, installed_in, prober)
        if not must_stop_the_job:
            return 0
        # The playbook setup installs a wrapper script, which turns STOP_THE_JOB into the exit code 1. A copy that pip
        # installed has no wrapper, so it exits with 1 itself.
        return STOP_THE_JOB if installed_in else _FAIL
    from .output import report_check

    status = report_check(arguments, prober)
    return {"pass": 0, "warn": 0, "fail": _FAIL}.get(status, _ERROR)


def main(argv: list[str] | None = None, installed_in: str | None = None) -> NoReturn:
    """Run the command, and exit.

    `installed_in` is the folder in which the playbook setup put this code and its settings. None if pip installed it.
    """
    started, arguments = time.monotonic(), _parse_arguments(argv)
    if missing := missing_libraries(_SET_UP_AGAIN if installed_in else None):
        print(f"fleetcheck-gpu: {missing}", file=sys.stderr)
        sys.exit(_ERROR)
    gc.set_threshold(100_000)  # Collect garbage rarely, to start faster: imports make many objects and no garbage.
    # A daemon that starts us may ignore SIGCHLD. We would inherit that, and could then not wait for our children.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        exit_code = _run(arguments, installed_in, started)
        sys.stdout.flush()
    except BadInput as error:
        print(f"fleetcheck-gpu: {error}", file=sys.stderr)
        exit_code = _WRONG_USE
    except ImportError as error:  # For example, the node's Python was upgraded and a compiled library no longer fits.
        advice = _SET_UP_AGAIN if installed_in else "Install it again."
        print(f"fleetcheck-gpu: It is damaged ({error}). {advice}", file=sys.stderr)
        exit_code = _ERROR
    except Exception as error:  # An uncaught error would exit with 1, which is the exit code of the verdict `fail`.
        print(f"fleetcheck-gpu: {type(error).__name__}: {error}", file=sys.stderr)
        exit_code = _ERROR
    os._exit(exit_code)
