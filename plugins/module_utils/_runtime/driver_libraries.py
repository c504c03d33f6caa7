"""Lets workers find the driver's libraries where a Kubernetes add-on has installed them outside the loader's path."""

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

DRIVER_ROOTS = ("run/nvidia/driver", "home/kubernetes/bin/nvidia")  # Used by the GPU Operator, and by GKE.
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
    """Return the folder in which the GPU Operator or GKE has put the driver's libraries, or None to use the system's.

    A folder whose libraries match the loaded kernel module always wins. Any other is used only if ld.so finds no NVML.
    """
    candidates = [
        Path(top, root, folder.format(arch=os.uname().machine)).absolute()
        for top in dict.fromkeys((host_root, "/"))
        for root in DRIVER_ROOTS
        for folder in _LIBRARY_FOLDERS
    ]
    with_nvml = [candidate for candidate in candidates if os.path.exists(candidate / _NVML)]
    version = loaded_driver_version(host_root)
    matching = [candidate for candidate in with_nvml if os.path.exists(candidate / f"libnvidia-ml.so.{version}")]
    if matching:
        return matching[0]
    return with_nvml[0] if with_nvml and not _loader_finds_nvml() else None


class _PoolWithUntrustedDriver(WorkerPool):
    """A worker pool for when root will not load the driver's libraries, because another user could change them.

    Its tasks report that reason in place of "driver not loaded".
    """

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
    """Fill the folder `links` with symlinks to NVIDIA's libraries in `folder`, for use as LD_LIBRARY_PATH.

    `folder` itself will not do: the GPU Operator keeps its container's C library there too, which would break Python.
    If root cannot trust a library, make no links, and return the path that another user could change.
    """
    libraries = [file for pattern in _DRIVER_FILES for file in folder.glob(pattern) if os.path.exists(file)]
    for path in (*libraries, links):
        if untrusted := first_untrusted_path(str(path)):
            return untrusted
    for library in libraries:
        Path(links, library.name).symlink_to(library)
    return None


def _pool_using_links(python: str, folder: Path, links: str) -> WorkerPool:
    if untrusted := link_libraries(folder, links):
        message = f"Root will not load the driver in {folder}, because another user owns or can write to {untrusted}."
        return _PoolWithUntrustedDriver(python, f"{message} Give that to root alone.")
    return WorkerPool(python, links)


@contextlib.contextmanager
def pool_with_the_driver(python: str, host_root: str) -> Iterator[WorkerPool]:
    """Yield a worker pool whose workers find the driver's libraries, wherever those are installed."""
    with contextlib.ExitStack() as stack:
        pool = WorkerPool(python)
        if folder := library_folder(host_root):
            links = stack.enter_context(tempfile.TemporaryDirectory(prefix="fleetcheck-driver-"))
            pool = _pool_using_links(python, folder, links)
        yield stack.enter_context(contextlib.closing(pool))
