"""cupy.cuda.cublas, and the libcublasLt that comes with it. A product takes time but computes nothing."""

import ctypes
import itertools

import _world
from _world import Misuse

from .. import _devices, _memory

_WIDTHS = {0: 4, 1: 8, 2: 2, 14: 2, 28: 1}
# By the types of the factors, the result, the sums and the scalars: the precision, and the first architecture with it.
_PRECISIONS = {
    (2, 2, 68, 0): ("fp16", 53),
    (14, 14, 68, 0): ("bf16", 80),
    (0, 0, 77, 0): ("tf32", 80),
    (28, 14, 68, 0): ("fp8", 89),
    (0, 0, 68, 0): ("fp32", 0),
    (1, 1, 70, 1): ("fp64", 0),
}
_TRANSPOSE_A, _NOT_SUPPORTED = 3, 15
_numbers, _objects = itertools.count(0x7000_0000_0000), {}
_real_loader = ctypes.CDLL


def _typed(arguments, *types):
    """Check the arguments' ctypes, and return their values. ctypes would pass a bare number as 32 bits."""
    if tuple(map(type, arguments)) != types:
        raise Misuse(f"cuBLASLt takes {types}, not {arguments}")
    return [each.value for each in arguments]


def _create(place, **content):
    place._obj.value = number = next(_numbers)
    _objects[number] = content
    return 0


class _Lt:
    def cublasLtMatmulDescCreate(self, place, *arguments):
        return _create(place, types=_typed(arguments, ctypes.c_int32, ctypes.c_int32), transposed=False)

    def cublasLtMatmulDescSetAttribute(self, operation, name, value, size):
        if (name.value, size.value) != (_TRANSPOSE_A, ctypes.sizeof(value._obj)):
            raise Misuse(f"The attribute {name} of {size} bytes")
        _objects[operation.value]["transposed"] = bool(value._obj.value)
        return 0

    def cublasLtMatrixLayoutCreate(self, place, *arguments):
        kind, rows, columns, step = _typed(arguments, ctypes.c_int32, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_int64)
        if step != rows:
            raise Misuse(f"Columns of {rows} rows lie {step} apart")
        return _create(place, kind=kind, shape=(rows, columns))

    def cublasLtMatmul(self, handle, operation, alpha, a, of_a, b, of_b, beta, c, of_c, d, of_d, algorithm, *more):
        device, operation = _devices.enter("matmul"), _objects[operation.value]
        workspace, workspace_bytes, stream = more
        _memory.reachable(device, *_typed((workspace, workspace_bytes), ctypes.c_void_p, ctypes.c_size_t))
        layouts = []
        for matrix in ((a, of_a), (b, of_b), (c, of_c), (d, of_d)):
            pointer, layout = _typed(matrix, ctypes.c_void_p, ctypes.c_void_p)
            kind, (rows, columns) = _objects[layout].values()
            _memory.reachable(device, pointer, rows * columns * _WIDTHS[kind])
            layouts.append((kind, rows, columns))
        (factors, *of_a), of_b, of_c, of_d = layouts
        rows, depth = reversed(of_a) if operation["transposed"] else of_a
        scalar = ctypes.c_double if operation["types"][1] else ctypes.c_float
        as_expected = _objects[handle.value] is device and algorithm is stream is None and of_c == of_d
        if not as_expected or (of_b, of_d[1]) != ((factors, depth, of_d[2]), rows):
            raise Misuse("The handle, or the matrices' shapes or types, do not match")
        if _typed((alpha._obj, beta._obj), scalar, scalar) != [1, 0]:
            raise Misuse("The product is scaled")
        name, since = _PRECISIONS[(factors, of_d[0], *operation["types"])]
        if device.architecture < since or (name == "fp8" and not operation["transposed"]):
            return _NOT_SUPPORTED
        device.finish_copy()
        device.is_hot = True
        device.spend(2 * rows * depth * of_d[2] / device.spec["rates"][f"{name}_tflops"] / 1e12, paced=True)
        return 0


def create():
    if "cublas" in _world.SPEC["missing"]:
        raise ImportError("libcublas.so.13: cannot open shared object file")
    ctypes.CDLL = lambda name, *more: _Lt() if name == "libcublasLt.so.13" else _real_loader(name, *more)
    handle = next(_numbers)
    _objects[handle] = _devices.enter("cublasCreate")
    return handle


def getVersion(handle):
    if handle not in _objects:
        raise Misuse(f"{handle:#x} is no handle")
    return 130100
