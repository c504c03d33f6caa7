"""The paths at which a node keeps files between runs: the journal, and the notes that Slurm's hooks leave."""

from __future__ import annotations

import os
import pwd
from pathlib import Path

ROOTS_STATE = "var/lib/fleetcheck-gpu"
HOOKS = ("prolog", "epilog", "health-check")


def state_root(host_root: str) -> Path:
    """Return the folder that stands for "/" in these paths. FLEETCHECK_GPU_JOURNAL can move it."""
    return Path(os.environ.get("FLEETCHECK_GPU_JOURNAL") or "/") if host_root == "/" else Path(host_root)


def users_state(host_root: str) -> Path:
    """Return the state folder of a user other than root. Nodes often share it, so file names in it name the node."""
    try:
        home = pwd.getpwuid(os.geteuid()).pw_dir
    except KeyError:  # A container may run as a user that has no account.
        home = os.path.expanduser("~")
    return Path(state_root(host_root), home.lstrip("/"), ".local/state/fleetcheck-gpu")


def hook_notes_folder(host_root: str) -> Path:
    return state_root(host_root) / ROOTS_STATE / "hooks"


def trouble_file(host_root: str, hook: str) -> Path:
    """Return the path of the file that says why a hook cannot check the node. It exists only while that is so."""
    return hook_notes_folder(host_root) / f"{hook}.trouble"
