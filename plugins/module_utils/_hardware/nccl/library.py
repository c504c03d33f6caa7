"""The only place that calls NCCL. It goes through CuPy, to the libnccl from pip or the one that the user names."""

from __future__ import annotations

import contextlib
import ctypes
import platform
import struct
import sys
from collections.abc import Iterator
from typing import Any

from ..._core.problem import INVALID, NCCL_ERROR, NO_NCCL, Problem

_FLOAT_BYTES = 4


class Communicator:
    """One rank's connection to the other ranks.

    A collective is only queued in the stream, and the call does not wait for it. `source` and `target` are addresses in
    the GPU's memory, and counts are of 32-bit floats.
    """

    def __init__(self, module: Any, unique_id: object, rank: int, ranks: int, stream: int) -> None:
        self._stream = stream
        self._module, self._ranks, self._float = module, ranks, module.NCCL_FLOAT32
        self._handle = module.NcclCommunicator(ranks, unique_id, rank)

    def all_reduce_sum(self, source: int, target: int, count: int) -> None:
        self._handle.allReduce(source, target, count, self._float, self._module.NCCL_SUM, self._stream)

    def all_reduce_max(self, source: int, target: int, count: int) -> None:
        self._handle.allReduce(source, target, count, self._float, self._module.NCCL_MAX, self._stream)

    def reduce_scatter_sum(self, source: int, target: int, count_per_rank: int) -> None:
        self._handle.reduceScatter(source, target, count_per_rank, self._float, self._module.NCCL_SUM, self._stream)

    def all_gather(self, source: int, target: int, count_per_rank: int) -> None:
        self._handle.allGather(source, target, count_per_rank, self._float, self._stream)

    def all_to_all(self, source: int, target: int, count_per_rank: int) -> None:
        self._module.groupStart()
        for peer in range(self._ranks):
            offset = peer * count_per_rank * _FLOAT_BYTES
            self._handle.send(source + offset, count_per_rank, self._float, peer, self._stream)
            self._handle.recv(target + offset, count_per_rank, self._float, peer, self._stream)
        self._module.groupEnd()

    def raise_if_failed(self) -> None:
        """Raise the error, if any, that NCCL has met in the background, such as a dead peer."""
        self._handle.check_async_error()


class Nccl:
    """The loaded NCCL library."""

    def __init__(self, library_path: str | None) -> None:
        if library_path:  # Load the user's libnccl first. CuPy later loads NCCL by name, and so gets this same copy.
            try:
                ctypes.CDLL(library_path, ctypes.RTLD_GLOBAL).ncclGetVersion  # noqa: B018
            except (OSError, AttributeError) as error:
                raise Problem(INVALID, f"nccl_library does not name an NCCL that can be loaded: {error}.") from None
        from cupy.cuda import nccl

        if not nccl.available:
            raise Problem(NO_NCCL, f"{sys.executable} finds no NCCL.")
        self._module = nccl
        self._ids_are_bytes = True

    def version(self) -> str:
        code = self._module.get_version()
        return f"{code // 10000}.{code // 100 % 100}.{code % 100}"

    def new_unique_id(self) -> bytes:
        """Return an id by which ranks find each other. They connect to this process, so it must stay alive."""
        unique_id = self._module.get_unique_id()
        self._ids_are_bytes = isinstance(unique_id, bytes)  # CuPy 14 uses bytes, and CuPy 13 a tuple of C chars.
        return bytes(char & 0xFF for char in unique_id)

    def connect(self, unique_id: bytes, rank: int, ranks: int, stream: int) -> Communicator:
        """Wait until all ranks have connected. Call `new_unique_id` first: it detects which type CuPy's ids have."""
        in_cupys_type = unique_id if self._ids_are_bytes else _as_c_chars(unique_id)
        return Communicator(self._module, in_cupys_type, rank, ranks, stream)


def _as_c_chars(data: bytes) -> tuple[int, ...]:
    char = "b" if platform.machine() == "x86_64" else "B"  # C's char is signed on x86, and unsigned on Arm.
    return struct.unpack(f"{len(data)}{char}", data)


@contextlib.contextmanager
def nccl_errors_explained() -> Iterator[None]:
    """Turn an NCCL error into a Problem."""
    try:
        yield
    except RuntimeError as error:
        if type(error).__name__ != "NcclError":
            raise
        # Drop the text after the colon. It only says to read NCCL's log, and our parent process reads that log anyway.
        raise Problem(NCCL_ERROR, f"NCCL failed with {str(error).partition(':')[0]}.") from None
