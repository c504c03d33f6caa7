"""What a probe's run adds to the node's journal, and which earlier entries that makes unnecessary.

The node does not decide whether a fault is cleared. It keeps a failure until a later entry says all that the failure
could, and the controller's one rule then judges what is left.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Sequence
from typing import Any

from .._core.event_order import Moment, RunOrder, boot_id, uptime_moment
from .._core.finding import is_a_fault
from .._core.info import GpuInfo, Info
from .._core.log_events import was_read
from .._core.probe import Probe
from .._core.problem import CANCELLED, UnfinishedLoad
from .._core.record import Record, entries_of, faults_in, subject_of
from .._core.threshold import stated_thresholds
from .._core.units import utc_now
from .._core.untyped import Json
from .journal import FORMAT, Journal, JournalEntry, JournalSource, is_standalone, journal_moment

MOST_FAILURES, MOST_PASSES = 16, 8  # of one probe

_Parts = dict[tuple[str, "str | None"], object]  # each GPU's UUID, or each card's GUID, by the subject's kind and id


def _parts(probe: Probe[Any], record: Record, *, only_tested: bool) -> _Parts:
    parts: _Parts = {}
    for scope in probe.judging.scopes:
        for entry in entries_of(record, scope.kind):
            is_tested = entry["tested"] and not entry["problem"] and not entry.get("shared")
            if is_tested or not (only_tested or entry["skipped"]):
                parts[scope.kind, subject_of(scope.kind, entry)["id"]] = entry.get("uuid") or entry.get("guid")
    return parts


def _has_all(parts: _Parts, earlier: _Parts) -> bool:
    """A GPU that was lost told no UUID, so any will do in its slot."""
    return all(slot in parts and identity in (None, parts[slot]) for slot, identity in earlier.items())


def _checks_not_applied(record: Record) -> set[tuple[str, str | None]]:
    return {(found["check"], found["subject"]["id"]) for found in record["findings"] if found["status"] == "skip"}


def _tested_as_much(probe: Probe[Any], newer: Record, older: Record) -> bool:
    return (
        not newer["node"]["problem"]
        and _has_all(_parts(probe, newer, only_tested=True), _parts(probe, older, only_tested=False))
        and (was_read(newer["node"]["kernel_log"]) or not was_read(older["node"]["kernel_log"]))
        and _checks_not_applied(newer) <= _checks_not_applied(older)
    )


def _stated(record: Record) -> set[str]:
    return stated_thresholds(record["thresholds"], record["model_thresholds"])


def _supersedes(probe: Probe[Any], new: JournalEntry, older: JournalEntry) -> bool:
    if not (newer := new["record"]):
        return False
    if load := older["load"]:
        tested = {gpu["pci_address"] for gpu in newer["gpus"] if gpu["tested"]}
        finished = tested.issuperset(load["gpus"]) if probe.tests_gpus else newer["status"] in ("pass", "warn")
        return finished and probe.retest.covers(newer["parameters"], load["parameters"])
    if not (record := older["record"]) or not (older["failed"] or (older["after_a_failure"] and probe.loads)):
        return True
    if probe.loads and not probe.retest.covers(newer["parameters"], record["parameters"]):
        return False
    faults = [found for found in record["findings"] if is_a_fault(found)]
    if not all(
        probe.retest.applies_check(newer["parameters"], record["parameters"], found["check"]) for found in faults
    ):
        return False
    same_parts = _parts(probe, newer, only_tested=False) == _parts(probe, record, only_tested=False)
    found_again = older["failed"] and same_parts and faults_in(newer) >= faults_in(record)
    if found_again:
        return True
    if older["failed"] and is_standalone(new["run"]) and not _stated(newer) >= _stated(record):
        return False  # It may have passed only for want of a threshold.
    if probe.retest.tested_again and not all(probe.retest.tested_again(newer, record, found) for found in faults):
        return False
    return _tested_as_much(probe, newer, record)


def _faults_of_an_entry(entry: JournalEntry) -> set[tuple[str, str | None]]:
    if load := entry["load"]:
        return {(CANCELLED.name, address) for address in load["gpus"]}
    return faults_in(entry["record"]) if entry["record"] else set()


def _repeats_last(failures: list[JournalEntry]) -> list[JournalEntry]:
    """One bad GPU fails beside many sets of others. Those entries must not push another GPU's failure out."""
    told: set[tuple[str, str | None]] = set()
    firsts: list[JournalEntry] = []
    repeats: list[JournalEntry] = []
    for entry in failures:
        faults = _faults_of_an_entry(entry)
        (repeats if faults <= told else firsts).append(entry)
        told |= faults
    return firsts + repeats


def outdated_entries(probe: Probe[Any], earlier: list[JournalEntry], new: JournalEntry) -> list[JournalEntry]:
    outdated = [entry for entry in earlier if _supersedes(probe, new, entry)]
    failures = _repeats_last([entry for entry in earlier if entry["failed"] and entry not in outdated])
    passes = [entry for entry in earlier if not entry["failed"] and entry not in outdated]
    # An entry is only left behind a lighter one. So the oldest are the hardest, and the newest are the ones to drop.
    return [*outdated, *failures[MOST_FAILURES:], *passes[MOST_PASSES:]]


class JournaledRun(contextlib.ExitStack):
    """One run of one probe. Without a `source` it is only given its place in the order of events."""

    def __init__(self, probe: Probe[Any], parameters: Json, host_root: str, source: JournalSource | None) -> None:
        super().__init__()
        self._probe, self._parameters, self._journal = probe, parameters, Journal(host_root)
        # A drill's faults are planted. The controller makes the record of the test between nodes.
        self._source = None if parameters.get("drill") or probe.spans_nodes else source
        # A passive probe's record has serial numbers, the kernel log and the output of the site's commands.
        self._is_private = not probe.loads or bool(parameters.get("nccl_environment"))
        self._outdated = functools.partial(outdated_entries, probe)
        self._id, self._began = os.urandom(8).hex(), uptime_moment() | journal_moment(host_root)

    def _order(self, in_the_journal: Moment) -> RunOrder:
        return {"id": self._id, "began": self._began, "ended": uptime_moment() | in_the_journal}

    def _entry(self, info: Info | None) -> JournalEntry:
        assert self._source
        return {
            "format": FORMAT,
            **self._source,
            "at": utc_now(),
            "boot": boot_id(),
            "info": info,
            "record": None,
            "load": None,
            "failed": False,
            "after_a_failure": False,
        }

    def note_the_start(self, gpus: Sequence[GpuInfo], info: Info) -> None:
        """It stays in the journal until this context ends."""

        def start(in_the_journal: Moment, _earlier: list[JournalEntry]) -> JournalEntry:
            load: UnfinishedLoad = {
                "probe": self._probe.name,
                "parameters": self._parameters,
                "gpus": [gpu["pci_address"] for gpu in gpus if gpu["pci_address"]],
                "order": self._order(in_the_journal),
            }
            return {**self._entry(info), "load": load, "failed": True}

        if self._source:
            self.enter_context(self._journal.loading(self._probe.name, start, self._outdated, self._is_private))

    def finish(self, record: Record, info: Info | None) -> Record:
        """Gives the record with its `order`."""

        def result(in_the_journal: Moment, earlier: list[JournalEntry]) -> JournalEntry:
            # Every validation runs the passive probes itself, so their passes need not be told for long.
            after_a_failure = any(each["failed"] or (each["after_a_failure"] and self._probe.loads) for each in earlier)
            return {
                **self._entry(info),
                "record": {**record, "order": self._order(in_the_journal)},
                "failed": bool(faults_in(record)),
                "after_a_failure": after_a_failure,
            }

        entry = self._journal.add(self._probe.name, result, self._outdated, self._is_private) if self._source else None
        return (entry and entry["record"]) or {**record, "order": self._order({})}
