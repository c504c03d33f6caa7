"""The libraries that the controller and the command need. Ansible Galaxy installs none, so one may be missing."""

from __future__ import annotations

import importlib.util
import shlex
import sys

# By the name that is imported. pyproject.toml and meta/ee-requirements.txt list the same.
REQUIREMENTS = {"msgspec": "msgspec>=0.19", "prometheus_client": "prometheus-client>=0.20"}


def missing_libraries() -> str | None:
    """A message that says what to install, if one is missing."""
    missing = [name for name in REQUIREMENTS if importlib.util.find_spec(name) is None]
    if not missing:
        return None
    command = shlex.join([sys.executable, "-m", "pip", "install", *(REQUIREMENTS[name] for name in missing)])
    return f"fleetcheck.gpu needs {' and '.join(missing)}, which this Python does not have. Run: {command}"
