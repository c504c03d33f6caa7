"""What seven more GPUs add to the quick level, worked out from phases that are timed on one.

A worker's start and end are timed for eight workers at once on the one card, where they contend more than they would
on eight cards. A probe's other work runs on all GPUs at once, except the phases in added_seconds.
"""

from __future__ import annotations

import multiprocessing
import os
import time
from typing import Any

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.cuda.device import Cuda
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.drivers import (
    WORKER_ENVIRONMENT,
    import_libraries,
    only_these_targets,
)
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.pcie.benchmark import CopyBenchmark
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.pcie.probe import PCIE
from benchmarks import p2p
from benchmarks.common import isolated

_SIZE_BYTES = PCIE.parameters({})["size_bytes"]


def _worker(address: str, uuid: str, barrier: Any) -> None:
    os.environ.update(WORKER_ENVIRONMENT | only_these_targets([uuid]))
    import_libraries()
    barrier.wait()
    cuda = Cuda(address, "nvrtc")
    cuda.start()
    barrier.wait()
    with cuda:
        CopyBenchmark(cuda, _SIZE_BYTES, pinned=True)
    barrier.wait()
    os._exit(0)


def _phases_s(address: str, uuid: str, workers: int) -> dict[str, float]:
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(workers + 1, timeout=120)
    processes = [context.Process(target=_worker, args=(address, uuid, barrier)) for _ in range(workers)]

    def join_all() -> None:
        for process in processes:
            process.join()

    for process in processes:
        process.start()
    return {
        "importing": p2p.seconds_of(barrier.wait),
        "starting CUDA": p2p.seconds_of(barrier.wait),
        "pinning memory": p2p.seconds_of(barrier.wait),
        "ending the workers": p2p.seconds_of(join_all),
    }


def _copies_alone_s(address: str) -> float:
    with Cuda(address, "nvrtc") as cuda:
        copier, started = CopyBenchmark(cuda, _SIZE_BYTES, pinned=True), time.perf_counter()
        copier.each_way()
        copier.both_ways()
        return time.perf_counter() - started


def added_seconds(address: str, uuid: str) -> dict[str, float]:
    one, eight = _phases_s(address, uuid, 1), _phases_s(address, uuid, p2p.GPUS)
    isolated(p2p.measure_overheads, address, uuid)  # This fills the kernel cache.
    overheads = isolated(p2p.measure_overheads, address, uuid)
    return {
        **{phase: max(eight[phase] - one[phase], 0) for phase in one},
        # With one GPU nothing waits for the workers to end. With eight, the peer probe waits.
        "ending the workers": eight["ending the workers"],
        "each GPU's copies alone": (p2p.GPUS - 1) * isolated(_copies_alone_s, address),
        "starting the peer probe": p2p.start_up_s(overheads),
        "its copies on an HGX board": p2p.schedule_s(p2p.MACHINES[0], overheads),
    }
