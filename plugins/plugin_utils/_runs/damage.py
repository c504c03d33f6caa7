"""Finds a number that has become text in a saved event, as after an edit or a trip through a spreadsheet.

A rule would crash on it or, worse, compare it wrongly. The records' own types say where the numbers are.
"""

from __future__ import annotations

import functools
import types
import typing
from collections.abc import Iterator
from typing import Any

from ...module_utils._core.info import Info
from ...module_utils._core.input import BadInput, shown
from ...module_utils._core.record import Record, entries_of
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.vocabulary import THRESHOLDS

_NUMBER = "number"
_EVERY = None  # in place of a key: each item of a list, or each value of a dict


@functools.cache
def _numbers_in(declared: Any) -> Any:
    """_NUMBER, or a dict that says the same of the type's members. Empty if it holds no number."""
    origin, arguments = typing.get_origin(declared), typing.get_args(declared)
    if declared in (int, float):
        return _NUMBER
    if origin in (typing.Union, types.UnionType):
        first, *others = (_numbers_in(each) for each in arguments if each is not types.NoneType)
        return first if all(each == first for each in others) else {}
    members: dict[str | None, Any] = {_EVERY: arguments[-1]} if origin in (list, dict) else {}
    if typing.is_typeddict(declared):
        members.update(typing.get_type_hints(declared).items())
    return {key: inner for key, member in members.items() if (inner := _numbers_in(member))}


def _check(value: Any, numbers: dict[str | None, Any], name: str) -> None:
    if _EVERY in numbers:
        items = value.values() if isinstance(value, dict) else value
        members = [(name, item, numbers[_EVERY]) for item in items]
    else:
        members = [(str(key), value[key], inner) for key, inner in numbers.items() if key in value]
    for key, member, inner in members:
        if inner is _NUMBER and isinstance(member, str):
            raise _is_text(key, member)
        if inner is not _NUMBER and isinstance(member, (dict, list)):
            _check(member, inner, key)


def _is_text(key: str, value: str) -> BadInput:
    return BadInput(f"{key} is the text {shown(value)}, but must be a number.")


def _typed_parts(event: Json) -> Iterator[tuple[Any, Any]]:
    if event["event"] == "info" and event["info"]:
        yield event["info"], Info
    elif event["event"] == "record" and event["record"]["probe"] in PROBES:
        yield event["record"], Record
        for scope in PROBES[event["record"]["probe"]].scopes:
            yield from ((entry, scope.entry) for entry in entries_of(event["record"], scope.kind))


def refuse_text_for_numbers(event: Json) -> None:
    for part, declared in _typed_parts(event):
        _check(part, _numbers_in(declared), event["event"])
    judged = event[event["event"]] if event["event"] in ("plan", "record") else {}
    for thresholds in (judged.get("thresholds", {}), *judged.get("model_thresholds", {}).values()):
        for key, value in thresholds.items():
            is_text = isinstance(value, str) and key in THRESHOLDS
            if is_text and isinstance(THRESHOLDS[key].parse(value, key), (int, float)):
                raise _is_text(key, value)
