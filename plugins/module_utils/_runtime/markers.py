"""Evaluates an environment marker (PEP 508), such as `python_version < "3.10"`, for a node instead of this machine.

The `packaging` library does this too, but modules may rely only on the standard library.
"""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable
from typing import Any

from .packages import NodePlatform

_TOKEN = re.compile(r"""("[^"]*"|'[^']*')|~=|===""")
_VERSION = re.compile(r"([0-9]+(?:\.[0-9]+)*)(\.\*|\.?(?:a|b|rc|dev)[0-9]*)?")
_ORDERINGS: dict[type[ast.cmpop], Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def normalized(name: str) -> str:
    """The spelling in which names of packages and extras are compared."""
    return re.sub(r"[-_.]+", "-", name).lower()


def holds(marker: str, target: NodePlatform, extra: str = "") -> bool:
    """Raises ValueError if the marker is not valid."""
    values = {
        "python_version": target.python_version,
        "python_full_version": f"{target.python_version}.0",
        "implementation_version": f"{target.python_version}.0",
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "platform_machine": target.arch,
        "platform_system": "Linux",
        "platform_release": "",
        "platform_version": "",
        "sys_platform": "linux",
        "os_name": "posix",
        "extra": extra,
    }
    # A marker is a Python expression, except for two operators. === is parsed as ==, and ~= as the unused `is`.
    source = _TOKEN.sub(lambda match: match[1] or (" is " if match[0] == "~=" else "=="), " ".join(marker.split()))
    try:
        return _evaluate(ast.parse(source, mode="eval").body, values)
    except (SyntaxError, KeyError, ValueError):
        raise ValueError(f"{marker.strip()!r} is not a valid environment marker") from None


def _evaluate(node: ast.expr, values: dict[str, str]) -> bool:
    if isinstance(node, ast.BoolOp):
        combine = all if isinstance(node.op, ast.And) else any
        return combine(_evaluate(part, values) for part in node.values)
    if not isinstance(node, ast.Compare):
        raise ValueError
    sides = [node.left, *node.comparators]
    left, right = (values[side.id] if isinstance(side, ast.Name) else str(ast.literal_eval(side)) for side in sides)
    if any(isinstance(side, ast.Name) and side.id == "extra" for side in sides):
        left, right = normalized(left), normalized(right)
    return _compare(left, type(node.ops[0]), right)


def _compare(left: str, comparison: type[ast.cmpop], right: str) -> bool:
    if comparison in (ast.In, ast.NotIn):
        return (left in right) == (comparison is ast.In)
    first, second = _VERSION.fullmatch(left), _VERSION.fullmatch(right)
    if not (first and second):
        return _ORDERINGS[comparison](left, right)
    if comparison is ast.Is:  # ~=3.9 means >=3.9 and ==3.*
        return _compare(left, ast.GtE, right) and _compare(left, ast.Eq, second[1].rpartition(".")[0] + ".*")
    length = second[1].count(".") + 1 if second[2] == ".*" else None
    return _ORDERINGS[comparison](_sort_key(first)[:length], _sort_key(second)[:length])


def _sort_key(version: re.Match[str]) -> list[int]:
    """Padded, so that 3.9 equals 3.9.0. The last number puts a pre-release before its release."""
    numbers = [int(number) for number in version[1].split(".")]
    return [*numbers, *[0] * (4 - len(numbers)), 0 if version[2] else 1]
