"""Parts that keep failing, and slots that fail whatever is in them."""

from __future__ import annotations

import datetime
from collections import defaultdict
from collections.abc import Iterator

from ...module_utils._core.finding import Finding
from ...module_utils._core.status import Status
from ...module_utils._core.subject import Subject, noun
from ...module_utils._core.units import plural
from ...module_utils._judging.fleet_checks import OUTLIER
from ...module_utils._judging.history_checks import FAIL_ON_REPEATS, REPEAT, REPEAT_DAYS
from ...module_utils._judging.shared_rules import COUNT
from .._runs.past import Episode, Failure
from .._state.limits import limits_of_host
from .failures import failures_of
from .visit import Visit

# These say that a part is not the one that was ordered, or not set up as it should be. They say nothing of wear.
_NO_WEAR = ("config.", "driver.", "port.firmware", COUNT.name, OUTLIER.name)
_OF_A_SLOT = "Check the slot, its riser, its power and its cooling before another part goes in."
_OF_A_NODE = "Look for the cause in the node itself, even if it passes now."
_OPEN = "9999"


def episode_of(failure: Failure, until: str | None = None) -> Episode | None:
    finding = failure["finding"]
    is_of_wear = finding["status"] == "fail" and "waived" not in finding and not finding["check"].startswith(_NO_WEAR)
    if not is_of_wear or failure["weight"] == "gap" or (failure["parameters"] or {}).get("drill"):
        return None
    if not (failure["part"] or failure["weight"] == "binding"):  # such as a disk that fills up now and then
        return None
    return {
        "check": finding["check"],
        "host": failure["host"],
        "subject": finding["subject"],
        "part": failure["part"],
        "follows": failure["follows"],
        "since": failure["since"],
        "until": until,
    }


def first_day(at: str, days: int) -> str:
    return (datetime.date.fromisoformat(at[:10]) - datetime.timedelta(days)).isoformat()


def _spells(episodes: list[Episode]) -> list[Episode]:
    """The first of each stretch of time in which something stood. So there was a pass between any two."""
    spells: list[Episode] = []
    until = ""
    for episode in sorted(episodes, key=lambda each: each["since"]):
        if not spells or (episode["since"] >= until and episode["since"] != spells[-1]["since"]):
            spells.append(episode)
        until = max(until, episode["until"] or _OPEN)
    return spells


def _listed(episodes: list[Episode]) -> str:
    return ", ".join(f"{each['check']} on {each['since'][:10]}" for each in episodes[-3:])


def repeats(visit: Visit, earlier: list[Episode]) -> Iterator[Finding]:
    limits = limits_of_host(visit.host)
    status: Status = "fail" if limits[FAIL_ON_REPEATS] else "warn"
    days = limits[REPEAT_DAYS]
    if not (days and earlier):
        return
    recent = [each for each in earlier if (each["until"] or _OPEN) >= first_day(visit.at, days)]
    recent += filter(None, map(episode_of, failures_of(visit)))
    slots = {part["identity"]: part["subject"] for part in (visit.machine["parts"] if visit.machine else ())}
    of_parts: dict[str | None, list[Episode]] = defaultdict(list)
    of_places: dict[tuple[str, str | None], list[Episode]] = defaultdict(list)
    for each in recent:
        place = each["subject"]["kind"], each["subject"]["id"]
        (of_parts[each["part"]] if each["follows"] else of_places[place]).append(each)

    def again(subject: Subject, spells: list[Episode], action: str | None) -> Finding:
        times = f"has failed {len(spells)} times in {plural(days, 'day')}, and passed in between"
        message = f"This {noun(subject['kind'])} {times}: {_listed(spells)}."
        return REPEAT.finding(status, message, measured=len(spells), limit=1, subject=subject, action=action)

    for part, episodes in of_parts.items():
        if part in slots and len(spells := _spells(episodes)) > 1:
            yield again(slots[part], spells, None)
    for episodes in of_places.values():
        subject, by_part = episodes[0]["subject"], {each["part"]: each for each in episodes if each["part"]}
        if len(by_part) > 1:
            what = "GPUs" if subject["kind"] == "gpu" else "cards"
            message = f"This slot has failed with {len(by_part)} different {what}: {_listed(list(by_part.values()))}."
            yield REPEAT.finding(status, message, measured=len(by_part), limit=1, subject=subject, action=_OF_A_SLOT)
        elif not by_part and len(spells := _spells(episodes)) > 1:
            yield again(subject, spells, _OF_A_NODE)
