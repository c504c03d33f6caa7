"""The shell scripts that set-up writes: the launcher `fleetcheck-gpu`, and Slurm's hooks, which run the launcher.

Slurm drains a node whose prolog exits with anything but 0. So when our own installation is broken, a hook logs that
and exits with 0: a broken installation must not drain healthy nodes.
"""

from __future__ import annotations

import contextlib
import os
import shlex
from pathlib import Path
from typing import NamedTuple

from .._core.node_state import HOOKS, ROOTS_STATE

MARKER = "# Written by the role fleetcheck.gpu.gpu_runtime."
# The exit code by which our Python code tells the wrapping shell script to make the Slurm hook fail. The script turns
# it into 1. The code cannot be 1 itself, because Python also exits with 1 when it crashes.
STOP_THE_JOB = 75


class LaunchSpec(NamedTuple):
    """How the shell script fleetcheck-gpu (the launcher) starts the command's Python code."""

    python: str
    entry: Path  # The script that Python runs.
    libraries: list[str]  # The folders from which msgspec and the command's other libraries are imported.

    @property
    def base(self) -> Path:
        """The base folder (gpu_runtime_path), which holds the code and the settings."""
        return self.entry.parent.parent


def _give_up_function(host_root: str) -> str:
    """Return the shell function `give_up HOOK MESSAGE`, which a hook calls if our installation is broken.

    It logs the message, saves it for the host probe to report, and exits with 0 so that Slurm does not drain the node.
    """
    root = '"$FLEETCHECK_GPU_JOURNAL"' if host_root == "/" else shlex.quote(host_root)
    return f"""\
give_up() {{
    PATH=${{PATH:+$PATH:}}/usr/bin:/bin
    line="$2 Run the playbook setup again."
    logger -t fleetcheck-gpu "hook $1: $line"
    case $1 in {" | ".join(HOOKS)})
        folder={root}/{ROOTS_STATE}/hooks
        umask 022
        mkdir -p "$folder" && printf '%s\\n' "$line" >"$folder/.$$" && mv -f "$folder/.$$" "$folder/$1.trouble"
    esac
    exit 0
}}
"""


def launcher_script(launch: LaunchSpec, host_root: str) -> str:
    # -I keeps the caller's PYTHONPATH and working directory out, and -S saves the time of importing `site`.
    words = [launch.python, "-I", "-S", str(launch.entry), *launch.libraries, "--"]
    return f"""\
#!/bin/sh
{MARKER}
if [ "$1" != hook ]; then
    exec {shlex.join(words)} "$@"
fi
{_give_up_function(host_root)}\
{shlex.join(words)} "$@"
code=$?
case $code in
    0) exit 0 ;;
    {STOP_THE_JOB}) exit 1 ;;
    126 | 127) give_up "$2" "The Python of fleetcheck-gpu cannot be started." ;;
    *) give_up "$2" "fleetcheck-gpu ended with the exit code $code." ;;
esac
"""


def parse_launcher(script: str) -> LaunchSpec | None:
    """Return the Python, entry script and libraries that a fleetcheck-gpu script names. None if it is not ours.

    Every release must begin the line in the same way, `exec PYTHON -I -S ENTRY`, so that older scripts can be read too.
    """
    if MARKER not in script:
        return None
    for line in script.splitlines():
        if line.lstrip().startswith("exec "):
            with contextlib.suppress(ValueError):
                _exec, python, _isolated, _no_site, entry, *rest = shlex.split(line)
                return LaunchSpec(python, Path(entry), [word for word in rest if os.path.isabs(word)])
    return None


def hook_script(name: str, command: Path, host_root: str) -> str:
    """Return a hook's script. It uses absolute paths, because Slurm gives a hook no PATH and no HOME."""
    return f"""\
#!/bin/sh
{MARKER}
{_give_up_function(host_root)}\
command={shlex.quote(str(command))}
"$command" hook {name}
code=$?
case $code in
    0 | 1) exit $code ;;
    *) give_up {name} "$command is missing or damaged (exit code $code)." ;;
esac
"""


def hooks_folder(command: Path) -> Path:
    """Return the folder for the hook scripts, near the command.

    gpu_runtime_path will not do: it may be scratch space that gets wiped, and a missing prolog drains a node.
    """
    if command.parent.name in ("bin", "sbin"):
        return command.parent.parent / "libexec" / command.name
    return command.with_name(f"{command.name}-hooks")
