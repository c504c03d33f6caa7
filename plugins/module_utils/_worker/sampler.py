"""Readings taken at intervals while a load runs."""

from __future__ import annotations

import contextlib
import math
import statistics
import threading
import time
from collections.abc import Callable, Iterator

from .._core.telemetry import ReadingSummary
from .._core.untyped import Json

SERIES_POINTS = 24


@contextlib.contextmanager
def sampling(read: Callable[[], Json], interval_s: float) -> Iterator[list[Json]]:
    """Call `read` in a thread while the block runs, at least once. Yield the list that the samples are added to."""
    samples: list[Json] = []
    failures: list[Exception] = []
    stop, started = threading.Event(), time.monotonic()

    def loop() -> None:
        try:
            while True:
                begun = time.monotonic()
                samples.append({"time_s": round(begun - started, 2), **read()})
                if stop.wait(max(begun + interval_s - time.monotonic(), 0)):
                    return
        except Exception as error:
            failures.append(error)

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    try:
        yield samples
    finally:
        stop.set()
        thread.join()
    if failures:
        raise failures[0]


def known_values(samples: list[Json], key: str) -> list[float]:
    return [sample[key] for sample in samples if sample[key] is not None]


def mean(samples: list[Json], key: str) -> float | None:
    values = known_values(samples, key)
    return round(statistics.fmean(values), 2) if values else None


def summarise_reading(before: Json, samples: list[Json], key: str) -> ReadingSummary:
    values = known_values(samples, key)
    return {
        "before": before[key],
        "mean": mean(samples, key),
        "peak": max(values, default=None),
        "end": values[-1] if values else None,
        "change": round(values[-1] - before[key], 1) if values and before[key] is not None else None,
    }


def series(samples: list[Json], *keys: str) -> dict[str, list[float | None]]:
    """Return each key's values for a chart. Neighbouring samples are averaged, to leave at most SERIES_POINTS."""
    step = max(math.ceil(len(samples) / SERIES_POINTS), 1)
    buckets = [samples[start : start + step] for start in range(0, len(samples), step)]
    return {key: [mean(bucket, key) for bucket in buckets] for key in ("time_s", *keys)}
