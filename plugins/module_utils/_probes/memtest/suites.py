"""The memory tests and their suites. Each test is a list of passes, and a pass is one sweep over the tested memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from random import Random

from ..._core.input import parse_choice, parse_list
from ..._patterns.kernels import ADDRESS, LOGIC_PERIOD, MODULO, MODULUS, PAIR, WALK
from ..._patterns.region import ZEROS, Pass, Pattern, noise


@dataclass(frozen=True)
class MemoryTest:
    name: str
    about: str
    passes: Callable[[Random], Iterable[Pass]]

    def plan(self, seed: int, iteration: int = 0) -> list[Pass]:
        """Return the passes of one iteration. The same seed and iteration always give the same patterns."""
        return list(self.passes(Random(f"{seed}/{iteration}/{self.name}")))


TESTS: dict[str, MemoryTest] = {}


def declare(name: str, about: str, passes: Callable[[Random], Iterable[Pass]]) -> str:
    """Add a test to TESTS, and return its name for use in a suite."""
    TESTS[name] = MemoryTest(name, about, passes)
    return name


def solid(word: int) -> Pattern:
    return Pattern(PAIR, word, word)


def walking_bytes(shift: int) -> Pattern:
    """Return a pattern of eight bytes with one bit set in each, one place higher from byte to byte."""
    eight = bytes(1 << (shift + place) % 8 for place in range(8))
    return Pattern(PAIR, int.from_bytes(eight[:4], "big"), int.from_bytes(eight[4:], "big"))


def march(patterns: Iterable[Pattern], kernel: str = "rewrite") -> Iterator[Pass]:
    """Yield passes that write the first pattern, check each pattern while writing the next, and check the last."""
    sequence = list(patterns)
    yield Pass("fill", new=sequence[0])
    yield from (Pass(kernel, old, new) for old, new in zip(sequence, sequence[1:]))
    yield Pass("check", sequence[-1])


def with_complements(*patterns: Pattern) -> list[Pattern]:
    return [variant for pattern in patterns for variant in (pattern, ~pattern)]


def there_and_back(*patterns: Pattern) -> list[Pattern]:
    """Return each pattern, its complement and the pattern again, so that every bit changes in both directions."""
    return [variant for pattern in patterns for variant in (pattern, ~pattern, pattern)]


def modulo_20(rng: Random) -> Iterator[Pass]:
    for offset in range(MODULUS):
        for pattern in with_complements(Pattern(MODULO, rng.getrandbits(32), offset)):
            yield Pass("fill", new=pattern)
            yield from [Pass("overwrite", pattern)] * 2
            yield Pass("check", pattern)


def logic(kernel: str, repeats: int) -> Callable[[Random], list[Pass]]:
    """Build a test of the integer units, whose kernel fills the memory with zeros if it computes correctly."""
    return lambda rng: [Pass(kernel, new=Pattern(a=rng.getrandbits(32), b=repeats * LOGIC_PERIOD)), Pass("check")]


def block_move(rng: Random) -> list[Pass]:
    pattern = noise(rng)
    return [Pass("fill", new=pattern), *[Pass("swap_halves")] * 4, Pass("check", pattern)]


def bit_fade(_rng: Random) -> Iterator[Pass]:
    for pattern in with_complements(ZEROS):
        yield Pass("fill", new=pattern)
        yield Pass("check", pattern, after_wait=True)


QUICK = (
    declare(
        "own_address",
        "Every 8 bytes hold their own 64-bit offset, then its complement.",
        lambda _: march(with_complements(Pattern(ADDRESS))),
    ),
    declare("solid", "All zeros, all ones, all zeros.", lambda _: march(there_and_back(ZEROS))),
    declare(
        "random_data",
        "Seven times: data hashed from the address and the seed, its complement, and the data again.",
        lambda rng: march(there_and_back(*(noise(rng) for _ in range(7)))),
    ),
)
CLASSIC = (
    declare("moving_inversions_ones_zeros", "All ones, then all zeros.", lambda _: march(with_complements(~ZEROS))),
    declare(
        "moving_inversions_random",
        "One random word everywhere, then its complement.",
        lambda rng: march(with_complements(solid(rng.getrandbits(32)))),
    ),
    declare(
        "walking_8",
        "The same one bit in every byte, and its complement, for each of the 8 bits.",
        lambda _: march(with_complements(*(solid(0x01010101 << shift) for shift in range(8)))),
    ),
    declare(
        "walking_zeros_8",
        "A zero that moves on from byte to byte, in 8 shifts.",
        lambda _: march(~walking_bytes(shift) for shift in range(8)),
    ),
    declare(
        "walking_ones_8",
        "A one that moves on from byte to byte, in 8 shifts.",
        lambda _: march(walking_bytes(shift) for shift in range(8)),
    ),
    declare(
        "walking_zeros_32",
        "A zero that moves on from word to word, in 32 shifts.",
        lambda _: march(~Pattern(WALK, shift) for shift in range(32)),
    ),
    declare(
        "walking_ones_32",
        "A one that moves on from word to word, in 32 shifts.",
        lambda _: march(Pattern(WALK, shift) for shift in range(32)),
    ),
    declare("random_blocks", "Data hashed from the address and the seed.", lambda rng: march([noise(rng)])),
    declare(
        "modulo_20",
        "Every 20th word must survive while the others are overwritten twice; 20 offsets, both polarities.",
        modulo_20,
    ),
    declare("logic_1", "A 1,024-step integer generator must return to its start.", logic("logic_registers", 1)),
    declare("logic_4", "The same, four times round.", logic("logic_registers", 4)),
    declare("logic_local_1", "The generator in local (shared) memory.", logic("logic_local", 1)),
    declare("logic_local_4", "The same, four times round.", logic("logic_local", 4)),
)
_EXTRAS = (
    declare("block_move", "Random data must survive four swaps of each chunk's halves.", block_move),
    declare(
        "random_access",
        "Random data and complements, with 128-byte lines visited in a new shuffled order on every pass.",
        lambda rng: march(there_and_back(*(noise(rng) for _ in range(8))), "scatter"),
    ),
)
declare("bit_fade", "Zeros, then ones, must survive a wait of fade_time.", bit_fade)

SUITES = {"quick": QUICK, "classic": CLASSIC, "full": QUICK + CLASSIC + _EXTRAS}


def resolve(names: object) -> list[str]:
    """Expand the suites and tests that the user named into a list of test names, in order and without repeats."""
    chosen = (parse_choice(name, "memory test or suite", [*SUITES, *TESTS]) for name in parse_list(names) or ["quick"])
    return list(dict.fromkeys(test for name in chosen for test in SUITES.get(name, (name,))))
