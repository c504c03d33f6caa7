"""A stand-in for the part of CuPy that the probes use. What the real one would punish, or let slip, raises Misuse."""

import _world

from . import cuda as cuda

_world.require("cupy")
