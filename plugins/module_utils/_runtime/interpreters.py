"""Which of the node's Pythons the workers' environment is built on."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from .._core.problem import SETUP, Problem
from .._core.trust import first_untrusted_path
from . import packages
from .packages import Target

_USUAL_FOLDERS = ("/usr/bin", "/usr/local/bin")


def _installed(own: Target) -> Iterator[tuple[str, Target]]:
    """The Pythons that CuPy has wheels for, newest first."""
    for version in reversed(packages.CUPY_PYTHONS):
        target = own._replace(python=version)
        for folder in filter(os.path.isabs, (*_USUAL_FOLDERS, *os.get_exec_path())):
            path = os.path.join(folder, f"python{target.python_version}")
            if os.access(path, os.X_OK) and not first_untrusted_path(path):
                yield os.path.realpath(path), target


def choose_python(cuda: int | None, wheelhouse: str | None) -> tuple[str, Target]:
    """The running one, unless CuPy has no wheel for it."""
    own = packages.this_node(cuda)
    if packages.has_cupy_wheel(own):
        return os.path.realpath(sys.executable), own

    def merit(candidate: tuple[str, Target]) -> tuple[bool, bool]:
        wheels = "cupy*-cp{}{}-*.whl".format(*candidate[1].python)
        return bool(wheelhouse and any(Path(os.path.expanduser(wheelhouse)).glob(wheels))), packages.has_cupti_wheel(
            candidate[1]
        )

    if best := max(_installed(own), key=merit, default=None):
        return best
    raise Problem(
        SETUP,
        f"CuPy has no wheel for Python {own.python_version}, and no {packages.CUPY_PYTHONS_IN_WORDS} was found on the "
        "PATH. Install one beside it, or name one in ansible_python_interpreter.",
    )
