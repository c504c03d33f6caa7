"""The real kernels by way of PTX, as on a GPU that NVRTC does not know."""

from ansible_collections.fleetcheck.gpu.plugins.module_utils._loads.copier import CopyBatch
from benchmarks.common import isolated
from tests.gpu.test_copies import wrong_bytes_by_copy
from tests.support.kernel_checks import differences_from_reference, stress_catches_faults


def with_an_older_compiler(pci_address):
    import cupy

    own = int(cupy.cuda.Device(0).compute_capability)
    known = [each for each in cupy.cuda.nvrtc.getSupportedArchs() if each < own]
    cupy.cuda.nvrtc.getSupportedArchs = lambda: known
    return (
        differences_from_reference("cuda", pci_address, offsets=(16 << 30,)),
        set(stress_catches_faults(pci_address).values()),
        wrong_bytes_by_copy(pci_address, True, CopyBatch(1 << 20))[:2],
    )


def test_the_kernels_work_through_ptx(card):
    assert isolated(with_an_older_compiler, card["pci_address"]) == ([], {(True, True, True)}, (0, [1] * 8))
