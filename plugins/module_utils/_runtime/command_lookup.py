"""Finds the installed copies of the command fleetcheck-gpu on a node, and tells which are out of date ("stale").

Set-up may have been told by -e where to put the command, and a later run does not know that place. So each user has a
registry: a small file beside the node's journal that lists where that user has installed the command.

Every validation calls find_stale_commands, so this file starts no process and reads little.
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
ANSWER_PREFIX = f"{NAME} answer "  # It tells the answers of `fleetcheck-gpu step` from what a login prints.
_ROOT_BIN_FOLDER = "usr/local/bin"
_LARGEST_FILE_BYTES = 1 << 20
# All users can read root's registry, and the settings may hold a secret. So the registry has only this many digits of
# the settings' digest: too few to confirm a guess at the secret.
_PUBLIC_DIGEST_DIGITS = 4


class WantedCommand(TypedDict):
    """Describes an up-to-date fleetcheck-gpu for this host. The node compares its installed copies with this."""

    code: str  # The name of the code's folder: "command-" and a hash of the code.
    settings: str  # A hash of this host's settings.
    path: str | None  # gpu_runtime_command, if that variable gives a path.


class CommandRegistry(TypedDict):
    commands: list[str]  # The path of each fleetcheck-gpu that this user has installed.
    settings: dict[str, str]  # For each gpu_runtime_path, the first digits of the hash of the settings stored there.


class StaleCommand(NamedTuple):
    """An installed command whose code or settings differ from those wanted, or that has lost a file."""

    path: Path
    launch: LaunchSpec
    is_own: bool  # Whether this user installed the command, and so can refresh it.
    lacks_code: bool  # Whether the controller must send the code, and not only the settings.
    has_hooks: bool
    runtime_path: str | None  # The gpu_runtime_path with which the command was installed.


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def code_folder_name(code: dict[str, str]) -> str:
    return f"command-{_digest(code)[:12]}"


def settings_digest(settings: Json) -> str:
    """Return a hash of the settings without gpu_runtime_path, which may have been given to set-up alone, with -e."""
    variables = {name: value for name, value in settings["variables"].items() if name != RUNTIME_PATH_VARIABLE}
    return _digest({**settings, "variables": variables})


def command_path(configured: str | None) -> Path:
    """Return the path for the script fleetcheck-gpu. `configured` is a file, a folder, or None for the default."""
    if not configured:
        configured = f"/{_ROOT_BIN_FOLDER}/" if os.geteuid() == 0 else "~/.local/bin/"
    path = Path(os.path.abspath(os.path.expanduser(configured)))
    return path / NAME if configured.endswith("/") or os.path.isdir(path) else path


def _read_regular_file(path: Path) -> str:
    """Return the file's text, or "" for a pipe or a device, on which a read could hang. Raises OSError."""
    if not stat.S_ISREG(path.stat().st_mode):
        return ""
    with path.open("rb") as file:
        return file.read(_LARGEST_FILE_BYTES).decode(errors="replace")


def _root_registry_path(host_root: str) -> Path:
    return state_root(host_root) / ROOTS_STATE / "commands.json"


def own_registry_path(host_root: str) -> Path:
    if os.geteuid() == 0:
        return _root_registry_path(host_root)
    return users_state(host_root) / f"commands-{os.uname().nodename}.json"


def _read_registry(path: Path) -> CommandRegistry:
    try:
        content = json.loads(_read_regular_file(path))
        return {"commands": list(map(str, content["commands"])), "settings": dict(content["settings"])}
    except (OSError, ValueError, KeyError, TypeError):
        return {"commands": [], "settings": {}}


def registry_with(command: Path, base: Path, settings: Json, host_root: str) -> CommandRegistry:
    """Return this user's list of installed copies of fleetcheck-gpu, with `command` added. Nothing is written."""
    registry = _read_registry(own_registry_path(host_root))
    registry["commands"] = sorted({*registry["commands"], str(command)})
    registry["settings"][str(base)] = settings_digest(settings)[:_PUBLIC_DIGEST_DIGITS]
    return registry


def _possible_command_paths(wanted: WantedCommand, host_root: str) -> list[Path]:
    """Return where fleetcheck-gpu may be: the paths that this user and root have recorded, and the default paths."""
    registries = map(_read_registry, {own_registry_path(host_root), _root_registry_path(host_root)})
    paths = {Path(command) for registry in registries for command in registry["commands"]}
    paths.add(state_root(host_root) / _ROOT_BIN_FOLDER / NAME)
    if os.geteuid() != 0:
        paths.add(state_root(host_root) / command_path(None).relative_to("/"))
    if wanted["path"]:
        paths.add(command_path(wanted["path"]))
    return sorted(paths)


def _compare_settings(base: Path, wanted: WantedCommand, host_root: str) -> tuple[bool, str | None]:
    """Return whether the installed settings differ from those wanted, and the gpu_runtime_path that they hold.

    Raises FileNotFoundError if this node has no settings in `base`.
    """
    try:
        settings = json.loads(_read_regular_file(Path(settings_path(str(base)))))
        return settings_digest(settings) != wanted["settings"], settings["variables"].get(RUNTIME_PATH_VARIABLE)
    except PermissionError:  # Only root can read root's settings, but anyone can read the first digits of their hash.
        digest_start = _read_registry(_root_registry_path(host_root))["settings"].get(str(base), "")
        return not wanted["settings"].startswith(str(digest_start)), None
    except (ValueError, KeyError, TypeError, AttributeError):  # The file is damaged.
        return True, str(base)


def _stale_command_at(path: Path, wanted: WantedCommand, host_root: str) -> StaleCommand | None:
    """Return None if the file is not our launcher, or the command is up to date.

    Raises OSError if the command is not installed for this node: there is no launcher, or there are no settings, as
    when the launcher is on shared storage and was installed for other nodes.
    """
    launch = parse_launcher(_read_regular_file(path))
    if not launch:
        return None
    settings_differ, runtime_path = _compare_settings(launch.base, wanted, host_root)
    code_differs = launch.entry.parent.name != wanted["code"]
    is_own = path.stat().st_uid == os.geteuid()
    hooks = [hooks_folder(path) / name for name in HOOKS]
    has_hooks = any(map(os.path.exists, hooks))
    needed_files: list[Path | str] = [launch.python, launch.entry, *launch.libraries]
    if has_hooks:
        needed_files += hooks
    # Another user's files may only seem to be missing, because we may not enter their folders.
    lacks_a_file = is_own and not all(map(os.path.exists, needed_files))
    if not (settings_differ or code_differs or lacks_a_file):
        return None
    lacks_code = code_differs or not os.path.exists(launch.entry)
    return StaleCommand(path, launch, is_own, lacks_code, has_hooks, runtime_path)


def find_stale_commands(wanted: WantedCommand, host_root: str) -> list[StaleCommand]:
    stale_commands = []
    for path in _possible_command_paths(wanted, host_root):
        with contextlib.suppress(OSError):
            if stale := _stale_command_at(path, wanted, host_root):
                stale_commands.append(stale)
    return stale_commands
