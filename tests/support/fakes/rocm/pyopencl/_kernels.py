"""What each kernel does on a stand-in AMD card. The real kernels are tested on PoCL and on hardware."""

import ctypes
import importlib.util
from pathlib import Path
from types import SimpleNamespace

from _world import Misuse

SAMPLED_EVERY = 1 << 18  # The copy kernels look at one word in this many bytes.
_MASK = (1 << 64) - 1

# The memory test's kernels are those of the stand-in for CuPy, whose package an AMD node cannot import.
_file = importlib.util.spec_from_file_location("_memory_kernels", Path(__file__).parents[2] / "cupy/_memory_kernels.py")
_memory_kernels = importlib.util.module_from_spec(_file)
_file.loader.exec_module(_memory_kernels)


def _pattern(word, seed, period):
    x = seed + word % period
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & _MASK
    return x ^ x >> 31


def _stamp_or_verify(threads, buffer, size, seed, period, tally=None):
    if 8 * threads < size or size > buffer.size:
        raise Misuse(f"{threads} threads for {size} bytes, in a buffer of {buffer.size}")
    counters = (ctypes.c_uint64 * 2).from_address(tally.address) if tally else None
    for offset in range(0, size, SAMPLED_EVERY):
        word, expected = ctypes.c_uint64.from_address(buffer.address + offset), _pattern(offset // 8, seed, period)
        if counters:
            counters[0] += 8 - (word.value ^ expected).to_bytes(8, "little").count(0)
        word.value = expected ^ _MASK if counters else expected
    if counters:
        counters[1] += 1


def run(device, name, threads, arguments):
    """Return the seconds that the kernel takes."""
    if name in ("stamp", "verify"):
        _stamp_or_verify(threads, *arguments)
        return 1e-5
    memory, tally, *scalars = arguments
    if not any(scalars):  # This launch only touches a new buffer.
        return 1e-5
    seconds = []
    launch = SimpleNamespace(name=name, threads=threads, spec=device.spec, device=SimpleNamespace(spend=seconds.append))
    launch.allocation, launch.address = (lambda _pointer, _size: memory), (lambda _pointer, _size: tally.address)
    _memory_kernels.run(launch, memory.pointer, tally.pointer, *scalars)
    # The partitions share the card's bandwidth.
    return sum(seconds) * int(device.spec["files"]["mem_info_vram_total"]) / device.global_mem_size
