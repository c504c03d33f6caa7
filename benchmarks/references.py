"""Plain CuPy work on the first GPU, to compare the probes with. It shares no code with the probes."""

from __future__ import annotations

import statistics
from collections.abc import Callable


def _median_seconds(work: Callable[[], object], repeats: int = 21) -> float:
    import cupy

    times = []
    for _ in range(repeats + 3):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        work()
        end.record()
        end.synchronize()
        times.append(float(cupy.cuda.get_elapsed_time(start, end)) / 1000)
    return statistics.median(times[3:])


def device_copy_gbs() -> float:
    """Return the rate of a copy within the GPU, counting both the bytes read and the bytes written."""
    import cupy

    runtime = cupy.cuda.runtime
    size = min(4 << 30, runtime.memGetInfo()[0] // 4)
    source, target = runtime.malloc(size), runtime.malloc(size)
    runtime.memset(source, 0x5A, size)
    seconds = _median_seconds(lambda: runtime.memcpyAsync(target, source, size, runtime.memcpyDeviceToDevice, 0))
    return float(2 * size / seconds / 1e9)


def pinned_copy_gbs(size: int = 256 << 20) -> dict[str, float]:
    import cupy

    runtime = cupy.cuda.runtime
    host, device = runtime.hostAlloc(size, 0), runtime.malloc(size)
    seconds = {
        "h2d": _median_seconds(lambda: runtime.memcpyAsync(device, host, size, runtime.memcpyHostToDevice, 0)),
        "d2h": _median_seconds(lambda: runtime.memcpyAsync(host, device, size, runtime.memcpyDeviceToHost, 0)),
    }
    return {direction: size / taken / 1e9 for direction, taken in seconds.items()}
