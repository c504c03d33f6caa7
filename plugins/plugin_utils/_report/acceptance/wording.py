"""The wording in acceptance.html for lists of nodes, parts, values, times and groups of findings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple, TypeVar

from ....module_utils._core.finding import Finding, Status, original_check, severity
from ....module_utils._core.subject import Subject, kind_noun, part_of
from ....module_utils._core.units import plural
from ..._settings.hostlists import fold_hosts, natural_order
from ..text import sentence
from ..tickets.redaction import without_output

_LONGEST_LIST = 260
_MOST_ROWS_OF_A_CHECK = 8
H = TypeVar("H")
T = TypeVar("T")


class NodeNames:
    """Writes a list of nodes briefly, as "all 64" or "node[01-08]". The appendix of acceptance.html has every name."""

    def __init__(self, total: int) -> None:
        self._total = total

    def __call__(self, names: Collection[str]) -> str:
        if len(set(names)) == self._total > 1:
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
    hardware = ((host, part_of(found["subject"])) for host, found in findings)
    parts = {(host, part["kind"], part["id"]): part for host, part in hardware}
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


def findings_in_words(findings: Iterable[Finding], most: int = 1) -> str:
    """Give the first `most` distinct messages of one host, each after the parts that it is about. Count the rest."""
    by_message: dict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        by_message[message_of(finding)].append(finding)
    texts = []
    for message, own in list(by_message.items())[:most]:
        parts = [("", finding) for finding in own if finding["subject"]["id"]]
        texts.append(f"{parts_in_words(parts)}: {message}" if parts else message)
    more = sum(map(len, list(by_message.values())[most:]))
    return " ".join(texts) + (f" (and {plural(more, 'more finding')})" if more else "")


class Statement(NamedTuple):
    """A text that is true of each of the hosts."""

    text: str
    hosts: list[str]


def statements_of(findings: Iterable[tuple[str, Finding]], most: int = 1) -> list[Statement]:
    """Put one check's findings in words. Hosts share a statement only if they have the same parts and figures."""
    by_host, by_text = defaultdict(list), defaultdict(list)
    for host, finding in findings:
        by_host[host].append(finding)
    for host, own in by_host.items():
        by_text[findings_in_words(own, most)].append(host)
    statements = sorted((Statement(*each) for each in by_text.items()), key=lambda each: -len(each.hosts))
    if len(statements) <= _MOST_ROWS_OF_A_CHECK:
        return statements
    shown = _MOST_ROWS_OF_A_CHECK - 1
    others = [host for each in statements[shown:] for host in each.hosts]
    return [*statements[:shown], Statement(f"Also on {len(others):,} more nodes, with other parts or figures.", others)]


class CheckFindings(NamedTuple):
    check: str
    status: Status
    findings: list[tuple[str, Finding]]  # pairs of host name and finding


def by_check(findings: Iterable[tuple[str, Finding]]) -> list[CheckFindings]:
    """Group the findings by check and status, with the worst first. Uncleared failures go by their own checks."""
    grouped = defaultdict(list)
    for host, finding in findings:
        grouped[finding["check"], finding["status"], original_check(finding)].append((host, finding))
    groups = (CheckFindings(check, status, own) for (check, status, _original_check), own in grouped.items())
    return sorted(groups, key=lambda each: severity(each.status))
