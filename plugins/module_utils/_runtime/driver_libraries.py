"""Lets workers use a driver that a Kubernetes add-on keeps away from the loader's path."""

from __future__ import annotations

import ctypes
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .._core.problem import DRIVER_NOT_LOADED, LIBRARY, problem
from .._core.work import Outcome, Task
from .._hardware.host import loaded_driver_version
from .._worker.pool import run_workers
from .trust import weak_spot

_DRIVER_ROOTS = ("run/nvidia/driver", "home/kubernetes/bin/nvidia")  # the GPU Operator's, and GKE's
_LIBRARY_FOLDERS = ("usr/lib64", "usr/lib/{arch}-linux-gnu", "usr/lib", "lib64", "lib/{arch}-linux-gnu", "lib")
_DRIVER_FILES = ("libcuda.so*", "libnvidia-*.so*")
_NVML = "libnvidia-ml.so.1"


def _loader_finds_nvml() -> bool:
    try:
        ctypes.CDLL(_NVML)
    except OSError:
        return False
    return True


def library_folder(host_root: str) -> Path | None:
    """Where the driver's libraries are, if the loader needs telling. Those of the loaded module's version win."""
    places = [
        Path(top, root, folder.format(arch=os.uname().machine)).absolute()
        for top in dict.fromkeys((host_root, "/"))
        for root in _DRIVER_ROOTS
        for folder in _LIBRARY_FOLDERS
    ]
    found = [place for place in places if os.path.exists(place / _NVML)]
    version = loaded_driver_version(host_root)
    matching = [place for place in found if os.path.exists(place / f"libnvidia-ml.so.{version}")]
    if matching:
        return matching[0]
    return found[0] if found and not _loader_finds_nvml() else None


def _explain_refusal(outcomes: list[Outcome], folder: Path, spot: str) -> list[Outcome]:
    message = f"Root will not load the driver in {folder}, because another user owns or can write to {spot}."
    for outcome in outcomes:
        if outcome.problem and outcome.problem["check"] == DRIVER_NOT_LOADED.name:
            outcome.problem = problem(LIBRARY, f"{message} Give that to root alone.")
    return outcomes


def run_with_driver(tasks: Sequence[Task], python: str, timeout_s: float, host_root: str) -> list[Outcome]:
    """As run_workers, but the workers find the driver's libraries wherever they are."""
    folder = library_folder(host_root) if tasks else None
    if folder is None:
        return run_workers(tasks, python, timeout_s)
    libraries = [file for pattern in _DRIVER_FILES for file in folder.glob(pattern) if os.path.exists(file)]
    # The Operator's folder holds its container's C library too, which would break the workers' Python.
    # So the loader is shown a folder of links to NVIDIA's libraries alone.
    with tempfile.TemporaryDirectory(prefix="fleetcheck-driver-") as links:
        if spot := next(filter(None, (weak_spot(str(path)) for path in (*libraries, links))), None):
            return _explain_refusal(run_workers(tasks, python, timeout_s), folder, spot)
        for library in libraries:
            Path(links, library.name).symlink_to(library)

        def with_the_links(task: Task) -> Task:
            own = task.environment.get("LD_LIBRARY_PATH", os.environ.get("LD_LIBRARY_PATH"))
            return replace(
                task, environment=task.environment | {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, (links, own)))}
            )

        return run_workers(list(map(with_the_links, tasks)), python, timeout_s)
