"""The check on a whole rack. Only the controller makes it, but a module accepts its threshold as it does any other."""

from __future__ import annotations

from .._core.finding import Check
from .._core.threshold import Threshold, in_unit

MAX_EXCESS: Threshold[float] = Threshold(
    "max_rack_excess_c", in_unit("°?c"), 8, "Degrees that a rack's GPUs may run above like GPUs in the other racks."
)
HOT_RACK = Check(
    "fleet.hot_rack",
    "warn: under the same load, the GPUs of a rack (gpu_validate_rack) run hotter than like GPUs in the other racks",
    "Each node may still be within its limits, but the rack has less to spare on a warm day or in a long job.",
    "Check the rack's cooling before any node's: the inlet air, blanking panels, doors, and the coolant's flow.",
    (MAX_EXCESS,),
    of_heat=True,
)
