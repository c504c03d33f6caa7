"""Notices that a machine's driver, firmware or kernel has changed, and whether the machine has been loaded since.

A version belongs to a part. So a swapped part with another version is no change, nor is a version that was not read.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from .._runs.past import Comparison
from .._runs.versions import PartVersions, Upgrade, VersionChange, Versions
from .observation import Observation
from .traits import TRAITS, as_text, versions_of

_MAX_UPGRADES = 20  # for each host; every run saves a copy, so the list needs a limit


def no_versions() -> Versions:
    return Versions(known={}, upgrades=[], rates=[], measured_by=[], validation="", began={}, at="", count=0)


def changes_between(earlier: PartVersions, now: PartVersions) -> Iterator[VersionChange]:
    """Yield a change for each trait in which a part that was read both times has another version."""
    for key, by_part in now.items():
        before = earlier.get(key, {})
        if changed := [part for part, version in by_part.items() if before.get(part, version) != version]:
            old, new = (str(as_text(versions[part] for part in changed)) for versions in (before, by_part))
            yield VersionChange(trait=key, label=TRAITS[key].label, before=old, now=new)


def changes_of(upgrades: Iterable[Upgrade]) -> list[VersionChange]:
    return [change for upgrade in upgrades for change in upgrade["changes"]]


def describe_changes(changes: Iterable[VersionChange]) -> str:
    """Return a text such as "driver 570.1 -> 580.2, kernel 6.8 -> 6.11"."""
    return ", ".join(dict.fromkeys(f"{each['label']} {each['before']} -> {each['now']}" for each in changes))


def version_mark(host: str, upgrades: Sequence[Upgrade]) -> str:
    """Return a text that stands for the host's present versions. A measured value is stored with it.

    It is the last upgrade's id, or else the host's name. So a GPU from another host never has one of this host's marks.
    """
    return upgrades[-1]["id"] if upgrades else host


def upgrades_since(mark: str, upgrades: Sequence[Upgrade]) -> Sequence[Upgrade]:
    """Return the upgrades that came after a value with this `version_mark`. A value with no mark is older than all."""
    if not mark:
        return upgrades
    return next((upgrades[index:] for index, upgrade in enumerate(upgrades) if upgrade["follows"] == mark), [])


def not_yet_loaded(versions: Versions | None) -> list[Upgrade]:
    """Return the upgrades since the host's last full load. They make it due for a load test."""
    return [upgrade for upgrade in versions["upgrades"] if not upgrade["loaded_by"]] if versions else []


def _with_readings(known: PartVersions, seen: PartVersions) -> PartVersions:
    """A part that was not read keeps its version, unless a new part has appeared and so may have taken its place."""
    merged = dict(known)
    for key, by_part in seen.items():
        earlier = known.get(key, {})
        merged[key] = earlier | by_part if by_part.keys() <= earlier.keys() else by_part
    return merged


def _is_late(versions: Versions, observation: Observation) -> bool:
    return observation.began_before(versions["began"], versions["at"])


def _ran_under(versions: Versions, seen: PartVersions) -> bool:
    """Return whether a late validation's readings prove that it ran after the upgrades that await a load."""
    changed = {change["trait"] for change in changes_of(not_yet_loaded(versions))}
    return changed <= seen.keys() and not any(changes_between(versions["known"], seen))


def with_versions_seen(versions: Versions, observation: Observation) -> Versions:
    """Take in the versions that a validation read. An older validation than the last one changes nothing."""
    if observation.validation == versions["validation"] or _is_late(versions, observation):
        return versions
    seen = versions_of(observation.host.info, observation.records)
    if changes := list(changes_between(versions["known"], seen)):
        upgrade = Upgrade(
            id=observation.validation,
            follows=version_mark(observation.host.name, versions["upgrades"]),
            run=observation.run,
            at=observation.at,
            changes=changes,
            was_tried=False,
            loaded_by=None,
        )
        upgrades = [*versions["upgrades"], upgrade][-_MAX_UPGRADES:]
        versions = {**versions, "upgrades": upgrades, "rates": [], "measured_by": []}
    return {
        **versions,
        "known": _with_readings(versions["known"], seen),
        "validation": observation.validation,
        "began": observation.began,
        "at": observation.trusted_date,
        "count": versions["count"] + 1,
    }


def with_rates(versions: Versions, comparison: Comparison | None, run: str) -> Versions:
    """Add the rates that a validation was the first to measure since the last upgrade."""
    rates = comparison.get("rates", []) if comparison else []
    known = {(rate["kind"], rate["metric"], rate["platform"]) for rate in versions["rates"]}
    if new := [rate for rate in rates if (rate["kind"], rate["metric"], rate["platform"]) not in known]:
        return {**versions, "rates": [*versions["rates"], *new], "measured_by": [*versions["measured_by"], run]}
    return versions


def with_load(versions: Versions, observation: Observation) -> Versions:
    """Note the validation's load, or its attempt at one, in the upgrades that await a load."""
    if not observation.tried_a_load:
        return versions
    loaded_by = observation.run if observation.completed_a_load else None
    upgrades: list[Upgrade] = [
        upgrade if upgrade["loaded_by"] else {**upgrade, "was_tried": True, "loaded_by": loaded_by}
        for upgrade in versions["upgrades"]
    ]
    return {**versions, "upgrades": upgrades}


def versions_after(observation: Observation, stored: Versions | None) -> Versions:
    """Return the host's versions after a validation of its own machine. `stored` has them from before."""
    versions, past = stored or no_versions(), observation.host.past
    saved = past.get("versions") if past else None
    if _is_late(versions, observation):
        if not _ran_under(versions, versions_of(observation.host.info, observation.records)):
            return versions
    elif saved and saved["count"] > versions["count"]:  # The run may know of runs that were pruned since.
        versions = saved
    versions = with_versions_seen(versions, observation)
    if versions["upgrades"]:
        versions = with_rates(versions, past["comparison"] if past else None, observation.run)
    return with_load(versions, observation)
