"""Text helpers for the reports: escaping unsafe characters, and shortening messages."""

from __future__ import annotations

import re
import textwrap

STATUS_WORDS = {"fail": "failed", "error": "untested", "warn": "warned", "pass": "passed"}

# Control characters, marks that reorder text, lone surrogates, and the two code points that XML forbids.
_UNSAFE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff"
_UNSAFE_IN_TEXT = re.compile(f"[{_UNSAFE}]")
_UNSAFE_IN_LINE = re.compile(f"[\t\n{_UNSAFE}]")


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


def first_sentences(text: str, most: int) -> str:
    """Return as many whole sentences as fit in `most` characters. The first may be up to twice as long."""
    kept, *others = re.split(r"(?<=\.) (?=[A-Z])", sentence(text))
    for other in others:
        if len(kept) + 1 + len(other) > most:
            break
        kept += f" {other}"
    return textwrap.shorten(kept, 2 * most, placeholder=" ...")


def minute(at: str) -> str:
    return at[:16].replace("T", " ")


def tally(counts: dict[str, int]) -> str:
    """Put counts by status in words: "2 failed, 14 passed"."""
    return ", ".join(f"{counts[status]:,} {word}" for status, word in STATUS_WORDS.items() if counts[status])
