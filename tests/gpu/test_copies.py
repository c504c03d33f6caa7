"""The PCIe probe's real kernels, with faults planted in the calls that copy."""

import ctypes

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.cuda.device import Cuda
from ansible_collections.fleetcheck.gpu.plugins.module_utils._loads.copier import CopyBatch, VerifiedCopier
from benchmarks.common import isolated


class FaultyRuntime:
    """Copy number `at` is left out, or has its last byte changed."""

    def __init__(self, cuda):
        self._cuda, self._runtime = cuda, cuda.runtime
        self.copies, self.at, self.fault = 0, None, None

    def __getattr__(self, name):
        return getattr(self._runtime, name)

    def memcpyAsync(self, target, source, size, kind, stream):
        self.copies += 1
        fault, last = self.copies == self.at and self.fault, target + size - 1
        if fault != "drop":
            self._runtime.memcpyAsync(target, source, size, kind, stream)
        if fault == "flip":
            self._runtime.deviceSynchronize()
            if kind == self._runtime.memcpyDeviceToHost:
                ctypes.c_ubyte.from_address(last).value ^= 4
            else:
                self._cuda.write(last, bytes([self._cuda.read(last, 1)[0] ^ 4]))
                self._runtime.deviceSynchronize()


def wrong_bytes_by_copy(pci_address, pinned, run):
    """With no fault, then with a flip in each copy in turn, then with each left out."""
    cuda = Cuda(pci_address, "nvrtc")
    cuda.start()
    runtime = cuda.runtime = FaultyRuntime(cuda)
    copier = VerifiedCopier(cuda, run.total_bytes, pinned)

    def count(fault=None, at=None):
        before = copier.corrupt_bytes()
        runtime.copies, runtime.fault, runtime.at = 0, fault, at
        copier.send_from_cpu(run.size_bytes)
        for step in (copier.to_host, copier.both_ways, copier.both_ways, copier.to_gpu):
            step(run)
        return copier.corrupt_bytes() - before

    sound, places = count(), range(1, runtime.copies + 1)
    return sound, [count("flip", at) for at in places], [count("drop", at) for at in places]


@pytest.mark.parametrize(
    ("pinned", "run"), [(True, CopyBatch(128 << 20)), (True, CopyBatch(65539, 3)), (False, CopyBatch(1 << 20, 2))]
)
def test_a_fault_in_any_one_copy_is_counted(card, pinned, run):
    sound, flipped, dropped = isolated(wrong_bytes_by_copy, card["pci_address"], pinned, run)
    assert (sound, flipped) == (0, [1] * (2 + 6 * run.copies))
    assert all(0.99 * run.size_bytes < wrong <= run.size_bytes for wrong in dropped)


def test_an_odd_size_passes(on_card):
    record, gpu = on_card("pcie", size="100001B", window_ms=100)
    assert (record["status"], gpu["corrupt_bytes"]) == ("pass", 0)
