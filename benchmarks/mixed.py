"""The mixed load on the first GPU, alone and as two NCCL ranks: do its loads overlap, and is its power steady?"""

from __future__ import annotations

import argparse
import statistics
import sys
from dataclasses import replace
from typing import Any, cast

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.probe import Probe
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.task import Task, WorkerOutcome
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.drivers import open_driver
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.mixed.probe import MIXED
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.stress.probe import STRESS
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from ansible_collections.fleetcheck.gpu.plugins.module_utils._worker import sampler
from benchmarks.common import Table, first_gpu
from benchmarks.ranks import as_its_own_host, context_on_the_first_gpu

_SAMPLE_EVERY_S = 0.02
_FULL_LOAD, _DIP = 0.9, 0.75  # of the power limit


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


def _run_and_note_power(table: Table, probe: Probe[Any], **options: object) -> tuple[dict[str, Any], float]:
    """Return the probe's record, and the percentage of the time that its power dipped. This process reads the power."""
    device = open_driver().device_at(0)
    with sampler.sampling(lambda: dict(device.power_and_temperature()), _SAMPLE_EVERY_S) as samples:
        record = run_probe(probe, {"gpus": [0], "python": sys.executable, **options})[probe.fact]
    print(probe.name, record["status"], record["findings"])
    shares = [watts / first_gpu(record)["power_limit_w"] for watts in sampler.known_values(samples, "power_w")]
    at_full_load = [index for index, share in enumerate(shares) if share >= _FULL_LOAD] or [0, len(shares)]
    shares = shares[at_full_load[0] : at_full_load[-1] + 1]
    table.note(f"{probe.name}: mean power over the limit", statistics.fmean(shares))
    dips_percent = 100 * statistics.fmean(share < _DIP for share in shares)
    table.note(f"{probe.name}: % of the readings under {_DIP} of the limit", dips_percent)
    return record, dips_percent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", default="20s")
    duration, table = parser.parse_args().duration, Table()
    stress, usual_dips = _run_and_note_power(table, STRESS, duration=duration, precisions="bf16")
    table.note("stress: products, TFLOP/s", first_gpu(stress)["bf16_tflops"])
    record, dips = _run_and_note_power(table, MIXED, duration=duration)
    table.target("mixed: more of those readings than in stress, % of all", dips - usual_dips, "<=", 3)
    _note_rates(table, "alone", first_gpu(record))
    table.note("alone: set-up and last checks, s", record["duration_s"] - first_gpu(record)["loaded_s"])
    # The ranks talk over sockets, and the card runs one at a time. So their collectives must be small.
    ranks = as_two_ranks(duration=duration, size="4MiB", repeats=2)
    _note_rates(table, "one of two ranks", first_gpu({**record, "gpus": ranks}))
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
