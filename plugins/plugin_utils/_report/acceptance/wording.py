"""How the record writes nodes, values and times."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TypeVar

from ....module_utils._core.finding import Finding
from ....module_utils._core.subject import Subject, kind_noun
from ....module_utils._core.units import plural
from ..text import fold_hosts, natural_order

_LONGEST_LIST = 260
H = TypeVar("H")
T = TypeVar("T")


class Nodes:
    """Names some of a run's nodes in a few lines at most. The appendix has every name."""

    def __init__(self, total: int) -> None:
        self._total = total

    def __call__(self, names: Collection[str]) -> str:
        if len(names) == self._total > 1:
            return f"all {self._total:,}"
        return listed(names)


def listed(names: Collection[str]) -> str:
    if len(folded := fold_hosts(names)) <= _LONGEST_LIST:
        return folded
    ordered, count = sorted(names, key=natural_order), 1
    while 2 * count < len(ordered) and len(fold_hosts(ordered[: 2 * count])) <= _LONGEST_LIST:
        count *= 2
    return fold_hosts(ordered[:count]) + (f" and {len(ordered) - count:,} more" if count < len(ordered) else "")


def value_in_words(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, (list, tuple)):
        return " or ".join(map(value_in_words, value))
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def minute(at: str) -> str:
    return at[:16].replace("T", " ")


def part_name(subject: Subject) -> str:
    return f"{kind_noun(subject['kind'])} {subject['id']}" if subject["id"] else kind_noun(subject["kind"])


def parts_in_words(findings: Iterable[tuple[str, Finding]]) -> str:
    """Each finding comes with its host. A few parts are named, and more are counted."""
    parts = {(host, found["subject"]["kind"], found["subject"]["id"]): found["subject"] for host, found in findings}
    if len(names := dict.fromkeys(map(part_name, parts.values()))) <= 2:
        return ", ".join(names)
    kinds = [kind for _host, kind, _id in parts]
    return ", ".join(plural(kinds.count(kind), kind_noun(kind)) for kind in dict.fromkeys(kinds))


def hosts_by_value(values: Iterable[tuple[H, T]]) -> list[tuple[T, list[H]]]:
    """For values that cannot be hashed. Most equal the one before, which spares making a key."""
    groups: dict[str, tuple[T, list[H]]] = {}
    last = None
    for host, value in values:
        if last is None or last[0] != value:
            last = groups.setdefault(repr(value), (value, []))
        last[1].append(host)
    return list(groups.values())
