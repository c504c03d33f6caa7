"""CuPy's modules. Nothing is compiled: a launch is checked against the source, then runs the kernel's stand-in."""

import ctypes
import itertools
import math
import re

from _world import Misuse

from . import _devices, _memory
from ._kernels import KERNELS

_MOST_THREADS_IN_BLOCK = 1024
_INVALID_VALUE, _NO_BINARY_FOR_GPU = 1, 209
_pointers = itertools.count(0x9000)
SHARED_LIMITS = {}  # by a function's pointer


def _declarations(code):
    """Return each kernel's parameters, keyed by its name. Macros for `__global__ void` or parameters are expanded."""
    code = code.replace("\\\n", " ")
    macros = dict(re.findall(r"#define (\w+) +(.*)", code))
    markers = [
        r"__global__\s+void(?: __launch_bounds__\([^)]*\))?",
        *(name for name, text in macros.items() if "__global__" in text),
    ]
    return {
        name: [part for each in listed.split(",") for part in macros.get(each.strip(), each).split(",") if part.strip()]
        for name, listed in re.findall(rf"(?:{'|'.join(markers)})\s+(\w+)\(([^)]*)\)", code)
    }


def _count(sizes):
    if not (isinstance(sizes, tuple) and 1 <= len(sizes) <= 3 and all(isinstance(n, int) and n > 0 for n in sizes)):
        raise Misuse(f"A grid or a block is a tuple of one to three positive integers, not {sizes!r}")
    return math.prod(sizes)


class Launch:
    """What a kernel's stand-in gets before the kernel's own arguments."""

    def __init__(self, name, device, threads, shared_bytes, module):
        self.shared_bytes, self.source, self.architecture = shared_bytes, module._source, module._architecture
        self.name, self.device, self.spec, self.threads = name, device, device.spec, threads

    def allocation(self, pointer, size):
        return _memory.reachable(self.device, pointer, size)

    def address(self, pointer, size):
        """Check that this GPU may use these bytes, and return their address in this process."""
        return _memory.address_of(self.allocation(pointer, size), pointer)

    def read(self, pointer, size):
        return ctypes.string_at(self.address(pointer, size), size)

    def write(self, pointer, data):
        ctypes.memmove(self.address(pointer, len(data)), data, len(data))


class Module:
    __slots__ = ("_architecture", "_declared", "_source")

    def load(self, image):
        """A binary runs only on its own architecture, while PTX also runs on any later architecture."""
        target, _, self._source = image.decode().partition("\n")
        self._architecture, own = int(re.search(r"\d+", target)[0]), _devices.enter("load").architecture
        if self._architecture > own or (target.startswith("sm_") and self._architecture != own):
            raise _devices.CUDARuntimeError(_NO_BINARY_FOR_GPU)
        self._declared = _declarations(self._source)

    def get_function(self, name):
        if name not in self._declared:
            raise Misuse(f"The source has no kernel {name}")
        if name not in KERNELS:
            raise Misuse(f"The kernel {name} has no stand-in. Add one to tests/support/fakes/cupy/_kernels.py")
        parameters, loaded_on = self._declared[name], _devices.enter("get_function")

        def launch(grid, block, arguments, shared_mem=0, stream=None):
            device = _devices.enter("launch")
            if shared_mem > SHARED_LIMITS.get(launch.ptr, 48 << 10):
                raise _devices.CUDARuntimeError(_INVALID_VALUE)
            if stream and stream.ptr not in (each.handle for each in device.streams):
                raise Misuse(f"{stream.ptr:#x} is no stream of this GPU")
            if device is not loaded_on:
                raise Misuse(f"The kernel {name} was loaded on another GPU")
            if _count(block) > _MOST_THREADS_IN_BLOCK:
                raise Misuse(f"A block of {block} threads")
            if len(arguments) != len(parameters):
                raise Misuse(f"The kernel {name} takes {len(parameters)} arguments, not {len(arguments)}")
            for parameter, argument in zip(parameters, arguments):
                if not isinstance(argument, float if "double" in parameter and "*" not in parameter else int):
                    raise TypeError(f"{argument!r} is no {parameter.strip()}")
                if isinstance(argument, int) and not -(2**63) <= argument < 2**63:
                    raise OverflowError(f"{argument} does not fit a signed 64-bit integer")
                if "*" in parameter:
                    _memory.reachable(device, argument)
            device.finish_copy()
            KERNELS[name](Launch(name, device, _count(grid) * _count(block), shared_mem, self), *arguments)

        launch.ptr = next(_pointers)
        return launch
