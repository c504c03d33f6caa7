"""Runs the rounds of the vote, and counts how often each SM disagrees with the majority."""

from __future__ import annotations

import hashlib
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from random import Random

from .._core.problem import INVALID, Problem
from . import kernels, reference
from .launcher import MAX_LAUNCHES, BlockResults, InjectedFault, VoteLaunch, VoteLauncher, as_argument
from .numbers import REGIMES
from .record import Drill, SlowSm, VoteResult, WrongL2

# A result lists at most this many wrong SMs and slow SMs.
_MAX_WRONG_LISTED = 32
_MAX_SLOW_LISTED = 4


class SmComparison:
    """Runs the vote on one GPU: all SMs do the same work, and their results are compared.

    The constructor tests the vote itself: it plants a wrong bit in each unit (kind of work), which must be found.
    """

    def __init__(self, launcher: VoteLauncher, drills: Sequence[Drill] = ()) -> None:
        self._launcher, self._seed, self._drills = launcher, launcher.seed, drills
        self.rounds = 0  # how many rounds have run
        # For each (SM, kind of work), the number of rounds in which that SM disagreed with the majority.
        self._wrong: Counter[tuple[int, str]] = Counter()
        self._wrong_l2: WrongL2 | None = None
        self._without_majority: Counter[str] = Counter()
        self._reached: dict[str, set[int]] = defaultdict(set)
        self._digests = {name: hashlib.blake2b(digest_size=4) for name in launcher.units}
        self._nanoseconds: dict[str, Counter[int]] = defaultdict(Counter)
        self._timing_counts: dict[str, Counter[int]] = defaultdict(Counter)
        self._unlike_the_host: list[str] | None = None
        # Run one step of each kind of work, to learn the SMs' numbers and how many values (sites) a step checks. Both
        # are needed to choose where to plant a fault.
        first = dict(zip(launcher.units, launcher.run([VoteLaunch(name, 0, 0, 1) for name in launcher.units])))
        self._sites = {name: max(min(results.sites), 1) for name, results in first.items()}
        self._sms = sorted({sm for results in first.values() for sm in results.sms})
        self._unnoticed = self._run_self_check()
        for drill in drills:
            self._validate_drill(drill)

    @property
    def max_rounds_at_once(self) -> int:
        return MAX_LAUNCHES // len(self._launcher.units)

    def _random_bit_flip(self, rng: Random, name: str, sm: int) -> InjectedFault:
        unit = self._launcher.units[name]
        return InjectedFault(
            sm,
            thread=rng.randrange(kernels.THREADS),
            step=rng.randrange(unit.steps),
            sites=1 << rng.randrange(self._sites[name]),
            flip=as_argument(1 << rng.randrange(unit.bits)),
        )

    def _launches_of_round(self, round_name: object) -> list[VoteLaunch]:
        rng = Random(f"{self._seed}/{round_name}")
        return [
            VoteLaunch(name, rng.getrandbits(32), rng.randrange(REGIMES), unit.steps)
            for name, unit in self._launcher.units.items()
        ]

    def _run_self_check(self) -> list[str]:
        """Plant one wrong bit on one SM in each kind of work. Return the kinds in which the vote did not notice it."""
        rng = Random(self._seed)
        launches = [
            launch._replace(fault=self._random_bit_flip(rng, launch.unit, rng.choice(self._sms)))
            for launch in self._launches_of_round("planted")
        ]
        unnoticed = []
        for launch, results in zip(launches, self._launcher.run(launches)):
            self._sms = sorted({*self._sms, *results.sms})
            if launch.fault.sm not in results.sms_that_show_a_fault(launch.unit):
                unnoticed.append(launch.unit)
        return unnoticed

    def _validate_drill(self, drill: Drill) -> None:
        if drill["unit"] not in self._launcher.units:
            raise Problem(INVALID, f"inject names the unit {drill['unit']}, which this GPU does not have.")
        if drill["sm"] is not None and drill["sm"] not in self._sms:
            have = f"{self._sms[0]} to {self._sms[-1]}"
            raise Problem(INVALID, f"inject names SM {drill['sm']}, but this GPU's SMs are {have}.")

    def _with_drill(self, launch: VoteLaunch, round_number: int) -> VoteLaunch:
        """Add the fault that the option `inject` asks for. A launch holds one fault, so several SMs take turns."""
        sms = [drill["sm"] for drill in self._drills if drill["unit"] == launch.unit]
        if not sms:
            return launch
        sm = sms[round_number % len(sms)]
        if sm is None:  # Any SM can store a wrong bit in the L2 cache.
            sm = self._sms[round_number % len(self._sms)]
        return launch._replace(fault=self._random_bit_flip(Random(launch.seed), launch.unit, sm))

    def _matches_the_host(self, launch: VoteLaunch, results: BlockResults) -> bool:
        """Return whether most SMs gave the checksum that the CPU computes for this launch."""
        step, regimes = self._launcher.units[launch.unit].reference, self._launcher.regimes[launch.unit]
        assert step
        expected = reference.signature(step, regimes[: launch.steps], launch.seed, self._launcher.shared_bytes // 4)
        return 2 * results.signatures.count(expected) > len(results.signatures)

    def _count(self, unit: str, rounds: list[BlockResults]) -> None:
        for results in rounds:
            majority = results.majority()
            self._reached[unit].update(results.sms)
            self._digests[unit].update(str(majority).encode())
            if majority is None:
                self._without_majority[unit] += 1
            self._wrong.update((sm, unit) for sm in results.outvoted_sms(majority))

    def _count_l2_errors(self, launches_of_round: list[BlockResults]) -> None:
        if words := sum(sum(results.l2_errors) for results in launches_of_round):
            earlier = self._wrong_l2 or {"words": 0, "rounds": 0, "read_by": []}
            readers = set(earlier["read_by"]).union(*(results.readers_of_l2_errors() for results in launches_of_round))
            self._wrong_l2 = {
                "words": earlier["words"] + words,
                "rounds": earlier["rounds"] + 1,
                "read_by": sorted(readers),
            }

    def _add_times(self, unit: str, rounds: list[BlockResults]) -> None:
        # Use each SM's median time, because another process may interrupt any single round.
        times = defaultdict(list)
        for results in rounds:
            for sm, nanoseconds in zip(results.sms, results.nanoseconds):
                times[sm].append(nanoseconds)
        self._nanoseconds[unit].update({sm: statistics.median_low(sm_times) for sm, sm_times in times.items()})
        self._timing_counts[unit].update(times.keys())

    def _reference_launches(self) -> list[VoteLaunch]:
        """Return a launch for each kind of work that the CPU can check. Each is short, because the CPU is slow."""
        return [
            VoteLaunch(name, self._seed & 0xFFFFFFFF, 0, unit.reference_steps, len(reference.LANES))
            for name, unit in self._launcher.units.items()
            if unit.reference
        ]

    def run(self, rounds: int, against_the_host: bool = False) -> bool:
        """Run `rounds` more rounds, at most `max_rounds_at_once`. Return False if an SM or the L2 was wrong."""
        launcher, wrong_before = self._launcher, (sum(self._wrong.values()), self._wrong_l2)
        to_repeat_on_host = []
        if against_the_host and (reference_launches := self._reference_launches()):
            to_repeat_on_host = list(zip(reference_launches, launcher.run(reference_launches)))
        launches = [
            self._with_drill(launch, round_number)
            for round_number in range(self.rounds, self.rounds + rounds)
            for launch in self._launches_of_round(round_number)
        ]
        wait_for_results = launcher.start(launches)
        if against_the_host:  # The CPU computes the expected results while the GPU runs the rounds.
            self._unlike_the_host = [
                launch.unit for launch, results in to_repeat_on_host if not self._matches_the_host(launch, results)
            ]
        all_results = wait_for_results()
        unit_count = len(launcher.units)
        for index, (name, unit) in enumerate(launcher.units.items()):
            self._count(name, all_results[index::unit_count])
            if unit.timed:
                self._add_times(name, all_results[index::unit_count])
        for start in range(0, len(all_results), unit_count):
            self._count_l2_errors(all_results[start : start + unit_count])
        self.rounds += rounds
        return (sum(self._wrong.values()), self._wrong_l2) == wrong_before

    def _slow_sms(self) -> list[SlowSm]:
        """Return the SMs that lag the median SM most, each with the kind of work in which it lags most."""
        worst: dict[int, tuple[float, str]] = {}
        for unit, totals in self._nanoseconds.items():
            means = {sm: total / self._timing_counts[unit][sm] for sm, total in totals.items()}
            usual = statistics.median(means.values()) or 1
            for sm, mean in means.items():
                worst[sm] = max(worst.get(sm, (0, unit)), (100 * mean / usual - 100, unit))
        slowest = sorted(worst.items(), key=lambda item: -item[1][0])[:_MAX_SLOW_LISTED]
        return [{"sm": sm, "unit": unit, "percent": round(percent, 1)} for sm, (percent, unit) in slowest]

    def result(self) -> VoteResult:
        units = list(self._launcher.units)
        wrong = sorted(self._wrong, key=lambda key: (key[0], units.index(key[1])))
        return {
            "seed": self._seed,
            "units": units,
            "emulated_units": [name for name, unit in self._launcher.units.items() if unit.emulated],
            "rounds": self.rounds,
            "gpu_time_s": round(self._launcher.seconds, 3),
            "sm_count": self._launcher.sm_count,
            "sms_reached": len(set.intersection(*(self._reached[unit] for unit in units))),
            "unnoticed_in": self._unnoticed,
            "unlike_the_host_in": self._unlike_the_host,
            "rounds_without_majority": {
                unit: self._without_majority[unit] for unit in units if unit in self._without_majority
            },
            "wrong_sms": [
                {"sm": sm, "unit": unit, "rounds": self._wrong[sm, unit]} for sm, unit in wrong[:_MAX_WRONG_LISTED]
            ],
            "wrong_sm_count": len({sm for sm, _unit in wrong}),
            "wrong_l2": self._wrong_l2,
            "slow_sms": self._slow_sms(),
            "digests": {name: digest.hexdigest() for name, digest in self._digests.items()},
        }
