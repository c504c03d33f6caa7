"""A stand-in for the part of CuPy that the probes use. Any wrong use raises Misuse, even if CuPy allows it."""

import _world

from . import cuda as cuda

_world.require("cupy")
