"""Declares the check for an AMD card's memory outside its partitions. The controller reads it too, for retests."""

from __future__ import annotations

from .._core.finding import Check
from .._core.problem import FAULT, HUNG
from .._core.repair import NO_REPAIR
from .amd_errors import FATAL
from .shared_rules import NEW_CORRECTED, NEW_UNCORRECTED

NO_PARTITION = Check(
    "memtest.no_partition",
    "skip: some of an AMD card's memory lies in no compute partition",
    "No job can use that memory, and no test can reach it. Linux may have run out of DRM device numbers.",
    "To test all of it, set the compute partition mode to SPX and retest.",
    repair=NO_REPAIR,
    in_place_of=("memtest.errors", NEW_UNCORRECTED.name, NEW_CORRECTED.name, FAULT.name, HUNG.name, FATAL.name),
)
