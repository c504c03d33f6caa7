"""An observation: what one validation, or one entry of a node's journal, says about one host.

The state learns from nothing else. Observations are put in order by counters that only go up (see `Moment`), because
clocks can be wrong.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeVar

from ...module_utils._core.event_order import BOOT, JOURNAL, Moment, is_after
from ...module_utils._core.finding import Finding
from ...module_utils._core.probe import BESIDE_JOBS
from ...module_utils._core.record import Record
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.controller_checks import GONE, IDENTITY, OFTEN_LATE, REPEAT, SWAPPED
from .._runs.past import Machine
from .._runs.run import Host, Origin, Verdict
from .machines import is_same_machine, seen_machine, with_unseen_parts
from .samples import GroupKey, Samples, samples_of

HISTORY_COUNTER = "history "  # The name of a history's counter in a `Moment` is this prefix and a random id.
_CHECKS_OF_THE_PAST = {check.name for check in (GONE, IDENTITY, OFTEN_LATE, REPEAT, SWAPPED)}

# Where an observation comes from:
# judged: a validation that has its verdict, or whose run has ended.
# unjudged: a validation of a run that was killed or is still going. It has not been compared with other nodes.
# kept: older records that a merge of runs still uses, because no later test has replaced them.
# journal: an entry of the node's journal.
ObservationSource = Literal["judged", "unjudged", "kept", "journal"]
_Item = TypeVar("_Item")


@dataclass
class Observation:
    validation: str  # the validation's id
    run: str  # the id of the run that probed the host
    at: str  # the date at which the validation began
    host: Host
    verdict: Verdict
    source: ObservationSource = "judged"
    date_is_trusted: bool = True  # False if `at` lies in the future, or comes from the node's clock.
    run_was_killed: bool = False  # The saved run has no "end" event: it was killed, or is still going.
    run_is_partial: bool = False  # The run was stopped or killed.
    origins: list[Origin] = field(default_factory=list)  # the host's run, and the runs that it was made from
    # How many parts or nodes took part in each comparison, by `comparison_key`.
    peers: Mapping[str, int] = field(default_factory=dict)
    # How much the values of like parts differ in this run: their deviation divided by their median.
    scatter: Mapping[GroupKey, float] = field(default_factory=dict)
    # For a journal's entry: since when the node has had each failure, by `check_and_subject`.
    first_found: Mapping[str, str] = field(default_factory=dict)
    cached_samples: Samples | None = None  # the samples of all the host's records, if the caller already has them
    known_machine: Machine | None = None  # the host's previous machine; used if `host.past` names none

    @cached_property
    def records(self) -> list[Record]:
        return self.host.own_records

    @cached_property
    def findings(self) -> list[Finding]:
        """The verdict's findings from this validation's own tests, without those that rest on earlier runs."""
        return [
            finding
            for finding in self.verdict["findings"]
            if not (finding["check"] in _CHECKS_OF_THE_PAST or "earlier" in finding or "from_run" in finding)
        ]

    @cached_property
    def samples(self) -> Samples:
        if self.cached_samples and len(self.records) == len(self.host.records):
            return self.cached_samples
        return samples_of(self.host, self.records)

    @cached_property
    def seen_machine(self) -> Machine | None:
        """The machine exactly as this validation saw it."""
        return seen_machine(self.host)

    @property
    def earlier_machine(self) -> Machine | None:
        """The machine that the host's name led to before this validation."""
        if self.host.past and self.host.past["machine"]:
            return self.host.past["machine"]
        return self.known_machine

    @cached_property
    def machine(self) -> Machine | None:
        """The host's machine: what this validation saw, and the parts that only earlier validations could see."""
        seen, earlier = self.seen_machine, self.earlier_machine
        if self.wrong_machine_answered:
            return earlier
        if seen and earlier and not is_same_machine(earlier, seen):
            return seen
        return with_unseen_parts(seen, earlier, self.host)

    @property
    def wrong_machine_answered(self) -> bool:
        """Whether the host's name led to another host's machine, so that its own machine was not tested."""
        identity = self.host.past["identity"] if self.host.past else None
        return bool(identity and identity["is_displaced"])

    @property
    def is_a_drill(self) -> bool:
        return any(record["parameters"].get("drill") for record in self.records)

    @property
    def _gpu_loads(self) -> set[str]:
        requested = {*self.host.plan["probes"], *(record["probe"] for record in self.records)}
        return {name for name in requested if name in PROBES and PROBES[name].loads and PROBES[name].tests_gpus}

    @property
    def tried_a_load(self) -> bool:
        """Whether the validation was to load the GPUs. The levels `passive` and `prolog` do not count."""
        plan = self.host.plan
        # A load test that was put off, as on a busy node, is not in the plan. It still counts as attempted.
        was_deferred = plan["turn"] and plan["turn"]["deferred"]
        return bool(self._gpu_loads or was_deferred) and plan["level"] not in BESIDE_JOBS

    @property
    def completed_a_load(self) -> bool:
        """Whether the validation's load tests ran on all the GPUs of the host's own machine."""
        if not self.tried_a_load or self.wrong_machine_answered:
            return False
        loads = self._gpu_loads
        gpus = (gpu for record in self.records if record["probe"] in loads for gpu in record["gpus"])
        return any(gpu["tested"] for gpu in gpus) and loads <= set(self.verdict["tested"])

    @property
    def trusted_date(self) -> str:
        return self.at if self.date_is_trusted else ""

    @cached_property
    def began(self) -> Moment:
        """When the validation began, as readings of counters such as the controller's and the node's uptime."""
        on_the_node = next((record["order"]["began"] for record in self.records if "order" in record), {})
        return self.host.plan["began"] | on_the_node

    def result_moment(self, on_the_node: Moment) -> Moment:
        """Return when a result became known, as counter readings of the history, the controller and the node."""
        in_the_history = self.host.past["moment"] if self.host.past else {}
        return in_the_history | self.host.arrived_moment | on_the_node

    def began_after(self, moment: Moment, date: str) -> bool:
        """Return whether the validation began after an event. Dates are compared only if the two share no counter."""
        if not (moment or date):
            # A fault that is known only from the scheduler's reason (Slurm's drain reason) has no time. It was there
            # before the run.
            return True
        by_counters = is_after(self.began, moment)
        if by_counters is None:
            return self.date_is_trusted and self.at >= date
        return by_counters

    def began_before(self, moment: Moment, date: str) -> bool:
        """Return whether the validation began before an event. False if the counters are equal or point both ways."""
        by_counters = is_after(moment, self.began)
        if by_counters is not None:
            return by_counters and not is_after(self.began, moment)
        if self.began and not moment:  # An event with no counter at all comes from an earlier release, so it is older.
            return False
        return self.date_is_trusted and date > self.at


def comparison_key(finding: Finding) -> str:
    """Return a key for the comparison between nodes that gave the finding: its check, plus what was compared."""
    compared = finding.get("trait") or next((missed["metric"] for missed in finding.get("bars", ())), "")
    return f"{finding['check']} {compared}".rstrip()


def in_start_order(items: list[_Item], start_of: Callable[[_Item], tuple[str, Moment]]) -> list[_Item]:
    """Sort runs or observations by when they began. `start_of` gives an item's date and moment.

    They are sorted by date first. Then the items that share a counter are reordered among themselves by that counter.
    The counters of nodes' journals are applied last, so they overrule the others.
    """
    ordered = sorted(items, key=lambda item: start_of(item)[0])
    histories = sorted({name for item in items for name in start_of(item)[1] if name.startswith(HISTORY_COUNTER)})
    for prefix in (*histories, BOOT, JOURNAL):
        by_counter: dict[str, list[tuple[float, int]]] = defaultdict(list)  # each item's reading and position
        for position, item in enumerate(ordered):
            moment = start_of(item)[1]
            # A moment may hold both the controller's and the node's uptime. Take the first, the controller's.
            if counter := next((name for name in moment if name.startswith(prefix)), None):
                by_counter[counter].append((moment[counter], position))
        for readings in by_counter.values():
            by_reading = [ordered[position] for _, position in sorted(readings)]
            for (_, position), item in zip(readings, by_reading):
                ordered[position] = item
    return ordered
