"""Finds a process that uses a GPU for somebody's work. It reads only /proc, because a faulty driver may hang."""

from __future__ import annotations

import contextlib
import os
import re
import signal
from pathlib import Path

from ..._core import processes
from ..._hardware.files import read_text
from .programs import one_line

_GPU_FILE = re.compile(r"/dev/(kfd|nvidia(\d+|ctl|-uvm|-uvm-tools|-modeset|-nvlink|-nvswitch\w+|-caps[\w/-]+))$")
_DELETED = " (deleted)"  # /proc adds this to the path of a file that was removed or replaced, as by an upgrade.
_DAEMONS = re.compile(
    r"nvidia-(persistenced|imex|powerd|gridd|topologyd|device-plugin)|nv-(fabricmanager|hostengine)|nvlsm"
    r"|dcgm-exporter|nvsm([_-]\w+)*|gpu-feature-discovery|nvidia-gpu-device-plugin|gpu-kubelet-plugin|slurmd"
    r"|rdcd|gpuagent|amd-metrics-exporter"
)
_FIRST_USER_ID = 1000  # Lower ids belong to root and to the system's accounts.
_SLURM_JOB = re.compile(r"/job_\d+|slurmstepd\.scope/(?!system\b)")  # in a process's cgroup


def _has_a_gpu_open(process: Path) -> bool:
    """Raises OSError."""
    for descriptor in os.listdir(process / "fd"):
        with contextlib.suppress(FileNotFoundError):  # The file was closed meanwhile.
            if _GPU_FILE.search(os.readlink(process / "fd" / descriptor).removesuffix(_DELETED)):
                return True
    return False


def _status_of(process: Path) -> dict[str, str]:
    """Return the first word of each field in the process's file `status`."""
    return dict(re.findall(r"^(\w+):[ \t]*(\S+)", read_text(process / "status") or "", re.MULTILINE))


def _was_killed(status: dict[str, str]) -> bool:
    """Whether the process has been sent SIGKILL. If it is stuck in a hung driver, only a repair can end it."""
    return any(int(status.get(field, "0"), 16) >> (signal.SIGKILL - 1) & 1 for field in ("SigPnd", "ShdPnd"))


def _is_our_own_check(process: Path, status: dict[str, str]) -> bool:
    """Whether this is root's run of this collection, or one of its workers. A load also holds the node's lock."""
    parent = _status_of(process.parent / status.get("PPid", "0"))
    return any(each.get("Name") == processes.NAME and each.get("Uid") == "0" for each in (status, parent))


def _belongs_to_the_system(process: Path, status: dict[str, str]) -> bool:
    """Whether the process is a known daemon or monitor. Anyone can choose a name, so its owners count too."""
    if _SLURM_JOB.search(read_text(process / "cgroup") or ""):
        return False
    if status.get("Uid") == "0" and _is_our_own_check(process, status):
        return True
    program = os.path.basename(os.readlink(process / "exe").removesuffix(_DELETED))
    is_a_daemon = _DAEMONS.fullmatch(program) and int(status.get("Uid", _FIRST_USER_ID)) < _FIRST_USER_ID
    return bool(is_a_daemon or program == "nvidia-smi") and (process / "exe").stat().st_uid == 0


def _why_in_the_way(process: Path) -> str | None:
    doing = "uses a GPU"
    try:
        if not _has_a_gpu_open(process):
            return None
        status = _status_of(process)
        if _was_killed(status) or _belongs_to_the_system(process, status):
            return None
    except (FileNotFoundError, ProcessLookupError):  # It has ended.
        return None
    except OSError as error:
        doing = f"cannot be inspected ({error.strerror}), and may use a GPU"
    return f"process {process.name} ({one_line(read_text(process / 'comm') or 'unnamed', 40)}) {doing}"


def gpu_user(host_root: str) -> str | None:
    """Return words such as "process 4242 (python) uses a GPU", or None if only the system's own processes do."""
    found = sorted(Path(host_root, "proc").glob("[0-9]*"), key=lambda process: int(process.name))
    return next(filter(None, map(_why_in_the_way, found)), None)
