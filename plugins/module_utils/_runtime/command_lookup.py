"""Finds the command fleetcheck-gpu on a node, and tells whether it is up to date.

Set-up may have been told by -e where to put it, which a later run does not know. So each user has a register of its
commands, beside its journal. Every validation calls find_stale, so this file starts no process and reads little.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import stat
from pathlib import Path
from typing import NamedTuple, TypedDict

from .._core.node_state import HOOKS, ROOTS_STATE, state_root, users_state
from .._core.untyped import Json
from .launcher import LaunchSpec, hooks_folder, parse_launcher
from .locate import settings_path

NAME = "fleetcheck-gpu"
RUNTIME_PATH_VARIABLE = "gpu_runtime_path"
_ROOTS_PLACE = "usr/local/bin"
_LARGEST_FILE_BYTES = 1 << 20
# Other users read root's register, and settings may hold a secret. So few digits cannot confirm a guess at it.
_PUBLIC_DIGITS = 4


class WantedCommand(TypedDict):
    """What set-up would install on this host today."""

    code: str  # its folder's name
    settings: str  # their digest
    path: str | None  # if the variables name one


class CommandRegistry(TypedDict):
    commands: list[str]
    settings: dict[str, str]  # the start of their digest, by the folder that they are under


class StaleCommand(NamedTuple):
    command: Path
    start: LaunchSpec
    is_own: bool  # This user installed it.
    lacks_code: bool
    has_hooks: bool
    runtime_path: str | None  # as set-up was given it


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def code_folder_name(code: dict[str, str]) -> str:
    return f"command-{_digest(code)[:12]}"


def settings_digest(settings: Json) -> str:
    """Without gpu_runtime_path, which belongs to the installation and not to the run."""
    variables = {name: value for name, value in settings["variables"].items() if name != RUNTIME_PATH_VARIABLE}
    return _digest({**settings, "variables": variables})


def command_path(given: str | None) -> Path:
    usual = f"/{_ROOTS_PLACE}" if os.geteuid() == 0 else "~/.local/bin"
    path = Path(os.path.abspath(os.path.expanduser(given or f"{usual}/")))
    return path / NAME if not given or given.endswith("/") or os.path.isdir(path) else path


def _read(path: Path) -> str:
    """Empty unless it is a plain file. Raises OSError."""
    if not stat.S_ISREG(path.stat().st_mode):
        return ""
    with path.open("rb") as file:
        return file.read(_LARGEST_FILE_BYTES).decode(errors="replace")


def _roots_register(host_root: str) -> Path:
    return state_root(host_root) / ROOTS_STATE / "commands.json"


def own_register(host_root: str) -> Path:
    if os.geteuid() == 0:
        return _roots_register(host_root)
    return users_state(host_root) / f"commands-{os.uname().nodename}.json"


def _read_register(path: Path) -> CommandRegistry:
    try:
        content = json.loads(_read(path))
        return {"commands": list(map(str, content["commands"])), "settings": dict(content["settings"])}
    except (OSError, ValueError, KeyError, TypeError):
        return {"commands": [], "settings": {}}


def register_with(command: Path, base: Path, settings: Json, host_root: str) -> CommandRegistry:
    """This user's register, with one more command."""
    register = _read_register(own_register(host_root))
    register["commands"] = sorted({*register["commands"], str(command)})
    register["settings"][str(base)] = settings_digest(settings)[:_PUBLIC_DIGITS]
    return register


def _places(wanted: WantedCommand, host_root: str) -> list[Path]:
    """The usual places count too, as a register can be lost."""
    registers = map(_read_register, {own_register(host_root), _roots_register(host_root)})
    places = {Path(command) for register in registers for command in register["commands"]}
    places.add(state_root(host_root) / _ROOTS_PLACE / NAME)
    if os.geteuid() != 0:
        places.add(state_root(host_root) / command_path(None).relative_to("/"))
    if wanted["path"]:
        places.add(command_path(wanted["path"]))
    return sorted(places)


def _compare_settings(base: Path, wanted: WantedCommand, host_root: str) -> tuple[bool, str | None]:
    """Whether they differ, and their gpu_runtime_path. Raises FileNotFoundError if this node has none."""
    try:
        settings = json.loads(_read(Path(settings_path(str(base)))))
        return settings_digest(settings) != wanted["settings"], settings["variables"].get(RUNTIME_PATH_VARIABLE)
    except PermissionError:
        public = _read_register(_roots_register(host_root))["settings"].get(str(base), "")
        return not wanted["settings"].startswith(str(public)), None
    except (ValueError, KeyError, TypeError, AttributeError):
        return True, str(base)


def _if_stale(command: Path, wanted: WantedCommand, host_root: str) -> StaleCommand | None:
    """Raises OSError if it is not installed. A node that only shares the launcher with others has no settings."""
    if not (start := parse_launcher(_read(command))):
        return None
    differs, runtime_path = _compare_settings(start.base, wanted, host_root)
    is_own, hooks = command.stat().st_uid == os.geteuid(), [hooks_folder(command) / name for name in HOOKS]
    has_hooks = any(map(os.path.exists, hooks))
    needed: list[Path | str] = [start.python, start.entry, *start.libraries, *(hooks if has_hooks else [])]
    lacks_a_part = is_own and not all(map(os.path.exists, needed))  # Another user's may be out of our sight.
    is_other_code = start.entry.parent.name != wanted["code"]
    if not (differs or is_other_code or lacks_a_part):
        return None
    return StaleCommand(
        command, start, is_own, is_other_code or not os.path.exists(start.entry), has_hooks, runtime_path
    )


def find_stale_commands(wanted: WantedCommand, host_root: str) -> list[StaleCommand]:
    found = []
    for command in _places(wanted, host_root):
        with contextlib.suppress(OSError):
            if stale := _if_stale(command, wanted, host_root):
                found.append(stale)
    return found
