import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._worker.bootstrap import CODE_PATH
from tests.support.kernel_checks import EXPECTED_WRONG_BYTES, wrong_bytes_in_opencl_copies
from tests.support.probes import checks, record
from tests.unit.stand_ins.conftest import on_node as on_node

EVERY_PHASE = f"""
    import sys, types
    sys.modules["ours"] = types.ModuleType("ours")
    sys.modules["ours"].__path__ = [{CODE_PATH!r}]
    from cupy import _copies, _devices
    from ours._hardware.cuda.device import Cuda
    from ours._loads import copier
    from ours._probes.pcie import benchmark

    benchmark._WARM_UP_S, benchmark._MEASURE_S, benchmark._MAX_COPIES_PER_SAMPLE = 0, 0, 2
    benchmark._LATENCY = benchmark._LATENCY._replace(copies=3)
    cuda = Cuda("0000:00:06.0")
    cuda.start()
    device, phases = _devices.visible()[0], benchmark.CopyBenchmark(cuda, 65539, pinned=True)

    def wrong_bytes(fault=None, way=None, nth=None):
        before = phases.copier.corrupt_bytes()
        device.copy_counts.update(h2d=0, d2h=0)
        _copies.Copy._is_due = lambda copy, name: (name, copy._way, device.copy_counts[copy._way]) == (fault, way, nth)
        phases.copier.send_from_cpu(64)
        phases.each_way(), phases.both_ways(), phases.sustain(0)
        return phases.copier.corrupt_bytes() - before
"""


@pytest.mark.parametrize(("fault", "way"), [("corrupts_every", "h2d"), ("drops_every", "d2h")])
def test_every_50th_copy_corrupt_or_left_out_fails(node, fault, way):
    getattr(node.gpu, fault)[way] = 50
    assert checks(record("pcie", node)) == [("pcie.corruption", "fail")]


def test_a_fault_in_any_one_copy_of_any_phase_is_seen(node, on_node):
    code = """
        copier._CPU_PERIOD = 7
        assert wrong_bytes() == 0
        for way, copies in [(way, device.copy_counts[way]) for way in ("h2d", "d2h")]:
            assert copies > 25
            for fault in ("corrupts_every", "drops_every"):
                assert [nth for nth in range(1, copies + 1) if not wrong_bytes(fault, way, nth)] == [], (fault, way)
    """
    on_node(node, EVERY_PHASE, code)


def test_the_copies_that_fill_the_load_window_are_verified_too(node, on_node):
    code = """
        device.spec["corrupts_every"]["h2d"] = 1
        phases.sustain(0.05)
        assert phases.copier.corrupt_bytes() == device.copy_counts["h2d"] > device.copy_counts["d2h"]
    """
    on_node(node, EVERY_PHASE, code)


@pytest.mark.parametrize("pinned", [True, False])
def test_the_real_kernels_check_copies_through_opencl(pinned):
    assert wrong_bytes_in_opencl_copies(pinned=pinned) == EXPECTED_WRONG_BYTES
