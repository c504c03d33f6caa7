"""A stand-in for the part of CuPy that the probes use."""

import ctypes
from types import SimpleNamespace

import _world

_world.require("cupy")

from . import memory_kernels, runtime  # noqa: E402

cuda = SimpleNamespace(runtime=runtime)
_WIDTHS = {"float16": 2, "float32": 4, "float64": 8}
_INVERTED = bytes(range(255, -1, -1))


def _count(pointer, amount):
    ctypes.c_uint64.from_address(pointer).value += amount


def _invert(pointer, words):
    if not runtime.gpu["corrupts_managed"]:
        ctypes.memmove(pointer, ctypes.string_at(pointer, 4 * words).translate(_INVERTED), 4 * words)
    runtime.spend(4 * words / 3e9)


def _compare(result, _reference, counter):
    last_word = ctypes.c_uint32.from_address(result + runtime.buffers[result].size - 4)
    _count(counter, (bool(last_word.value) + runtime.gpu["wrong_words_per_product"]) * (not runtime.gpu["blind"]))
    last_word.value = 0


_KERNELS = {
    "invert": _invert,
    "randomize": lambda *_arguments: None,
    "compare": _compare,
    "spot_check": lambda *arguments: _count(arguments[-1], runtime.gpu["wrong_in_reference"]),
}


class RawModule:
    def __init__(self, code):
        self._code = code

    def get_function(self, name):
        if "nvrtc" in _world.SPEC["missing"]:
            raise RuntimeError("CuPy failed to load libnvrtc.so.13: cannot open shared object file")
        assert f" {name}(" in self._code

        def launch(_grid, _block, arguments):
            runtime.enter("launch")
            return _KERNELS[name](*arguments) if name in _KERNELS else memory_kernels.run(name, *arguments)

        return launch


class empty:
    def __init__(self, shape, dtype):
        self._order, self._width = shape[0], _WIDTHS[dtype]
        self.data = SimpleNamespace(ptr=runtime.malloc(self._order**2 * self._width))

    def dot(self, _other, out):
        runtime.enter("dot")
        runtime.spend(2 * self._order**3 / runtime.gpu["rates"][f"fp{8 * self._width}_tflops"] / 1e12, paced=True)
        return out
