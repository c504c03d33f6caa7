"""Data that the copy probes' kernels wrote, kept as a description and not as bytes, so that gigabytes cost nothing.

Copies carry the description along, byte for byte. Memory that has none holds real bytes, which really move.
The CPU sees only real bytes.
"""

import bisect
import threading
from typing import NamedTuple


class Pattern(NamedTuple):
    seed: int
    period: int
    origin: int  # the pointer at which its first word lies


WRONG = "wrong"

_starts, _stretches = [], []  # in order; each stretch is (start, end, a Pattern or WRONG)
_lock = threading.Lock()


def _overlapping(start, end):
    first = bisect.bisect_right(_starts, start)
    return slice(first - (first > 0 and _stretches[first - 1][1] > start), bisect.bisect_left(_starts, end))


def read(start, end):
    """Return (start, end, content) for each stretch in this range. The content is None where the bytes are real."""
    with _lock:
        found, overlapping = [], _stretches[_overlapping(start, end)]
    for begins, ends, content in overlapping:
        if begins > start:
            found.append((start, begins, None))
        found.append((max(begins, start), start := min(ends, end), content))
    return [*found, (start, end, None)] if start < end else found


def write(start, end, content):
    with _lock:
        place = _overlapping(start, end)
        old = _stretches[place]
        before = [(old[0][0], start, old[0][2])] if old and old[0][0] < start else []
        after = [(end, old[-1][1], old[-1][2])] if old and old[-1][1] > end else []
        written = [] if content is None else [(start, end, content)]
        _stretches[place] = new = before + written + after
        _starts[place] = [stretch[0] for stretch in new]


def moved(content, distance):
    return Pattern(content.seed, content.period, content.origin + distance) if isinstance(content, Pattern) else content
