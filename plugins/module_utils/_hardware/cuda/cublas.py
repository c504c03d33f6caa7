"""Matrix products through cuBLASLt, the only cuBLAS API with FP8. CuPy has no binding for it, so ctypes is used."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple

from ..._core.problem import CRASHED, FAULT, LIBRARY, NO_MEMORY, Problem
from ..._core.units import MIB

# Values of cudaDataType, cublasComputeType_t and cublasLtMatmulDescAttributes_t.
_R_32F, _R_64F, _R_16F, _R_16BF, _R_8F_E4M3 = 0, 1, 2, 14, 28
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_TRANSPOSE_A = 3
_CHECK_FOR_STATUS = {1: LIBRARY, 3: NO_MEMORY, 8: LIBRARY, 13: FAULT, 15: LIBRARY}
_WORKSPACE_BYTES = 32 * MIB  # Hopper's fastest kernels need this much.


class _MatrixTypes(NamedTuple):
    factors: int
    result: int
    compute: int


_TYPES = {
    "fp16": _MatrixTypes(_R_16F, _R_16F, _COMPUTE_32F),
    "bf16": _MatrixTypes(_R_16BF, _R_16BF, _COMPUTE_32F),
    "tf32": _MatrixTypes(_R_32F, _R_32F, _COMPUTE_32F_FAST_TF32),
    "fp8": _MatrixTypes(_R_8F_E4M3, _R_16BF, _COMPUTE_32F),
    "fp32": _MatrixTypes(_R_32F, _R_32F, _COMPUTE_32F),
    "fp64": _MatrixTypes(_R_64F, _R_64F, _COMPUTE_64F),
}


class Cublas:
    def __init__(self, cupy: Any, allocate: Callable[[int], int]) -> None:
        try:
            # Creating a handle makes CuPy find and load the libraries, so that ctypes then gets the same copy.
            handle = cupy.cuda.cublas.create()
            major = cupy.cuda.cublas.getVersion(handle) // 10000
            self._library = ctypes.CDLL(f"libcublasLt.so.{major}")
        except (ImportError, OSError) as error:
            raise Problem(LIBRARY, f"{sys.executable} cannot load cuBLAS: {error}.") from None
        except RuntimeError as error:
            check = _CHECK_FOR_STATUS.get(getattr(error, "status", 1), CRASHED)
            raise Problem(check, f"cuBLAS does not start: {error}.") from None
        self.handle = c_void_p(handle)  # cuBLASLt accepts a cuBLAS handle.
        self.workspace = c_void_p(allocate(_WORKSPACE_BYTES)), c_size_t(_WORKSPACE_BYTES)

    def call(self, name: str, *arguments: object) -> None:
        """Call cublasLt<name>, and raise Problem if it fails."""
        if status := getattr(self._library, f"cublasLt{name}")(*arguments):
            check = _CHECK_FOR_STATUS.get(status, CRASHED)
            raise Problem(check, f"cuBLAS failed: cublasLt{name} gave status {status}.")

    def create(self, what: str, *arguments: object) -> c_void_p:
        created = c_void_p()
        self.call(f"{what}Create", byref(created), *arguments)
        return created

    def layout(self, data_type: int, rows: int, columns: int) -> c_void_p:
        return self.create("MatrixLayout", c_int32(data_type), c_uint64(rows), c_uint64(columns), c_int64(rows))

    def product(self, precision: str, order: int, depth: int) -> _Product:
        return _Product(self, _TYPES[precision], order, depth)


class _Product:
    def __init__(self, cublas: Cublas, types: _MatrixTypes, order: int, depth: int) -> None:
        self._cublas = cublas
        self.transposes_a = types.factors == _R_8F_E4M3  # cuBLAS can multiply in FP8 only if matrix A is transposed.
        scalar, scalar_type = (ctypes.c_double, _R_64F) if types.compute == _COMPUTE_64F else (ctypes.c_float, _R_32F)
        self._one, self._zero = scalar(1), scalar(0)
        self._operation = cublas.create("MatmulDesc", c_int32(types.compute), c_int32(scalar_type))
        transposed = c_int32(self.transposes_a)
        cublas.call("MatmulDescSetAttribute", self._operation, c_int32(_TRANSPOSE_A), byref(transposed), c_size_t(4))
        rows_of_a, columns_of_a = (depth, order) if self.transposes_a else (order, depth)
        self._a_layout = cublas.layout(types.factors, rows_of_a, columns_of_a)
        self._b_layout = cublas.layout(types.factors, depth, order)
        self._result_layout = cublas.layout(types.result, order, order)

    def queue(self, a: int, b: int, result: int) -> None:
        factors = c_void_p(a), self._a_layout, c_void_p(b), self._b_layout
        output = c_void_p(result), self._result_layout
        # cuBLAS computes result = 1 * a * b + 0 * result.
        terms = byref(self._one), *factors, byref(self._zero), *output, *output
        self._cublas.call("Matmul", self._cublas.handle, self._operation, *terms, None, *self._cublas.workspace, None)
