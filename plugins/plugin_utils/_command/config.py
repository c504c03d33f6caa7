"""Reads the variables for fleetcheck-gpu: from a vars file (--config), or from the settings that set-up installed.

They are read before the workers start, so this file must not import the probes: that would delay the workers.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from typing import NamedTuple

from ...module_utils._core.input import BadInput, absolute_path
from ...module_utils._core.trust import first_untrusted_path
from ...module_utils._core.units import MIB
from ...module_utils._core.untyped import Json
from ...module_utils._runtime.locate import base_folder, settings_path

PREFIX = "gpu_validate_"
# The gpu_validate_* variables that are not installed on a node: they steer a playbook run, or hold its results.
_PLAYBOOK_ONLY = (
    "level", "probes", "baseline", "stagger", "batch_size", "reconnect_timeout", "rack",
    "plan", "job", "outcome", "result", "judged", "rounds", "rounds_listed", "rounds_probe", "rounds_batch", "tally",
)  # fmt: skip
_HOOK_VARIABLES = (
    *(f"gpu_gate_{key}" for key in ("max_held", "release", "review", "scontrol", "node_name")),
    "gpu_hooks_observe_only",
)
_MAX_BYTES = MIB


class CommandConfig(NamedTuple):
    variables: Json
    host: str | None  # The node's name in the inventory. Only the settings that set-up installed have it.


def short_host_name() -> str:
    return os.uname().nodename.partition(".")[0]


def is_for_the_node(name: str) -> bool:
    """Return whether the command uses this Ansible variable."""
    if name in ("gpu_runtime_path", "gpu_runtime_cublas", *_HOOK_VARIABLES):
        return True
    name = name.lower()
    if name.startswith("gpu_validate_internode"):
        return False
    return name.startswith(PREFIX) and name.removeprefix(PREFIX) not in _PLAYBOOK_ONLY


def _read_trusted(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            # Settings can name programs to run, so root must trust the file. A pipe, as from <(...), needs no check.
            if os.path.isfile(path) and (untrusted := first_untrusted_path(path)):
                raise BadInput(f"Root will not read {path}: another user owns or can write to {untrusted}.")
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
    if len(content) > _MAX_BYTES:
        raise BadInput(f"{path} is larger than 1 MiB, the most for settings.")
    return content


def _read_vars_file(path: str, warn: Callable[[str], None]) -> CommandConfig:
    from .vars_file import VarsFile  # PyYAML is slow to import, and the installed settings do not need it.

    file = VarsFile(path, _read_trusted(path), warn)
    # An empty file may come from a script that failed. Accepting it would silently drop all of the site's thresholds.
    if not file.names and os.path.isfile(path):
        raise BadInput(f"{path} sets nothing. For the defaults, give --config /dev/null.")
    if file.names and not any(name.lower().startswith("gpu_") for name in file.names):
        raise BadInput(f"{path} has no variable whose name starts with {PREFIX}. Its first is {file.names[0]!r}.")
    variables = {name: file.value(name) for name in file.names if is_for_the_node(name)}
    # Keep the file's other variable names too, without values, so that a misspelt name still gets a warning.
    others = [name for name in file.names if name not in file.referred_to]
    return CommandConfig(dict.fromkeys(others) | variables, None)


def read_config(path: str | None, installed_in: str | None, warn: Callable[[str], None]) -> CommandConfig:
    """Read the vars file at `path`, or else the settings that set-up saved for this node. Raises BadInput."""
    if path:
        return _read_vars_file(absolute_path(path), warn)
    saved = settings_path(installed_in or base_folder(None))
    if not (installed_in or os.path.exists(saved)):
        return CommandConfig({}, None)
    try:
        content = json.loads(_read_trusted(saved))
        return CommandConfig(dict(content["variables"]), content["host"])
    except BadInput as error:
        raise BadInput(f"{error} Run the playbook setup for this node, or give --config.") from None
    except (ValueError, KeyError, TypeError):
        raise BadInput(f"{saved} is damaged. Run the playbook setup for this node again.") from None
