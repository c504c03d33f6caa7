"""Gives the records, parameters and gpu_info of earlier releases the keys that they did not write.

A run of 1.2.0 can hold records of 1.1.0 too, in merges and in standing failures. Every function here works in place.
"""

from __future__ import annotations

import copy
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
from ...module_utils._runner.journal import JournalEntry

# Probe parameters that old releases lacked, each with the value that matches how the probe behaved in those releases.
_PARAMETERS: dict[str, Json] = {
    "host": {"shared_storage": [], "shared_storage_timeout_s": 20.0, "bmc": "never"},
    "pcie": {"beside_jobs": False, "backend": "auto"},
    "memtest": {"hot": False},
    "internode": {"cross_rails": False},
    "stress": {"rest_s": None, "rest_every_s": None, "seed": None, "replay_seed": None},
}
# The keys that release 1.2.0 did not write, by probe and then by the part of the record that holds them.
_NEW_KEYS: dict[str, dict[str, Json]] = {
    "health": {"node": {"imex": None}, "gpus": dict.fromkeys(("tray", "ras", "xgmi", "partition_mode"))},
    "memtest": {"gpus": dict.fromkeys(("partitions", "card_bytes", "least_margin_c"))},
    "compute": {"gpus": dict.fromkeys(("emulated_units", "wrong_l2"))},
    "stress": {"hot_votes": {"wrong_l2": None}, "gpus": {"hot_replay": None}},
    "internode": {
        "node": dict.fromkeys(("plugin", "partners_network", "rack", "nvlink")),
        "ports": {"lacks_gpu_direct": None},
        "pairs": {"crossings": None},
        "trials": dict.fromkeys(("gpu_direct", "partner_gpu_direct")),
    },
    "network": {
        "node": {"lent_cards": None},
        "ports": dict.fromkeys(("has_gid", "has_verbs_device", "has_data_direct")),
    },
    "nccl": {"groups": dict.fromkeys(("nvls_expected", "nvls_turned_off", "nvls_failure"))},
    "host": {"node": dict.fromkeys(("shared_storage", "hook_troubles", "unrestored", "nvme_drives", "bmc"))},
}
# A key that an old record lacks is normally filled in with null. These keys, listed by TypedDict, get another value.
_NOT_NULL: dict[object, Json] = {XidEvent: {"before_reload": False}, NoticeEvent: {"before_lookback": False}}
# For these keys null means "nothing was wrong", so filling one in could hide a fault. Every release wrote them anyway.
_NEVER_FILLED = ("problem", "skipped", "unreadable", "gap")


class _Shape(NamedTuple):
    """A declared type, reduced to what `_fill` needs in order to find the missing keys at every depth."""

    defaults: Json  # for a TypedDict: the value to give each key if it is missing
    nested: dict[str, _Shape]  # for a TypedDict: the keys that hold other TypedDicts
    items: list[_Shape]  # for a list or a plain dict: the shape of its items
    choices: list[_Shape]  # for a union: the shape of each choice


def _has_typed_dicts(declared: Any) -> bool:
    return typing.is_typeddict(declared) or any(map(_has_typed_dicts, typing.get_args(declared)))


@functools.cache
def _shape_of(declared: Any) -> _Shape:
    if typing.is_typeddict(declared):
        fields = typing.get_type_hints(declared)
        nullable = [key for key in fields if types.NoneType in typing.get_args(fields[key])]
        defaults = {key: None for key in nullable if key not in _NEVER_FILLED} | _NOT_NULL.get(declared, {})
        nested = {key: _shape_of(field) for key, field in fields.items() if _has_typed_dicts(field)}
        return _Shape(defaults, nested, [], [])
    inner = [_shape_of(argument) for argument in typing.get_args(declared) if _has_typed_dicts(argument)]
    is_a_container = typing.get_origin(declared) in (list, dict)
    return _Shape({}, {}, inner, []) if is_a_container else _Shape({}, {}, [], inner)


def _fill(value: object, shape: _Shape) -> None:
    """Add null, at any depth, for each missing key that the type allows to be null."""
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


def migrate_parameters(probe: str, parameters: Json) -> None:
    for key, value in _PARAMETERS.get(probe, {}).items():
        parameters.setdefault(key, value)
    if probe in PROBES:  # Release 1.2.0 saved the site checks' commands, which may hold secrets. Remove them.
        parameters.update(PROBES[probe].options.without_secrets(parameters))


def _entries_at(place: str, record: Json) -> list[Json]:
    if place == "trials":
        return [trial for pair in record.get("pairs", ()) for trial in pair["trials"]]
    if place == "hot_votes":
        return [gpu["hot_vote"] for gpu in record["gpus"] if gpu.get("hot_vote")]
    return [record["node"]] if place == "node" else list(record.get(place, ()))


def add_new_keys(record: Json) -> None:
    """Add the keys that are new since release 1.2.0. A record of that release needs no other migration."""
    if record["probe"] in _PARAMETERS:
        migrate_parameters(record["probe"], record["parameters"])
    for gpu in record.get("gpus", ()):
        gpu.setdefault("vendor", "nvidia" if gpu.get("uuid") else None)
    for place, defaults in _NEW_KEYS.get(record["probe"], {}).items():
        for entry in _entries_at(place, record):
            entry.update({key: value for key, value in defaults.items() if key not in entry})


def migrate_record(record: Json) -> None:
    """Migrate a record of any earlier release, by searching its types for the keys that it lacks."""
    if record["probe"] not in PROBES:
        return
    add_new_keys(record)
    _fill(record["node"], _shape_of(HealthNode if record["probe"] == "health" else NodeEntry))
    _fill(record["gpus"], _shape_of(types.GenericAlias(list, _gpu_entry_type(record["probe"]))))


def _gpu_entry_type(probe: str) -> Any:
    """Return the type of the probe's GPU entries. Release 1.1.0 had no links, ports, pairs or groups to migrate."""
    return next((scope.entry for scope in PROBES[probe].judging.scopes if scope.kind == "gpu"), object)


def add_new_info_keys(info: Json) -> None:
    """Add the keys of gpu_info that are new since release 1.2.0."""
    for gpu in info.get("gpus", ()):
        gpu.setdefault("instances", None)
        gpu.setdefault("tray", None)
        gpu.setdefault("vendor", "nvidia")
        gpu.setdefault("partition_mode", None)


def migrated_journal_entry(entry: JournalEntry) -> JournalEntry:
    """Return a copy with today's keys. A node's journal outlasts upgrades, and its command may be older than ours."""
    migrated = typing.cast(Json, copy.deepcopy(entry))
    if migrated["record"]:
        add_new_keys(migrated["record"])
    if migrated["info"]:
        add_new_info_keys(migrated["info"])
    return typing.cast(JournalEntry, migrated)


def migrate_info(info: Json) -> None:
    _fill(info, _shape_of(Info))


def copy_gpu_details_from_info(record: Record, info: Info) -> None:
    """Fill in an old health record's part numbers, InfoROM versions and memory sizes, which only gpu_info had.

    Left as nulls, they would fail any check against the hardware that the user expects, such as a part number.
    """
    if record["probe"] != "health":
        return
    described: dict[object, Any] = {gpu["uuid"]: gpu for gpu in info["gpus"] if gpu["uuid"]}
    for gpu in typing.cast("list[Json]", record["gpus"]):
        if gpu["tested"] and gpu["uuid"] in described:
            gpu.update({key: described[gpu["uuid"]][key] for key in GpuHardware.__annotations__ if gpu[key] is None})
