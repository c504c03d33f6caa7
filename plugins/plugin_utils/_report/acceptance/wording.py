"""The wording in acceptance.html for lists of nodes, parts, values, times and groups of findings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple, TypeVar

from ....module_utils._core.finding import Finding, Status, severity
from ....module_utils._core.subject import Subject, kind_noun
from ....module_utils._core.units import plural
from ..._settings.hostlists import fold_hosts, natural_order
from ..text import sentence
from ..tickets.redaction import without_output

_LONGEST_LIST = 260
H = TypeVar("H")
T = TypeVar("T")


class NodeNames:
    """Writes a list of nodes briefly, as "all 64" or "node[01-08]". The appendix of acceptance.html has every name."""

    def __init__(self, total: int) -> None:
        self._total = total

    def __call__(self, names: Collection[str]) -> str:
        if len(names) == self._total > 1:
            return f"all {self._total:,}"
        return listed(names)


def listed(names: Collection[str]) -> str:
    """Write the names as in "node[01-08]". If that is still too long, give the first names and count the rest."""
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


def part_name(subject: Subject) -> str:
    return f"{kind_noun(subject['kind'])} {subject['id']}" if subject["id"] else kind_noun(subject["kind"])


def parts_in_words(findings: Iterable[tuple[str, Finding]]) -> str:
    """Name the parts that the findings are about. If there are more than two names, count the parts instead."""
    parts = {(host, found["subject"]["kind"], found["subject"]["id"]): found["subject"] for host, found in findings}
    if len(names := dict.fromkeys(map(part_name, parts.values()))) <= 2:
        return ", ".join(names)
    kinds = [kind for _host, kind, _id in parts]
    return ", ".join(plural(kinds.count(kind), kind_noun(kind)) for kind in dict.fromkeys(kinds))


def hosts_by_value(values: Iterable[tuple[H, T]]) -> list[tuple[T, list[H]]]:
    """Group hosts by an unhashable value, using its repr(). That is slow, so a value equal to the last one skips it."""
    groups: dict[str, tuple[T, list[H]]] = {}
    last = None
    for host, value in values:
        if last is None or last[0] != value:
            last = groups.setdefault(repr(value), (value, []))
        last[1].append(host)
    return list(groups.values())


def message_of(finding: Finding) -> str:
    """Return the message without any output of a site check, which may hold secrets that the vendor must not see."""
    return sentence(without_output(finding["message"]), 240)


class CheckFindings(NamedTuple):
    check: str
    status: Status
    findings: list[tuple[str, Finding]]  # pairs of host name and finding

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(host for host, _ in self.findings))

    def summary(self, most: int = 1) -> str:
        """Return the first `most` distinct messages, and say how many more there are."""
        distinct = list({without_output(finding["message"]): finding for _, finding in self.findings}.values())
        more = len(distinct) - most
        return " ".join(map(message_of, distinct[:most])) + (f" (and {more:,} more)" if more > 0 else "")


def by_check(findings: Iterable[tuple[str, Finding]]) -> list[CheckFindings]:
    """Group the findings by check and status, with the worst status first."""
    grouped = defaultdict(list)
    for host, finding in findings:
        grouped[finding["check"], finding["status"]].append((host, finding))
    return sorted((CheckFindings(*key, own) for key, own in grouped.items()), key=lambda each: severity(each.status))
