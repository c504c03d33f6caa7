"""The mixed load on the first GPU, alone and as two NCCL ranks: do its loads overlap, and is its power steady?"""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace
from typing import Any, cast

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.task import Task, WorkerOutcome
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.mixed.probe import MIXED
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from benchmarks.common import Table, first_gpu
from benchmarks.ranks import as_its_own_host, context_on_the_first_gpu

_WARM_UP_S = 2  # The driver gives the mean power of the last second, so the first readings are low.


def as_two_ranks(**options: object) -> list[dict[str, Any]]:
    """Run the probe with two ranks that share the card, and return their entries."""
    context = context_on_the_first_gpu()

    def run(tasks: list[Task], timeout_s: float) -> list[WorkerOutcome]:
        apart = [replace(task, environment=task.environment | as_its_own_host(rank)) for rank, task in enumerate(tasks)]
        return context.run_with_deadline(apart, timeout_s)

    gpu = context.gpus[0].copy()
    gpu["virtualization"] = "vgpu"  # Such a GPU counts as shared, so that neither rank takes all the free memory.
    shared = replace(context, parameters=MIXED.parameters(options), gpus=[gpu, gpu], run_with_deadline=run)
    return cast("list[dict[str, Any]]", MIXED.execution.measure(shared).entries["gpu"])


def _note_rates(table: Table, name: str, gpu: dict[str, Any]) -> None:
    seconds = gpu["loaded_s"]
    table.note(f"{name}: products, TFLOP/s", gpu["products"]["tflops"])
    table.target(f"{name}: share of the time with products", gpu["products"]["duration_s"] / seconds, ">=", 0.8)
    table.note(f"{name}: passes over the free memory", gpu["hot_memory"]["passes"])
    table.note(f"{name}: host copies each way, GB/s", gpu["copies"]["bytes_each_way"] / seconds / 1e9)
    if gpu["collectives"]:
        table.note(f"{name}: collectives, GB/s", gpu["collectives"]["sent_bytes"] / seconds / 1e9)
    series = gpu["series"]
    watts = [power for time_s, power in zip(series["time_s"], series["power_w"]) if time_s > _WARM_UP_S]
    table.target(f"{name}: lowest power over the limit", min(watts) / gpu["power_limit_w"], ">=", 0.85)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", default="20s")
    duration, table = parser.parse_args().duration, Table()
    record = run_probe(MIXED, {"gpus": [0], "python": sys.executable, "duration": duration})[MIXED.fact]
    print(record["status"], record["findings"])
    _note_rates(table, "alone", first_gpu(record))
    table.note("alone: set-up and last checks, s", record["duration_s"] - first_gpu(record)["loaded_s"])
    # The ranks talk over sockets, and the card runs one at a time. So their collectives must be small.
    ranks = as_two_ranks(duration=duration, size="4MiB", repeats=2)
    _note_rates(table, "one of two ranks", first_gpu({**record, "gpus": ranks}))
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
