"""Installs the command fleetcheck-gpu on a node, with that host's settings.

<base>/command-<digest>/             the code. Nodes that share a base share it.
<base>/nodes/<host name>.settings.json
"""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypedDict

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
    own_register,
    register_with,
)
from .launcher import MARKER, LaunchSpec, hook_script, hooks_folder, launcher_script
from .locate import base_folder, find_python, settings_path
from .packages import LIBRARIES

ENTRY_SCRIPT = "run.py"
_IMPORT_S = 60
_TELL_LIBRARIES = f"""\
import json, os, sys
folders = [os.path.dirname(os.path.abspath(__import__(name).__path__[0])) for name in {list(LIBRARIES)}]
print(json.dumps([sys.implementation.cache_tag, sorted(set(folders))]))
"""
_TRY_LIBRARIES = f"import sys; sys.path += sys.argv[1:]; import {', '.join(LIBRARIES)}"


class CommandContent(TypedDict):
    code: dict[str, str]  # each file's text by its path; in a refresh, empty if the node has it
    settings: Json
    host_root: str  # as the settings have it
    pythons: list[str]  # those that the settings name


class _Libraries(NamedTuple):
    python: str  # one that can import them
    folders: list[str]


def _libraries_of(python: str) -> _Libraries | None:
    try:
        # Python imports from its working directory too, which under sudo may be another user's.
        asked = [python, "-c", _TELL_LIBRARIES]
        told = subprocess.run(asked, input=b"", capture_output=True, cwd="/", timeout=_IMPORT_S, check=True)
        version, folders = json.loads(told.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return None
    # Prefer the node's own Python, which outlasts an environment. Compiled code needs the same version, though.
    return _Libraries(os.path.abspath(sys.executable) if version == sys.implementation.cache_tag else python, folders)


def _refuse_if_exposed(*places: Path | str) -> None:
    for place in places:
        if spot := first_untrusted_path(str(place), may_be_absent=True):
            raise Problem(SETUP, f"Root will not install or run {place}: another user owns or can write to {spot}.")


def _find_libraries(candidates: list[str | None]) -> _Libraries | None:
    """Those of the first Python that has them all."""
    for candidate in dict.fromkeys(filter(None, candidates)):
        python = os.path.abspath(shutil.which(candidate) or os.path.expanduser(candidate))
        _refuse_if_exposed(python)
        if libraries := _libraries_of(python):
            _refuse_if_exposed(libraries.python, *libraries.folders)
            return libraries
    return None


def _lacks_libraries() -> Problem:
    pip = shlex.join([sys.executable, "-m", "pip", "install", *LIBRARIES.values()])
    return Problem(
        SETUP,
        f"The command needs {' and '.join(LIBRARIES)}, and no Python that set-up knows on this node has both. "
        f"Any command that was installed before is unchanged. Set gpu_runtime_install to true, or run there: {pip}",
    )


def _read(path: Path) -> str | None:
    with contextlib.suppress(FileNotFoundError):
        return path.read_text(encoding="utf-8", errors="replace")
    return None


def _replace(path: Path, text: str, mode: int) -> None:
    """A prolog may be reading it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{NAME}-") as drafts:
        draft = Path(drafts, path.name)
        draft.write_text(text, encoding="utf-8")
        draft.chmod(mode)
        draft.replace(path)


def _write(files: Mapping[Path, tuple[str, int]]) -> None:
    mask = os.umask(0o022)
    try:
        for path, (text, mode) in files.items():
            _replace(path, text, mode)
    finally:
        os.umask(mask)


def _remove_old_code(base: Path, current: Path) -> None:
    """The one before stays, as a check may be running from it, or another node's command may still name it."""
    others = sorted(set(base.glob("command-*")) - {current}, key=lambda folder: folder.stat().st_mtime)
    for folder in others[:-1]:
        shutil.rmtree(folder, ignore_errors=True)


def _working(start: LaunchSpec) -> _Libraries | None:
    """The libraries that a launcher names, if its Python can still import them."""
    _refuse_if_exposed(start.python, *start.libraries)
    trial = [start.python, "-I", "-S", "-c", _TRY_LIBRARIES, *start.libraries]
    try:
        subprocess.run(trial, input=b"", capture_output=True, cwd="/", timeout=_IMPORT_S, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return _Libraries(start.python, start.libraries)


def _put(
    command: Path, start: LaunchSpec, content: CommandContent, runtime_path: str | None, hooks: bool, dry_run: bool
) -> bool:
    """Writes the files that differ, and gives whether any did."""
    folder, host_root, settings = start.entry.parent, content["host_root"], content["settings"]
    settings = {**settings, "variables": {**settings["variables"], RUNTIME_PATH_VARIABLE: runtime_path}}
    saved = Path(settings_path(str(start.base)))
    scripts = {hooks_folder(command) / name: hook_script(name, command, host_root) for name in HOOKS} if hooks else {}
    scripts[command] = launcher_script(start, host_root)
    _refuse_if_exposed(folder, saved, *scripts)
    # They are written in this order, because new code reads old settings, and old code may not read new ones.
    wanted = {folder / name: (text, 0o644) for name, text in content["code"].items()}
    wanted |= {script: (text, 0o755) for script, text in scripts.items()}
    wanted[saved] = json.dumps(settings, indent=1, sort_keys=True) + "\n", 0o600
    try:
        for script in scripts:
            if MARKER not in (_read(script) or MARKER):
                raise Problem(
                    SETUP, f"{script} was not written by set-up, and is left alone. Give gpu_runtime_command a path."
                )
        stale = {file: text_and_mode for file, text_and_mode in wanted.items() if _read(file) != text_and_mode[0]}
        if stale and not dry_run:
            _write(stale)
            _remove_old_code(start.base, folder)
    except OSError as error:
        raise Problem(SETUP, f"The command cannot be installed: {error.filename}: {error.strerror}.") from None
    return bool(stale)


def _register(command: Path, base: Path, settings: Json, host_root: str) -> bool:
    """False if the node cannot keep the register."""
    path, text = own_register(host_root), json.dumps(register_with(command, base, settings, host_root)) + "\n"
    if first_untrusted_path(str(path), may_be_absent=True):
        return False
    try:
        if _read(path) != text:
            _write({path: (text, 0o644)})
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
    """Raises Problem."""
    base, command = Path(base_folder(runtime_path)), command_path(path)
    places = {"path": str(command), "hooks": str(hooks_folder(command)) if hooks else None}
    _refuse_if_exposed(base, command)
    libraries = _find_libraries([find_python(runtime_path), sys.executable, *content["pythons"]])
    if not libraries:
        if libraries_will_come:
            return {"changed": True, **places}
        raise _lacks_libraries()
    start = LaunchSpec(libraries.python, base / code_folder_name(content["code"]) / ENTRY_SCRIPT, libraries.folders)
    changed = _put(command, start, content, runtime_path, hooks, check_mode)
    registered = check_mode or _register(command, base, content["settings"], host_root)
    return {"changed": changed, "registered": registered, **places}


def refresh_command(
    stale: StaleCommand,
    wanted: WantedCommand,
    content: CommandContent,
    host_root: str,
    add_libraries: Callable[[], str | None],
) -> None:
    """It stays where it is. `add_libraries` gives a Python that it has added them to. Raises Problem."""
    base = stale.start.base
    libraries = (
        _working(stale.start)
        or _find_libraries([find_python(stale.runtime_path), sys.executable, *content["pythons"]])
        or _find_libraries([add_libraries()])
    )
    if not libraries:
        raise _lacks_libraries()
    start = LaunchSpec(libraries.python, base / wanted["code"] / ENTRY_SCRIPT, libraries.folders)
    if not (content["code"] or start.entry.exists()):
        raise Problem(SETUP, "Another run has changed the command meanwhile.")
    _put(stale.command, start, content, stale.runtime_path, stale.has_hooks, dry_run=False)
    _register(stale.command, base, content["settings"], host_root)
