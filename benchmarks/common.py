"""What the benchmarks share: a table of figures and their targets, and a way to measure in a new process."""

from __future__ import annotations

import multiprocessing
import operator
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")
_COMPARISONS = {"<=": operator.le, ">=": operator.ge}


def isolated(function: Callable[..., Result], *arguments: object) -> Result:
    """Call a function in a new process. A CUDA context left in this process would make the GPU count as busy."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def first_gpu(record: dict[str, Any]) -> dict[str, Any]:
    if not (record["gpus"] and record["gpus"][0]["tested"]):
        raise SystemExit(f"The {record['probe']} probe did not run: {record['findings']}")
    gpu: dict[str, Any] = record["gpus"][0]
    return gpu


class Table:
    """Prints one figure to a line, and counts the missed targets for the exit code."""

    def __init__(self) -> None:
        self.missed = 0

    def note(self, what: str, value: float) -> None:
        print(f"{what:<68}{value:>14,.3f}", flush=True)

    def target(self, what: str, value: float, comparison: str, limit: float) -> None:
        met = _COMPARISONS[comparison](value, limit)
        if not met:
            self.missed += 1
        print(f"{what:<68}{value:>14,.3f}  {comparison} {limit:<7g}{'met' if met else 'MISSED'}", flush=True)
