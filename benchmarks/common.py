"""What the benchmarks share: a table of ratios against targets, and references that run in a process of their own."""

from __future__ import annotations

import multiprocessing
import operator
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")
_COMPARISONS = {"<=": operator.le, ">=": operator.ge}


def isolated(function: Callable[..., Result], *arguments: object) -> Result:
    """A CUDA context left in this process would make the GPU count as busy."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def first_gpu(record: dict[str, Any]) -> dict[str, Any]:
    if not (record["gpus"] and record["gpus"][0]["tested"]):
        raise SystemExit(f"The {record['probe']} probe did not run: {record['findings']}")
    gpu: dict[str, Any] = record["gpus"][0]
    return gpu


class Table:
    def __init__(self) -> None:
        self.missed = 0

    def note(self, what: str, value: float) -> None:
        print(f"{what:<68}{value:>14,.3f}", flush=True)

    def target(self, what: str, value: float, comparison: str, limit: float) -> None:
        met = _COMPARISONS[comparison](value, limit)
        self.missed += not met
        print(f"{what:<68}{value:>14,.3f}  {comparison} {limit:<7g}{'met' if met else 'MISSED'}", flush=True)
