"""Text helpers for the reports: escaping unsafe characters, shortening messages, and sorting and listing host names."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

STATUS_WORDS = {"fail": "failed", "error": "untested", "warn": "warned", "pass": "passed"}

# Control characters, marks that reorder text, lone surrogates, and the two code points that XML forbids.
_UNSAFE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff"
_UNSAFE_IN_TEXT = re.compile(f"[{_UNSAFE}]")
_UNSAFE_IN_LINE = re.compile(f"[\t\n{_UNSAFE}]")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})([^0-9]*)", re.DOTALL)


def _escaped(match: re.Match[str]) -> str:
    return match.group().encode("unicode_escape").decode()


def printable(text: str) -> str:
    """Escape each character that a terminal or a parser would act on, except line breaks and tabs."""
    return _UNSAFE_IN_TEXT.sub(_escaped, text)


def one_line(text: str) -> str:
    """Like `printable`, but escape line breaks and tabs too."""
    return text if text.isprintable() else _UNSAFE_IN_LINE.sub(_escaped, text)


def sentence(text: str, most: int | None = None) -> str:
    """Put a message on one line of at most `most` characters."""
    return shortened(one_line(" ".join(text.split())), most)


def shortened(text: str, most: int | None) -> str:
    return text if most is None or len(text) <= most else text[: most - 3] + "..."


def minute(at: str) -> str:
    return at[:16].replace("T", " ")


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key that puts node9 before node10."""
    parts = re.split("([0-9]+)", name)
    return [(len(part), part) if index % 2 else (0, part) for index, part in enumerate(parts)]


def _ranges(numbers: list[str]) -> Iterable[str]:
    """Join consecutive numbers into ranges, as in 08-11. Zero padding is equal within a range, as schedulers expect."""
    runs: list[list[str]] = []
    for number in numbers:
        if runs and number == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
            runs[-1].append(number)
        else:
            runs.append([number])
    return (f"{run[0]}-{run[-1]}" if len(run) > 1 else run[0] for run in runs)


def fold_hosts(names: Iterable[str]) -> str:
    """Fold host names as schedulers write them: node[01-03,07], login."""
    families: dict[tuple[str, str | None], list[str]] = defaultdict(list)  # numbers, by the text before and after
    for name in sorted(names, key=natural_order):
        if match := _NUMBERED.fullmatch(name):
            families[match[1], match[3]].append(match[2])
        else:
            families[name, None].append("")
    folded = []
    for (head, tail), numbers in families.items():
        middle = numbers[0] if len(numbers) == 1 else f"[{','.join(_ranges(numbers))}]"
        folded.append(head + middle + (tail or ""))
    return ", ".join(folded)


def tally(counts: dict[str, int]) -> str:
    """Put counts by status in words: "2 failed, 14 passed"."""
    return ", ".join(f"{counts[status]:,} {word}" for status, word in STATUS_WORDS.items() if counts[status])
