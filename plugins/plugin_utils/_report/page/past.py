"""A subject's earlier values, rounded as the page shows them. scripts/data.js unpacks them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from ....module_utils._core.subject import subject_label
from ..document import HostHistory
from ..subjects import Subjects

_GIB = 1 << 30


class Form(NamedTuple):
    """What most subjects' pasts have in common."""

    label: str
    unit: str
    steps: int  # to one unit
    length: int  # 0 for a value that has not changed


def _in_steps(value: float, steps: int) -> int:
    return math.floor(value * steps + 0.5)  # A half goes up, as it does in the browser.


def _past(subjects: Subjects, row: int, recent: dict[str, list[float]]) -> tuple[list[Form], list[int]]:
    """A form for each metric, and the numbers of all: the present value, then how each earlier one differs from it.

    Differences take half the digits. A count that is 0 and always was is left out, as a GPU has eight of them.
    """
    forms: list[Form] = []
    numbers: list[int] = []
    for metric, column in subjects.figures.items():
        if not (earlier := recent.get(metric.key)) or (value := column[row]) is None:
            continue
        unit, values = metric.unit, [value, *earlier]
        if not (unit or any(values)):
            continue
        if unit == "bytes":
            unit, values = "GiB", [each / _GIB for each in values]
        is_whole = min(values) >= 100 if unit else all(each == int(each) for each in values)
        steps = 1 if is_whole else 10
        now, *before = (_in_steps(each, steps) for each in values)
        own = [now, *(each - now for each in before)] if set(before) != {now} else []
        forms.append(Form(metric.label, unit, steps, len(own)))
        numbers += own
    return forms, numbers


def pasts_of(subjects: Subjects, history: HostHistory | None) -> Iterator[tuple[int, list[Form], list[int]]]:
    """Of the rows that have one."""
    for row, own_id in enumerate(subjects.ids) if history else ():
        if history and (recent := history["recent"].get(subject_label({"kind": subjects.kind, "id": own_id}) or "")):
            forms, numbers = _past(subjects, row, recent)
            yield from [(row, forms, numbers)] if forms else []
