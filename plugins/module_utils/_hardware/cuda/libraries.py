"""Imports CuPy in a worker, together with the NVIDIA libraries that pip installed for it."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import re
import sys
from pathlib import Path
from typing import Any

from ..._core.problem import LIBRARY, Problem

# By default the CUDA driver caches compiled code in the home folder, which may be read-only or shared between nodes.
WORKER_ENVIRONMENT = {"CUDA_CACHE_DISABLE": "1", "OPENBLAS_NUM_THREADS": "1"}
# Each library's files, in loading order. Once a file is loaded, the dynamic linker reuses it when CuPy asks for it.
_FILES: dict[str, tuple[str, ...]] = {
    "nvrtc": ("libnvrtc-builtins.so.{cuda}.*", "libnvrtc.so.{cuda}"),
    "cublas": ("libcublasLt.so.{cuda}", "libcublas.so.{cuda}"),
    "cupti": (),  # Nothing to preload: cupti-python 12.8 and 13.0 both find pip's copy themselves.
}


def _find_cupy_13() -> tuple[Path, str] | None:
    """Return the site-packages folder and the CUDA version of CuPy 13, if that is the installed CuPy."""
    try:
        spec = importlib.util.find_spec("cupy")
    except (ImportError, ValueError):
        return None
    if not spec or not spec.origin:
        return None
    site = Path(spec.origin).parent.parent
    for record in site.glob("cupy_cuda*-13.*.dist-info"):
        if match := re.match("cupy_cuda([0-9]+)x", record.name):
            return site, match[1]
    return None


def preload(*names: str) -> None:
    """Load pip's copies of nvrtc, cublas or cupti, which CuPy 13 cannot find by itself. CuPy 14 needs no help.

    A library that is absent or broken is skipped here. The code that uses it then reports the error.
    """
    patterns = [pattern for name in names for pattern in _FILES[name]]
    found = _find_cupy_13() if patterns else None
    if not found:
        return
    site, cuda = found
    for pattern in patterns:
        for library in site.glob("nvidia/*/lib/" + pattern.format(cuda=cuda)):
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


def import_cupy(*libraries: str) -> Any:
    spec = importlib.util.find_spec("cupy")
    wheels = sorted(Path(spec.origin).parent.parent.glob("cupy*.dist-info")) if spec and spec.origin else []
    if len(wheels) > 1:
        names = " and ".join(wheel.name.partition("-")[0] for wheel in wheels)
        raise Problem(LIBRARY, f"{sys.executable} has {names}, which break each other. Keep only one.")
    preload(*libraries)
    import cupy

    return cupy
