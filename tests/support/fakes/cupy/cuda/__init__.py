from .. import _devices, _launches, _nvrtc
from . import cublas as cublas
from . import driver as driver
from . import runtime as runtime

Module, nvrtc = _launches.Module, _nvrtc


class Device:
    __slots__ = ("compute_capability",)

    def __init__(self, ordinal):
        self.compute_capability = str(_devices.by_ordinal(ordinal).architecture)
