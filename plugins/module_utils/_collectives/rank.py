"""The worker that is one NCCL rank: it connects to the other ranks of its team, and runs the collectives."""

from __future__ import annotations

import contextlib
import resource
from typing import Any, TypedDict

from .._core.problem import Problem
from .._core.record import UnderLoad
from .._core.task import LoadRequest
from .._core.untyped import Json
from .._hardware.compute import DEFAULT_STREAM, Compute
from .._hardware.device import Bundles
from .._hardware.drivers import open_compute
from .._hardware.nccl.library import Nccl, nccl_errors_explained
from .._worker.child import Channel
from .._worker.claim import claimed
from .checked_collectives import CheckedCollectives, CollectiveResult
from .definitions import Collective, collective_label
from .options import NcclOptions
from .rendezvous import Rendezvous, fetch_id, serve_id

RENDEZVOUS_STEP = "meeting the other nodes"
CONNECT_STEP = "connecting to the other ranks"
_FINAL_BARRIER_S = 2.0
# Destroying an NCCL communicator waits for the other ranks, perhaps for ever. This list holds a reference to it, so
# that Python does not destroy it.
_never_destroyed: list[CheckedCollectives] = []


class RankArguments(TypedDict):
    request: Json  # the fields of a LoadRequest
    rank: int
    ranks: int
    seed: int
    collectives: list[Collective]
    rendezvous: Rendezvous | None  # Only a node's first rank has one, and only if the team spans nodes.
    wait_s: float  # how long to wait for the other nodes


class RankReport(UnderLoad, total=False):
    nccl_version: str
    nvlinks: Bundles
    results: dict[Collective, CollectiveResult]
    sent_bytes: int


def allow_locked_memory() -> None:
    """Raise the limit as far as allowed. NCCL sets up the node's RDMA cards, which lock their buffers in memory."""
    most_locked = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (most_locked, most_locked))


def _agree_on_unique_id(channel: Channel[RankReport], nccl: Nccl, arguments: RankArguments, limit_s: float) -> bytes:
    """Return the NCCL unique id that rank 0 made. All ranks need that same id to connect to each other.

    Between nodes the id travels over TCP. Each node's first rank then shares it with the other ranks on its node.
    """
    unique_id = nccl.new_unique_id()
    channel.together()
    if rendezvous := arguments["rendezvous"]:
        with channel.step(RENDEZVOUS_STEP, arguments["wait_s"] + limit_s):
            if rendezvous["node_index"] == 0:
                serve_id(rendezvous, unique_id, arguments["wait_s"])
            else:
                unique_id = fetch_id(rendezvous, len(unique_id), arguments["wait_s"])
    return bytes.fromhex(channel.share(unique_id.hex())[0])


def join_team(
    channel: Channel[Any], compute: Compute, nccl: Nccl, arguments: RankArguments, stream: int = DEFAULT_STREAM
) -> CheckedCollectives:
    """Connect to the team's other ranks, and return this rank's collectives, which will run in the stream."""
    options: NcclOptions = arguments["request"]["parameters"]
    collectives = CheckedCollectives(
        compute, arguments["rank"], arguments["ranks"], options["size_bytes"], arguments["seed"], stream
    )
    _never_destroyed.append(collectives)
    unique_id = _agree_on_unique_id(channel, nccl, arguments, options["step_timeout_s"])
    with channel.step(CONNECT_STEP, options["step_timeout_s"]):
        collectives.connect(nccl, unique_id)
    return collectives


def run_rank(channel: Channel[RankReport], raw_arguments: Json) -> None:
    arguments: RankArguments = RankArguments(**raw_arguments)  # type: ignore[typeddict-item]
    request: LoadRequest[NcclOptions] = LoadRequest(**arguments["request"])
    options, limit_s = request.parameters, request.parameters["step_timeout_s"]
    allow_locked_memory()
    with claimed(channel, request) as claim, nccl_errors_explained():
        compute = open_compute(request.target, "nvrtc")
        nccl = Nccl(options["nccl_library"])
        channel.report({"nccl_version": nccl.version(), "nvlinks": claim.device.nvlink_bundles()})
        compute.start()
        collectives = join_team(channel, compute, nccl, arguments)
        results: dict[Collective, CollectiveResult] = {}
        for collective in arguments["collectives"]:
            with channel.step(f"the {collective_label(collective)}", limit_s):
                results[collective] = collectives.measure(collective, options["repeats"])
            channel.report({"results": results, "sent_bytes": collectives.sent_bytes})
        # This rank already has all its results, so ignore any error that comes from another rank having exited.
        with contextlib.suppress(Problem), nccl_errors_explained():
            collectives.wait_for_other_ranks(_FINAL_BARRIER_S)
        channel.together()
