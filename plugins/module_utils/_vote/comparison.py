"""Rounds of the vote, and the count."""

from __future__ import annotations

import hashlib
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from random import Random

from .._core.problem import INVALID, Problem
from . import kernels, reference
from .launcher import MOST_AT_ONCE, BlockResults, InjectedFault, VoteLaunch, VoteLauncher, as_argument
from .numbers import REGIMES
from .record import Drill, SlowSm, VoteResult

_MOST_NAMED = 32
_MOST_SLOW = 4


class SmComparison:
    """Creating one proves that a planted fault is found in each unit."""

    def __init__(self, polls: VoteLauncher, drills: Sequence[Drill] = ()) -> None:
        self.polls, seed = polls, polls.seed
        self._seed, self._drills, self.rounds = seed, drills, 0
        self._wrong: Counter[tuple[int, str]] = Counter()
        self._without_majority: Counter[str] = Counter()
        self._reached: dict[str, set[int]] = defaultdict(set)
        self._digests = {name: hashlib.blake2b(digest_size=4) for name in polls.units}
        self._nanoseconds: dict[str, Counter[int]] = defaultdict(Counter)
        self._timings: dict[str, Counter[int]] = defaultdict(Counter)
        self._unlike_the_host: list[str] | None = None
        first = dict(zip(polls.units, polls.ask([VoteLaunch(name, 0, 0, 1) for name in polls.units])))
        self._sites = {name: max(min(answers.sites), 1) for name, answers in first.items()}
        self._sms = sorted({sm for answers in first.values() for sm in answers.sms})
        self._unnoticed = self._plant_faults()
        for drill in drills:
            self._check_fits(drill)

    @property
    def most_rounds_at_once(self) -> int:
        return MOST_AT_ONCE // len(self.polls.units)

    def _one_flip(self, rng: Random, name: str, sm: int) -> InjectedFault:
        unit = self.polls.units[name]
        where = rng.randrange(kernels.THREADS), rng.randrange(unit.steps), 1 << rng.randrange(self._sites[name])
        return InjectedFault(sm, *where, flip=as_argument(1 << rng.randrange(unit.bits)))

    def _questions(self, round_name: object) -> list[VoteLaunch]:
        rng = Random(f"{self._seed}/{round_name}")
        return [
            VoteLaunch(name, rng.getrandbits(32), rng.randrange(REGIMES), unit.steps)
            for name, unit in self.polls.units.items()
        ]

    def _plant_faults(self) -> list[str]:
        rng = Random(self._seed)
        planted = [
            question._replace(fault=self._one_flip(rng, question.unit, rng.choice(self._sms)))
            for question in self._questions("planted")
        ]
        answered = list(zip(planted, self.polls.ask(planted)))
        self._sms = sorted({*self._sms, *(sm for _question, answers in answered for sm in answers.sms)})
        return [each.unit for each, answers in answered if each.fault.sm not in answers.dissenters(answers.majority())]

    def _check_fits(self, drill: Drill) -> None:
        if drill["unit"] not in self.polls.units:
            raise Problem(INVALID, f"inject names the unit {drill['unit']}, which this GPU does not have.")
        if drill["sm"] not in self._sms:
            have = f"{self._sms[0]} to {self._sms[-1]}"
            raise Problem(INVALID, f"inject names SM {drill['sm']}, but this GPU's SMs are {have}.")

    def _with_its_drill(self, question: VoteLaunch, round_number: int) -> VoteLaunch:
        """A round has room for one fault in each unit, so several take turns."""
        sms = [drill["sm"] for drill in self._drills if drill["unit"] == question.unit]
        if not sms:
            return question
        return question._replace(
            fault=self._one_flip(Random(question.seed), question.unit, sms[round_number % len(sms)])
        )

    def _is_like_the_host(self, question: VoteLaunch, answers: BlockResults) -> bool:
        step, regimes = self.polls.units[question.unit].reference, self.polls.regimes[question.unit]
        assert step
        expected = reference.signature(step, regimes[: question.steps], question.seed, self.polls.shared_bytes // 4)
        return 2 * answers.signatures.count(expected) > len(answers.signatures)

    def _count(self, unit: str, rounds: list[BlockResults]) -> None:
        for answers in rounds:
            majority = answers.majority()
            self._reached[unit].update(answers.sms)
            self._digests[unit].update(str(majority).encode())
            self._without_majority[unit] += majority is None
            self._wrong.update((sm, unit) for sm in answers.dissenters(majority))
        # An SM's median, because any round may be interrupted.
        times = defaultdict(list)
        for answers in rounds:
            for sm, nanoseconds in zip(answers.sms, answers.nanoseconds):
                times[sm].append(nanoseconds)
        self._nanoseconds[unit].update({sm: statistics.median_low(own) for sm, own in times.items()})
        self._timings[unit].update(times.keys())

    def run(self, rounds: int, against_the_host: bool = False) -> bool:
        """At most `most_rounds_at_once`. False if an SM was outvoted."""
        numbers, outvoted = range(self.rounds, self.rounds + rounds), sum(self._wrong.values())
        short = [
            VoteLaunch(name, self._seed & 0xFFFFFFFF, 0, unit.reference_steps, len(reference.LANES))
            for name, unit in self.polls.units.items()
            if unit.reference and against_the_host
        ]
        answered = list(zip(short, self.polls.ask(short))) if short else []
        wait = self.polls.start([self._with_its_drill(each, n) for n in numbers for each in self._questions(n)])
        if against_the_host:  # The GPU is busy meanwhile.
            self._unlike_the_host = [each.unit for each, got in answered if not self._is_like_the_host(each, got)]
        answers = wait()
        for place, unit in enumerate(self.polls.units):
            self._count(unit, answers[place :: len(self.polls.units)])
        self.rounds += rounds
        return sum(self._wrong.values()) == outvoted

    def _slow_sms(self) -> list[SlowSm]:
        worst: dict[int, tuple[float, str]] = {}
        for unit, totals in self._nanoseconds.items():
            means = {sm: total / self._timings[unit][sm] for sm, total in totals.items()}
            usual = statistics.median(means.values()) or 1
            for sm, own in means.items():
                worst[sm] = max(worst.get(sm, (0, unit)), (100 * own / usual - 100, unit))
        slowest = sorted(worst.items(), key=lambda item: -item[1][0])[:_MOST_SLOW]
        return [{"sm": sm, "unit": unit, "percent": round(percent, 1)} for sm, (percent, unit) in slowest]

    def result(self) -> VoteResult:
        units = list(self.polls.units)
        wrong = sorted(self._wrong, key=lambda key: (key[0], units.index(key[1])))
        return {
            "seed": self._seed,
            "units": units,
            "emulated_units": [name for name, unit in self.polls.units.items() if unit.emulated],
            "rounds": self.rounds,
            "gpu_time_s": round(self.polls.seconds, 3),
            "sm_count": self.polls.sm_count,
            "sms_reached": len(set.intersection(*(self._reached[unit] for unit in units))),
            "unnoticed_in": self._unnoticed,
            "unlike_the_host_in": self._unlike_the_host,
            "rounds_without_majority": dict(+self._without_majority),
            "wrong_sms": [
                {"sm": sm, "unit": unit, "rounds": self._wrong[sm, unit]} for sm, unit in wrong[:_MOST_NAMED]
            ],
            "wrong_sm_count": len({sm for sm, _unit in wrong}),
            "slow_sms": self._slow_sms(),
            "digests": {name: digest.hexdigest() for name, digest in self._digests.items()},
        }
