"""fleetcheck-gpu check: the playbook's probes, rules, thresholds and waivers on this node, without Ansible."""

from __future__ import annotations

import argparse
import gc
import os
import signal
import sys
import time
from typing import NoReturn

from ...module_utils._core.input import BadInput, parse_duration
from ...module_utils._worker import processes
from .._settings.libraries import missing_libraries
from .arguments import BESIDE_JOBS_DEADLINE_S, WRONG_USE, parse_arguments

_FAIL, _ERROR = 1, 2
_SET_UP_AGAIN = "Run the playbook setup again."


def _check(arguments: argparse.Namespace, installed_in: str | None, started: float) -> int:
    deadline_s = parse_duration(arguments.deadline or BESIDE_JOBS_DEADLINE_S, "--deadline")
    from_the_prober, to_this = os.pipe()
    # Both processes import much, and the passive level has half a second. So they part before that.
    if not (pid := os.fork()):
        from .prober import run_prober

        os.close(from_the_prober)
        run_prober(to_this, arguments, installed_in)
    os.close(to_this)
    processes.accept_stop_requests()
    from .concluding import conclude

    status = conclude(arguments, pid, from_the_prober, started, deadline_s)
    return {"pass": 0, "warn": 0, "fail": _FAIL}.get(status, _ERROR)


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
        code = _check(arguments, installed_in, started)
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
