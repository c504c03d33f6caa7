"""NCCL through CuPy, for workers: the wheel's library or the site's own."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Iterator
from typing import Any

from ..._core.problem import INVALID, NCCL_ERROR, NO_NCCL, Problem


def load_nccl(library: str | None) -> Any:
    """cupy.cuda.nccl. Once a library is loaded, CuPy's own request for that name gets this copy."""
    if library:
        try:
            ctypes.CDLL(library, ctypes.RTLD_GLOBAL).ncclGetVersion  # noqa: B018
        except (OSError, AttributeError) as error:
            raise Problem(INVALID, f"nccl_library does not name an NCCL that can be loaded: {error}.") from None
    from cupy.cuda import nccl

    if not nccl.available:
        raise Problem(NO_NCCL, f"{sys.executable} finds no NCCL.")
    return nccl


def version_of(nccl: Any) -> str:
    code = nccl.get_version()
    return f"{code // 10000}.{code // 100 % 100}.{code % 100}"


@contextlib.contextmanager
def nccl_errors_explained() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if type(error).__name__ != "NcclError":
            raise
        # The rest of its text is advice to read the log, which the parent does.
        raise Problem(NCCL_ERROR, f"NCCL failed with {str(error).partition(':')[0]}.") from None
