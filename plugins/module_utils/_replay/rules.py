"""Turns a replay's result into findings. The replay and stress probes both use this."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core.digests import DigestRules, GpuDigest
from .._core.finding import Check, Finding
from .._core.record import GpuEntry, Record, loaded_entries
from .._core.repair import NO_REPAIR
from .._core.units import plural
from .model import SHAPES, model_digest, training_step
from .record import ReplayResult
from .summary import differing_steps, first_differing_operation

RETEST_BESIDE_OTHERS = (
    "Take the GPU out of service, and retest it with the same seed beside like nodes. If it happens again, return it. "
    "If all the node's GPUs differ alike, suspect its libraries, its CPU or its memory."
)
ADD_LIKE_NODES = "Retest these nodes in one run with more like nodes, so that there is a majority."

NO_TWIN = Check(
    "replay.no_twin",
    "skip: the node has other GPUs, but none of the run has this one's model, libraries and work",
    "A fault that gives the same wrong result in both passes shows only beside another GPU.",
    "To compare it, test like GPUs in one run.",
    repair=NO_REPAIR,
)


def _operation_in_words(layer: int | None, name: str, precision: str) -> str:
    words = f"{name.replace('_', ' ')} ({precision.upper()})"
    return f"layer {layer}, {words}" if layer else words


def unlike_second_pass(gpu: GpuEntry, result: ReplayResult, check: Check, work: str) -> Finding | None:
    """`work` ends the message in brackets, and names the seed."""
    if not (first := result["first_difference"]):
        return None
    operation = _operation_in_words(first["layer"], first["operation"], first["precision"])
    message = (
        f"GPU {gpu['index']} first differs at step {first['step']:,}, {operation}, in {result['wrong_steps']:,} of "
        f"{plural(result['steps'] or 0, 'step')}, from its own second pass ({work})."
    )
    return check.fail(message, measured=result["wrong_steps"], limit=0)


def failed_self_check(result: ReplayResult, check: Check) -> Finding | None:
    if result["self_check"] is False:
        return check.error("A bit flipped on purpose in the replay was not traced to its operation.")
    return None


def place_in_words(blocks: list[range], steps: int, operation: str | None = None) -> str:
    """Return where two replays differ, in words to follow "first differs". `blocks` come from `differing_steps`."""
    if not blocks:
        return f"at {operation}"
    first, count = blocks[0], sum(map(len, blocks))
    where = f"at step {first[0]:,}" if len(first) == 1 else f"in steps {first[0]:,} to {first[-1]:,}"
    how_often = f"in {'up to ' if count > len(blocks) else ''}{count:,} of {plural(steps, 'step')}"
    if not operation:
        return f"{where}, {how_often}"
    if len(blocks) == 1:
        return f"{where}, {operation}, {how_often}"
    # The digests do not say in which of the steps that operation differs.
    return f"{where}, {how_often}, at the earliest in {operation}"


def _name_operation(result: ReplayResult, index: int) -> str:
    if result["shape"] in SHAPES:
        graph = training_step(SHAPES[result["shape"]], tuple(result["precisions"] or ()))
        if model_digest(graph) == result["model_digest"]:
            operation = graph.operations[index]
            return _operation_in_words(operation.layer, operation.name, operation.precision)
    return f"operation {index + 1} of another release's model"


def digest_rules(
    result_of: Callable[[Any], ReplayResult | None], work: Callable[[Record], str], outvoted: Check, undecided: Check
) -> DigestRules:
    """Return the rules that compare like GPUs' replays. `result_of` takes a GPU's entry in the probe's record."""

    def read(record: Record) -> list[GpuDigest]:
        digests = []
        for gpu in loaded_entries(record["gpus"]):
            if (result := result_of(gpu)) and result["step_digests"]:
                hardware = gpu["name"], result["sm_count"]
                libraries = record["node"]["driver_version"], result["cublas_version"], result["nvrtc_version"]
                conditions = (*hardware, *libraries, result["model_digest"], result["seed"], result["steps"])
                digests.append(GpuDigest(gpu, conditions, f"{result['step_digests']} {result['operation_digests']}"))
        return digests

    def locate(own: GpuDigest, other: str) -> str:
        result = result_of(own.gpu)
        assert result
        (own_steps, own_operations), (other_steps, other_operations) = own.digest.split(), other.split()
        index, steps = first_differing_operation(own_operations, other_operations), result["steps"] or 0
        operation = None if index is None else _name_operation(result, index)
        return place_in_words(differing_steps(own_steps, other_steps, steps), steps, operation)

    return DigestRules(read, locate, work, outvoted, undecided, NO_TWIN)
