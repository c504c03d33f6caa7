"""Parts that keep failing, and slots that fail whatever is in them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ...module_utils._core.finding import Finding, Status
from ...module_utils._core.subject import Subject, kind_noun
from ...module_utils._core.units import plural
from ...module_utils._judging.history_checks import FAIL_ON_REPEATS, REPEAT, REPEAT_DAYS
from .._runs.past import Fault
from .._state.clearing import place_of
from .._state.cohorts import first_day
from .._state.faults import is_a_sign_of_wear, with_sightings
from .._state.limits import limits_of_host
from .._state.observation import Observation
from .._state.sightings import faults_shown_by

_OF_A_SLOT = "Check the slot, its riser, its power and its cooling before another part goes in."
_OF_A_NODE = "Look for the cause in the node itself, even if it passes now."


def signs_of_wear(observation: Observation, faults: list[Fault]) -> list[Fault]:
    """Those of this machine and its parts that are open, or ended within repeat_days."""
    since = first_day(observation.at, limits_of_host(observation.host)[REPEAT_DAYS])
    return [
        fault
        for fault in faults
        if is_a_sign_of_wear(fault)
        and not fault["machine_replaced"]
        and (not fault["ending"] or fault["ending"]["at"] >= since)
        and place_of(fault, observation.host.name, observation.machine)
    ]


def _episodes(faults: list[Fault]) -> list[Fault]:
    """The first fault of each. There was a pass between any two."""
    first: dict[str, Fault] = {}
    for fault in faults:
        first.setdefault(fault["episode"], fault)
    return list(first.values())


def _listed(faults: list[Fault]) -> str:
    return ", ".join(f"{each['finding']['check']} on {each['first']['at'][:10]}" for each in faults[-3:])


def repeats(observation: Observation, earlier: list[Fault]) -> Iterator[Finding]:
    if not any(map(is_a_sign_of_wear, earlier)):
        return
    limits = limits_of_host(observation.host)
    status: Status = "fail" if limits[FAIL_ON_REPEATS] else "warn"
    if not (days := limits[REPEAT_DAYS]):
        return
    slots = {part["identity"]: part["subject"] for part in observation.machine["parts"]} if observation.machine else {}
    of_parts: dict[str | None, list[Fault]] = defaultdict(list)
    of_slots: dict[tuple[str, str | None], list[Fault]] = defaultdict(list)
    for fault in signs_of_wear(observation, with_sightings(earlier, faults_shown_by(observation), observation)):
        subject = fault["finding"]["subject"]
        (of_parts[fault["part"]] if fault["moves_with_part"] else of_slots[subject["kind"], subject["id"]]).append(
            fault
        )

    def again(subject: Subject, episodes: list[Fault], action: str | None) -> Finding:
        times = f"has failed {len(episodes)} times in {plural(days, 'day')}, and passed in between"
        message = f"This {kind_noun(subject['kind'])} {times}: {_listed(episodes)}."
        return REPEAT.finding(status, message, measured=len(episodes), limit=1, subject=subject, action=action)

    for part, faults in of_parts.items():
        if len(episodes := _episodes(faults)) > 1:
            yield again(slots[part], episodes, None)
    for faults in of_slots.values():
        subject, by_part = faults[0]["finding"]["subject"], {each["part"]: each for each in faults if each["part"]}
        if len(by_part) > 1:
            what = "GPUs" if subject["kind"] == "gpu" else "cards"
            message = f"This slot has failed with {len(by_part)} different {what}: {_listed(list(by_part.values()))}."
            yield REPEAT.finding(status, message, measured=len(by_part), limit=1, subject=subject, action=_OF_A_SLOT)
        elif not by_part and len(episodes := _episodes(faults)) > 1:
            yield again(subject, episodes, _OF_A_NODE)
