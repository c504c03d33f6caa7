"""Works out which GPUs, links and ports of a host each probe tested, and makes findings for those not tested.

This is what keeps a test that never ran from being reported as a pass.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from ...module_utils._core.finding import UNFIT, Finding, check_named
from ...module_utils._core.info import GpuIdentity, GpuInfo, gpu_identity, gpu_key
from ...module_utils._core.probe import Probe
from ...module_utils._core.problem import CANCELLED
from ...module_utils._core.record import Record, entries_of, instances_of, is_cpu
from ...module_utils._core.subject import NODE, PART_KINDS, Kind, Subject, gpu_subject, subject_label
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.controller_checks import DEFERRED, NOTHING_TESTED, OVERDUE
from ...module_utils._rules.shared_rules import UNTESTED, untested_finding
from .._runs.run import Host, PartVerdict, Turn
from .._state.faults import probe_ran

_DEFERRED_ACTION = "Run it again once the scheduler shows the node to be idle, or set allow_busy."
_id_name_tested = itemgetter("id", "name", "tested")
# A probe's name, and the (id, name, tested) of each part in its record.
_Listing = tuple[str, tuple[tuple["str | None", "str | None", bool], ...]]


@dataclass
class SeenGpu:
    identity: GpuIdentity
    tested: list[str] = field(default_factory=list)  # the probes that tested the GPU
    is_cpu: bool = False  # The device is a CPU that the memory test used as an OpenCL device.
    info: GpuInfo | None = None  # None if gpu_info does not list the GPU

    def needs(self, probe: Probe[Any]) -> bool:
        return not self.is_cpu and (not self.info or probe.applies_to(self.info))

    @property
    def address(self) -> str | None:
        return self.identity["pci_address"]


class SeenPart(NamedTuple):
    """A link, a port, or a pair or group of nodes in a network test. Hosts share these objects: never change one."""

    pass_verdict: PartVerdict  # the part's verdict if nothing is wrong with it
    missed: list[str]  # the probes that list the part, but did not test it


def stops_testing(finding: Finding) -> bool:
    """Return whether the finding says that a test could not run or finish. Only such checks cannot be waived."""
    check = check_named(finding["check"])
    return finding["status"] in UNFIT and not (check and check.waivable)


def explains_a_gap(finding: Finding) -> bool:
    """Return whether the finding already tells the user why a part or a node was not tested."""
    return stops_testing(finding) or finding["check"] == UNTESTED.name


class Coverage:
    """Compares the tests that were requested for one host with the tests that ran."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._records = {record["probe"]: record for record in host.own_records}
        # A merge of runs may keep an earlier run's record. That counts as tested, but not as requested in this run.
        self._records_and_kept = {record["probe"]: record for record in host.records.values()} | self._records
        self._requested = list(dict.fromkeys([*host.plan["probes"], *self._records]))
        not_applicable = {name for name, record in self._records.items() if record["node"].get("not_applicable")}
        applicable = [PROBES[name] for name in self._requested if name in PROBES and name not in not_applicable]
        self._gpu_probes = [probe for probe in applicable if probe.tests_gpus]
        self.gpus, self.parts = _seen_gpus(host), _seen_parts(host)
        self._probes_that_missed_a_part = {name for part in self.parts for name in part.missed}

    def gaps(self, gpu: SeenGpu) -> list[str]:
        """Return the load probes that should have tested the GPU, and did not."""
        load_only = self._host.plan["load_only"]
        if load_only is not None and gpu.address not in load_only:
            return []
        return [
            each.name for each in self._gpu_probes if each.loads and gpu.needs(each) and each.name not in gpu.tested
        ]

    def complete_probes(self) -> list[str]:
        """Return the probes that left none of the host's GPUs, links or ports untested."""
        names = dict.fromkeys([*self._requested, *self._records_and_kept])
        return [name for name in names if name in self._records_and_kept and self._is_complete(PROBES[name])]

    def _is_complete(self, probe: Probe[Any]) -> bool:
        if probe.name in self._probes_that_missed_a_part:
            return False
        record = self._records_and_kept[probe.name]
        if probe.tests_gpus and not record["node"].get("not_applicable"):
            gpus = [gpu for gpu in self.gpus if gpu.needs(probe)]
            return bool(gpus) and all(probe.name in gpu.tested for gpu in gpus)
        return probe_ran(record)  # A probe that found nothing to test is complete too.

    def findings(self, so_far: list[Finding]) -> Iterator[Finding]:
        """Yield a finding for whatever was not tested, unless one of the findings `so_far` already explains it."""
        if deferral := _deferral_finding(self._host.plan["turn"]):
            yield deferral
        if self._host.problems:
            return
        arrived = {*self._records, *(record["probe"] for record in self._host.unknown_records.values())}
        missing = [name for name in self._requested if name not in arrived]
        if missing or not arrived:
            yield CANCELLED.error(f"No result arrived from {', '.join(missing) or 'this host'}.")
        if arrived:
            for gpu in self.gpus:
                yield from self._untested_findings(gpu, so_far)
        for name, record in self._records.items():
            if not PROBES[name].tests_gpus and (reason := record["node"]["skipped"]):
                yield {**untested_finding(name, reason, NODE), "probe": name}
        tested_anything = any(gpu.tested for gpu in self.gpus) if self._gpu_probes else self.complete_probes()
        gpu_entries = (gpu for record in self._records.values() for gpu in record["gpus"])
        tested_anything = tested_anything or any(each["tested"] for gpu in gpu_entries for each in instances_of(gpu))
        if self._records and not tested_anything and not any(map(stops_testing, so_far)):
            yield NOTHING_TESTED.error("No probe tested any GPU of this host.")

    def _untested_findings(self, gpu: SeenGpu, so_far: list[Finding]) -> Iterator[Finding]:
        subject = gpu_subject(gpu.address)
        if not (self._gpu_probes or gpu.tested):
            yield UNTESTED.warn("None of the probes that were asked for tests GPUs.", subject=subject)
        missed_by = self.gaps(gpu)
        if not (missed_by or gpu.tested):  # No load probe had to test this GPU, but no passive probe did either.
            missed_by = [probe.name for probe in self._gpu_probes]
        for name in missed_by:
            on_gpu_or_node = (finding for finding in so_far if subject_label(finding["subject"]) in (None, gpu.address))
            is_explained = any(finding.get("probe") == name and explains_a_gap(finding) for finding in on_gpu_or_node)
            if name in self._records and not is_explained:
                yield {**untested_finding(name, _why_untested(self._records[name], gpu), subject), "probe": name}


def _why_untested(record: Record, gpu: SeenGpu) -> str:
    if reason := record["node"]["skipped"]:
        return reason
    if any(instances_of(entry) for entry in record["gpus"] if entry["pci_address"] == gpu.address):
        return "only some of its MIG instances were selected"
    return "it could not start" if record["node"]["problem"] else "it was not selected"


def _deferral_finding(turn: Turn | None) -> Finding | None:
    """Return the finding for a node whose load was deferred. How serious that is depends on the run's purpose."""
    if not (turn and turn["deferred"]):
        return None
    message = f"No load probe ran: {turn['deferred']}."
    if turn.get("obstacle") == "interrupted":
        message = f"The load was stopped: {turn['deferred']}."
    if turn["purpose"] == "validate":  # The user asked for this test, so it is an error that it did not run.
        return DEFERRED.error(message, action=_DEFERRED_ACTION)
    if turn["purpose"] == "onboard":
        return DEFERRED.warn(message)
    if turn["purpose"] == "repair":
        return DEFERRED.skip(message)
    last = f"It was last under load on {turn['last_load'][:10]}." if turn["last_load"] else "It was never loaded."
    if upgrade := turn.get("upgrade"):
        last += f" It is due for a load test after this change: {upgrade}."
    return OVERDUE.warn(f"{message} {last}") if turn["is_due"] else DEFERRED.skip(f"{message} {last}")


def _seen_gpus(host: Host) -> list[SeenGpu]:
    """Return every GPU that gpu_info or any probe's record mentions, including those not selected for testing."""
    surveyed = host.info["gpus"] if host.info else []
    seen = {gpu_key(gpu): SeenGpu(gpu_identity(gpu), info=gpu) for gpu in surveyed}
    for record in host.records.values():
        for entry in record["gpus"]:
            key = gpu_key(entry)
            if key not in seen:
                seen[key] = SeenGpu(gpu_identity(entry))
            gpu = seen[key]
            gpu.is_cpu = is_cpu(entry)
            if entry["tested"] and record["probe"] not in gpu.tested:
                gpu.tested.append(record["probe"])
    for record in host.own_records:
        for address in record["node"]["unselected"]:
            seen.setdefault(address, SeenGpu({"index": None, "uuid": None, "pci_address": address, "name": None}))
    return list(seen.values())


def _seen_parts(host: Host) -> list[SeenPart]:
    listings: dict[Kind, list[_Listing]] = {}
    for record in host.records.values():
        for kind in PART_KINDS:
            if entries := entries_of(record, kind):
                if "from_run" in record:  # A part that an earlier run did not test is no gap in this run.
                    entries = [entry for entry in entries if entry["tested"]]
                listings.setdefault(kind, []).append((record["probe"], tuple(map(_id_name_tested, entries))))
    return [part for kind, kind_listings in listings.items() for part in _seen_parts_of_kind(kind, *kind_listings)]


@functools.lru_cache(maxsize=256)  # Like nodes list the same links and ports, so most calls are cache hits.
def _seen_parts_of_kind(kind: Kind, *listings: _Listing) -> list[SeenPart]:
    seen: dict[str | None, SeenPart] = {}
    for probe, entries in listings:
        for part_id, name, tested in entries:
            if part_id not in seen:
                subject: Subject = {"kind": kind, "id": part_id}
                seen[part_id] = SeenPart({"subject": subject, "name": name, "tested": [], "status": "pass"}, [])
            probes = seen[part_id].pass_verdict["tested"] if tested else seen[part_id].missed
            if probe not in probes:
                probes.append(probe)
    return list(seen.values())
