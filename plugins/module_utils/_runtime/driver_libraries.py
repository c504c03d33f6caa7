"""Lets workers use a driver that a Kubernetes add-on keeps away from the loader's path."""

from __future__ import annotations

import contextlib
import ctypes
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._core.problem import DRIVER_NOT_LOADED, LIBRARY, problem
from .._core.task import Task, WorkerOutcome
from .._core.trust import first_untrusted_path
from .._hardware.host import loaded_driver_version
from .._worker.pool import WorkerPool

DRIVER_ROOTS = ("run/nvidia/driver", "home/kubernetes/bin/nvidia")  # the GPU Operator's, and GKE's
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
        for root in DRIVER_ROOTS
        for folder in _LIBRARY_FOLDERS
    ]
    found = [place for place in places if os.path.exists(place / _NVML)]
    version = loaded_driver_version(host_root)
    matching = [place for place in found if os.path.exists(place / f"libnvidia-ml.so.{version}")]
    if matching:
        return matching[0]
    return found[0] if found and not _loader_finds_nvml() else None


class _CrewWithoutTheDriver(WorkerPool):
    def __init__(self, python: str, why: str) -> None:
        super().__init__(python)
        self._why = why

    def run(self, tasks: Sequence[Task], timeout_s: float, spares_after: int = 0) -> list[WorkerOutcome]:
        outcomes = super().run(tasks, timeout_s, spares_after)
        for outcome in outcomes:
            if outcome.problem and outcome.problem["check"] == DRIVER_NOT_LOADED.name:
                outcome.problem = problem(LIBRARY, self._why)
        return outcomes


def link_libraries(folder: Path, links: str) -> str | None:
    """The Operator's folder holds its container's C library too, which would break the workers' Python.

    So the loader is shown a folder of links to NVIDIA's libraries alone. Where root cannot trust them, it makes none
    and returns the path that another user could change.
    """
    libraries = [file for pattern in _DRIVER_FILES for file in folder.glob(pattern) if os.path.exists(file)]
    if spot := next(filter(None, (first_untrusted_path(str(path)) for path in (*libraries, links))), None):
        return spot
    for library in libraries:
        Path(links, library.name).symlink_to(library)
    return None


def _crew_for(python: str, folder: Path, links: str) -> WorkerPool:
    if spot := link_libraries(folder, links):
        message = f"Root will not load the driver in {folder}, because another user owns or can write to {spot}."
        return _CrewWithoutTheDriver(python, f"{message} Give that to root alone.")
    return WorkerPool(python, links)


@contextlib.contextmanager
def pool_with_the_driver(python: str, host_root: str) -> Iterator[WorkerPool]:
    """Its workers find the driver's libraries wherever they are."""
    with contextlib.ExitStack() as stack:
        pool = WorkerPool(python)
        if folder := library_folder(host_root):
            links = stack.enter_context(tempfile.TemporaryDirectory(prefix="fleetcheck-driver-"))
            pool = _crew_for(python, folder, links)
        yield stack.enter_context(contextlib.closing(pool))
