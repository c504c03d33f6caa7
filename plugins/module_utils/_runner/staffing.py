"""In which order probes run, and which workers are started before they are needed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from .._core.probe import Probe
from .._core.work import STAYS


def in_running_order(probes: Iterable[Probe[Any]]) -> list[Probe[Any]]:
    """The passive ones come first, and then the load that needs a fresh process, which the next loads can use too."""
    return sorted(probes, key=lambda probe: (probe.loads, probe.loads and probe.process != "first"))


def first_load(probes: Iterable[Probe[Any]]) -> str | None:
    """The name of the first one that takes a spare for each GPU."""
    return next((probe.name for probe in in_running_order(probes) if probe.process in STAYS), None)


def spares_for(ahead: Sequence[Probe[Any]], gpus: int, after: Probe[Any] | None = None) -> int:
    """For the next probe that cannot go on with the workers of the one before it."""
    for probe in ahead:
        if probe.joins_gpus and gpus < 2:
            continue
        if probe.process != "own" and not (probe.process == "kept" and after and after.process in STAYS):
            return 1 if probe.joins_gpus else gpus
        after = probe
    return 0
