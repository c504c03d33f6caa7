"""Makes a large run smaller in memory: equal texts, numbers and flat dicts become one object."""

from __future__ import annotations

import functools
from typing import Any

_REMEMBERED = 16384  # far more than one node has, so that what nodes have in common is never forgotten
_SCALARS = frozenset((str, int, float, bool, type(None)))


@functools.lru_cache(maxsize=_REMEMBERED, typed=True)
def _scalar(value: object) -> object:
    return value


@functools.lru_cache(maxsize=_REMEMBERED, typed=True)
def _flat_dict(keys: tuple[str, ...], *values: object) -> dict[object, object]:
    return dict(zip(map(_scalar, keys), map(_scalar, values)))


def shared(value: Any) -> Any:
    """An equal value, which must never be changed, as its parts may belong to others too."""
    kind = type(value)
    if kind in _SCALARS:
        return _scalar(value)
    if kind is list:
        return list(map(shared, value))
    if kind is not dict:
        return value
    if _SCALARS.issuperset(map(type, value.values())):
        return _flat_dict(tuple(value), *value.values())
    return dict(zip(map(_scalar, value), map(shared, value.values())))
