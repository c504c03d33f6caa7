"""Compares the results of the real kernels with NumPy's, on whichever device is given."""

import ctypes
import types
from random import Random

import numpy as np

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.cuda.device import Cuda
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.opencl.copies import OpenClCopies
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.opencl.devices import find_devices
from ansible_collections.fleetcheck.gpu.plugins.module_utils._loads.copier import CopyBatch, VerifiedCopier
from ansible_collections.fleetcheck.gpu.plugins.module_utils._loads.precisions import PRECISIONS
from ansible_collections.fleetcheck.gpu.plugins.module_utils._loads.products import MatrixBuffers, Products
from ansible_collections.fleetcheck.gpu.plugins.module_utils._patterns import kernels
from ansible_collections.fleetcheck.gpu.plugins.module_utils._patterns.cuda_backend import CudaBackend
from ansible_collections.fleetcheck.gpu.plugins.module_utils._patterns.region import Pass, Pattern, Region
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.memtest import suites
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.memtest.opencl import OpenClBackend
from tests.support.fakes._patterns import ONES, pattern_word, scramble

SIZE = 3 << 20  # not a power of two
OFFSETS = (0, (4 << 30) - (1 << 20), (16 << 30) - (2 << 20), (64 << 30) - (1 << 20))  # each straddles a 32-bit limit
PATTERNS = suites.with_complements(
    suites.walking_bytes(3),
    Pattern(kernels.WALK, 29),
    Pattern(kernels.ADDRESS),
    suites.noise(Random(7)),
    Pattern(kernels.MODULO, 0x12345678, 0),
    Pattern(kernels.MODULO, 0x9ABCDEF0, 19),
)


def open_backend(name, pci_address=None):
    if name == "cuda":
        return CudaBackend(Cuda(pci_address, "nvrtc"))
    description, device = next(each for each in find_devices() if each[0]["pci_address"] == pci_address)
    return OpenClBackend(device, description["type"])


EXPECTED_WRONG_BYTES = {"sound": 0, "one byte changed": 1, "a lost copy is noticed": True}


def wrong_bytes_in_opencl_copies(pci_address=None, pinned=True):
    """Run the real checking kernels over sound copies, and over a copy with one byte changed on the host."""
    device = next(device for description, device in find_devices() if description["pci_address"] == pci_address)
    batch = CopyBatch(65539, copies=3)
    with OpenClCopies(device) as copies:
        copier = VerifiedCopier(copies, batch.total_bytes, pinned)
        found = {"a lost copy is noticed": copier.passes_self_check()}
        copier.send_from_cpu(batch.total_bytes)
        copier.to_host(batch), copier.both_ways(batch), copier.to_gpu(batch)
        found["sound"] = copier.corrupt_bytes()
        copier.to_host(batch)
        ctypes.c_ubyte.from_address(copier._current.address + batch.total_bytes - 1).value ^= 1
        copier.to_gpu(batch)
        return found | {"one byte changed": copier.corrupt_bytes()}


class PlacedRegion:
    """One small chunk of memory, whose kernels are told that it lies at `offset` in a large region."""

    def __init__(self, backend, offset):
        self.region = Region(backend, SIZE)
        self.region.chunks = [self.region.chunks[0]._replace(offset=offset)]
        self.offset, self._buffer, self._backend = offset, self.region.chunks[0].buffer, backend

    def expected(self, pattern):
        return pattern_word(*pattern, np.arange(SIZE // 4, dtype=np.uint64) + self.offset // 4).astype(np.uint32)

    def words(self):
        return np.frombuffer(self._backend.read(self._buffer, 0, SIZE), np.uint32)

    def put(self, words):
        self._backend.write(self._buffer, 0, words.tobytes())


def _tally_is_exact(placed, pattern, actual):
    expected, tally = placed.expected(pattern), placed.region.collect()
    wrong = expected ^ actual
    by_bit = [int(np.count_nonzero(wrong >> bit & 1)) for bit in range(32)]
    every = {(placed.offset + 4 * int(i), int(expected[i]), int(actual[i])) for i in np.flatnonzero(wrong)}
    samples_are_real = set(tally.samples) <= every and len(set(tally.samples)) == min(len(every), kernels.MAX_SAMPLES)
    return tally.by_bit == by_bit and tally.words == len(every) and samples_are_real


def _patterns_and_checks(placed, rng):
    for old, new in zip(PATTERNS, PATTERNS[3:] + PATTERNS[:3]):
        placed.region.sweep(Pass("fill", new=old))
        yield f"fill {old}", np.array_equal(placed.words(), placed.expected(old))
        for kernel in ("check", "rewrite", "scatter"):
            spoiled = placed.expected(old)
            places = np.append(rng.integers(0, len(spoiled), rng.choice([5, 300])), [0, len(spoiled) - 1])
            spoiled[places] ^= rng.integers(1, ONES, len(places), dtype=np.uint32)
            placed.put(spoiled)
            placed.region.sweep(Pass(kernel, old, new))
            yield f"{kernel} counts {old}", _tally_is_exact(placed, old, spoiled)
            yield (
                f"{kernel} leaves {new}",
                np.array_equal(placed.words(), spoiled if kernel == "check" else placed.expected(new)),
            )


def _overwrite_and_swap(placed, rng):
    junk = rng.integers(0, ONES, SIZE // 4, dtype=np.uint32)
    for offset in (0, 1, 6, 19):
        pattern = ~Pattern(kernels.MODULO, 0x0F1E2D3C, offset)
        placed.put(junk)
        placed.region.sweep(Pass("overwrite", pattern))
        kept = (np.arange(SIZE // 4) + placed.offset // 4) % 20 == offset
        yield f"overwrite {offset}", np.array_equal(placed.words(), np.where(kept, junk, placed.expected(pattern)))
        yield f"overwrite {offset} checks what it reads", placed.region.collect().words > 0.99 * SIZE / 20
    placed.put(junk)
    placed.region.sweep(Pass("swap_halves"))
    yield "swap_halves", np.array_equal(placed.words(), np.roll(junk, len(junk) // 2))


def _heat(placed, _rng):
    old, new = PATTERNS[-1], PATTERNS[6]
    placed.region.sweep(Pass("fill", new=old).at_full_heat())
    for kernel in ("overwrite", "check", "scatter"):
        placed.region.sweep(Pass(kernel, old, new).at_full_heat())
        yield f"hot {kernel} finds nothing", placed.region.collect().bits == 0
    yield "heat changes no data", np.array_equal(placed.words(), placed.expected(new))
    placed.region.flip(placed.offset + 5, 2)
    placed.region.sweep(Pass("check", new).at_full_heat())
    yield "heat hides no error", placed.region.collect().bits == 1


def _logic(placed, _rng):
    start = scramble((np.arange(SIZE // 16 // 64, dtype=np.uint64) + placed.offset // 16) ^ 99)
    factor = (scramble(start) << 2 | 1) & ONES
    addend, value = ((scramble(factor) | 1) << 22) - (factor - 1) * start & ONES, start
    for steps in range(1, 1025):
        value = factor * value + addend & ONES
        if steps not in (1, 512, 1023, 1024):
            continue
        for kernel in ("logic_registers", "logic_local"):
            placed.region.sweep(Pass(kernel, new=Pattern(a=99, b=steps)))
            yield f"{kernel} {steps}", np.array_equal(placed.words(), np.tile(np.repeat(value ^ start, 4), 64))
            yield f"{kernel} returns to its start only at 1024, not {steps}", placed.words().all() == (steps != 1024)


def differences_from_reference(backend_name, pci_address=None, offsets=OFFSETS):
    backend, rng = open_backend(backend_name, pci_address), np.random.default_rng(1)
    return [
        f"{what} at {offset}"
        for offset in offsets
        for part in (_patterns_and_checks, _overwrite_and_swap, _heat, _logic)
        for what, agrees in part(PlacedRegion(backend, offset), rng)
        if not agrees
    ]


def stress_catches_faults(pci_address):
    """For each precision: do sound products pass, and are a wrong reference and a missing product noticed?"""
    cuda = Cuda(pci_address, "nvrtc", "cublas")
    cuda.start()
    buffers, caught = MatrixBuffers(cuda, list(PRECISIONS)), {}
    spot_check = buffers.kernels["spot_check"]

    def launch_swapped(groups, threads, arguments):
        spot_check.launch(groups, threads, (arguments[1], arguments[0], *arguments[2:]))

    for name in PRECISIONS:
        products = Products(buffers, name, seed=5)
        for _ in range(24):
            products._new_inputs()
        sound = products.run_batch() and products.result()["wrong_in_reference"] == 0
        products.compare()
        missing = buffers.take_count()
        buffers.kernels["spot_check"] = types.SimpleNamespace(launch=launch_swapped)
        products._new_inputs()
        buffers.kernels["spot_check"] = spot_check
        caught[name] = (sound, products.result()["wrong_in_reference"] > 55000, missing > 0)
    return caught
