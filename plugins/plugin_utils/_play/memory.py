"""Spares the controller Python's garbage collection where it finds nothing.

Makes a large run smaller in memory: equal texts, numbers, lists and dicts become one object.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import contextlib
import functools
import gc
from collections.abc import Iterator
from typing import Any

_KEPT: list[object] = []


@contextlib.contextmanager
def garbage_collector_paused() -> Iterator[None]:
    """For work that makes many objects and no cycle. Collecting would scan them all, again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.freeze()  # Otherwise the very next collection would scan them after all.
            gc.enable()


def keep_until_exit(value: object) -> None:
    """For a fork that is about to end. Freeing a large run piece by piece would take a second."""
    _KEPT.append(value)


# Far more than one node has, so that what nodes have in common is never forgotten.
_SCALARS, _CONTAINERS = 32768, 4096
_SCALAR_TYPES = frozenset((str, int, float, bool, type(None)))


@functools.lru_cache(maxsize=_SCALARS, typed=True)
def _scalar(value: object) -> object:
    return value


@functools.lru_cache(maxsize=_CONTAINERS)
def _shelf(_keys: tuple[str, ...] | None, *_ids_of_members: int) -> list[Any]:
    """The place for the container of these members. It keeps them alive, so their ids cannot pass to others."""
    return []


def deduplicated(value: Any) -> Any:
    """An equal value, which must never be changed, as its parts may belong to others too."""
    kind = type(value)
    if kind is not dict and kind is not list:
        return value
    own = value if kind is list else value.values()
    members = [_scalar(each) if type(each) in _SCALAR_TYPES else deduplicated(each) for each in own]
    shelf = _shelf(None if kind is list else tuple(value), *map(id, members))
    if not shelf:
        shelf.append(members.copy() if kind is list else dict(zip(map(_scalar, value), members)))
    return shelf[0]
