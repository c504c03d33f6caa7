"""The worker that is one rank."""

from __future__ import annotations

import contextlib
import platform
import resource
import struct
from typing import Any, TypedDict

from .._core.problem import Problem
from .._core.record import UnderLoad
from .._core.task import LoadRequest
from .._core.untyped import Json
from .._hardware.cuda.device import Cuda
from .._hardware.nccl.library import load_nccl, nccl_errors_explained, version_of
from .._hardware.nvml.nvlinks import Bundles, read_bundles
from .._worker.child import Channel
from .._worker.claim import claimed
from .checked_collectives import CheckedCollectives, CollectiveResult
from .definitions import Collective, in_words
from .options import NcclOptions
from .rendezvous import Rendezvous, fetch, hand_out

MEETING = "meeting the other nodes"
CONNECTING = "connecting to the other ranks"
_LEAVING_S = 2.0
# A communicator's destructor waits for the other ranks, perhaps for ever. So it is kept until the process ends.
_never_destroyed: list[CheckedCollectives] = []


class RankOrder(TypedDict):
    order: Json  # the fields of an Order
    rank: int
    ranks: int
    seed: int
    collectives: list[Collective]
    venue: Rendezvous | None  # for the first of this node's ranks, if the team has others elsewhere
    wait_s: float  # for those to come


class RankReport(UnderLoad, total=False):
    nccl_version: str
    nvlinks: Bundles
    timed: dict[Collective, CollectiveResult]
    sent_bytes: int


def _as_chars(data: bytes) -> tuple[int, ...]:
    """C's char is signed on x86, and unsigned on Arm."""
    return struct.unpack(f"{len(data)}{'b' if platform.machine() == 'x86_64' else 'B'}", data)


def _unique_id(channel: Channel[RankReport], nccl: Any, mine: RankOrder, limit_s: float) -> object:
    """Its maker must stay alive, as the others connect to it. CuPy 13 has it as a tuple of C chars, and 14 as bytes."""
    own = nccl.get_unique_id()
    unique_id = bytes(char & 0xFF for char in own)
    channel.together()
    if venue := mine["venue"]:
        with channel.step(MEETING, mine["wait_s"] + limit_s):
            if venue["seat"]:
                unique_id = fetch(venue, len(unique_id), mine["wait_s"])
            else:
                hand_out(venue, unique_id, mine["wait_s"])
    unique_id = bytes.fromhex(channel.share(unique_id.hex())[0])
    return unique_id if isinstance(own, bytes) else _as_chars(unique_id)


def be_a_rank(channel: Channel[RankReport], arguments: Json) -> None:
    mine: RankOrder = RankOrder(**arguments)  # type: ignore[typeddict-item]
    order: LoadRequest[NcclOptions] = LoadRequest(**mine["order"])
    options, limit_s = order.parameters, order.parameters["step_timeout_s"]
    most_locked = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]  # RDMA locks its buffers in memory.
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (most_locked, most_locked))
    with claimed(channel, order) as claim, nccl_errors_explained():
        cuda = Cuda(order.address, "nvrtc")
        nccl = load_nccl(options["nccl_library"])
        channel.report({"nccl_version": version_of(nccl), "nvlinks": read_bundles(claim.device)})
        cuda.start()
        engine = CheckedCollectives(cuda, nccl, mine["rank"], mine["ranks"], options["size_bytes"], mine["seed"])
        _never_destroyed.append(engine)
        unique_id = _unique_id(channel, nccl, mine, limit_s)
        with channel.step(CONNECTING, limit_s):
            engine.join(unique_id)
        timed: dict[Collective, CollectiveResult] = {}
        for collective in mine["collectives"]:
            with channel.step(f"the {in_words(collective)}", limit_s):
                timed[collective] = engine.measure(collective, options["repeats"])
            channel.report({"timed": timed, "sent_bytes": engine.sent_bytes})
        with contextlib.suppress(Problem), nccl_errors_explained():  # A rank that has left already did no harm.
            engine.take_leave(_LEAVING_S)
        channel.together()
