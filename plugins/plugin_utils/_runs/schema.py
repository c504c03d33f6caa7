"""The types that a saved event must fit, so that no rule compares a number that an edit has turned into text.

They are the records' own types, cut down to their numbers. Any key may be missing, as an event is checked before it is
upgraded, and other keys are let through, as a later release may.
"""

from __future__ import annotations

import functools
import types
import typing
from typing import Any, Optional, Union

import msgspec

from ...module_utils._core.info import Info
from ...module_utils._core.input import BadInput, shown
from ...module_utils._core.record import Record
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.declarations import THRESHOLDS

_NUMBER: Any = Union[float, bool, None]


def _struct(fields: dict[str, Any]) -> Any:
    numeric = [(key, checked, None) for key, declared in fields.items() if (checked := _numbers_of(declared))]
    return Optional[msgspec.defstruct("Numbers", numeric, gc=False)] if numeric else None


@functools.cache
def _numbers_of(declared: Any) -> Any:
    """The type that checks the numbers of a declared type. None if it has none, or allows something else there."""
    origin, arguments = typing.get_origin(declared), typing.get_args(declared)
    if declared in (int, float):
        return _NUMBER
    if origin in (Union, types.UnionType):
        choices = {_numbers_of(each) for each in arguments if each is not types.NoneType}
        return choices.pop() if len(choices) == 1 else None
    if origin in (list, dict) and (item := _numbers_of(arguments[-1])):
        return Optional[origin[item] if origin is list else origin[str, item]]
    return _struct(typing.get_type_hints(declared)) if typing.is_typeddict(declared) else None


@functools.cache
def _record_type(probe: str) -> Any:
    fields = typing.get_type_hints(Record)
    for scope in PROBES[probe].scopes:
        if scope.kind == "node":
            fields["node"] = scope.entry
        else:
            fields[f"{scope.kind}s"] = types.GenericAlias(list, scope.entry)
    return _struct(fields)


def _check_thresholds(judged: Json) -> None:
    """A threshold's type is known only to its parser."""
    for thresholds in (judged.get("thresholds", {}), *judged.get("model_thresholds", {}).values()):
        for key, value in thresholds.items():
            is_text = isinstance(value, str) and key in THRESHOLDS
            if is_text and isinstance(THRESHOLDS[key].parse(value, key), (int, float)):
                raise BadInput(f"{key} is the text {shown(value)}, but must be a number.")


def check_types(event: Json) -> None:
    """Raises BadInput, which names the key."""
    kind = event["event"]
    try:
        if kind == "info":
            msgspec.convert(event["info"], _numbers_of(Info))
        elif kind == "record" and event["record"]["probe"] in PROBES:
            msgspec.convert(event["record"], _record_type(event["record"]["probe"]))
    except msgspec.ValidationError as error:
        raise BadInput(f"a value has the wrong type. {error}.") from None
    if kind in ("plan", "record"):
        _check_thresholds(event[kind])
