"""Runs reads that may hang under a deadline.

For example, reading a network port's sysfs files queries the card's firmware, and a faulty card may never answer.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

ANSWER_S = 5.0
T = TypeVar("T")
R = TypeVar("R")


def read_all_with_deadline(ask: Callable[[T], R], subjects: Sequence[T]) -> list[R | None]:
    """Call `ask` on all subjects at once, and return the results in order, with None for each call that is late.

    The calls run in daemon threads, because a thread pool would wait for a hung call when the process exits.
    """

    def answer(subject: T, future: Future[R]) -> None:
        try:
            future.set_result(ask(subject))
        except Exception as error:
            future.set_exception(error)

    futures: list[Future[R]] = [Future() for _ in subjects]
    threads = [threading.Thread(target=answer, args=pair, daemon=True) for pair in zip(subjects, futures)]
    deadline = time.monotonic() + ANSWER_S
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    return [future.result() if future.done() else None for future in futures]
