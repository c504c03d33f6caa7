"""Tensors, and the list of operations that compute them. This only plans the work, and needs no GPU."""

from __future__ import annotations

from typing import NamedTuple

from .._hardware.compute import ProductLayout
from .kernels import VECTOR_SIZE, WARP_SIZE

_BYTES = {"fp8": 1, "fp16": 2, "bf16": 2, "fp32": 4, "int64": 8}
_ALIGNMENT = 256  # cuBLAS's fastest kernels need this.


class Tensor(NamedTuple):
    """A batch of row-major matrices, which lie one after the other in the step's memory."""

    offset: int  # in bytes
    batch: int
    rows: int
    columns: int
    precision: str
    is_transposed: bool = False  # A product reads each matrix as its transpose.

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.batch, self.rows, self.columns

    @property
    def size(self) -> int:
        return self.batch * self.rows * self.columns

    @property
    def size_bytes(self) -> int:
        return self.size * _BYTES[self.precision]

    @property
    def vectors(self) -> int:
        return self.size // VECTOR_SIZE

    @property
    def width(self) -> int:
        """The vectors in a row."""
        return self.columns // VECTOR_SIZE

    @property
    def T(self) -> Tensor:
        return self._replace(rows=self.columns, columns=self.rows, is_transposed=not self.is_transposed)

    def thirds(self) -> list[Tensor]:
        """Split the batch into three."""
        third = self._replace(batch=self.batch // 3)
        return [third._replace(offset=self.offset + part * third.size_bytes) for part in range(3)]


class Launch(NamedTuple):
    kernel: str
    threads: int
    inputs: tuple[Tensor, ...]
    numbers: tuple[int, ...]  # the kernel's arguments after its inputs


class Product(NamedTuple):
    """`scale` * a * b, for each matrix of the batch."""

    a: Tensor
    b: Tensor
    scale: float

    @property
    def swapped_layout(self) -> ProductLayout:
        """The layout of b * a. Read as column-major, that product is the row-major a * b."""
        a, b = self.a, self.b
        return ProductLayout(b.columns, a.rows, a.columns, b.is_transposed, a.is_transposed, a.batch)


class Operation(NamedTuple):
    layer: int | None  # from 1; None before the first layer and after the last
    name: str
    output: Tensor
    work: Launch | Product

    @property
    def precision(self) -> str:
        return self.work.a.precision if isinstance(self.work, Product) else self.output.precision


class Graph:
    """Collects operations in the order in which they run. Each method that adds one returns its output."""

    def __init__(self, half: str) -> None:
        self.half = half  # the 16-bit precision
        self.layer: int | None = None  # the layer of the operations that are added next
        self.operations: list[Operation] = []
        self.size_bytes = 0

    def tensor(self, batch: int, rows: int, columns: int, precision: str | None = None) -> Tensor:
        """Set memory aside for a tensor."""
        tensor = Tensor(self.size_bytes, batch, rows, columns, precision or self.half)
        self.size_bytes += tensor.size_bytes + -tensor.size_bytes % _ALIGNMENT
        return tensor

    def like(self, other: Tensor, precision: str | None = None) -> Tensor:
        return self.tensor(*other.shape, precision)

    def product(self, name: str, a: Tensor, b: Tensor, scale: float = 1, output: Tensor | None = None) -> Tensor:
        assert (a.batch, a.columns, a.precision) == (b.batch, b.rows, b.precision), name
        return self._add(name, output or self.tensor(a.batch, a.rows, b.columns), Product(a, b, scale))

    def elementwise(self, name: str, kernel: str, output: Tensor, inputs: list[Tensor], *numbers: int) -> Tensor:
        """Add a kernel that has a thread for each vector of its output."""
        return self._add(name, output, Launch(kernel, output.vectors, tuple(inputs), numbers))

    def by_row(self, name: str, kernel: str, output: Tensor, inputs: list[Tensor], *numbers: int) -> Tensor:
        """Add a kernel that has a warp for each row of its output."""
        return self._add(name, output, Launch(kernel, output.batch * output.rows * WARP_SIZE, tuple(inputs), numbers))

    def _add(self, name: str, output: Tensor, work: Launch | Product) -> Tensor:
        self.operations.append(Operation(self.layer, name, output, work))
        return output
