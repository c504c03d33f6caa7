"""What a ticket's command must take over from this run's command line, to reach a host in the same way."""

from __future__ import annotations

import contextlib
import os

from ansible import context

from ...module_utils._core.input import BadInput
from .._runs.folder import RESULTS, results_file
from .._runs.run import HOST_LIST, Invocation
from .._settings.names import is_ours
from .action import Action

_CARRIED = ("gpu_runtime_", "gpu_report_dir", "gpu_history", "gpu_validate_internode_")
_BASELINE = "gpu_validate_baseline"


def _pinned(source: str) -> str:
    """The run that it names now. By the time the ticket is read, `latest` has moved on."""
    with contextlib.suppress(BadInput):  # The plan refuses it, where it matters.
        results = results_file(source)
        return str(results.parent if results.name == RESULTS else results)
    return source


def invocation_of(action: Action) -> Invocation:
    """It holds no password, key or variable of the site's own, because a ticket goes to a vendor."""
    sources = map(str, action.task_vars.get("ansible_inventory_sources") or ())
    user = context.CLIARGS.get("remote_user")
    names = [name for name in map(str, action.extra_names) if name.startswith(_CARRIED) and is_ours(name)]
    baseline = list(map(_pinned, action.variables.paths(_BASELINE)))
    return {
        "inventory": [
            each if os.path.exists(each) else HOST_LIST for each in sources if os.path.exists(each) or "," in each
        ],
        "login": (["--become"] if context.CLIARGS.get("become") else []) + (["-u", str(user)] if user else []),
        "variables": {name: action.variables.get(name) for name in names} | ({_BASELINE: baseline} if baseline else {}),
    }
