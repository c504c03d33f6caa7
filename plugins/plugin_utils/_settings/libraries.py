"""Checks for the Python libraries that the controller and the node's command-line tool need.

Ansible Galaxy installs no Python libraries, so one may be missing.
"""

from __future__ import annotations

import importlib.util
import shlex
import sys

from ...module_utils._runtime.packages import LIBRARIES


def missing_libraries(advice: str | None = None) -> str | None:
    """Return a message that names the missing libraries, or None. `advice` replaces the pip command at its end."""
    missing = [name for name in LIBRARIES if importlib.util.find_spec(name) is None]
    if not missing:
        return None
    command = shlex.join([sys.executable, "-m", "pip", "install", *(LIBRARIES[name] for name in missing)])
    advice = advice or f"Run: {command}"
    return f"fleetcheck.gpu needs {' and '.join(missing)}, which this Python does not have. {advice}"
