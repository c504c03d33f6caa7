"""The variables that a check starts from: a vars file, or those that set-up saved. This imports no probe."""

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
# These shape a playbook's run, or are the results of its tasks.
_OF_A_PLAY = (
    "level", "probes", "baseline", "stagger", "batch_size", "reconnect_timeout", "rack",
    "plan", "job", "outcome", "fleet", "result", "rounds", "wave",
)  # fmt: skip
_OF_THE_HOOKS = (
    *(f"gpu_gate_{key}" for key in ("max_held", "release", "review", "scontrol", "node_name")),
    "gpu_hooks_observe_only",
)
_MOST_BYTES = MIB


class CommandConfig(NamedTuple):
    variables: Json
    host: str | None


def is_for_the_node(name: str) -> bool:
    is_of_a_play = name.lower().removeprefix(PREFIX) in _OF_A_PLAY or name.lower().startswith("gpu_validate_internode")
    return name in ("gpu_runtime_path", *_OF_THE_HOOKS) or (name.lower().startswith(PREFIX) and not is_of_a_play)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            # Settings can name programs to run. A pipe, as from <(...), is the caller's own.
            if os.path.isfile(path) and (spot := first_untrusted_path(path)):
                raise BadInput(f"Root will not read {path}: another user owns or can write to {spot}.")
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
    if len(content) > _MOST_BYTES:
        raise BadInput(f"{path} is larger than 1 MiB, the most for settings.")
    return content


def _vars_file(path: str, warn: Callable[[str], None]) -> CommandConfig:
    from .vars_file import VarsFile  # Only now, as PyYAML takes a twentieth of the command's time.

    file = VarsFile(path, _read(path), warn)
    if not file.names and os.path.isfile(path):  # A failed export must not turn every expectation off.
        raise BadInput(f"{path} sets nothing. For the defaults, give --config /dev/null.")
    if file.names and not any(name.lower().startswith("gpu_") for name in file.names):
        raise BadInput(f"{path} has no variable whose name starts with {PREFIX}. Its first is {file.names[0]!r}.")
    variables = {name: file.value(name) for name in file.names if is_for_the_node(name)}
    # The others are kept without a value, so that a name which is nearly one of ours is told of, as in a playbook.
    others = [name for name in file.names if name not in file.referred_to]
    return CommandConfig(dict.fromkeys(others) | variables, None)


def read_config(path: str | None, installed_in: str | None, warn: Callable[[str], None]) -> CommandConfig:
    if path:
        return _vars_file(absolute_path(path), warn)
    saved = settings_path(installed_in or base_folder(None))
    if not (installed_in or os.path.exists(saved)):
        return CommandConfig({}, None)
    try:
        content = json.loads(_read(saved))
        return CommandConfig(dict(content["variables"]), content["host"])
    except BadInput as error:
        raise BadInput(f"{error} Run the playbook setup for this node, or give --config.") from None
    except (ValueError, KeyError, TypeError):
        raise BadInput(f"{saved} is damaged. Run the playbook setup for this node again.") from None
