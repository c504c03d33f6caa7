"""Runs the training step on a GPU, and returns the hash of each operation's output."""

from __future__ import annotations

from random import Random
from typing import NamedTuple

from .._hardware.compute import Compute, MatrixProduct
from . import kernels
from .graph import Graph, Launch, Product, Tensor
from .kernels import GROUP_SIZE, NOTHING_PLANTED

_HASH_BYTES = 8
_GROUPS_PER_SM = 16  # Each group of threads adds to the hash once, so more groups would wait for each other there.


class PlantedBit(NamedTuple):
    """A bit of one operation's output that is flipped on purpose. Later operations read the wrong value."""

    operation: int  # its index in the graph
    bit: int


class StepResult(NamedTuple):
    hashes: list[bytes]  # one for each operation
    seconds: float


class StepLauncher:
    def __init__(self, compute: Compute, graph: Graph, hashed: bool = True) -> None:
        self.graph, self._compute, self._hashed = graph, compute, hashed
        self._kernels = compute.kernels(kernels.SOURCE if hashed else kernels.UNHASHED + kernels.SOURCE, kernels.NAMES)
        library = compute.matrix_library()
        self.library_version = library.version
        self._products: dict[int, MatrixProduct] = {
            index: library.product(operation.precision, operation.work.swapped_layout, operation.work.scale)
            for index, operation in enumerate(graph.operations)
            if isinstance(operation.work, Product)
        }
        self._most_groups = _GROUPS_PER_SM * compute.sm_count
        self._memory = compute.allocate(graph.size_bytes)
        self._hashes_bytes = _HASH_BYTES * len(graph.operations)
        self._hashes = compute.allocate(self._hashes_bytes)

    def address(self, tensor: Tensor) -> int:
        return self._memory + tensor.offset

    def queue_operation(self, index: int, step_seed: int, planted_bit: int = NOTHING_PLANTED) -> None:
        operation = self.graph.operations[index]
        output, work = self.address(operation.output), operation.work
        if isinstance(work, Product):
            self._products[index].queue(self.address(work.b), self.address(work.a), output)
            if not self._hashed:
                return
            work = Launch("hash_product", operation.output.vectors, (), (operation.output.vectors,))
        groups = min(-(-work.threads // GROUP_SIZE), self._most_groups)
        first_arguments = output, self._hashes + _HASH_BYTES * index, planted_bit, step_seed + index
        arguments = (*first_arguments, *map(self.address, work.inputs), *work.numbers)
        self._kernels[work.kernel].launch(groups, GROUP_SIZE, arguments)

    def run(self, step_seed: int, planted: PlantedBit | None = None) -> StepResult:
        def queue() -> None:
            for index in range(len(self.graph.operations)):
                bit = planted.bit if planted and planted.operation == index else NOTHING_PLANTED
                self.queue_operation(index, step_seed, bit)

        self._compute.zero(self._hashes, self._hashes_bytes)
        seconds = self._compute.timed(queue)
        hashes = self._compute.read(self._hashes, self._hashes_bytes)
        return StepResult([hashes[at : at + _HASH_BYTES] for at in range(0, len(hashes), _HASH_BYTES)], seconds)

    def random_bit(self, operation: int, rng: Random) -> PlantedBit:
        return PlantedBit(operation, rng.randrange(8 * self.graph.operations[operation].output.size_bytes))


def first_difference(one: StepResult, other: StepResult) -> int | None:
    """Return the index of the first operation whose output differs."""
    return next((index for index, (a, b) in enumerate(zip(one.hashes, other.hashes)) if a != b), None)
