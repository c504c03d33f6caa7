"""Where a node keeps files between runs: its journal of test results, and the notes that our Slurm hooks leave."""

from __future__ import annotations

import os
import pwd
from pathlib import Path

ROOTS_STATE = "var/lib/fleetcheck-gpu"
HOOKS = ("prolog", "epilog", "health-check")


def state_root(host_root: str) -> Path:
    """Return the folder that the state paths start from: normally "/", or FLEETCHECK_GPU_JOURNAL if that is set."""
    return Path(os.environ.get("FLEETCHECK_GPU_JOURNAL") or "/") if host_root == "/" else Path(host_root)


def users_state(host_root: str) -> Path:
    """Return the state folder of a user other than root.

    It is in the home folder, which nodes often share. So each file in it has the node in its name.
    """
    try:
        home = pwd.getpwuid(os.geteuid()).pw_dir
    except KeyError:  # A container may run as a user that has no account.
        home = os.path.expanduser("~")
    return Path(state_root(host_root), home.lstrip("/"), ".local/state/fleetcheck-gpu")


def hook_notes_folder(host_root: str) -> Path:
    return state_root(host_root) / ROOTS_STATE / "hooks"


def trouble_file(host_root: str, hook: str) -> Path:
    """Return the path of the file that says why a Slurm hook cannot check the node. It is absent if all is well."""
    return hook_notes_folder(host_root) / f"{hook}.trouble"
