"""What has changed since an address was last told, and the notice that says so."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TypedDict

from ...module_utils._core.finding import UNFIT
from ...module_utils._core.units import plural
from .._report.text import fold_hosts, shortened
from .nodes import Node

Trouble = Literal["unfit", "held", "over_limit"]

# With these a notice stays under the 2,000 characters that Discord allows.
_MOST_LINES, _LONGEST_HOSTS, _LONGEST_FAULTS, _LONGEST_REPORT = 3, 60, 80, 200
# Letters and digits, with single marks between them. That is no mention, link or markup in any chat.
_PLAIN_WORD = re.compile(r"[^\W_]+(?:[_.:/-][^\W_]+)*,?")


class Told(TypedDict):
    """The fleet as an address knows it."""

    troubles: dict[str, list[Trouble]]  # by host; only those that have any
    counter: str | None  # the history's, and
    sequence: float  # how far it had counted
    is_undelivered: bool


class Notice(NamedTuple):
    title: str
    body: str
    is_good_news: bool


class _News(NamedTuple):
    held: list[Node]
    unfit: list[Node]  # and not held
    back: list[Node]
    over_limit: list[Node]


def troubles_of(node: Node) -> list[Trouble]:
    has: dict[Trouble, bool | None] = {
        "unfit": node.is_unfit,
        "held": node.status["held"],
        "over_limit": node.status["over_limit"],
    }
    return [trouble for trouble, is_so in has.items() if is_so]


def _news(nodes: list[Node], told: Told, counter: str | None) -> _News:
    news = _News([], [], [], [])
    for node in nodes:
        before, now = set(told["troubles"].get(node.name, ())), set(troubles_of(node))
        new = now - before
        if "over_limit" in new:
            news.over_limit.append(node)
        elif "held" in now:
            if new:
                news.held.append(node)
        elif "unfit" in now:
            if new or "held" in before:
                news.unfit.append(node)
        elif not now:
            # A hook may have drained it, and this very run released it. A rebuilt history counts anew.
            was_out_meanwhile = counter == told["counter"] and node.status["last_out"] > told["sequence"]
            if node.verdict and (before or was_out_meanwhile):
                news.back.append(node)
    return news


def _plain(text: str) -> str:
    return " ".join(_PLAIN_WORD.findall(text))


def _faults(node: Node, with_parts: bool) -> str:
    """Only the checks' names. A finding's message is a node's own text, and may quote a site check."""
    faults = [fault for fault in node.faults if fault["status"] in UNFIT]
    if not faults and node.status["held_for"]:
        return _plain(("" if node.status["held"] else "was held for ") + node.status["held_for"])
    if not faults and node.status["held"]:
        faults = node.faults
    names: dict[str, str] = {}
    for fault in faults:
        check, part = fault["check"], fault["part"]
        names.setdefault(check, f"{check} on {part}" if part and with_parts else check)
    return _plain(", ".join(names.values()))


def _hosts(names: Iterable[str]) -> str:
    names = [_plain(name) for name in names]
    folded = fold_hosts(names)
    return folded if len(folded) <= _LONGEST_HOSTS else f"{shortened(folded, _LONGEST_HOSTS)} {len(names):,} in all"


def _lines(nodes: list[Node]) -> Iterator[str]:
    """One for the nodes that have the same faults, the most common first."""
    by_faults: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        by_faults[_faults(node, with_parts=len(nodes) <= _MOST_LINES)].append(node.name)
    groups = sorted(by_faults.items(), key=lambda group: -len(group[1]))
    for faults, names in groups[:_MOST_LINES]:
        yield _hosts(names) + (f": {shortened(faults, _LONGEST_FAULTS)}" if faults else "")
    if others := sum(len(names) for _, names in groups[_MOST_LINES:]):
        yield f"and {others:,} more"


def notice_for(nodes: list[Node], told: Told, counter: str | None, report: str) -> Notice | None:
    """None if nothing has changed. `report` is the folder of the run."""
    news = _news(nodes, told, counter)
    sections = [
        ("over the limit", "The gate left these open to jobs, at its limit or for a shared fault:", news.over_limit),
        ("unfit", "Unfit:", news.unfit),
        ("held", "Held:", news.held),
        ("back", "Back:", news.back),
    ]
    sections = [section for section in sections if section[2]]
    if not sections:
        return None
    title = "GPU nodes: " + ", ".join(f"{len(own):,} {word}" for word, _, own in sections)
    paragraphs = ["\n".join([heading, *_lines(own)]) for _, heading, own in sections]
    unfit, held = sum(node.is_unfit for node in nodes), sum(bool(node.status["held"]) for node in nodes)
    total = f"Of {plural(len(nodes), 'node')}, {unfit:,} unfit and {held:,} held."
    body = "\n\n".join([*paragraphs, f"{total}\nReport: {shortened(report, _LONGEST_REPORT)}"])
    return Notice(title, body, is_good_news=not (news.held or news.unfit or news.over_limit))
