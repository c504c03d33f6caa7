"""A subject's earlier values, rounded as the page shows them. scripts/data.js unpacks them."""

from __future__ import annotations

import math
from typing import NamedTuple

from ....module_utils._core.subject import subject_label
from ..document import HostHistory
from ..subjects import Examined

_GIB = 1 << 30


class Form(NamedTuple):
    """What most subjects' pasts have in common."""

    label: str
    unit: str
    steps: int  # to one unit
    length: int  # 0 for a value that has not changed


def _in_steps(value: float, steps: int) -> int:
    return math.floor(value * steps + 0.5)  # A half goes up, as it does in the browser.


def past_of(examined: Examined, history: HostHistory | None) -> tuple[list[Form], list[int]]:
    """A form for each metric, and the numbers of all: the present value, then how each earlier one differs from it.

    Differences take half the digits. A count that is 0 and always was is left out, as a GPU has eight of them.
    """
    forms: list[Form] = []
    numbers: list[int] = []
    recent = history["recent"].get(subject_label(examined.subject) or "", {}) if history else {}
    for metric, value in examined.figures.items():
        if not (earlier := recent.get(metric.key)):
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
