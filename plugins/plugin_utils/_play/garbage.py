"""Spares the controller Python's garbage collection where it finds nothing."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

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
