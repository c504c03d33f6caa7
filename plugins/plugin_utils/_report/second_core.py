"""Work that a fork does meanwhile. It shares the run's memory, where a pool's process would need a copy of it."""

from __future__ import annotations

import os
from collections.abc import Callable


def start_beside(work: Callable[[], bool]) -> Callable[[], bool]:
    """Gives a function that waits for the work, and says whether it succeeded. If not, the caller must do it."""
    try:
        child = os.fork()
    except (OSError, RuntimeError):  # Memory is short, or Python is exiting after Ctrl-C.
        return lambda: False
    if child:
        return lambda: os.waitpid(child, 0)[1] == 0
    succeeded = False
    try:
        succeeded = work()
    finally:
        os._exit(not succeeded)  # Ansible's exit handlers and buffers are the parent's.
