"""docs/records.md, from the records' TypedDicts and the comment on each key: on its line, or on the lines above."""

from __future__ import annotations

import ast
import functools
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core import record
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.info import Info
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.probe import Probe
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES

from .markdown import code, table

_INTRODUCTION = """\
# Records and facts

A *record* holds one probe's measurements and findings for one node. Each module returns its record as
[a fact](own-playbooks.md), and `ansible-doc fleetcheck.gpu.<module>` lists its options.

A key ends in its unit: `_gbs` is 10^9 bytes a second, `_gbit` 10^9 bits a second, `_s` seconds, `_us` microseconds,
`_c` °C and `_w` watts. A value that is unknown or was not measured is null, never 0.
`make docs` generates this page from the code.
"""
# Every probe's entry extends one of these, whose keys are listed only once.
_COMMON_ENTRIES = (record.LoadedGpu, record.GpuEntry, record.PartEntry, record.JudgedNode, record.NodeEntry)
_TYPE_WORDS = {str: "text", int: "integer", float: "number", bool: "boolean", object: "any", Any: "any"}
_HEADINGS = ("Key", "Type", "Meaning")


@functools.cache
def _comments(typed_dict: type) -> dict[str, str]:
    """Return the comment on each key, inherited keys included."""
    source = inspect.getsource(typed_dict)
    definition = ast.parse(source).body[0]
    assert isinstance(definition, ast.ClassDef)
    comments: dict[str, str] = {}
    for base_name in map(ast.unparse, definition.bases):  # A TypedDict does not keep its bases before Python 3.12.
        if is_typeddict(base := getattr(sys.modules[typed_dict.__module__], base_name)):
            comments |= _comments(base)
    for above, key, trailing in re.findall(r"^((?:    # .*\n)*)    (\w+): [^#\n]*(?:# (.*))?", source, re.MULTILINE):
        comments[key] = trailing or " ".join(above.replace("    # ", "").split())
    return comments


def _sentence(comment: str) -> str:
    text = re.sub(r"\bNone\b", "null", " ".join(comment.split())).replace(". null", ". Null")
    return text[0].upper() + text[1:].removesuffix(".") + "." if text else ""


def _link(typed_dict: type) -> str:
    return f"[{typed_dict.__name__}](#{typed_dict.__name__.lower()})"


def _type_in_words(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if is_typeddict(hint):
        return _link(hint)
    if origin is Literal:
        return code(arguments)
    if origin in (Union, UnionType):
        return " or ".join(_type_in_words(each) for each in arguments if each is not NoneType)
    if origin is list:
        return f"list of {_type_in_words(arguments[0])}"
    if origin is dict:
        return f"dict of {_type_in_words(arguments[1])}"
    return _TYPE_WORDS.get(hint, "list")  # JSON writes a tuple as a list.


def _rows(typed_dict: type, meanings: Mapping[str, str]) -> dict[str, tuple[str, str, str]]:
    """Return each key's row. `meanings` stands in for the comments that are missing."""
    return {
        key: (f"`{key}`", _type_in_words(hint), _sentence(_comments(typed_dict).get(key) or meanings.get(key, "")))
        for key, hint in get_type_hints(typed_dict).items()
    }


def _entry_types(probe: Probe[Any]) -> dict[str, type]:
    """Return the type of each of the record's entries, by its place in the record."""
    entries = {"node" if scope.kind == "node" else f"{scope.kind}s[]": scope.entry for scope in probe.judging.scopes}
    # A probe that has no rules about the node can still give it keys, in a type beside those of its other entries.
    module = sys.modules[next(iter(entries.values())).__module__]
    for each in vars(module).values():
        is_its_own = is_typeddict(each) and each.__module__ == module.__name__ and each not in _COMMON_ENTRIES
        if is_its_own and record.NodeEntry.__annotations__.keys() <= each.__annotations__.keys():
            entries.setdefault("node", each)
    return entries


def _entry_section(probe: Probe[Any], place: str, entry: type) -> str:
    rows = _rows(entry, {metric.key: metric.label for scope in probe.judging.scopes for metric in scope.metrics})
    common = next(each for each in _COMMON_ENTRIES if each.__annotations__.keys() <= rows.keys())
    own = [row for key, row in rows.items() if key not in common.__annotations__]
    start = f"### {probe.name}: {place}\n\nThe keys of {_link(common)}"
    return f"{start}, and these:\n\n{table(_HEADINGS, own)}" if own else f"{start}.\n"


def _type_section(heading: str, typed_dict: Any) -> str:
    about = f"{_sentence(typed_dict.__doc__)}\n\n" if typed_dict.__doc__ else ""
    rows = _rows(typed_dict, {})
    required_first = sorted(rows, key=lambda key: key in typed_dict.__optional_keys__)
    return f"{heading}\n\n{about}{table(_HEADINGS, [rows[key] for key in required_first])}"


def _nested_types(hint: Any) -> Iterator[type]:
    """Yield the TypedDicts inside a type, at any depth."""
    for inner in get_type_hints(hint).values() if is_typeddict(hint) else get_args(hint):
        if is_typeddict(inner):
            yield inner
        yield from _nested_types(inner)


def _where_to_find(probe: Probe[Any]) -> str:
    if probe.for_a_job:
        return f"Only [a diagnosis](diagnose.md) has this record, for {probe.for_a_job} jobs."
    source = f"the module `{probe.module}`" if probe.module else "the role `gpu_validate`"
    return f"The fact `{probe.fact}`, from {source}."


def render() -> str:
    sections = [_INTRODUCTION, _type_section("## A record", record.Record), _type_section("## gpu_info", Info)]
    nested = {*_COMMON_ENTRIES, *_nested_types(record.Record), *_nested_types(Info)}
    for name, probe in PROBES.items():
        sections.append(f"## {name}\n\n{_where_to_find(probe)}\n")
        for place, entry in _entry_types(probe).items():
            sections.append(_entry_section(probe, place, entry))
            nested.update(_nested_types(entry))
    sections.append("## Shared and nested types\n")
    for each in sorted(nested, key=lambda each: each.__name__):
        sections.append(_type_section(f"### {each.__name__}", each))
    return "\n".join(sections)
