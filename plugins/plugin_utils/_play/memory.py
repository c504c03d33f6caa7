"""Saves memory and garbage collection time on the controller, where a large fleet's run has millions of objects."""

from __future__ import annotations

import contextlib
import functools
import gc
from collections.abc import Iterator
from typing import Any

_KEPT_UNTIL_EXIT: list[object] = []
# The sizes of the caches that `deduplicated` uses. They far exceed the number of values in one node's results, so the
# values that all nodes have in common are never evicted.
_CACHED_SCALARS, _CACHED_CONTAINERS = 32768, 4096
_SCALAR_TYPES = frozenset((str, int, float, bool, type(None)))


@contextlib.contextmanager
def garbage_collector_paused() -> Iterator[None]:
    """Pause Python's garbage collector around work that makes many objects, which it would scan over and over.

    The work must make no reference cycles, because those would never be freed.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.freeze()  # Otherwise the next collection would scan all the new objects anyway.
            gc.enable()


def keep_until_exit(value: object) -> None:
    """Keep a value alive in a fork that is about to exit. Freeing a large run object by object would take a second."""
    _KEPT_UNTIL_EXIT.append(value)


@functools.lru_cache(maxsize=_CACHED_SCALARS, typed=True)
def _interned(value: object) -> object:
    """Return the first object that was seen with this value."""
    return value


@functools.lru_cache(maxsize=_CACHED_CONTAINERS)
def _cache_cell(_dict_keys: tuple[str, ...] | None, *_member_ids: int) -> list[Any]:
    """Return the list that caches the one shared copy of a list or dict with exactly these members.

    That list is empty until the caller puts the copy in it. The copy keeps its members alive, so Python cannot reuse
    their ids for other objects.
    """
    return []


def deduplicated(value: Any) -> Any:
    """Return an equal value that shares its strings, numbers, lists and dicts with earlier values that had equal ones.

    Never change the returned value in place, because its parts may belong to other hosts' results too.
    """
    kind = type(value)
    if kind is not dict and kind is not list:
        return value
    originals = value if kind is list else value.values()
    members = [_interned(item) if type(item) in _SCALAR_TYPES else deduplicated(item) for item in originals]
    cell = _cache_cell(None if kind is list else tuple(value), *map(id, members))
    if not cell:
        cell.append(members.copy() if kind is list else dict(zip(map(_interned, value), members)))
    return cell[0]
