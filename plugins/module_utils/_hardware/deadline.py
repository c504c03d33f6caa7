"""Reads under a deadline. Most of a port's files are commands to its card's firmware, and a sick card answers none."""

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
    """Asks about all at once, and gives None for each that is late. A thread pool would wait for those at exit."""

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
