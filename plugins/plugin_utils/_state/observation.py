"""What one validation, or one entry of a node's journal, tells of a host. The state learns from nothing else.

Puts runs and observations in the order in which they began, also where a clock was wrong.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeVar

from ...module_utils._core.event_order import BOOT, JOURNAL, Moment, is_after
from ...module_utils._core.finding import Finding
from ...module_utils._core.record import Record
from ...module_utils._rules.controller_checks import GONE, IDENTITY, REPEAT, SWAPPED
from .._runs.past import Machine
from .._runs.run import Host, Origin, Verdict
from .machines import is_same_machine, seen_machine, with_unseen_parts
from .samples import GroupKey, Samples, samples_of

HISTORY_COUNTER = "history "  # starts the name of a history's counter
_FROM_COMPARING_WITH_THE_PAST = {check.name for check in (GONE, IDENTITY, REPEAT, SWAPPED)}

# judged: a validation that has its verdict, or whose run has ended.
# unjudged: one of a run that was killed, or is still going. It has not been compared with other nodes.
# kept: the records that a merged run has kept of an earlier one. journal: an entry of the node's journal.
ObservationSource = Literal["judged", "unjudged", "kept", "journal"]


@dataclass
class Observation:
    validation: str
    run: str  # the one that probed the host
    at: str
    host: Host
    verdict: Verdict
    source: ObservationSource = "judged"
    date_is_trusted: bool = True  # Not so if it lies in the future, or is from the node's clock.
    run_was_killed: bool = False  # or is still going
    run_is_partial: bool = False  # It was stopped or killed.
    origins: list[Origin] = field(
        default_factory=list
    )  # the saved run that holds it, after those that it was made from
    peers: Mapping[str, int] = field(default_factory=dict)  # how many it was compared with, by comparison_key
    scatter: Mapping[GroupKey, float] = field(default_factory=dict)  # of like parts, as a share of their median
    measured: Samples | None = None
    known: Machine | None = None  # what the name stood for before, where the host's own past does not say

    @cached_property
    def records(self) -> list[Record]:
        return self.host.own_records

    @cached_property
    def findings(self) -> list[Finding]:
        """What this validation itself found."""
        return [
            finding
            for finding in self.verdict["findings"]
            if not (finding["check"] in _FROM_COMPARING_WITH_THE_PAST or "earlier" in finding or "from_run" in finding)
        ]

    @cached_property
    def samples(self) -> Samples:
        if self.measured and len(self.records) == len(self.host.records):
            return self.measured
        return samples_of(self.host, self.records)

    @cached_property
    def seen_machine(self) -> Machine | None:
        return seen_machine(self.host)

    @property
    def earlier_machine(self) -> Machine | None:
        return (self.host.past and self.host.past["machine"]) or self.known

    @property
    def wrong_machine_answered(self) -> bool:
        """Whether another host's machine answered in place of this one's."""
        identity = self.host.past and self.host.past["identity"]
        return bool(identity and identity["is_displaced"])

    @cached_property
    def machine(self) -> Machine | None:
        """What the name stands for now, with what is known of it and was not seen."""
        now, earlier = self.seen_machine, self.earlier_machine
        if self.wrong_machine_answered:
            return earlier
        if now and earlier and not is_same_machine(earlier, now):
            return now
        return with_unseen_parts(now, earlier, self.host)

    @property
    def is_a_drill(self) -> bool:
        return any(record["parameters"].get("drill") for record in self.records)

    @cached_property
    def began(self) -> Moment:
        on_the_node = next((record["order"]["began"] for record in self.records if "order" in record), {})
        return self.host.plan["began"] | on_the_node

    def found(self, on_the_node: Moment) -> Moment:
        """When a result of it became known. `on_the_node` is when the node had it."""
        in_the_history = self.host.past["moment"] if self.host.past else {}
        return in_the_history | self.host.arrived_moment | on_the_node

    def began_after(self, moment: Moment, date: str) -> bool:
        """`date` decides only if no counter can."""
        if not (moment or date):  # As for a demand in the gate's reason, which was there when the run began.
            return True
        after = is_after(self.began, moment)
        return (self.date_is_trusted and self.at >= date) if after is None else after

    def began_before(self, moment: Moment, date: str) -> bool:
        """If the counters tie or disagree, this observation counts as the later one."""
        before = is_after(moment, self.began)
        if before is None and self.began and not moment:  # Only an earlier release's runs have no counter at all.
            return False
        if before is None:
            return self.date_is_trusted and date > self.at
        return before and not is_after(self.began, moment)

    @property
    def trusted_date(self) -> str:
        return self.at if self.date_is_trusted else ""


def comparison_key(finding: Finding) -> str:
    """Names the comparison with other nodes that could give this finding."""
    what = finding.get("trait") or next((bar["metric"] for bar in finding.get("bars", ())), "")
    return f"{finding['check']} {what}".rstrip()


_Item = TypeVar("_Item")


def in_start_order(items: list[_Item], start_of: Callable[[_Item], tuple[str, Moment]]) -> list[_Item]:
    """By their dates. Then those that share a counter trade places by its readings. Journals have the last word."""
    ordered = sorted(items, key=lambda item: start_of(item)[0])
    histories = sorted({name for item in items for name in start_of(item)[1] if name.startswith(HISTORY_COUNTER)})
    for prefix in (*histories, BOOT, JOURNAL):
        readings: dict[str, list[tuple[float, int]]] = defaultdict(list)
        for place, item in enumerate(ordered):
            moment = start_of(item)[1]
            # Of two boots the controller's comes first, and it orders more items than the node's.
            if counter := next((name for name in moment if name.startswith(prefix)), None):
                readings[counter].append((moment[counter], place))
        for own in readings.values():
            by_reading = [ordered[place] for _, place in sorted(own)]
            for (_, place), item in zip(own, by_reading):
                ordered[place] = item
    return ordered
