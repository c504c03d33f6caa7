"""What a probe may run on a GPU. `cuda/` implements these protocols, and `drivers.py` creates the objects.

Memory is named by its address and a stream by its handle, both plain integers. Kernels are written in CUDA C. Call
these methods only in a worker process, because a call to the driver can hang.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol, TypedDict

DEFAULT_STREAM = 0
_HOPPER = 90


class CompileTarget(NamedTuple):
    """The GPU architecture that kernels are compiled for."""

    architecture: int  # the compute capability without its dot: 86 is 8.6
    native: bool  # False if the compiler is older than the GPU. It then makes PTX, which the driver translates.

    @property
    def has_warpgroups(self) -> bool:
        """Return whether kernels may use Hopper's warpgroup instructions, which no other architecture runs."""
        return self.architecture == _HOPPER and self.native


class Kernel(Protocol):
    def launch(
        self, groups: int, threads: int, arguments: Sequence[int], shared_bytes: int = 0, stream: int = DEFAULT_STREAM
    ) -> None:
        """Queue the kernel. Its CUDA source must declare every argument with a 64-bit type."""

    def allow_shared_memory(self, size_bytes: int) -> None: ...
    def prefer_l1_cache(self) -> None:
        """Have an SM set aside only the shared memory that one block needs, and use the rest as its L1 cache."""


class Timer(Protocol):
    """Times work by the GPU's own clock. It can be started again once it has given a result."""

    def start(self, work: Callable[[], object], stream: int) -> None:
        """Start timing, and call `work`, which must queue its GPU work in this stream."""

    def poll(self) -> float | None:
        """Return how many seconds the work took, or None if it is still running. This never waits."""


class ProductLayout(NamedTuple):
    """The product of a `rows` x `depth` matrix A and a `depth` x `columns` matrix B. Matrices are column-major."""

    rows: int
    columns: int
    depth: int
    transposes_a: bool = False  # A is stored as its transpose. FP8 needs this for A, and does not allow it for B.
    transposes_b: bool = False
    batch: int = 1  # the number of such products; each of the three addresses has this many matrices in a row


class MatrixProduct(Protocol):
    """A matrix multiplication of a fixed precision and layout."""

    def queue(self, a: int, b: int, result: int) -> None: ...


class MatrixLibrary(Protocol):
    @property
    def version(self) -> str: ...

    def product(self, precision: str, layout: ProductLayout, scale: float = 1) -> MatrixProduct:
        """Prepare to compute `scale` * A * B. The product of FP8 matrices is in BF16."""


class ApiCall(TypedDict):
    """One call to CUDA or CUPTI, and how it ended. The code 0 means success."""

    name: str
    api: Literal["cuda", "cupti"]
    code: int
    error: str | None


class MigrationCounts(TypedDict):
    """How much managed memory moved between the host and the GPU, and the page faults that moved it."""

    h2d_bytes: int
    d2h_bytes: int
    cpu_faults: int
    gpu_faults: int
    records: int
    dropped_records: int | None


class MigrationTracer(Protocol):
    """Counts the migrations of CUDA's managed memory between the host and the GPU.

    Start it before `Compute.start`. If started later, it fails to start or counts nothing.
    """

    absent_because: str | None  # why the tracing library could not be loaded

    def start(self) -> bool:
        """Return whether tracing has begun."""

    def stop(self) -> MigrationCounts: ...


class Copying(Protocol):
    """The part of `Compute` that checked host copies need. `opencl/` implements it too."""

    @property
    def shares_host_memory(self) -> bool:
        """Whether this is an integrated GPU, which has no memory of its own."""

    @property
    def coherent(self) -> bool:
        """Whether the GPU reaches host memory through the host's page tables, and not over PCIe."""

    def allocate(self, size_bytes: int) -> int:
        """Allocate GPU memory. It is freed when the `with` block ends or, without one, when the process ends."""

    def allocate_pinned(self, size_bytes: int) -> int:
        """Return page-locked host memory that lasts as long as memory from `allocate`."""

    def zero(self, address: int, size_bytes: int) -> None: ...
    def read(self, address: int, size_bytes: int) -> bytes: ...
    def kernels(self, source: str, names: Sequence[str]) -> dict[str, Kernel]: ...
    def new_stream(self) -> int:
        """Return a stream that does not wait for the default stream."""

    def queue_copy(self, direction: Literal["h2d", "d2h"], to: int, source: int, size: int, stream: int) -> None: ...
    def synchronize(self) -> None:
        """Wait until all queued work has ended."""

    def start_timer(self, work: Callable[[], object], stream: int = DEFAULT_STREAM) -> Callable[[], float]:
        """Queue the work. Return a function that waits for it, and returns how many seconds it took on the GPU."""


class Compute(Copying, Protocol):
    """Runs kernels and copies on one GPU or MIG instance. Use it in a `with` block, or call `start` first."""

    def start(self) -> None: ...
    def __enter__(self) -> Compute: ...
    def __exit__(self, error: type[BaseException] | None, *details: object) -> None: ...
    def make_current(self) -> None:
        """In a worker that drives several GPUs, send the calls that follow to this GPU."""

    @property
    def architecture(self) -> int: ...
    @property
    def compile_target(self) -> CompileTarget: ...
    @property
    def compiler_version(self) -> str: ...
    @property
    def runtime_major_version(self) -> int: ...
    @property
    def sm_count(self) -> int: ...
    @property
    def cache_bytes(self) -> int: ...
    @property
    def max_shared_bytes(self) -> int: ...
    @property
    def fp32_over_fp64_rate(self) -> int: ...
    def total_bytes(self) -> int: ...
    def free_bytes(self) -> int: ...
    def allocatable_bytes(self) -> int:
        """Return the free bytes plus those given to `note_reclaimable`.

        The noted bytes are counted only once, so call this just before allocating.
        """

    def try_allocate(self, size_bytes: int) -> int | None:
        """Return GPU memory that the caller must `free`, or None if there is not enough."""

    def free(self, address: int) -> None: ...
    def write(self, address: int, data: bytes) -> None: ...

    def kernel_from_each(self, sources: Sequence[str], name: str) -> list[Kernel]:
        """Compile the sources in parallel, and return the kernel of this name from each."""

    def matrix_library(self) -> MatrixLibrary: ...

    def mark_queue(self, stream: int = DEFAULT_STREAM) -> Callable[[], bool]:
        """Return a function that tells, without waiting, whether the work now in the stream has finished."""

    def new_timer(self) -> Timer: ...
    def timed(self, work: Callable[[], object]) -> float:
        """Queue the work in the default stream, wait for it, and return how many seconds it took on the GPU."""

    def can_reach(self, peer: Compute) -> bool: ...
    def enable_peer_access(self, peer: Compute) -> None: ...
    def disable_peer_access(self, peer: Compute) -> None: ...
    def queue_peer_copy(self, peer: Compute, to: int, source: int, size: int, stream: int) -> None: ...

    def managed_memory_support(self) -> dict[str, bool]: ...
    def allocate_managed(self, size_bytes: int) -> int:
        """Return memory that migrates between the host and the GPU. The caller must `free` it."""

    def queue_prefetch(self, address: int, size_bytes: int) -> None: ...
    def note_reclaimable(self, size_bytes: int) -> None:
        """Note managed memory that was freed, but that the driver shows as used until the next allocation needs it."""

    def migration_tracer(self, calls: list[ApiCall]) -> MigrationTracer:
        """Return a tracer that logs each of its CUPTI calls, with the result, in `calls`."""

    def managed_memory_error_code(self, error: Exception) -> int | None:
        """Return the driver's code for an error that may come from managed memory, and None for any other error."""
