"""The host memory probe's part of a record. All of it is in the node's entry."""

from __future__ import annotations

from typing import TypedDict

from ..._core.record import JudgedNode, View


class HostMemoryParameters(TypedDict):
    pass


class CopyResult(TypedDict):
    unmeasured: str | None  # why the NUMA node was not tested
    copy_gbs: float | None  # bytes read plus bytes written, as the STREAM benchmark counts them
    buffer_bytes: int | None  # the size of each of a thread's two buffers
    wrong_blocks: int | None  # blocks of about 1 MiB that held wrong data
    disturbed: str | None  # why the rate cannot be trusted


class NumaCopy(CopyResult):
    id: int
    socket: int | None
    threads: int


class HostMemoryNode(JudgedNode):
    virtual: bool
    cpu_model: str | None
    libc: str | None  # the C library, whose memmove does the copying
    shared: bool  # whether other work disturbed the rate of any NUMA node
    numa_nodes: list[NumaCopy]


HostMemoryView = View[HostMemoryParameters, HostMemoryNode]
