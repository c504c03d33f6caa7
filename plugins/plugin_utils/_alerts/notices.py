"""Writes the next chat or mail message (notice) for an address in gpu_notify: what has changed since its last one."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TypedDict

from ...module_utils._core.finding import UNFIT
from ...module_utils._core.units import format_duration, plural
from .._report.text import shortened
from .._runs.repair_wording import attempt_text, outcome_text
from .._runs.repairs import Repair, seconds_out_of_service
from .._settings.hostlists import fold_hosts
from .nodes import FleetNode
from .repair_news import RepairNews, repair_news

Trouble = Literal["unfit", "held", "over_limit"]

_LONGEST_NOTICE = 1990  # Discord allows 2,000 characters, with the line break after the title.
_MAX_LINES, _LONGEST_HOSTS, _LONGEST_FAULTS, _LONGEST_REPAIR, _LONGEST_REPORT = 3, 60, 80, 160, 200
# Matches a word such as gpu-01 or pcie.width. No chat service reads such a word as an @mention or as markup.
_PLAIN_WORD = re.compile(r"[^\W_]+(?:[_.:/-][^\W_]+)*,?")


class LastTold(TypedDict):
    """The state of the fleet when an address in gpu_notify was last brought up to date."""

    troubles: dict[str, list[Trouble]]  # keyed by host; hosts with no trouble are left out
    repairs: dict[str, list[str]]  # keyed by host: the `news_keys` of its repairs
    counter: str | None  # the id of the history's change counter; a rebuilt history gets a new id
    sequence: float  # that counter's value when the address was last brought up to date
    is_undelivered: bool  # The latest notice did not reach the address.


class Notice(NamedTuple):
    title: str
    body: str
    is_good_news: bool


class _Item(NamedTuple):
    """A node that has changed since the last notice."""

    node: FleetNode
    repair_text: str = ""  # what is new in its repair
    ended: Repair | None = None  # the repair from which it is back


class _News(NamedTuple):
    held: list[_Item]
    unfit: list[_Item]  # failed validation, but not closed to jobs by the gate or a hook
    back: list[_Item]  # fit and in service again
    over_limit: list[_Item]
    handed_over: list[_Item]  # The playbook repair can do no more for them.
    under_repair: list[_Item]  # A repair step was taken, and they are not back.


def troubles_of(node: FleetNode) -> list[Trouble]:
    has: dict[Trouble, bool | None] = {
        "unfit": node.is_unfit,
        "held": node.status["held"],
        "over_limit": node.status["over_limit"],
    }
    return [trouble for trouble, is_so in has.items() if is_so]


def _item_of_unfinished_repair(node: FleetNode, repairs: RepairNews) -> _Item | None:
    if repairs.handed_over:
        return _Item(node, outcome_text(repairs.handed_over))
    if repairs.steps:
        latest = {attempt["step"]: attempt for attempt in repairs.steps}
        return _Item(node, "; ".join(map(attempt_text, latest.values())))
    return None


def _news(nodes: list[FleetNode], told: LastTold, counter: str | None) -> _News:
    news = _News([], [], [], [], [], [])
    for node in nodes:
        before, now = set(told["troubles"].get(node.name, ())), set(troubles_of(node))
        new = now - before
        repairs = repair_news(node.repairs, told["repairs"].get(node.name, ()))
        if repairs.ended and not now:
            news.back.append(_Item(node, outcome_text(repairs.ended), repairs.ended))
            continue
        if repair_item := _item_of_unfinished_repair(node, repairs):
            (news.handed_over if repairs.handed_over else news.under_repair).append(repair_item)
        if "over_limit" in new:
            news.over_limit.append(_Item(node))
        elif "held" in now:
            if new and not repair_item:
                news.held.append(_Item(node))
        elif "unfit" in now:
            if new or "held" in before:
                news.unfit.append(_Item(node))
        elif not (now or repair_item):
            # A node may have been closed and reopened between two notices, as when a hook drained it and this run
            # released it. The history's change counter shows that, unless a rebuild has reset the counter.
            was_out_meanwhile = counter == told["counter"] and node.status["last_out"] > told["sequence"]
            if node.verdict and (before or was_out_meanwhile):
                news.back.append(_Item(node))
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


def _time_out_text(items: list[_Item]) -> str:
    durations = {seconds_out_of_service(item.ended) or 0 for item in items if item.ended}
    if not durations:
        return ""
    return f"out of service for {'up to ' if len(durations) > 1 else ''}{format_duration(max(durations))}"


def _lines(items: list[_Item], most: int) -> Iterator[str]:
    """Yield one line for each group of nodes with the same faults and repair, the largest group first."""
    alike: dict[tuple[str, str], list[_Item]] = defaultdict(list)
    for item in items:
        alike[_faults_text(item.node, with_parts=len(items) <= _MAX_LINES), item.repair_text].append(item)
    groups = sorted(alike.items(), key=lambda group: -len(group[1]))
    for (faults, repair), members in groups[:most]:
        hosts = _hosts_text(item.node.name for item in members)
        parts = shortened(faults, _LONGEST_FAULTS), shortened(repair, _LONGEST_REPAIR), _time_out_text(members)
        yield f"{hosts}: {'; '.join(filter(None, parts))}" if any(parts) else hosts
    if others := sum(len(members) for _, members in groups[most:]):
        yield f"and {others:,} more" if most else plural(others, "node")


def notice_for(nodes: list[FleetNode], told: LastTold, counter: str | None, report: str) -> Notice | None:
    """Return the notice for an address, or None if nothing has changed. `report` is the run's folder."""
    news = _news(nodes, told, counter)
    sections = [
        ("over the limit", "The gate left these open to jobs, at its limit or for a shared fault:", news.over_limit),
        ("unfit", "Unfit:", news.unfit),
        ("needing a person", "Needing a person:", news.handed_over),
        ("held", "Held:", news.held),
        ("under repair", "Repair steps taken, and not yet back:", news.under_repair),
        ("back", "Back:", news.back),
    ]
    sections = [section for section in sections if section[2]]
    if not sections:
        return None
    title = "GPU nodes: " + ", ".join(f"{len(members):,} {word}" for word, _, members in sections)
    unfit, held = sum(node.is_unfit for node in nodes), sum(bool(node.status["held"]) for node in nodes)
    total = f"Of {plural(len(nodes), 'node')}, {unfit:,} unfit and {held:,} held."
    for most_lines in range(_MAX_LINES, -1, -1):  # Shorten every section until the notice fits.
        paragraphs = ["\n".join([heading, *_lines(members, most_lines)]) for _, heading, members in sections]
        body = "\n\n".join([*paragraphs, f"{total}\nReport: {shortened(report, _LONGEST_REPORT)}"])
        if len(title + body) <= _LONGEST_NOTICE:
            break
    return Notice(title, body, is_good_news=bool(news.back) and len(sections) == 1)
