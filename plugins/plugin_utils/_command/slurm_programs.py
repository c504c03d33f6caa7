"""Slurm's programs on this node: the daemon that started us, if one did, and scontrol."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from ...module_utils._core.commands import ProgramUnavailable, find_program, run_command
from ...module_utils._core.units import MIB

_ANSWER_S = 5.0


class SlurmUnavailable(Exception):
    """Slurm cannot be read, or refused a change. The message says why."""


def _daemon() -> Path | None:
    """The folder in /proc of the slurmd or slurmstepd that started us."""
    pid = os.getppid()
    with contextlib.suppress(OSError):
        while pid > 1:
            process = Path(f"/proc/{pid}")
            if (process / "exe").readlink().name.startswith("slurm"):
                return process
            pid = int((process / "stat").read_text().rpartition(")")[2].split()[1])
    return None


def slurmd_has_nvml(more_plugin_folders: Sequence[str]) -> bool | None:
    """Whether slurmd can find GPUs through NVML. Many builds cannot. None if there is no slurmd to look at."""
    daemon = _daemon()
    try:
        mappings = (daemon / "maps").read_text(errors="replace").splitlines() if daemon else []
    except OSError:
        return None
    files = {Path(line[line.index("/") :].removesuffix(" (deleted)")) for line in mappings if "/" in line}
    folder_of = {file.name: file.parent for file in files}
    if "gpu_generic.so" in folder_of:  # Slurm falls back to this plugin. Newer releases unload it after use.
        return False
    if "gres_gpu.so" not in folder_of:
        return None
    folders = [folder_of["gres_gpu.so"], *map(Path, more_plugin_folders)]
    return any((folder / "gpu_nvml.so").exists() for folder in folders)


def find_scontrol(command: Sequence[str]) -> str:
    """Slurm gives a hook no PATH. `command` is gpu_gate_scontrol, which is for the gate's host. Raises NoSlurm."""
    prefixes = ["/", "/opt/slurm"]
    if daemon := _daemon():
        with contextlib.suppress(OSError):
            prefixes.insert(0, str((daemon / "exe").readlink().parents[1]))
    if len(command) == 1:
        with contextlib.suppress(ProgramUnavailable):
            return find_program(command[0], *prefixes)
    try:
        return find_program("scontrol", *prefixes)
    except ProgramUnavailable as why:
        raise SlurmUnavailable(f"{why} Give its path in gpu_gate_scontrol.") from None


def ask_scontrol(program: str, *words: str) -> str:
    """Its answer, with dates in seconds. Raises NoSlurm."""
    environment = {**os.environ, "SLURM_TIME_FORMAT": "%s"}
    ended = run_command([program, *words], _ANSWER_S, kept_bytes=64 * MIB, environment=environment)
    if ended.exit_code != 0:
        raise SlurmUnavailable(f"scontrol {ended.how_it_ended}: {ended.output[-200:].strip()}")
    return ended.output
