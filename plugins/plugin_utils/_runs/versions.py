"""A machine's versions, and their changes. Runs and the history save these, so the keys are part of both formats."""

from __future__ import annotations

from typing import TypedDict

from ...module_utils._core.event_order import Moment
from ...module_utils._core.subject import Kind

# By the trait's key, and then by the part's UUID, GUID or serial number. The node itself is the part "".
PartVersions = dict[str, dict[str, str]]


class VersionChange(TypedDict):
    trait: str
    label: str
    before: str
    now: str


class Upgrade(TypedDict):
    """The versions that one validation found changed. A downgrade is kept in the same way."""

    id: str  # that validation's id
    follows: str  # the `version_mark` that the host had before
    run: str
    at: str
    changes: list[VersionChange]
    was_tried: bool  # A run has since tried to load the node.
    loaded_by: str | None  # the first run since then whose load tested all the GPUs


class RateChange(TypedDict):
    """One rate of a host, as the mean over its parts: last measured before an upgrade, and first measured after it."""

    kind: Kind
    model: str
    metric: str
    platform: str  # the conditions, which were the same both times
    since: str  # the `version_mark` under which `before` was measured
    before: float
    now: float
    noise: float  # the largest loss that scatter could explain, as a share of `before`


class Versions(TypedDict):
    known: PartVersions  # each version as it was last read
    upgrades: list[Upgrade]  # oldest first
    rates: list[RateChange]  # across the last upgrade
    measured_by: list[str]  # the runs that gave `rates`
    # The last validation that was taken in, and how many there have been. Of two copies, the higher count is newer.
    validation: str
    began: Moment
    at: str
    count: int
