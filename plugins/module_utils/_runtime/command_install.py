"""Installs the command fleetcheck-gpu on a node with that host's settings, and refreshes a stale installation.

    /usr/local/bin/fleetcheck-gpu             the launcher, unless gpu_runtime_command names another place
    <base>/command-<digest>/                  the code, shared by all nodes that share the base folder
    <base>/nodes/<host name>.settings.json    this node's settings

The command's libraries are not copied. The launcher names the folders in which a Python on the node already has them.
"""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypedDict

from .._core.commands import run_command
from .._core.node_state import HOOKS
from .._core.problem import SETUP, Problem
from .._core.trust import first_untrusted_path
from .._core.untyped import Json
from .command_lookup import (
    NAME,
    RUNTIME_PATH_VARIABLE,
    StaleCommand,
    WantedCommand,
    code_folder_name,
    command_path,
    own_registry_path,
    registry_with,
)
from .launcher import MARKER, LaunchSpec, hook_script, hooks_folder, launcher_script
from .locate import base_folder, find_python, settings_path
from .packages import LIBRARIES

ENTRY_SCRIPT = "run.py"
_IMPORT_TIMEOUT_S = 60
_PRINT_LIBRARY_FOLDERS = f"""\
import json, os, sys
folders = [os.path.dirname(os.path.abspath(__import__(name).__path__[0])) for name in {list(LIBRARIES)}]
print(json.dumps([sys.implementation.cache_tag, sorted(set(folders))]))
"""
_IMPORT_LIBRARIES = f"import sys; sys.path += sys.argv[1:]; import {', '.join(LIBRARIES)}"


class CommandContent(TypedDict):
    """What the controller sends for installing the command."""

    # Each file's text, keyed by its path. Empty if the node has this code and needs only new settings.
    code: dict[str, str]
    settings: Json
    host_root: str  # The folder that those settings treat as the node's "/".
    pythons: list[str]  # The interpreters that the settings name in the probes' option `python`.


class _Libraries(NamedTuple):
    """Where the command's libraries are, and an interpreter that can import them from there."""

    python: str
    folders: list[str]


class _InstalledFile(NamedTuple):
    text: str
    mode: int


def _refuse_if_untrusted(*paths: Path | str) -> None:
    for path in paths:
        if untrusted := first_untrusted_path(str(path), may_be_absent=True):
            raise Problem(SETUP, f"Root will not install or run {path}: another user owns or can write to {untrusted}.")


def _libraries_of(python: str) -> _Libraries | None:
    """Ask an interpreter where it has the command's libraries. Return None unless it can import them all."""
    # `python -c` also imports from its working directory, which under sudo may be another user's. So run it in /.
    result = run_command([python, "-c", _PRINT_LIBRARY_FOLDERS], _IMPORT_TIMEOUT_S, folder="/", separate_stderr=True)
    if result.exit_code != 0:
        return None
    try:
        version, folders = json.loads(result.output.splitlines()[-1])
    except (ValueError, IndexError):
        return None
    # Prefer the node's own Python, which still works if the venv is deleted. It must be the same version as the Python
    # that the libraries were compiled for.
    if version == sys.implementation.cache_tag:
        python = os.path.abspath(sys.executable)
    return _Libraries(python, folders)


def _find_libraries(pythons: list[str | None]) -> _Libraries | None:
    """Return the libraries of the first of these interpreters that has them all."""
    for name in dict.fromkeys(filter(None, pythons)):
        python = os.path.abspath(shutil.which(name) or os.path.expanduser(name))
        _refuse_if_untrusted(python)
        if libraries := _libraries_of(python):
            _refuse_if_untrusted(libraries.python, *libraries.folders)
            return libraries
    return None


def _libraries_if_still_usable(launch: LaunchSpec) -> _Libraries | None:
    """Return the folders that an installed launcher names, if its Python can import all the libraries from them."""
    _refuse_if_untrusted(launch.python, *launch.libraries)
    command = [launch.python, "-I", "-S", "-c", _IMPORT_LIBRARIES, *launch.libraries]
    if run_command(command, _IMPORT_TIMEOUT_S).exit_code != 0:
        return None
    return _Libraries(launch.python, launch.libraries)


def _missing_libraries_problem() -> Problem:
    pip = shlex.join([sys.executable, "-m", "pip", "install", *LIBRARIES.values()])
    *first_names, last_name = LIBRARIES
    return Problem(
        SETUP,
        f"The command needs {', '.join(first_names)} and {last_name}, "
        "and no Python that set-up knows on this node has them all. "
        f"Any command that was installed before is unchanged. Set gpu_runtime_install to true, or run there: {pip}",
    )


def _read_if_present(path: Path) -> str | None:
    with contextlib.suppress(FileNotFoundError):
        return path.read_text(encoding="utf-8", errors="replace")
    return None


def _write_files(files: Mapping[Path, _InstalledFile]) -> None:
    """Replace each file atomically, because a prolog may be reading it at this moment."""
    old_umask = os.umask(0o022)
    try:
        for path, file in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{NAME}-") as drafts:
                draft = Path(drafts, path.name)
                draft.write_text(file.text, encoding="utf-8")
                draft.chmod(file.mode)
                draft.replace(path)
    finally:
        os.umask(old_umask)


def _remove_old_code(base: Path, current: Path) -> None:
    """Delete old versions of the code, but keep the previous one: a running check or another node may still use it."""
    old_folders = sorted(set(base.glob("command-*")) - {current}, key=lambda folder: folder.stat().st_mtime)
    for folder in old_folders[:-1]:
        shutil.rmtree(folder, ignore_errors=True)


def _write_installation(
    command: Path, launch: LaunchSpec, content: CommandContent, runtime_path: str | None, hooks: bool, dry_run: bool
) -> bool:
    """Write those files of the code, the scripts and the settings that differ. Return whether any file differed."""
    code_folder, settings_file = launch.entry.parent, Path(settings_path(str(launch.base)))
    variables = {**content["settings"]["variables"], RUNTIME_PATH_VARIABLE: runtime_path}
    settings = {**content["settings"], "variables": variables}
    scripts = {}
    if hooks:
        scripts = {hooks_folder(command) / name: hook_script(name, command, content["host_root"]) for name in HOOKS}
    scripts[command] = launcher_script(launch, content["host_root"])
    _refuse_if_untrusted(code_folder, settings_file, *scripts)
    # The settings are written last, because new code can read old settings, but old code may not read new settings.
    wanted = {code_folder / name: _InstalledFile(text, 0o644) for name, text in content["code"].items()}
    wanted |= {script: _InstalledFile(text, 0o755) for script, text in scripts.items()}
    wanted[settings_file] = _InstalledFile(json.dumps(settings, indent=1, sort_keys=True) + "\n", 0o600)
    try:
        for script in scripts:
            old_text = _read_if_present(script)
            if old_text and MARKER not in old_text:
                raise Problem(
                    SETUP, f"{script} was not written by set-up, and is left alone. Give gpu_runtime_command a path."
                )
        changed = {path: file for path, file in wanted.items() if _read_if_present(path) != file.text}
        if changed and not dry_run:
            _write_files(changed)
            _remove_old_code(launch.base, code_folder)
    except OSError as error:
        raise Problem(SETUP, f"The command cannot be installed: {error.filename}: {error.strerror}.") from None
    return bool(changed)


def _register(command: Path, base: Path, settings: Json, host_root: str) -> bool:
    """Add the command's path to this user's list of installed copies, which later runs read. False if that fails."""
    path = own_registry_path(host_root)
    text = json.dumps(registry_with(command, base, settings, host_root)) + "\n"
    if first_untrusted_path(str(path), may_be_absent=True):
        return False
    try:
        if _read_if_present(path) != text:
            _write_files({path: _InstalledFile(text, 0o644)})
    except OSError:
        return False
    return True


def install_command(
    content: CommandContent,
    runtime_path: str | None,
    check_mode: bool,
    *,
    path: str | None,
    hooks: bool,
    host_root: str,
    libraries_will_come: bool,
) -> Json:
    """Install the command for the playbook setup, and return the module's result. Raises Problem.

    `libraries_will_come` is true in check mode if a real run would have installed the libraries by now.
    """
    base, command = Path(base_folder(runtime_path)), command_path(path)
    places = {"path": str(command), "hooks": str(hooks_folder(command)) if hooks else None}
    _refuse_if_untrusted(base, command)
    libraries = _find_libraries([find_python(runtime_path), sys.executable, *content["pythons"]])
    if not libraries:
        if libraries_will_come:
            return {"changed": True, **places}
        raise _missing_libraries_problem()
    launch = LaunchSpec(libraries.python, base / code_folder_name(content["code"]) / ENTRY_SCRIPT, libraries.folders)
    changed = _write_installation(command, launch, content, runtime_path, hooks, dry_run=check_mode)
    registered = True
    if not check_mode:
        registered = _register(command, base, content["settings"], host_root)
    return {"changed": changed, "registered": registered, **places}


def refresh_command(
    stale: StaleCommand,
    wanted: WantedCommand,
    content: CommandContent,
    host_root: str,
    install_libraries: Callable[[], str | None],
) -> None:
    """Update an installed fleetcheck-gpu in place. Raises Problem.

    If no Python on the node has the libraries that it needs, `install_libraries` installs them and returns that Python.
    Nothing is written until the libraries are found, so a working command is never replaced by a broken one.
    """
    base = stale.launch.base
    libraries = _libraries_if_still_usable(stale.launch)
    if not libraries:
        libraries = _find_libraries([find_python(stale.runtime_path), sys.executable, *content["pythons"]])
    if not libraries:
        libraries = _find_libraries([install_libraries()])
    if not libraries:
        raise _missing_libraries_problem()
    launch = LaunchSpec(libraries.python, base / wanted["code"] / ENTRY_SCRIPT, libraries.folders)
    if not (content["code"] or launch.entry.exists()):
        raise Problem(SETUP, "Another run has changed the command meanwhile.")
    _write_installation(stale.path, launch, content, stale.runtime_path, stale.has_hooks, dry_run=False)
    _register(stale.path, base, content["settings"], host_root)
