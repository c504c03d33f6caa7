"""The collectives' kernels on a stand-in GPU. Their data is kept as a description, so that gigabytes cost nothing."""

import ctypes
from typing import NamedTuple

from _world import Misuse


class Held(NamedTuple):
    """Describes a buffer: `count` elements that were made as `what` says, of which `wrong` have been corrupted."""

    count: int
    what: tuple
    wrong: int = 0


held = {}  # by the pointer at which the data begins


def _cover(launch, data, count):
    if launch.threads < count:
        raise Misuse(f"{launch.threads} threads of {launch.name} do not cover {count} elements")
    launch.allocation(data, 4 * count)


def contribute(launch, data, count, seed, rank, ranks, bits):
    _cover(launch, data, count)
    if bits and (ranks // 2 + 1) << bits > 1 << 24:
        raise Misuse(f"A sum of {ranks} terms of {bits} bits is not exact in a float")
    held[data] = Held(count, ("given", seed, rank, ranks, bits))


def inspect(launch, data, count, seed, ranks, bits, first, part, tally):
    _cover(launch, data, count)
    expected = ("sum", seed, ranks, bits, first) if bits else ("parts", seed, ranks, first, part)
    found = held.pop(data, None)
    wrong = found.wrong if found and found[:2] == (count, expected) else count
    counts = (ctypes.c_uint64 * 2).from_address(launch.address(tally, 16))
    counts[0] += 0 if launch.spec["blind"] else wrong
    counts[1] += 1


def spoil(launch, element):
    launch.allocation(element, 4)
    for start, found in held.items():
        if start <= element < start + 4 * found.count:
            held[start] = found._replace(wrong=found.wrong + 1)
            return


def result_of(call, count, rank, given):
    """Return a collective's output on this rank. `given` has each rank's input, and `count` is NCCL's argument."""
    ranks = len(given)
    inputs = count * ranks if call in ("reduceScatter", "allToAll") else count
    outputs = count * ranks if call in ("allGather", "allToAll") else count
    if not given[0]:
        return Held(outputs, ("rubbish",))
    _, seed, _, _, bits = given[0][1]
    if given != [[inputs, ["given", seed, each, ranks, bits], 0] for each in range(ranks)]:
        return Held(outputs, ("rubbish",))
    first = rank * count if call in ("reduceScatter", "allToAll") else 0
    if call in ("allReduce", "reduceScatter"):
        return Held(outputs, ("sum", seed, ranks, bits, first) if bits else ("rubbish",))
    return Held(outputs, ("rubbish",) if bits else ("parts", seed, ranks, first, count))


KERNELS = {"contribute": contribute, "inspect": inspect, "spoil": spoil}
