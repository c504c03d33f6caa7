"""Whether the controller must bring its wheelhouse before the job can start."""

from __future__ import annotations

import contextlib
import os

from ..._core.problem import Problem
from ..._runtime.build import ensure
from ..._runtime.locate import base_folder
from .plan import JobPlan


def wanted_at(plan: JobPlan) -> str | None:
    """Where the controller should put it, if this node needs it and cannot see it."""
    runtime = plan["runtime"]
    if plan["check_mode"] or os.path.isdir(os.path.expanduser(runtime["wheelhouse"] or "")):
        return None
    with contextlib.suppress(Problem):  # The job meets the same problem, and reports it.
        preview = ensure(
            path=runtime["path"],
            wheelhouse=None,
            cuda=runtime["cuda"],
            with_cublas=runtime["with_cublas"],
            with_command=runtime["with_command"],
            nccl=runtime["nccl"],
            host_root=plan["host_root"],
            check_mode=True,
        )
        if preview["changed"]:
            return os.path.join(base_folder(runtime["path"]), "wheelhouse")
    return None
