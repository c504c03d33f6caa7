"""fleetcheck-gpu: the playbook's probes, rules, thresholds and waivers on this node, without Ansible.

The command line.

MERGED: rewrite this docstring.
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

WRONG_USE = 64
_EXIT_CODES = (
    "It exits with 0 for pass or warn, 1 for fail, 2 for error (something was not tested) and 64 for a wrong use."
)
_HOOKS_EXIT_CODES = "It exits with 1 if the job must stop, and else with 0. What it finds goes to syslog."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """argparse's own 2 would read as a verdict."""
        self.print_usage(sys.stderr)
        self.exit(WRONG_USE, f"{self.prog}: {message}\n")


def _add_settings(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", metavar="FILE", help="an Ansible vars file, in place of the settings that set-up installed")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="a variable; gpu_validate_ may be left out")


def _add_places(parser: argparse.ArgumentParser) -> Callable[..., object]:
    """Gives the function that adds to the same group."""
    shared = parser.add_argument_group("options for every probe").add_argument
    shared("--python", help="the workers' interpreter")
    shared("--host-root", metavar="FOLDER", help="where the node's sys/ and proc/ are")
    shared("--kernel-log", metavar="FILE", help="read this, and not the ring buffer")
    shared("--timeout", metavar="TIME", help="each worker's deadline")
    return shared


def parse_arguments(words: list[str] | None) -> argparse.Namespace:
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

    output = check.add_mutually_exclusive_group().add_argument
    output("--line", action="store_true", help="print one line, which starts with the name of the worst check")
    output("--json", action="store_true", help="print the verdict and the records")
    add("--prometheus", metavar="FILE", help="also write the metrics, for node_exporter's textfile collector")
    add("--save", metavar="FOLDER", help="also save the run there, for the playbook report")

    _add_settings(check)
    shared = _add_places(check)
    shared("--gpus", help="indexes, PCI addresses or UUIDs. At the level prolog, by default those of the Slurm job")
    shared("--allow-busy", action="store_const", const=True, help="load a GPU that another process is using")

    about = "Check this node for Slurm, drain it for a fault, and resume it once the fault has passed."
    hook = commands.add_parser("hook", help=about, description=about, epilog=_HOOKS_EXIT_CODES, allow_abbrev=False)
    hook.add_argument("hook", choices=HOOKS, help="what slurm.conf runs it as")
    hook.add_argument("--deadline", metavar="TIME", help="for the check. The default is 30s, and 40s for health-check")
    hook.set_defaults(probes=None, gpus=None, allow_busy=None)
    _add_settings(hook)
    _add_places(hook)

    arguments = parser.parse_args(words)
    if arguments.command == "hook":
        arguments.level = "prolog" if arguments.hook == "prolog" else "passive"
        arguments.deadline = arguments.deadline or ("40s" if arguments.hook == "health-check" else "30s")
    return arguments


_FAIL, _ERROR = 1, 2
_SET_UP_AGAIN = "Run the playbook setup again."


def _run(arguments: argparse.Namespace, installed_in: str | None, started: float) -> int:
    prober = start_prober(arguments, installed_in, started)
    if arguments.command == "hook":
        from ...module_utils._runtime.launcher import STOP_THE_JOB
        from .hook.run import run_hook

        if not run_hook(arguments, installed_in, prober):
            return 0
        return STOP_THE_JOB if installed_in else _FAIL
    from .output import conclude

    return {"pass": 0, "warn": 0, "fail": _FAIL}.get(conclude(arguments, prober), _ERROR)


def main(words: list[str] | None = None, installed_in: str | None = None) -> NoReturn:
    """`installed_in` is the folder in which set-up put this copy and the host's settings."""
    started, arguments = time.monotonic(), parse_arguments(words)
    if missing := missing_libraries(_SET_UP_AGAIN if installed_in else None):
        print(f"fleetcheck-gpu: {missing}", file=sys.stderr)
        sys.exit(_ERROR)
    gc.set_threshold(100_000)  # Imports make many objects and no garbage.
    # A daemon that ignores this signal passes that on, and no child could be waited for.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        code = _run(arguments, installed_in, started)
        sys.stdout.flush()
    except BadInput as error:
        print(f"fleetcheck-gpu: {error}", file=sys.stderr)
        code = WRONG_USE
    except ImportError as error:  # as when the node's Python was upgraded under a compiled library
        advice = _SET_UP_AGAIN if installed_in else "Install it again."
        print(f"fleetcheck-gpu: It is damaged ({error}). {advice}", file=sys.stderr)
        code = _ERROR
    except Exception as error:  # Python's own exit code would read as a failed GPU.
        print(f"fleetcheck-gpu: {type(error).__name__}: {error}", file=sys.stderr)
        code = _ERROR
    os._exit(code)
