"""Matrix products through cuBLASLt. CuPy has no binding for it, and FP8 exists only there."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from typing import NamedTuple

from ..._core.problem import CRASHED, FAULT, LIBRARY, NO_MEMORY, Problem
from ..._core.units import MIB
from .device import Cuda

# cudaDataType and cublasComputeType_t
R_32F, R_64F, R_16F, R_16BF, R_8F_E4M3 = 0, 1, 2, 14, 28
COMPUTE_32F, COMPUTE_64F, COMPUTE_32F_FAST_TF32 = 68, 70, 77
_TRANSPOSE_A = 3
_CAUSES = {3: NO_MEMORY, 13: FAULT, **dict.fromkeys((1, 8, 15), LIBRARY)}
_WORKSPACE_BYTES = 32 * MIB  # what Hopper's fastest kernels need


class MatrixTypes(NamedTuple):
    factors: int
    result: int
    compute: int

    @property
    def transposes_a(self) -> bool:
        """FP8 has kernels only for that layout."""
        return self.factors == R_8F_E4M3


class Cublas:
    def __init__(self, cuda: Cuda) -> None:
        try:
            # This has CuPy find the libraries. Once one is loaded, a request for its name gets that copy.
            handle = cuda.cupy.cuda.cublas.create()
            major = cuda.cupy.cuda.cublas.getVersion(handle) // 10000
            self._library = ctypes.CDLL(f"libcublasLt.so.{major}")
        except (ImportError, OSError) as error:
            raise Problem(LIBRARY, f"{sys.executable} cannot load cuBLAS: {error}.") from None
        except RuntimeError as error:
            check = _CAUSES.get(getattr(error, "status", 1), CRASHED)
            raise Problem(check, f"cuBLAS does not start: {error}.") from None
        self._handle = c_void_p(handle)  # It serves cuBLASLt too.
        self._workspace = c_void_p(cuda.allocate(_WORKSPACE_BYTES)), c_size_t(_WORKSPACE_BYTES)

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, f"cublasLt{name}")(*arguments):
            raise Problem(_CAUSES.get(status, CRASHED), f"cuBLAS failed: cublasLt{name} gave status {status}.")

    def _create(self, what: str, *arguments: object) -> c_void_p:
        created = c_void_p()
        self._call(f"{what}Create", byref(created), *arguments)
        return created

    def _layout(self, kind: int, rows: int, columns: int) -> c_void_p:
        return self._create("MatrixLayout", c_int32(kind), c_uint64(rows), c_uint64(columns), c_int64(rows))

    def product(self, types: MatrixTypes, order: int, depth: int) -> Callable[[int, int, int], None]:
        """The function queues result = a x b. Its result is square, and matrices are stored by columns."""
        scalar, scalar_type = (ctypes.c_double, R_64F) if types.compute == COMPUTE_64F else (ctypes.c_float, R_32F)
        operation = self._create("MatmulDesc", c_int32(types.compute), c_int32(scalar_type))
        transposed = c_int32(types.transposes_a)
        self._call("MatmulDescSetAttribute", operation, c_int32(_TRANSPOSE_A), byref(transposed), c_size_t(4))
        of_a = self._layout(types.factors, *((depth, order) if types.transposes_a else (order, depth)))
        of_b, of_result = self._layout(types.factors, depth, order), self._layout(types.result, order, order)

        def multiply(a: int, b: int, result: int) -> None:
            factors, output = (c_void_p(a), of_a, c_void_p(b), of_b), (c_void_p(result), of_result)
            terms = (byref(scalar(1)), *factors, byref(scalar(0)), *output, *output)
            self._call("Matmul", self._handle, operation, *terms, None, *self._workspace, None)

        return multiply
