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
_NOT_SUPPORTED = 15
_OF_AN_OPERATION = {3: ("transposes_a", ctypes.c_int32), 4: ("transposes_b", ctypes.c_int32)}
_OF_A_LAYOUT = {5: ("batch", ctypes.c_int32), 6: ("stride", ctypes.c_int64)}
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


def _set_attribute(known, described, name, value, size):
    key, ctype = known.get(name.value, (None, None))
    if (type(value._obj), size.value) != (ctype, ctypes.sizeof(value._obj)):
        raise Misuse(f"The attribute {name} of {size} bytes")
    _objects[described.value][key] = value._obj.value
    return 0


def _matrices(device, pointer, layout, transposed=False):
    """Check the memory of a batch of matrices. Return their type, their number, and their shape in the product."""
    pointer, layout = _typed((pointer, layout), ctypes.c_void_p, ctypes.c_void_p)
    kind, (rows, columns), batch, stride = _objects[layout].values()
    if batch > 1 and stride != rows * columns:
        raise Misuse(f"Matrices of {rows} x {columns} lie {stride} apart")
    _memory.reachable(device, pointer, batch * rows * columns * _WIDTHS[kind])
    return (kind, batch, columns, rows) if transposed else (kind, batch, rows, columns)


class _Lt:
    def cublasLtMatmulDescCreate(self, place, *arguments):
        return _create(place, types=_typed(arguments, ctypes.c_int32, ctypes.c_int32), transposes_a=0, transposes_b=0)

    def cublasLtMatmulDescSetAttribute(self, *arguments):
        return _set_attribute(_OF_AN_OPERATION, *arguments)

    def cublasLtMatrixLayoutCreate(self, place, *arguments):
        kind, rows, columns, step = _typed(arguments, ctypes.c_int32, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_int64)
        if step != rows:
            raise Misuse(f"Columns of {rows} rows lie {step} apart")
        return _create(place, kind=kind, shape=(rows, columns), batch=1, stride=0)

    def cublasLtMatrixLayoutSetAttribute(self, *arguments):
        return _set_attribute(_OF_A_LAYOUT, *arguments)

    def cublasLtMatmul(self, handle, operation, alpha, a, of_a, b, of_b, beta, c, of_c, d, of_d, algorithm, *more):
        device, operation = _devices.enter("matmul"), _objects[operation.value]
        workspace, workspace_bytes, stream = more
        _memory.reachable(device, *_typed((workspace, workspace_bytes), ctypes.c_void_p, ctypes.c_size_t))
        factors, batch, rows, depth = _matrices(device, a, of_a, operation["transposes_a"])
        of_b = _matrices(device, b, of_b, operation["transposes_b"])
        result, *_, columns = of_d = _matrices(device, d, of_d)
        scalar = ctypes.c_double if operation["types"][1] else ctypes.c_float
        as_expected = _objects[handle.value] is device and algorithm is stream is None
        shapes = (factors, batch, depth, columns), *[(result, batch, rows, columns)] * 2
        if not as_expected or (of_b, _matrices(device, c, of_c), of_d) != shapes:
            raise Misuse("The handle, or the matrices' shapes or types, do not match")
        if _typed((alpha._obj, beta._obj), scalar, scalar)[1] != 0:
            raise Misuse("The product is added to what the result held")
        name, since = _PRECISIONS[(factors, result, *operation["types"])]
        transposes = operation["transposes_a"], operation["transposes_b"]
        if device.architecture < since or (name == "fp8" and transposes != (1, 0)):
            return _NOT_SUPPORTED
        device.finish_copy()
        is_a_load = not device.is_in_a_step  # The replay's short products do not heat the GPU.
        device.is_hot |= is_a_load
        seconds = 2 * batch * rows * depth * columns / device.spec["rates"][f"{name}_tflops"] / 1e12
        device.spend(seconds, paced=is_a_load)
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
    return _objects[handle].spec["cublas_version"]
