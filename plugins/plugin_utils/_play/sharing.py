"""Makes a large run smaller in memory: equal texts, numbers, lists and dicts become one object."""

from __future__ import annotations

import functools
from typing import Any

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


def shared(value: Any) -> Any:
    """An equal value, which must never be changed, as its parts may belong to others too."""
    kind = type(value)
    if kind is not dict and kind is not list:
        return value
    own = value if kind is list else value.values()
    members = [_scalar(each) if type(each) in _SCALAR_TYPES else shared(each) for each in own]
    shelf = _shelf(None if kind is list else tuple(value), *map(id, members))
    if not shelf:
        shelf.append(members.copy() if kind is list else dict(zip(map(_scalar, value), members)))
    return shelf[0]
