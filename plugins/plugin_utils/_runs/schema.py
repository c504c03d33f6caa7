"""Checks that the numbers in a saved event are still numbers, and that a hand edit has not turned one into text.

The types to check against are derived from the records' own TypedDicts, keeping only the numeric fields. Any key may
be missing, because an event is checked before it is upgraded. Unknown keys are allowed, as later releases may add some.
"""

from __future__ import annotations

import functools
import types
import typing
from typing import Any, Optional, Union

import msgspec

from ...module_utils._core.info import Info
from ...module_utils._core.input import BadInput, shown
from ...module_utils._core.record import Record, instances_of
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.declarations import THRESHOLDS

_NUMBER: Any = Union[float, bool, None]


def _numeric_struct(fields: dict[str, Any]) -> Any:
    """Return a msgspec struct with only the fields that hold numbers at some depth, or None if there are none."""
    numeric = [(key, checked, None) for key, declared in fields.items() if (checked := _numeric_type(declared))]
    return Optional[msgspec.defstruct("Numbers", numeric, gc=False)] if numeric else None


@functools.cache
def _numeric_type(declared: Any) -> Any:
    """Return a type that checks only the numbers in `declared`. None if it has no numbers, or also allows text."""
    origin, arguments = typing.get_origin(declared), typing.get_args(declared)
    if declared in (int, float):
        return _NUMBER
    if origin in (Union, types.UnionType):
        choices = {_numeric_type(choice) for choice in arguments if choice is not types.NoneType}
        return choices.pop() if len(choices) == 1 else None
    if origin in (list, dict) and (item := _numeric_type(arguments[-1])):
        return Optional[origin[item] if origin is list else origin[str, item]]
    return _numeric_struct(typing.get_type_hints(declared)) if typing.is_typeddict(declared) else None


@functools.cache
def _record_type(probe: str) -> Any:
    fields = typing.get_type_hints(Record)
    for scope in PROBES[probe].judging.scopes:
        if scope.kind == "node":
            fields["node"] = scope.entry
        else:
            fields[f"{scope.kind}s"] = types.GenericAlias(list, scope.entry)
    return _numeric_struct(fields)


def _check_thresholds(plan_or_record: Json) -> None:
    """Refuse a numeric threshold that was saved as text, such as "80" for 80.

    Thresholds have no TypedDict, so each threshold's parser tells whether it is numeric.
    """
    for thresholds in (plan_or_record.get("thresholds", {}), *plan_or_record.get("model_thresholds", {}).values()):
        for key, value in thresholds.items():
            is_text = isinstance(value, str) and key in THRESHOLDS
            if is_text and isinstance(THRESHOLDS[key].parse(value, key), (int, float)):
                raise BadInput(f"{key} is the text {shown(value)}, but must be a number.")


def check_types(event: Json) -> None:
    """Raise BadInput, naming the key, if the event has something other than a number where a number belongs."""
    kind = event["event"]
    try:
        if kind == "info":
            msgspec.convert(event["info"], _numeric_type(Info))
        elif kind == "record" and event["record"]["probe"] in PROBES:
            msgspec.convert(event["record"], _record_type(event["record"]["probe"]))
            if instances := [each for gpu in event["record"].get("gpus") or () for each in instances_of(gpu)]:
                msgspec.convert({"gpus": instances}, _record_type(event["record"]["probe"]))
    except msgspec.ValidationError as error:
        raise BadInput(f"a value has the wrong type. {error}.") from None
    if kind in ("plan", "record"):
        _check_thresholds(event[kind])
