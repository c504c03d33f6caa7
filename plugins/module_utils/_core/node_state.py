"""Where a node keeps files between runs: its journal of test results, and the notes of Slurm hooks and repairs."""

from __future__ import annotations

import contextlib
import os
import pwd
from pathlib import Path

from .trust import first_untrusted_path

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


def repair_folder(host_root: str) -> Path:
    return state_root(host_root).absolute() / ROOTS_STATE / "repair"


def make_folders(folder: Path, mode: int) -> None:
    """Create a folder and its missing parents with this mode, whatever the umask. Raises OSError."""
    for each in (*reversed(folder.parents), folder):
        if not each.exists():
            each.mkdir(mode, exist_ok=True)
            each.chmod(mode)


def make_state_folder(folder: Path) -> None:
    """Create a folder of root's that all users can read. Raises OSError, also if another user could change it."""
    if not first_untrusted_path(str(folder), may_be_absent=True):
        make_folders(folder, 0o755)
    if untrusted := first_untrusted_path(str(folder), may_be_absent=True):
        raise PermissionError(f"another user owns or can write to {untrusted}")


def sync_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # Not every file system can sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_durably(path: Path, text: str) -> None:
    """Replace a file that all users can read, so that a power cut leaves the old text or the new. Raises OSError."""
    draft = path.with_suffix(".draft")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    sync_folder(path.parent)
