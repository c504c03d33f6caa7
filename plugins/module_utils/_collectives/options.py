"""The options of every probe that runs collectives."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TypedDict

from .._core.input import BadInput, is_unset, parse_bytes, parse_duration, parse_integer, shown
from .._core.units import GIB, MIB
from .._core.untyped import Json

_MOST_SETTINGS = 200

NCCL_ARGUMENTS: Json = {
    "size": {"type": "str", "default": "1GiB"},
    "repeats": {"type": "int", "default": 10},
    "step_timeout": {"type": "str", "default": "60s"},
    "nccl_library": {"type": "path"},
    "nccl_environment": {"type": "dict"},
}


class NcclOptions(TypedDict):
    size_bytes: int
    repeats: int
    step_timeout_s: float
    nccl_library: str | None
    nccl_environment: dict[str, str]


def _parse_environment(given: object) -> dict[str, str]:
    if is_unset(given):
        return {}
    if not isinstance(given, dict) or len(given) > _MOST_SETTINGS:
        raise BadInput(
            f"nccl_environment is {shown(given)}; give up to {_MOST_SETTINGS} settings, as {{NCCL_NAME: value}}."
        )
    for name, value in given.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII):
            raise BadInput(f"nccl_environment has {shown(name)}, which is no name of a variable.")
        if value is None or isinstance(value, (list, dict)) or "\0" in str(value):
            raise BadInput(f"nccl_environment gives {name} the value {shown(value)}; give text or a number.")
        if name == "NCCL_COMM_ID":
            raise BadInput("nccl_environment sets NCCL_COMM_ID, which would make all groups of ranks meet as one.")
    # YAML reads `true` and `on` as a boolean, and NCCL reads only numbers.
    return {str(name): str(int(value) if isinstance(value, bool) else value) for name, value in given.items()}


def parse_nccl_options(options: Json) -> NcclOptions:
    library = None if is_unset(options["nccl_library"]) else str(options["nccl_library"]).strip()
    if library and not library.startswith("/"):
        raise BadInput(f"nccl_library is {shown(library)}; give the full path of libnccl.so.2 on the node.")
    return {
        "size_bytes": parse_bytes(options["size"], "size", MIB, 8 * GIB),
        "repeats": parse_integer(options["repeats"], "repeats", 1, 100),
        "step_timeout_s": parse_duration(options["step_timeout"], "step_timeout", most=3600),
        "nccl_library": library,
        "nccl_environment": _parse_environment(options["nccl_environment"]),
    }


def size_that_fits(size_bytes: int, memory_sizes: Iterable[int | None]) -> int:
    """Limit an array to a quarter of the smallest GPU's memory, as each rank holds two arrays and NCCL needs room."""
    return min([size_bytes, *(memory // 4 for memory in memory_sizes if memory)])


def covers_nccl(newer: NcclOptions, older: NcclOptions) -> bool:
    return newer["size_bytes"] >= older["size_bytes"] and newer["repeats"] >= older["repeats"]
