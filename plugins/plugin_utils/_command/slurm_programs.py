"""Inspects the Slurm daemon that started this process, and finds and runs scontrol."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from ...module_utils._core.commands import ProgramUnavailable, find_program, run_command
from ...module_utils._core.units import MIB
from ...module_utils._core.untyped import Json
from .._gate.settings import OTHER_SLURM_PROGRAMS

_SCONTROL_TIMEOUT_S = 5.0


class SlurmUnavailable(Exception):
    """Slurm cannot be read, or refused a change. The message says why."""


def _parent_daemon() -> Path | None:
    """Return the /proc folder of the slurmd or slurmstepd among our ancestors, or None if Slurm did not start us."""
    pid = os.getppid()
    with contextlib.suppress(OSError):
        while pid > 1:
            process = Path(f"/proc/{pid}")
            if (process / "exe").readlink().name.startswith("slurm"):
                return process
            pid = int((process / "stat").read_text().rpartition(")")[2].split()[1])
    return None


def slurmd_has_nvml(more_plugin_folders: Sequence[str]) -> bool | None:
    """Return whether slurmd has its NVML plugin, which many builds lack, or None if that cannot be told.

    The plugins that slurmd has loaded show where its plugin folder is.
    """
    daemon = _parent_daemon()
    try:
        mappings = (daemon / "maps").read_text(errors="replace").splitlines() if daemon else []
    except OSError:
        return None
    files = {Path(line[line.index("/") :].removesuffix(" (deleted)")) for line in mappings if "/" in line}
    folder_of = {file.name: file.parent for file in files}
    if "gpu_generic.so" in folder_of:  # Slurm's fallback when it lacks NVML. Newer releases unload it after use.
        return False
    if "gres_gpu.so" not in folder_of:
        return None
    folders = [folder_of["gres_gpu.so"], *map(Path, more_plugin_folders)]
    return any((folder / "gpu_nvml.so").exists() for folder in folders)


def find_scontrol(command: Sequence[str]) -> str:
    """Return the path of scontrol on this node. Slurm runs a prolog with no PATH. Raises SlurmUnavailable.

    `command` is gpu_gate_scontrol. That setting is meant for the host on which the gate runs scontrol, so it is used
    here only if it is one word and this node has that program too.
    """
    prefixes = ["/", "/opt/slurm"]
    if daemon := _parent_daemon():
        with contextlib.suppress(OSError):
            prefixes.insert(0, str((daemon / "exe").readlink().parents[1]))
    if len(command) == 1:
        with contextlib.suppress(ProgramUnavailable):
            return find_program(command[0], *prefixes)
    try:
        return find_program("scontrol", *prefixes)
    except ProgramUnavailable as error:
        raise SlurmUnavailable(f"{error} Give its path in gpu_gate_scontrol.") from None


def ask_scontrol(program: str, *words: str) -> str:
    """Run one of Slurm's programs, and return its output, with dates as Unix times. Raises SlurmUnavailable."""
    environment = {**os.environ, "SLURM_TIME_FORMAT": "%s"}
    result = run_command(
        [program, *words], _SCONTROL_TIMEOUT_S, kept_bytes=64 * MIB, environment=environment, decode_errors="replace"
    )
    if result.exit_code != 0:
        raise SlurmUnavailable(f"{os.path.basename(program)} {result.how_it_ended}: {result.output[-200:].strip()}")
    return result.output


def run_slurm_commands(scontrol: str, commands: list[list[str]]) -> list[Json]:
    """Run commands with scontrol, or with a program in its folder. Return each one's `output`, and `error` or None."""

    def answer(arguments: list[str]) -> Json:
        try:
            if arguments[0] in OTHER_SLURM_PROGRAMS:
                program = find_program(str(Path(scontrol).with_name(arguments[0])))
                return {"output": ask_scontrol(program, *arguments[1:]), "error": None}
            return {"output": ask_scontrol(scontrol, *arguments), "error": None}
        except (SlurmUnavailable, ProgramUnavailable) as error:
            return {"output": "", "error": str(error)}

    return list(map(answer, commands))
