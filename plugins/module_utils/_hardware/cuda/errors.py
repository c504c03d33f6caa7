"""What each of CUDA's error codes means for the node, and what to do about it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from ..._core import problem as problems
from ..._core.finding import Check
from ..._core.problem import Problem
from ..._core.repair import CONFIGURE, Ladder

OUT_OF_MEMORY = 2
NOT_READY = 600
NO_SUCH_GPU = (1, 100, 101)
# Out of memory, GPU busy, ECC error and fabric not ready. Any GPU work would hit these errors, so they are not blamed
# on managed memory.
NOT_ABOUT_MANAGED_MEMORY = (2, 46, 214, 802)


class _Meaning(NamedTuple):
    check: Check
    action: str | None = None  # given only where the check's usual action would be wrong
    repair: Ladder | None = None  # likewise


_NO_COMPAT = "Take CUDA's compat libraries, and any other old libcuda, out of LD_LIBRARY_PATH and ld.so.conf"
_RESTART_THE_DRIVER = (
    "Read the kernel log for NVRM lines. On NVSwitches, check that the fabric manager runs. Then reset the GPUs or "
    "reboot, and retest."
)
_MEANINGS = {
    OUT_OF_MEMORY: _Meaning(problems.NO_MEMORY),
    **dict.fromkeys((3, 100, 101), _Meaning(problems.NO_CUDA, _RESTART_THE_DRIVER)),
    34: _Meaning(problems.LIBRARY, "CUDA loaded the toolkit's stub of libcuda. Take its stubs out of LD_LIBRARY_PATH."),
    35: _Meaning(  # CUDA also gives this code if it finds no libcuda at all.
        problems.DRIVER_TOO_OLD,
        f"{problems.DRIVER_TOO_OLD.action} If it is new enough, check that libcuda.so.1 is installed and in reach.",
    ),
    36: _Meaning(problems.DRIVER_TOO_OLD),
    46: _Meaning(problems.BUSY),
    102: _Meaning(problems.HIDDEN, "The vGPU has no licence. Check nvidia-gridd and its way to the licence server."),
    **dict.fromkeys((103, 209, 222), _Meaning(problems.LIBRARY)),
    214: _Meaning(problems.ECC_FAULT),
    221: _Meaning(problems.LIBRARY, "Install the driver's libnvidia-ptxjitcompiler, or mount it into the container."),
    223: _Meaning(problems.LIBRARY, "Unset CUDA_DISABLE_PTX_JIT."),
    802: _Meaning(problems.FABRIC_NOT_READY),
    # NVML has already worked, so the kernel module matches the installed driver. The likely cause is a libcuda of
    # another version on the library path, which a reboot will not fix.
    803: _Meaning(problems.DRIVER_MISMATCH, f"{_NO_COMPAT}. If the driver has just been upgraded, reboot.", CONFIGURE),
    804: _Meaning(
        problems.DRIVER_TOO_OLD, f"{_NO_COMPAT}: this GPU cannot use them. Then upgrade the driver if need be."
    ),
    **dict.fromkeys(
        range(805, 811),
        _Meaning(problems.HIDDEN, "Restart or stop the MPS daemon, check CUDA_MPS_PIPE_DIRECTORY, and retest."),
    ),
    **dict.fromkeys((220, 226, 700, 702, 714, 715, 716, 717, 718, 719, 999), _Meaning(problems.FAULT)),
}
# Some codes mean something else while CUDA starts, before it has a context.
_MEANINGS_AT_THE_START = {
    **_MEANINGS,
    **dict.fromkeys((1, 127), _Meaning(problems.NO_CUDA, _RESTART_THE_DRIVER)),
    **dict.fromkeys(
        (304, 800, 801),
        _Meaning(problems.HIDDEN, "Check this user's access to /dev/nvidia*, ulimit -v, and any sandbox or container."),
    ),
    999: _Meaning(problems.NO_CUDA),
}


def error_code(error: BaseException) -> int | None:
    """Return CUDA's code, or None for any other exception. The class is matched by name, to avoid importing CuPy."""
    is_cuda = type(error).__name__ in ("CUDARuntimeError", "CUDADriverError")
    return getattr(error, "status", None) if is_cuda else None


@contextlib.contextmanager
def cuda_errors_explained(at_the_start: bool = False) -> Iterator[None]:
    """Turn a CUDA error in the block into a Problem that names the likely cause."""
    try:
        yield
    except Exception as error:
        code = error_code(error)
        if code is None:
            raise
        meaning = (_MEANINGS_AT_THE_START if at_the_start else _MEANINGS).get(code, _Meaning(problems.CRASHED))
        what = "CUDA does not start: error" if at_the_start else "CUDA error"
        raise Problem(meaning.check, f"{what} {code} ({error}).", meaning.action, meaning.repair) from None
