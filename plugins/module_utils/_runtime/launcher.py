"""The shell scripts that set-up writes: the command's launcher, and Slurm's hooks, which run it.

Slurm drains a node whose prolog exits with anything but 0. So these scripts keep a fault of our own set-up from it.
"""

from __future__ import annotations

import contextlib
import os
import shlex
from pathlib import Path
from typing import NamedTuple

from .._core.node_state import HOOKS, ROOTS_STATE

MARKER = "# Written by the role fleetcheck.gpu.gpu_runtime."
STOP_THE_JOB = 75  # Python exits with 1 when it cannot start, so the command has a code of its own for this.


class LaunchSpec(NamedTuple):
    """How a launcher starts the command."""

    python: str
    entry: Path
    libraries: list[str]  # their folders

    @property
    def base(self) -> Path:
        """The folder that has the code and the settings."""
        return self.entry.parent.parent


def _give_up(host_root: str) -> str:
    """A shell function. It takes the hook's name and what went wrong."""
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


def launcher_script(start: LaunchSpec, host_root: str) -> str:
    # -I keeps the caller's PYTHONPATH and working directory out, and -S spares the time of the site's start-up.
    words = [start.python, "-I", "-S", str(start.entry), *start.libraries, "--"]
    return f"""\
#!/bin/sh
{MARKER}
if [ "$1" != hook ]; then
    exec {shlex.join(words)} "$@"
fi
{_give_up(host_root)}\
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
    """None unless set-up wrote this launcher. Every release starts its `exec` with the same five words."""
    for line in script.splitlines():
        if line.lstrip().startswith("exec ") and MARKER in script:
            with contextlib.suppress(ValueError):
                _exec, python, _isolated, _no_site, entry, *rest = shlex.split(line)
                return LaunchSpec(python, Path(entry), [word for word in rest if os.path.isabs(word)])
    return None


def hook_script(name: str, command: Path, host_root: str) -> str:
    """It may be linked from anywhere, and Slurm gives it no PATH and no HOME."""
    return f"""\
#!/bin/sh
{MARKER}
{_give_up(host_root)}\
command={shlex.quote(str(command))}
"$command" hook {name}
code=$?
case $code in
    0 | 1) exit $code ;;
    *) give_up {name} "$command is missing or damaged (exit code $code)." ;;
esac
"""


def hooks_folder(command: Path) -> Path:
    """Not under gpu_runtime_path: that may be scratch space, and a missing prolog drains a node."""
    if command.parent.name in ("bin", "sbin"):
        return command.parent.parent / "libexec" / command.name
    return command.with_name(f"{command.name}-hooks")
