"""Where environments live, and which of them is this node's.

    <base>/<environment>/complete.json    the manifest: written last, so only a finished build has one
    <base>/nodes/<host name>.json         the note: names this node's environment, as different nodes may share a base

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
    if path:
        return os.path.abspath(os.path.expanduser(path))
    home = os.path.abspath(os.path.expanduser("~"))
    if first_untrusted_path(home, may_be_absent=True):  # Under sudo, HOME may still be the calling user's.
        home = pwd.getpwuid(0).pw_dir
    return os.path.join(home, ".local/share/fleetcheck-gpu")


def interpreter(folder: str) -> str:
    return os.path.join(folder, "bin/python")


def _read(path: str) -> Json:
    try:
        if first_untrusted_path(path):
            return {}
        with open(path, encoding="utf-8") as file:
            content = json.load(file)
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def read_manifest(folder: str) -> Json | None:
    """The environment's manifest, or None if it is unfinished, has lost files, or is unsafe for root to run."""
    manifest = _read(os.path.join(folder, MANIFEST))
    try:
        site = os.path.join(folder, manifest["site"])
        settings = os.path.join(folder, "pyvenv.cfg")
        if any(map(first_untrusted_path, (folder, os.path.join(folder, "bin"), settings, site))):
            return None
        # Scratch file systems delete files that go unread. Nothing reads RECORD files, so they vanish first.
        records = [os.path.join(site, name, "RECORD") for name in manifest["distributions"]]
        whole = os.access(interpreter(folder), os.X_OK) and all(map(os.path.exists, (settings, *records)))
        return manifest if whole and isinstance(manifest["requirements"], list) else None
    except (OSError, KeyError, TypeError, ValueError):
        return None


def note_path(base: str) -> str:
    return os.path.join(base, "nodes", os.uname().nodename.replace("/", "_") + ".json")


def settings_path(base: str) -> str:
    """Of the settings that set-up saves for the node command."""
    return note_path(base).removesuffix(".json") + ".settings.json"


def read_note(path: str | None) -> Json:
    """The note from this node's last set-up, or {}. If the base has none (it may be read-only), try the home's copy."""
    base = base_folder(path)
    note = _read(note_path(base))
    if path and not note:
        note = _read(note_path(base_folder(None)))
        if os.path.dirname(str(note.get("folder"))) != base:
            return {}
    return note if note.get("arch") == os.uname().machine else {}


def find_python(path: str | None = None) -> str | None:
    """The Python of this node's environment under `path`. With no path, that of the one that was set up last."""
    try:
        folder = read_note(path)["folder"]
        return interpreter(folder) if read_manifest(folder) else None
    except (OSError, KeyError, TypeError, ValueError):
        return None
