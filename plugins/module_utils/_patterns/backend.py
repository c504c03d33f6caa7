"""What the engine needs of a device. CUDA and OpenCL each provide it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol


class Launch(NamedTuple):
    kernel: str
    threads: int
    memory: Any
    tally: Any
    scalars: tuple[int, ...]


class Backend(Protocol):
    name: str
    device_type: str  # gpu, accelerator or cpu
    total_bytes: int
    cache_bytes: int
    largest_buffer_bytes: int
    shares_host_memory: bool

    def free_bytes(self) -> int: ...

    def allocate(self, size_bytes: int) -> Any | None:
        """A buffer that really exists on the device, or None if there is no room."""

    def release(self, buffer: Any) -> None: ...

    def run(self, launches: Sequence[Launch]) -> float:
        """Run the launches in order and give their seconds on the device."""

    def read(self, buffer: Any, offset: int, size_bytes: int) -> bytes: ...

    def write(self, buffer: Any, offset: int, data: bytes) -> None: ...
