"""One validation of one host, as the rules across runs see it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ...module_utils._core.finding import Finding
from ...module_utils._core.record import Record
from ...module_utils._judging.history_checks import GONE, REPEAT, STANDING, SWAPPED
from .._runs.past import Machine
from .._runs.run import Host
from .._runs.verdict import Verdict
from .machines import carried_forward, count_is_stated, is_same_machine, seen_machine

_OF_THE_PAST = {check.name for check in (STANDING, GONE, REPEAT, SWAPPED)}


@dataclass
class Visit:
    run: str
    at: str
    host: Host
    verdict: Verdict
    known: Machine | None = None  # what the name stood for before

    @cached_property
    def seen(self) -> Machine | None:
        return seen_machine(self.host)

    @cached_property
    def machine(self) -> Machine | None:
        """With what is known of it and was not seen."""
        now, earlier = self.seen, (self.host.past and self.host.past["machine"]) or self.known
        is_another = now and earlier and not is_same_machine(earlier, now)
        return now if is_another else carried_forward(now, earlier, count_is_stated(self.host))

    @cached_property
    def records(self) -> list[Record]:
        """Without those that a merge has kept of earlier runs."""
        return [record for record in self.host.records.values() if "from_run" not in record]

    @cached_property
    def findings(self) -> list[Finding]:
        """What this run itself found."""
        return [finding for finding in self.verdict["findings"] if finding["check"] not in _OF_THE_PAST]
