"""Matrix products through cuBLASLt, the only cuBLAS API with FP8. CuPy has no binding for it, so ctypes is used."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple

from ..._core.problem import CRASHED, FAULT, LIBRARY, NO_MEMORY, Problem
from ..._core.units import MIB
from ..compute import ProductLayout

# Values of cudaDataType, cublasComputeType_t, cublasLtMatmulDescAttributes_t and cublasLtMatrixLayoutAttribute_t.
_R_32F, _R_64F, _R_16F, _R_16BF, _R_8F_E4M3 = 0, 1, 2, 14, 28
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_TRANSPOSE_A, _TRANSPOSE_B = 3, 4
_BATCH_COUNT, _BATCH_STRIDE = 5, 6
_CHECK_FOR_STATUS = {1: LIBRARY, 3: NO_MEMORY, 8: LIBRARY, 13: FAULT, 15: LIBRARY}
# Hopper's fastest kernels need this much. cuBLAS chooses its kernels by this size, so it also decides a result's bits.
_WORKSPACE_BYTES = 32 * MIB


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
            major, minor_and_patch = divmod(cupy.cuda.cublas.getVersion(handle), 10000)
            self._library = ctypes.CDLL(f"libcublasLt.so.{major}")
        except (ImportError, OSError) as error:
            raise Problem(LIBRARY, f"{sys.executable} cannot load cuBLAS: {error}.") from None
        except RuntimeError as error:
            check = _CHECK_FOR_STATUS.get(getattr(error, "status", 1), CRASHED)
            raise Problem(check, f"cuBLAS does not start: {error}.") from None
        self.version = f"{major}.{minor_and_patch // 100}.{minor_and_patch % 100}"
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

    def set_attribute(self, what: str, described: c_void_p, attribute: int, value: c_int32 | c_int64) -> None:
        self.call(f"{what}SetAttribute", described, c_int32(attribute), byref(value), c_size_t(ctypes.sizeof(value)))

    def matrices(self, data_type: int, batch: int, rows: int, columns: int, transposed: bool = False) -> c_void_p:
        """Describe `batch` matrices that lie one after the other."""
        if transposed:
            rows, columns = columns, rows
        layout = self.create("MatrixLayout", c_int32(data_type), c_uint64(rows), c_uint64(columns), c_int64(rows))
        if batch > 1:
            self.set_attribute("MatrixLayout", layout, _BATCH_COUNT, c_int32(batch))
            self.set_attribute("MatrixLayout", layout, _BATCH_STRIDE, c_int64(rows * columns))
        return layout

    def product(self, precision: str, layout: ProductLayout, scale: float = 1) -> _Product:
        return _Product(self, _TYPES[precision], layout, scale)


class _Product:
    def __init__(self, cublas: Cublas, types: _MatrixTypes, layout: ProductLayout, scale: float) -> None:
        self._cublas = cublas
        scalar, scalar_type = (ctypes.c_double, _R_64F) if types.compute == _COMPUTE_64F else (ctypes.c_float, _R_32F)
        self._scale, self._zero = scalar(scale), scalar(0)
        self._operation = cublas.create("MatmulDesc", c_int32(types.compute), c_int32(scalar_type))
        cublas.set_attribute("MatmulDesc", self._operation, _TRANSPOSE_A, c_int32(layout.transposes_a))
        cublas.set_attribute("MatmulDesc", self._operation, _TRANSPOSE_B, c_int32(layout.transposes_b))
        self._a_layout = cublas.matrices(types.factors, layout.batch, layout.rows, layout.depth, layout.transposes_a)
        self._b_layout = cublas.matrices(types.factors, layout.batch, layout.depth, layout.columns, layout.transposes_b)
        self._result_layout = cublas.matrices(types.result, layout.batch, layout.rows, layout.columns)

    def queue(self, a: int, b: int, result: int) -> None:
        factors = c_void_p(a), self._a_layout, c_void_p(b), self._b_layout
        output = c_void_p(result), self._result_layout
        # cuBLAS computes result = scale * a * b + 0 * result.
        terms = byref(self._scale), *factors, byref(self._zero), *output, *output
        self._cublas.call("Matmul", self._cublas.handle, self._operation, *terms, None, *self._cublas.workspace, None)
