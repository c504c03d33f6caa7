"""Gives the records, parameters and gpu_info of earlier releases the keys that they did not write.

Runs of 1.2.0 hold records of 1.1.0 too, in merges and in standing failures. Each function changes what it is given.
"""

from __future__ import annotations

import functools
import types
import typing
from typing import Any, NamedTuple

from ...module_utils._core.info import Info
from ...module_utils._core.log_events import NoticeEvent, XidEvent
from ...module_utils._core.record import NodeEntry, Record
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.health.record import HealthNode
from ...module_utils._rules.expectations import GpuHardware

# What a probe did before it had these options.
_PARAMETERS: dict[str, Json] = {
    "host": {"shared_storage": [], "shared_storage_timeout_s": 20.0, "bmc": "never"},
    "pcie": {"beside_jobs": False},
    "memtest": {"hot": False},
    "internode": {"cross_rails": False},
    "stress": {"rest_s": None, "rest_every_s": None, "seed": None},
}
# What release 1.2.0 did not write: by probe, then by the place of the entries in its record.
_NEW_KEYS: dict[str, dict[str, Json]] = {
    "compute": {"gpus": {"emulated_units": None}},
    "internode": {
        "node": dict.fromkeys(("plugin", "partners_network")),
        "ports": {"lacks_gpu_direct": None},
        "pairs": {"crossings": None},
        "trials": dict.fromkeys(("gpu_direct", "partner_gpu_direct")),
    },
    "network": {
        "node": {"lent_cards": None},
        "ports": dict.fromkeys(("has_gid", "has_verbs_device", "has_data_direct")),
    },
    "nccl": {"groups": dict.fromkeys(("nvls_expected", "nvls_turned_off", "nvls_failure"))},
    "host": {"node": dict.fromkeys(("shared_storage", "hook_troubles", "nvme_drives", "bmc"))},
}
_NOT_NULL: dict[object, Json] = {XidEvent: {"before_reload": False}, NoticeEvent: {"before_lookback": False}}
# Here null says that nothing was wrong, and not that nothing was read. Every release wrote them.
_NEVER_FILLED = ("problem", "skipped", "unreadable", "gap")


class _Shape(NamedTuple):
    """What a declared type says of the dicts and lists that it allows."""

    defaults: Json  # a typed dict's keys that may be missing
    nested: dict[str, _Shape]  # a typed dict's keys that hold other typed dicts
    items: list[_Shape]  # of a list's or a plain dict's items
    choices: list[_Shape]  # of a union


def _has_typed_dicts(declared: Any) -> bool:
    return typing.is_typeddict(declared) or any(map(_has_typed_dicts, typing.get_args(declared)))


@functools.cache
def _shape_of(declared: Any) -> _Shape:
    if typing.is_typeddict(declared):
        fields = typing.get_type_hints(declared)
        nullable = [key for key in fields if types.NoneType in typing.get_args(fields[key])]
        defaults = {key: None for key in nullable if key not in _NEVER_FILLED} | _NOT_NULL.get(declared, {})
        return _Shape(
            defaults, {key: _shape_of(each) for key, each in fields.items() if _has_typed_dicts(each)}, [], []
        )
    inner = [_shape_of(each) for each in typing.get_args(declared) if _has_typed_dicts(each)]
    is_a_container = typing.get_origin(declared) in (list, dict)
    return _Shape({}, {}, inner, []) if is_a_container else _Shape({}, {}, [], inner)


def _fill(value: object, shape: _Shape) -> None:
    """Adds null, at any depth, for each missing key that the type allows to be null."""
    if not isinstance(value, (dict, list)):
        return
    for choice in shape.choices:
        _fill(value, choice)
    for item_shape in shape.items:
        for item in value.values() if isinstance(value, dict) else value:
            _fill(item, item_shape)
    if isinstance(value, dict):
        if not value.keys() >= shape.defaults.keys():
            value.update({key: default for key, default in shape.defaults.items() if key not in value})
        for key, nested in shape.nested.items():
            _fill(value.get(key), nested)


def upgrade_parameters(probe: str, parameters: Json) -> None:
    for key, value in _PARAMETERS.get(probe, {}).items():
        parameters.setdefault(key, value)
    if probe in PROBES:  # Release 1.2.0 saved the site checks' commands. They must not be saved anew.
        parameters.update(PROBES[probe].without_secrets(parameters))


def _entries_at(place: str, record: Json) -> list[Json]:
    if place == "trials":
        return [trial for pair in record.get("pairs", ()) for trial in pair["trials"]]
    return [record["node"]] if place == "node" else list(record.get(place, ()))


def add_new_keys(record: Json) -> None:
    """All that a record of release 1.2.0 needs."""
    if record["probe"] in _PARAMETERS:
        upgrade_parameters(record["probe"], record["parameters"])
    for place, defaults in _NEW_KEYS.get(record["probe"], {}).items():
        for entry in _entries_at(place, record):
            entry.update({key: value for key, value in defaults.items() if key not in entry})


def upgrade_record(record: Json) -> None:
    if record["probe"] not in PROBES:
        return
    add_new_keys(record)
    _fill(record["node"], _shape_of(HealthNode if record["probe"] == "health" else NodeEntry))
    _fill(record["gpus"], _shape_of(types.GenericAlias(list, _gpu_entry_type(record["probe"]))))


def _gpu_entry_type(probe: str) -> Any:
    """Release 1.1.0 had no other kind of entry."""
    return next((scope.entry for scope in PROBES[probe].scopes if scope.kind == "gpu"), object)


def upgrade_info(info: Json) -> None:
    _fill(info, _shape_of(Info))


def add_what_was_delivered(record: Record, info: Info) -> None:
    """Only gpu_info had a GPU's part number, InfoROM and memory size. As nulls they would differ from any order."""
    if record["probe"] != "health":
        return
    described: dict[object, Any] = {gpu["uuid"]: gpu for gpu in info["gpus"] if gpu["uuid"]}
    for gpu in typing.cast("list[Json]", record["gpus"]):
        if gpu["tested"] and gpu["uuid"] in described:
            gpu.update({key: described[gpu["uuid"]][key] for key in GpuHardware.__annotations__ if gpu[key] is None})
