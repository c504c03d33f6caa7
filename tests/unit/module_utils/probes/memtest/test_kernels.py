"""The memory test's real kernels and tester, run on a CPU through PoCL."""

import struct

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.problem import Problem
from ansible_collections.fleetcheck.gpu.plugins.module_utils._patterns import kernels
from ansible_collections.fleetcheck.gpu.plugins.module_utils._patterns.region import Region
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.memtest.probe import MEMTEST
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.memtest.suites import SUITES, ZEROS, Pass
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.memtest.tester import run_tests
from tests.support.kernel_checks import OFFSETS, differences_from_reference, open_backend

MIB = 1 << 20


@pytest.fixture(scope="module")
def backend():
    return open_backend("opencl")


def measure(backend, **options):
    found = {}
    run_tests([backend], MEMTEST.parameters(options), found.update)
    return found


@pytest.mark.parametrize("offset", OFFSETS)
@pytest.mark.slow
def test_the_kernels_agree_with_numpy(offset):
    assert differences_from_reference("opencl", offsets=[offset]) == []


def test_sound_memory_in_uneven_chunks_passes_every_test(backend, monkeypatch):
    monkeypatch.setattr(backend, "largest_buffer_bytes", 2 * MIB + 5)
    found = measure(backend, size=3, tests="full, bit_fade", fade_time="10ms")
    assert [test["name"] for test in found["tests"]] == [*SUITES["full"], "bit_fade"]
    assert (found["tested_bytes"], found["bit_errors"], found["self_check"]) == (3 * MIB, 0, True)


def test_a_cards_partitions_are_tested_as_one_range(backend):
    found, flips = {}, [{"offset": 5, "bit": 0}, {"offset": 3 * MIB + 1, "bit": 2}]
    options = {"size": 4, "tests": "own_address", "inject": flips}
    run_tests([backend, open_backend("opencl")], MEMTEST.parameters(options), found.update)
    assert (found["tested_bytes"], found["self_check"]) == (4 * MIB, True)
    assert [error["offset"] for error in found["errors"]] == [4, 3 * MIB]


@pytest.mark.parametrize("test", ["own_address", "modulo_20", "block_move", "logic_1", "random_access", "bit_fade"])
def test_planted_flips_are_counted_once_and_located(backend, monkeypatch, test):
    monkeypatch.setattr(backend, "largest_buffer_bytes", MIB)
    flips = [(0, 0), (MIB - 1, 7), (MIB + 2, 3), (2 * MIB - 1, 5)]
    inject = [{"offset": offset, "bit": bit} for offset, bit in flips + flips[:1]]
    found = measure(backend, size=2, tests=test, inject=inject, iterations=2, fade_time="1ms")
    located = [(error["test"], error["offset"], error["expected"] ^ error["actual"]) for error in found["errors"]]
    assert located == [(test, offset & ~3, 1 << offset % 4 * 8 + bit) for offset, bit in flips]
    assert (found["bit_errors"], found["iterations"], found["failed_iterations"]) == (4, 2, 1)
    assert [bit for bit, count in enumerate(found["bit_histogram"]) if count] == [0, 19, 29, 31]


def test_counts_stay_exact_past_32_bits_when_every_word_is_wrong(backend):
    region = Region(backend, MIB)
    nearly_full = struct.pack("<Q", (1 << 32) - 3) * kernels.COUNTERS * kernels.STRIPES
    backend.write(region._tally, 4 * kernels.COUNTERS_AT, nearly_full)
    region.sweep(Pass("fill", new=~ZEROS))
    region.sweep(Pass("check", ZEROS))
    tally = region.collect()
    assert tally.by_bit == [MIB // 4 + kernels.STRIPES * ((1 << 32) - 3)] * 32
    assert len(tally.samples) == kernels.MAX_SAMPLES


@pytest.mark.parametrize("broken", ["check", "rewrite"])
def test_the_self_check_notices_a_kernel_that_sees_nothing(backend, monkeypatch, broken):
    monkeypatch.setitem(backend._kernels, broken, backend._kernels["fill"])
    assert measure(backend, size=1, tests="solid")["self_check"] is False


def test_a_buffer_that_fails_at_first_use_is_given_up_for_smaller_ones(backend, monkeypatch):
    enqueue, used = backend._enqueue, {}

    def lazily(launch):
        if sum((used | {launch.memory.int_ptr: launch.memory.size}).values()) > 5.5 * MIB:
            raise backend.cl.MemoryError(backend.cl._cl._ErrorRecord("clEnqueueNDRangeKernel", -4, "no room"))
        used[launch.memory.int_ptr] = launch.memory.size
        return enqueue(launch)

    monkeypatch.setattr(backend, "_enqueue", lazily)
    found = measure(backend, size=16, tests="solid")
    assert (found["asked_bytes"], found["tested_bytes"], found["bit_errors"]) == (16 * MIB, 5 * MIB, 0)


def test_a_flip_beyond_what_was_tested_is_refused(backend, monkeypatch):
    monkeypatch.setattr(backend, "free_bytes", lambda: MIB)
    with pytest.raises(Problem, match="beyond the 1 MiB tested"):
        measure(backend, inject=[{"offset": MIB, "bit": 0}])


def test_a_duration_repeats_the_tests_and_never_cuts_the_first_round(backend):
    assert measure(backend, size=1, tests="solid", duration="0.5s")["iterations"] > 1
    assert len(measure(backend, size=1, duration="1ms")["tests"]) == len(SUITES["quick"])
