"""Puts runs and observations in the order in which they began, also where a clock was wrong."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from ...module_utils._core.event_order import BOOT, JOURNAL, Moment
from .observation import HISTORY

_Item = TypeVar("_Item")


def in_order(items: list[_Item], start_of: Callable[[_Item], tuple[str, Moment]]) -> list[_Item]:
    """By their dates. Then those that share a counter trade places by its readings. Journals have the last word."""
    ordered = sorted(items, key=lambda item: start_of(item)[0])
    histories = sorted({name for item in items for name in start_of(item)[1] if name.startswith(HISTORY)})
    for prefix in (*histories, BOOT, JOURNAL):
        readings: dict[str, list[tuple[float, int]]] = defaultdict(list)
        for place, item in enumerate(ordered):
            moment = start_of(item)[1]
            # Of two boots the controller's comes first, and it orders more items than the node's.
            if counter := next((name for name in moment if name.startswith(prefix)), None):
                readings[counter].append((moment[counter], place))
        for own in readings.values():
            by_reading = [ordered[place] for _, place in sorted(own)]
            for (_, place), item in zip(own, by_reading):
                ordered[place] = item
    return ordered
