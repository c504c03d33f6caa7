"""Runs the memory tests on one device, through any back end, and counts the errors."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random

from ..._core.input import Size
from ..._core.problem import INVALID, Problem
from ..._core.units import MIB, format_bytes
from ..._patterns.joined_region import JoinedRegion
from ..._patterns.kernels import MAX_SAMPLES
from ..._patterns.region import Backend, ErrorTally, Pass, Region, noise, room_bytes
from .record import MemtestMeasurements, MemtestParameters, WordError
from .suites import TESTS, MemoryTest

_LEFT_FREE = 48 * MIB  # The driver needs a little room of its own to launch kernels.
_PROGRESS_EVERY_S = 2.0


@dataclass
class _TestTotals:
    """One test's results, added up over all iterations."""

    bit_errors: int = 0
    failed_iterations: int = 0
    duration_s: float = 0.0
    # Only "streaming" passes count towards the bandwidth: those that are limited by the memory's speed alone.
    streamed_bytes: int = 0
    streamed_s: float = 0.0
    all_passes_stream: bool = True

    @property
    def bandwidth_gbs(self) -> float | None:
        return _gbs(self.streamed_bytes, self.streamed_s) if self.all_passes_stream else None


def _gbs(size_bytes: int, seconds: float) -> float | None:
    return round(size_bytes / seconds / 1e9, 1) if size_bytes else None


class MemoryTester:
    def __init__(
        self,
        region: Region | JoinedRegion,
        parameters: MemtestParameters,
        report: Callable[[MemtestMeasurements], None],
    ) -> None:
        self._region, self._parameters, self._report = region, parameters, report
        self._totals: dict[str, _TestTotals] = defaultdict(_TestTotals)
        self._errors: list[WordError] = []
        self._by_bit = [0] * 32
        self._word_errors = 0
        self._iterations = 0
        self._failed_iterations: set[int] = set()
        self._flips = list(parameters["inject"])
        self._self_check: bool | None = None

    def run(self) -> None:
        self._self_check = self._passes_self_check()
        reported_at = 0.0
        for test in self._schedule():
            self._run_test(test)
            if time.monotonic() - reported_at > _PROGRESS_EVERY_S:
                self._report(self._measurements())
                reported_at = time.monotonic()
        self._report(self._measurements())

    def _schedule(self) -> Iterator[MemoryTest]:
        """Yield the tests until the iterations or the duration are used up. Every test runs at least once."""
        duration_s, started = self._parameters["duration_s"], time.monotonic()
        while self._iterations != self._parameters["iterations"]:
            for name in self._parameters["tests"]:
                if self._iterations and duration_s and time.monotonic() - started >= duration_s:
                    return
                yield TESTS[name]
            self._iterations += 1

    def _passes_self_check(self) -> bool:
        """Flip one bit on purpose, and return whether the checking kernels count exactly that one extra error."""
        region, last = self._region, self._region.chunks[-1:]
        rng = Random(self._parameters["seed"])
        pattern, bit, offset = noise(rng), rng.randrange(32), region.size_bytes - 4
        region.sweep(Pass("fill", new=pattern), last)
        region.sweep(Pass("check", pattern), last)
        already_wrong = region.collect()
        if already_wrong.bits:
            self._add_errors("self_check", already_wrong)
        region.flip(offset + bit // 8, bit % 8)
        for step in (Pass("check", pattern), Pass("rewrite", pattern, ~pattern)):
            region.sweep(step, last)
            tally = region.collect()
            located = any(at == offset and (expected ^ actual) >> bit & 1 for at, expected, actual in tally.samples)
            if tally.bits != already_wrong.bits + 1 or not (located or len(tally.samples) == MAX_SAMPLES):
                return False
        return True

    def _run_test(self, test: MemoryTest) -> None:
        region, totals, started = self._region, self._totals[test.name], time.monotonic()
        passes = test.plan(self._parameters["seed"], self._iterations)
        # The option `hot` adds arithmetic to heat the GPU. Tests that report a bandwidth get none: it would slow them.
        if self._parameters["hot"] and not all(step.times_moved for step in passes):
            passes = [step.at_full_heat() for step in passes]
        bits_before = totals.bit_errors
        for number, step in enumerate(passes, 1):
            if step.after_wait:
                time.sleep(self._parameters["fade_time_s"])
            # Flip the bits of the option `inject` just before the last pass, so that each is counted once.
            if number == len(passes):
                while self._flips:
                    region.flip(**self._flips.pop())
            seconds = region.sweep(step)
            if step.times_moved:
                totals.streamed_bytes += step.times_moved * region.size_bytes
                totals.streamed_s += seconds
            else:
                totals.all_passes_stream = False
            # Report errors at once, because a card with errors may hang in the next pass.
            if (tally := region.collect()).bits:
                self._add_errors(test.name, tally)
                self._report(self._measurements())
        totals.duration_s += time.monotonic() - started
        if totals.bit_errors > bits_before:
            totals.failed_iterations += 1

    def _add_errors(self, test: str, tally: ErrorTally) -> None:
        self._totals[test].bit_errors += tally.bits
        self._word_errors += tally.words
        self._by_bit = [sum(pair) for pair in zip(self._by_bit, tally.by_bit)]
        self._failed_iterations.add(self._iterations)
        for offset, expected, actual in tally.samples[: MAX_SAMPLES - len(self._errors)]:
            self._errors.append({"test": test, "offset": offset, "expected": expected, "actual": actual})

    def _measurements(self) -> MemtestMeasurements:
        tests = self._totals.values()
        streamed_bytes, streamed_s = sum(test.streamed_bytes for test in tests), sum(test.streamed_s for test in tests)
        return {
            "self_check": self._self_check,
            "iterations": self._iterations,
            "failed_iterations": len(self._failed_iterations),
            "test_time_s": round(sum(test.duration_s for test in tests), 3),
            "bandwidth_gbs": _gbs(streamed_bytes, streamed_s),
            "bit_errors": sum(self._by_bit),
            "word_errors": self._word_errors,
            "bit_histogram": self._by_bit,
            "errors": self._errors,
            "tests": [
                {
                    "name": name,
                    "bit_errors": totals.bit_errors,
                    "failed_iterations": totals.failed_iterations,
                    "duration_s": round(totals.duration_s, 3),
                    "bandwidth_gbs": totals.bandwidth_gbs,
                }
                for name, totals in self._totals.items()
            ],
        }


def _asked_and_safe_bytes(backend: Backend, size: Size, host_root: str, worker_count: int) -> tuple[int, int]:
    """Return the size that the user asked for, rounded up to whole MiB, and how much of that it is safe to allocate."""
    room = room_bytes(backend, _LEFT_FREE, host_root, worker_count)
    asked = size.of(backend.total_bytes)
    asked = room if asked is None else -(-asked // MIB) * MIB
    return asked, min(asked, room)


def run_tests(
    backends: Sequence[Backend],
    parameters: MemtestParameters,
    report: Callable[[MemtestMeasurements], None],
    host_root: str = "/",
    worker_count: int = 1,
) -> None:
    """Allocate the memory and run the tests. Partial results go to `report` often, so a crash does not lose them.

    `backends` has one back end for each of the card's partitions. They get equal shares of the size.
    """
    backend, count = backends[0], len(backends)
    share = Size(parameters["size_bytes"] and max(parameters["size_bytes"] // count, 1), parameters["size_percent"])
    asked, safe = zip(*(_asked_and_safe_bytes(each, share, host_root, worker_count * count) for each in backends))
    region = Region(backend, safe[0]) if count == 1 else JoinedRegion(list(zip(backends, safe)))
    try:
        report(
            {
                "backend": backend.name,
                "device_type": backend.device_type,
                "shares_host_memory": backend.shares_host_memory,
                "cache_bytes": backend.cache_bytes,
                "total_bytes": sum(each.total_bytes for each in backends),
                "asked_bytes": sum(asked),
                "tested_bytes": region.size_bytes,
            }
        )
        for flip in parameters["inject"]:
            if flip["offset"] >= region.size_bytes:
                tested = format_bytes(region.size_bytes)
                raise Problem(INVALID, f"inject has the offset {flip['offset']}, which is beyond the {tested} tested.")
        MemoryTester(region, parameters, report).run()
    finally:
        region.release()
