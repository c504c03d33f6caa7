"""Real NCCL ranks that share one card: the probe's own workers, and a bare loop to compare them with."""

from __future__ import annotations

import functools
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from ansible_collections.fleetcheck.gpu.plugins.module_utils._collectives.definitions import (
    COLLECTIVES,
    Collective,
    CollectiveShape,
)
from ansible_collections.fleetcheck.gpu.plugins.module_utils._collectives.teams import Team, TeamResult, run_teams
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.probe_context import ProbeContext
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log.reader import read_log
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import parse_settings
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.nccl.probe import NCCL
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import Runner


def as_its_own_host(rank: int) -> dict[str, str]:
    """Return settings that put a rank on a host of its own, since NCCL refuses two ranks on one host's card."""
    return {"NCCL_HOSTID": f"rank{rank}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_RAS_ENABLE": "0"}


def context_on_the_first_gpu(**options: object) -> ProbeContext[Any]:
    settings = parse_settings({"python": sys.executable, "allow_busy": True})
    runner = Runner()
    survey = runner.survey(settings)
    run, log = runner.pools.pool_for(settings).run, functools.partial(read_log, None, "/")
    return ProbeContext(settings, NCCL.parameters(options), survey, survey.gpus[:1], 60, run, log, check_mode=False)


def our_ranks(context: ProbeContext[Any], ranks: int, collectives: Sequence[Collective] = COLLECTIVES) -> TeamResult:
    hosts = [as_its_own_host(rank) for rank in range(ranks)]
    return run_teams(context, [Team(context.gpus * ranks, collectives, rank_settings=hosts)])[0]


def _bare_rank(rank: int, shapes: list[CollectiveShape], repeats: int, ids: Any) -> list[float]:
    os.environ.update(as_its_own_host(rank))
    import cupy
    from cupy.cuda import nccl

    ranks, real, rates = shapes[0].ranks, nccl.NCCL_FLOAT32, []
    if rank == 0:
        unique_id = nccl.get_unique_id()
        for _ in range(ranks):
            ids.put(unique_id)
    communicator = nccl.NcclCommunicator(ranks, ids.get(), rank)
    buffers = [cupy.zeros(max(shape.total_elements for shape in shapes), "float32") for _ in range(2)]
    given, received = (buffer.data.ptr for buffer in buffers)

    def call(shape: CollectiveShape) -> None:
        if shape.collective == "all_reduce":
            communicator.allReduce(given, received, shape.total_elements, real, nccl.NCCL_SUM, 0)
        elif shape.collective == "reduce_scatter":
            communicator.reduceScatter(given, received, shape.part_elements, real, nccl.NCCL_SUM, 0)
        elif shape.collective == "all_gather":
            communicator.allGather(given, received, shape.part_elements, real, 0)
        else:
            nccl.groupStart()
            for peer in range(ranks):
                communicator.send(given + 4 * peer * shape.part_elements, shape.part_elements, real, peer, 0)
                communicator.recv(received + 4 * peer * shape.part_elements, shape.part_elements, real, peer, 0)
            nccl.groupEnd()

    for shape in shapes:
        for count in (2, repeats):  # The first pass warms up.
            started = time.perf_counter()
            for _ in range(count):
                call(shape)
            cupy.cuda.runtime.deviceSynchronize()
        rates.append(repeats * shape.bus_bytes / (time.perf_counter() - started) / 1e9)
    return rates


def bare_rates(shapes: list[CollectiveShape], repeats: int) -> list[float]:
    """Return the bus bandwidth for each shape, as the mean over the ranks. The data is not checked."""
    ranks, context = shapes[0].ranks, multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(ranks, mp_context=context) as pool:
        rank = functools.partial(_bare_rank, shapes=shapes, repeats=repeats, ids=manager.Queue())
        return [statistics.fmean(rates) for rates in zip(*pool.map(rank, range(ranks)))]
