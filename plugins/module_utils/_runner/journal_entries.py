"""Writes a probe's run into the node's journal, and decides which earlier entries can then be deleted.

The node does not decide whether a fault is cleared; the controller does. The node only keeps a failure until a later
entry makes it redundant, by finding the same fault or by testing the same parts at least as hard.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Sequence
from typing import Any

from .._core.event_order import Moment, RunOrder, boot_id, uptime_moment
from .._core.finding import Finding, check_and_subject, check_named, load_that_clears, shows_breakage
from .._core.info import GpuInfo, Info
from .._core.log_events import was_read
from .._core.probe import Probe
from .._core.problem import CANCELLED, UnfinishedLoad
from .._core.record import Record, entries_of, faults_in, instance_uuids, loads_as_much, subject_of
from .._core.threshold import stated_thresholds
from .._core.units import utc_now
from .._core.untyped import Json
from .journal import FORMAT, Journal, JournalEntry, JournalSource, is_standalone, journal_moment

MOST_FAILURES, MOST_PASSES = 16, 8  # how many earlier failures and passes the journal keeps for each probe

# Maps a place, such as ("gpu", PCI address), to the part that is in it: a GPU's UUID, or a network card's GUID.
_PartIdentities = dict[tuple[str, "str | None"], object]


def _part_identities(probe: Probe[Any], record: Record, *, only_tested: bool) -> _PartIdentities:
    """Return the parts (GPUs, links, ports) that the record lists and did not skip.

    With `only_tested`, return only those that were tested with no error, and not shared with another process.
    """
    parts: _PartIdentities = {}
    for scope in probe.judging.scopes:
        for entry in entries_of(record, scope.kind):
            is_tested = entry["tested"] and not entry["problem"] and not entry.get("shared")
            if is_tested or not (only_tested or entry["skipped"]):
                parts[scope.kind, subject_of(scope.kind, entry)["id"]] = entry.get("uuid") or entry.get("guid")
    return parts


def _includes_parts(parts: _PartIdentities, earlier: _PartIdentities) -> bool:
    """Whether `parts` has every earlier part. A lost GPU reported no UUID, so any GPU in its slot matches it."""
    return all(slot in parts and identity in (None, parts[slot]) for slot, identity in earlier.items())


def _checks_not_applied(record: Record) -> set[tuple[str, str | None]]:
    def leaves_something_out(finding: Finding) -> bool:
        check = check_named(finding["check"])
        return finding["status"] == "skip" or bool(check and check.lightens_the_load)

    return {(found["check"], found["subject"]["id"]) for found in filter(leaves_something_out, record["findings"])}


def _loaded_as_much_of_each_gpu(probe: Probe[Any], newer: Record, older: Record) -> bool:
    if not (probe.depends_on_the_layout or any(found["subject"]["kind"] == "instance" for found in older["findings"])):
        return True
    before = {gpu["uuid"]: instance_uuids(gpu) for gpu in older["gpus"]}
    return all(loads_as_much(gpu, before[gpu["uuid"]]) for gpu in newer["gpus"] if gpu["uuid"] in before)


def _tested_as_much(probe: Probe[Any], newer: Record, older: Record) -> bool:
    """Whether the newer record tested every part, and applied every check, that the older record did."""
    return (
        not newer["node"]["problem"]
        and _includes_parts(
            _part_identities(probe, newer, only_tested=True), _part_identities(probe, older, only_tested=False)
        )
        and _loaded_as_much_of_each_gpu(probe, newer, older)
        and (was_read(newer["node"]["kernel_log"]) or not was_read(older["node"]["kernel_log"]))
        and _checks_not_applied(newer) <= _checks_not_applied(older)
    )


def _stated_threshold_names(record: Record) -> set[str]:
    return stated_thresholds(record["thresholds"], record["model_thresholds"])


def _clears_a_passive_failure(probe: Probe[Any], load: Record, older: JournalEntry) -> bool:
    """Whether a load has cleared all the failures of another probe's entry. See `Check.cleared_by`."""
    passed = {gpu["pci_address"] for gpu in load["gpus"] if gpu["tested"] and not gpu.get("shared")}
    if load["status"] not in ("pass", "warn") or len(passed) < len(load["gpus"]) or load["node"]["unselected"]:
        return False
    return all(
        older["cleared_by"].get(check) == probe.name and part in passed for check, part in _faults_in_entry(older)
    )


def _supersedes(probe: Probe[Any], new: JournalEntry, older: JournalEntry) -> bool:
    """Whether the new entry makes the older entry redundant."""
    if not (newer := new["record"]) or "comparison" in older:
        return False
    if load := older["load"]:
        tested = {gpu["pci_address"] for gpu in newer["gpus"] if gpu["tested"]}
        finished = tested.issuperset(load["gpus"]) if probe.tests_gpus else newer["status"] in ("pass", "warn")
        return finished and probe.retest.covers(newer["parameters"], load["parameters"])
    if not (record := older["record"]) or not (older["failed"] or (older["after_a_failure"] and probe.loads)):
        return True
    if record["probe"] != probe.name:
        return _clears_a_passive_failure(probe, newer, older)
    if probe.loads and not probe.retest.covers(newer["parameters"], record["parameters"]):
        return False
    faults = [found for found in record["findings"] if shows_breakage(found)]
    if not all(
        probe.retest.applies_check(newer["parameters"], record["parameters"], found["check"]) for found in faults
    ):
        return False
    same_parts = _part_identities(probe, newer, only_tested=False) == _part_identities(probe, record, only_tested=False)
    found_again = older["failed"] and same_parts and faults_in(newer) >= faults_in(record)
    if found_again or older.get("cleared_by"):
        return found_again
    if (
        older["failed"]
        and is_standalone(new["run"])
        and not _stated_threshold_names(newer) >= _stated_threshold_names(record)
    ):
        return False  # The new run may have passed only because it lacked a threshold that the older run had.
    if probe.retest.tested_again and not all(probe.retest.tested_again(newer, record, found) for found in faults):
        return False
    return _tested_as_much(probe, newer, record)


def _faults_in_entry(entry: JournalEntry) -> set[tuple[str, str | None]]:
    if load := entry["load"]:
        return {(CANCELLED.name, address) for address in load["gpus"]}
    if "comparison" in entry:
        return {(finding["check"], finding["subject"]["id"]) for finding in entry["comparison"]["findings"]}
    return faults_in(entry["record"]) if entry["record"] else set()


def _with_repeats_last(failures: list[JournalEntry]) -> list[JournalEntry]:
    """Move to the end the failures that only repeat earlier faults, so that they are deleted first.

    Otherwise one bad GPU that fails in many jobs' prologs could push another GPU's failure out of the journal.
    """
    seen: set[tuple[str, str | None]] = set()
    firsts: list[JournalEntry] = []
    repeats: list[JournalEntry] = []
    for entry in failures:
        faults = _faults_in_entry(entry)
        (repeats if faults <= seen else firsts).append(entry)
        seen |= faults
    return firsts + repeats


def outdated_entries(probe: Probe[Any], earlier: list[JournalEntry], new: JournalEntry) -> list[JournalEntry]:
    """Return the earlier entries to delete: those that the new entry supersedes, and those over the limits."""
    outdated = [entry for entry in earlier if _supersedes(probe, new, entry)]
    failures = _with_repeats_last([entry for entry in earlier if entry["failed"] and entry not in outdated])
    passes = [entry for entry in earlier if not entry["failed"] and entry not in outdated]
    # A later test that is as hard replaces an entry. So the oldest passes are the hardest tests: drop the newest ones.
    return [*outdated, *failures[MOST_FAILURES:], *passes[MOST_PASSES:]]


def _with_keys_of_a_failure(entry: JournalEntry, record: Record, earlier: list[JournalEntry]) -> JournalEntry:
    failures = list(filter(shows_breakage, record["findings"]))
    first_found = dict.fromkeys(map(check_and_subject, failures), entry["at"])
    for each in earlier:
        first_found |= {key: at for key, at in each.get("first_found", {}).items() if at < first_found.get(key, "")}
    cleared_by = {failure["check"]: load for failure in failures if (load := load_that_clears(failure))}
    return {**entry, "failed": True, "first_found": first_found, "cleared_by": cleared_by}


def holds_secrets(probe: Probe[Any], parameters: Json) -> bool:
    """Whether to hide the probe's entries from other users.

    They may have NCCL's environment, the output of site commands, or a passive probe's serial numbers and log lines.
    """
    return not probe.loads or any(map(parameters.get, ("nccl_environment", "command")))


class JournaledRun(contextlib.ExitStack):
    """A context manager that writes one run of one probe into the node's journal.

    With no `source`, nothing is written. The record still gets its key `order`, which says when the probe ran.
    """

    def __init__(self, probe: Probe[Any], parameters: Json, host_root: str, source: JournalSource | None) -> None:
        super().__init__()
        self._probe, self._journal = probe, Journal(host_root)
        self._parameters = probe.options.without_secrets(parameters)
        # Three kinds of run are not journaled: a drill, whose faults are planted; a test between nodes, whose record
        # the controller makes; and a look at a user's job, which no later entry could replace.
        self._source = None if parameters.get("drill") or probe.spans_nodes or probe.for_a_job else source
        self._is_private = holds_secrets(probe, parameters)
        self._outdated = functools.partial(outdated_entries, probe)
        self._id, self._began = os.urandom(8).hex(), uptime_moment() | journal_moment(host_root)

    def _order(self, in_the_journal: Moment) -> RunOrder:
        return {"id": self._id, "began": self._began, "ended": uptime_moment() | in_the_journal}

    def _entry(self, info: Info | None) -> JournalEntry:
        assert self._source
        return {
            "format": FORMAT,
            "validation": self._source["validation"],
            "run": self._source["run"],
            "level": self._source["level"],
            "at": utc_now(),
            "boot": boot_id(),
            "info": info,
            "record": None,
            "load": None,
            "failed": False,
            "after_a_failure": False,
        }

    def note_the_start(self, gpus: Sequence[GpuInfo], info: Info) -> None:
        """Write an entry that says that a load test has begun, and remove it when this context ends.

        If the node crashes during the test, the entry stays and reveals the crash.
        """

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
        """Add the record to the journal. Return it with the key `order`, which says when the probe ran."""

        def result(in_the_journal: Moment, earlier: list[JournalEntry]) -> JournalEntry:
            # For a load probe, every result since a failure gets this flag. For a passive probe only the next result
            # does: each validation runs those probes anew, so a controller does not need their old results.
            after_a_failure = any(each["failed"] or (each["after_a_failure"] and self._probe.loads) for each in earlier)
            entry: JournalEntry = {
                **self._entry(info),
                "record": {**record, "order": self._order(in_the_journal)},
                "after_a_failure": after_a_failure,
            }
            return _with_keys_of_a_failure(entry, record, earlier) if faults_in(record) else entry

        if self._source:
            entry = self._journal.add(self._probe.name, result, self._outdated, self._is_private)
            if entry and entry["record"]:
                return entry["record"]
        return {**record, "order": self._order({})}
