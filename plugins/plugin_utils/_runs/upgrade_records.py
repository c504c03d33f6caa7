"""Gives the records, parameters and gpu_info of release 1.1.0 the keys that it did not write.

Runs of 1.2.0 hold them too, in merges and in standing failures. Each function changes what it is given.
"""

from __future__ import annotations

import functools
import types
import typing
from typing import Any, NamedTuple

from ...module_utils._core.info import Info
from ...module_utils._core.record import NodeEntry, Record
from ...module_utils._core.telemetry import XidEvent
from ...module_utils._core.untyped import Json
from ...module_utils._judging.expectations import Delivered
from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.health.record import HealthNode

# What a probe did before it had these options.
_PARAMETERS: dict[str, Json] = {
    "pcie": {"beside_jobs": False},
    "memtest": {"hot": False},
    "stress": {"rest_s": None, "rest_every_s": None, "seed": None},
}
_NOT_NULL: dict[object, Json] = {XidEvent: {"before_reload": False}}
# Here null says that nothing was wrong, and not that nothing was read. Every release wrote them.
_NEVER_FILLED = ("problem", "skipped", "unreadable", "gap")


class _Keys(NamedTuple):
    defaults: Json
    nested: Json  # the declared types of the keys that hold other typed dicts


def _has_typed_dicts(declared: Any) -> bool:
    return typing.is_typeddict(declared) or any(map(_has_typed_dicts, typing.get_args(declared)))


@functools.cache
def _keys_of(typed_dict: Any) -> _Keys:
    declared = typing.get_type_hints(typed_dict)
    nullable = [key for key in declared if types.NoneType in typing.get_args(declared[key])]
    defaults = {key: None for key in nullable if key not in _NEVER_FILLED} | _NOT_NULL.get(typed_dict, {})
    return _Keys(defaults, {key: each for key, each in declared.items() if _has_typed_dicts(each)})


def _fill(value: object, declared: Any) -> None:
    """Adds null, at any depth, for each missing key that the type allows to be null."""
    origin, arguments = typing.get_origin(declared), typing.get_args(declared)
    if typing.is_typeddict(declared) and isinstance(value, dict):
        keys = _keys_of(declared)
        for key, default in keys.defaults.items():
            value.setdefault(key, default)
        for key, nested in keys.nested.items():
            _fill(value.get(key), nested)
    elif origin in (typing.Union, types.UnionType):
        for choice in arguments:
            _fill(value, choice)
    elif origin in (list, dict) and isinstance(value, (list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            _fill(item, arguments[-1])


def upgrade_parameters(probe: str, parameters: Json) -> None:
    for key, value in _PARAMETERS.get(probe, {}).items():
        parameters.setdefault(key, value)


def upgrade_record(record: Json) -> None:
    if record["probe"] not in PROBES:
        return
    upgrade_parameters(record["probe"], record["parameters"])
    _fill(record["node"], HealthNode if record["probe"] == "health" else NodeEntry)
    _fill(record["gpus"], types.GenericAlias(list, _gpu_entry_type(record["probe"])))


def _gpu_entry_type(probe: str) -> Any:
    """Release 1.1.0 had no other kind of entry."""
    return next((scope.entry for scope in PROBES[probe].scopes if scope.kind == "gpu"), object)


def upgrade_info(info: Json) -> None:
    _fill(info, Info)


def add_what_was_delivered(record: Record, info: Info) -> None:
    """Only gpu_info had a GPU's part number, InfoROM and memory size. As nulls they would differ from any order."""
    if record["probe"] != "health":
        return
    described: dict[object, Any] = {gpu["uuid"]: gpu for gpu in info["gpus"] if gpu["uuid"]}
    for gpu in typing.cast("list[Json]", record["gpus"]):
        if gpu["tested"] and gpu["uuid"] in described:
            gpu.update({key: described[gpu["uuid"]][key] for key in Delivered.__annotations__ if gpu[key] is None})
