"""Writes the next chat or mail message (notice) for an address in gpu_notify: what has changed since its last one."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TypedDict

from ...module_utils._core.finding import UNFIT
from ...module_utils._core.units import plural
from .._report.text import fold_hosts, shortened
from .nodes import FleetNode

Trouble = Literal["unfit", "held", "over_limit"]

# With these limits, a notice stays under the 2,000 characters that Discord allows.
_MAX_LINES, _LONGEST_HOSTS, _LONGEST_FAULTS, _LONGEST_REPORT = 3, 60, 80, 200
# Matches a word such as gpu-01 or pcie.width. No chat service reads such a word as an @mention or as markup.
_PLAIN_WORD = re.compile(r"[^\W_]+(?:[_.:/-][^\W_]+)*,?")


class LastTold(TypedDict):
    """The state of the fleet when an address in gpu_notify was last brought up to date."""

    troubles: dict[str, list[Trouble]]  # keyed by host; hosts with no trouble are left out
    counter: str | None  # the id of the history's change counter; a rebuilt history gets a new id
    sequence: float  # that counter's value when the address was last brought up to date
    is_undelivered: bool  # The latest notice did not reach the address.


class Notice(NamedTuple):
    title: str
    body: str
    is_good_news: bool


class _News(NamedTuple):
    """The nodes that have changed since the last notice."""

    held: list[FleetNode]
    unfit: list[FleetNode]  # failed validation, but not closed to jobs by the gate or a hook
    back: list[FleetNode]  # fit and in service again
    over_limit: list[FleetNode]


def troubles_of(node: FleetNode) -> list[Trouble]:
    has: dict[Trouble, bool | None] = {
        "unfit": node.is_unfit,
        "held": node.status["held"],
        "over_limit": node.status["over_limit"],
    }
    return [trouble for trouble, is_so in has.items() if is_so]


def _news(nodes: list[FleetNode], told: LastTold, counter: str | None) -> _News:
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
            # A node may have been closed and reopened between two notices, as when a hook drained it and this run
            # released it. The history's change counter shows that, unless a rebuild has reset the counter.
            was_out_meanwhile = counter == told["counter"] and node.status["last_out"] > told["sequence"]
            if node.verdict and (before or was_out_meanwhile):
                news.back.append(node)
    return news


def _plain_words(text: str) -> str:
    """Drop the characters that a chat service could read as an @mention or as markup."""
    return " ".join(_PLAIN_WORD.findall(text))


def _faults_text(node: FleetNode, with_parts: bool) -> str:
    """Name the node's failed checks. Their messages are left out, as they may quote a site command's secret output."""
    faults = [fault for fault in node.faults if fault["status"] in UNFIT]
    if not faults and node.status["held_for"]:
        held_for = node.status["held_for"]
        return _plain_words(held_for if node.status["held"] else f"was held for {held_for}")
    if not faults and node.status["held"]:
        faults = node.faults
    names: dict[str, str] = {}
    for fault in faults:
        check, part = fault["check"], fault["part"]
        names.setdefault(check, f"{check} on {part}" if part and with_parts else check)
    return _plain_words(", ".join(names.values()))


def _hosts_text(names: Iterable[str]) -> str:
    names = [_plain_words(name) for name in names]
    folded = fold_hosts(names)
    return folded if len(folded) <= _LONGEST_HOSTS else f"{shortened(folded, _LONGEST_HOSTS)} {len(names):,} in all"


def _lines(nodes: list[FleetNode]) -> Iterator[str]:
    """Yield one line for each group of nodes with the same faults, the largest group first."""
    by_faults: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        by_faults[_faults_text(node, with_parts=len(nodes) <= _MAX_LINES)].append(node.name)
    groups = sorted(by_faults.items(), key=lambda group: -len(group[1]))
    for faults, names in groups[:_MAX_LINES]:
        if faults:
            yield f"{_hosts_text(names)}: {shortened(faults, _LONGEST_FAULTS)}"
        else:
            yield _hosts_text(names)
    if others := sum(len(names) for _, names in groups[_MAX_LINES:]):
        yield f"and {others:,} more"


def notice_for(nodes: list[FleetNode], told: LastTold, counter: str | None, report: str) -> Notice | None:
    """Return the notice for an address, or None if nothing has changed. `report` is the run's folder."""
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
    title = "GPU nodes: " + ", ".join(f"{len(members):,} {word}" for word, _, members in sections)
    paragraphs = ["\n".join([heading, *_lines(members)]) for _, heading, members in sections]
    unfit, held = sum(node.is_unfit for node in nodes), sum(bool(node.status["held"]) for node in nodes)
    total = f"Of {plural(len(nodes), 'node')}, {unfit:,} unfit and {held:,} held."
    body = "\n\n".join([*paragraphs, f"{total}\nReport: {shortened(report, _LONGEST_REPORT)}"])
    return Notice(title, body, is_good_news=not (news.held or news.unfit or news.over_limit))
