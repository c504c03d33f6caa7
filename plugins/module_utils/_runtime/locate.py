"""Finds the workers' environment (a Python venv) that set-up built for this node.

    <base>/                               gpu_runtime_path. Many nodes may share it
    <base>/<environment>/complete.json    the manifest: written last, so only a finished build has one
    <base>/nodes/<host name>.json         the node file: says which of the environments is this node's

Every module calls find_python, so this file must be fast: it starts no process and imports little.
"""

from __future__ import annotations

import json
import os
import pwd

from .._core.trust import first_untrusted_path
from .._core.untyped import Json

MANIFEST = "complete.json"


def base_folder(path: str | None) -> str:
    """Return gpu_runtime_path as an absolute path, or its default if `path` is None."""
    if path:
        return os.path.abspath(os.path.expanduser(path))
    home = os.path.abspath(os.path.expanduser("~"))
    if first_untrusted_path(home, may_be_absent=True):  # Under sudo, HOME may still be the calling user's.
        home = pwd.getpwuid(0).pw_dir
    return os.path.join(home, ".local/share/fleetcheck-gpu")


def interpreter(folder: str) -> str:
    return os.path.join(folder, "bin/python")


def _read_trusted_json(path: str) -> Json:
    """Return the file's JSON object. {} if it is missing or damaged, or we are root and another user can change it."""
    try:
        if first_untrusted_path(path):
            return {}
        with open(path, encoding="utf-8") as file:
            content = json.load(file)
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def read_manifest(folder: str) -> Json | None:
    """Return the manifest, or None if the environment is unfinished, has lost files, or is unsafe for root to run."""
    manifest = _read_trusted_json(os.path.join(folder, MANIFEST))
    try:
        site = os.path.join(folder, manifest["site"])
        venv_config = os.path.join(folder, "pyvenv.cfg")
        if any(map(first_untrusted_path, (folder, os.path.join(folder, "bin"), venv_config, site))):
            return None
        # Scratch file systems purge files that go unread. Nothing reads pip's RECORD files, so a purge hits them first.
        records = [os.path.join(site, name, "RECORD") for name in manifest["distributions"]]
        is_whole = os.access(interpreter(folder), os.X_OK) and all(map(os.path.exists, (venv_config, *records)))
        return manifest if is_whole and isinstance(manifest["requirements"], list) else None
    except (OSError, KeyError, TypeError, ValueError):
        return None


def node_file_path(base: str) -> str:
    return os.path.join(base, "nodes", os.uname().nodename.replace("/", "_") + ".json")


def settings_path(base: str) -> str:
    """Return the file in which set-up saves this node's settings for the command fleetcheck-gpu."""
    return node_file_path(base).removesuffix(".json") + ".settings.json"


def read_node_file(path: str | None) -> Json:
    """Return the file in which set-up recorded which venv is this node's, or {}. `path` is gpu_runtime_path.

    `path` may be read-only, so set-up also keeps a copy under the default base folder, in the user's home.
    """
    base = base_folder(path)
    node_file = _read_trusted_json(node_file_path(base))
    if path and not node_file:
        node_file = _read_trusted_json(node_file_path(base_folder(None)))
        if os.path.dirname(str(node_file.get("folder"))) != base:
            return {}
    return node_file if node_file.get("arch") == os.uname().machine else {}


def find_python(path: str | None = None) -> str | None:
    """Return the interpreter of this node's venv, or None if it has none.

    `path` is gpu_runtime_path, the folder that holds the venvs. Set-up notes each user's latest venv in a file, so
    that it can be found without `path` too.
    """
    try:
        folder = read_node_file(path)["folder"]
        return interpreter(folder) if read_manifest(folder) else None
    except (OSError, KeyError, TypeError, ValueError):
        return None
