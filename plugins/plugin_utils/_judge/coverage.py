"""Which of a host's subjects each probe tested, and findings for whatever was not tested."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from ...module_utils._core.finding import UNFIT, Finding, check_named
from ...module_utils._core.info import GpuIdentity, gpu_identity, gpu_key
from ...module_utils._core.probe import Probe
from ...module_utils._core.problem import CANCELLED
from ...module_utils._core.record import entries_of, is_cpu
from ...module_utils._core.subject import NODE, PART_KINDS, Kind, Subject, gpu_subject, subject_label
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.controller_checks import DEFERRED, NOTHING_TESTED, OVERDUE
from ...module_utils._rules.shared_rules import UNTESTED, untested_finding
from .._runs.run import Host, PartVerdict, Turn

_TO_VALIDATE_IT = "Run it again once the scheduler shows the node to be idle, or set allow_busy."


@dataclass
class SeenGpu:
    identity: GpuIdentity
    tested: list[str] = field(default_factory=list)  # by these probes
    is_cpu: bool = False

    @property
    def address(self) -> str | None:
        return self.identity["pci_address"]


class SeenPart(NamedTuple):
    """Like nodes share these, so they must never be changed."""

    if_sound: PartVerdict
    missed: list[str]  # the probes that list it, but did not test it


def stops_testing(finding: Finding) -> bool:
    check = check_named(finding["check"])
    return finding["status"] in UNFIT and not (check and check.waivable)


def explains_a_gap(finding: Finding) -> bool:
    return stops_testing(finding) or finding["check"] == UNTESTED.name


def _gpus(host: Host) -> list[SeenGpu]:
    seen = {gpu_key(gpu): SeenGpu(gpu_identity(gpu)) for gpu in (host.info["gpus"] if host.info else ())}
    for record in host.records.values():
        for entry in record["gpus"]:
            gpu = seen.get(key := gpu_key(entry)) or seen.setdefault(key, SeenGpu(gpu_identity(entry)))
            gpu.is_cpu = is_cpu(entry)
            if entry["tested"] and record["probe"] not in gpu.tested:
                gpu.tested.append(record["probe"])
    for record in host.own_records:
        for address in record["node"]["unselected"]:
            seen.setdefault(address, SeenGpu({"index": None, "uuid": None, "pci_address": address, "name": None}))
    return list(seen.values())


_Listing = tuple[str, tuple[tuple["str | None", "str | None", bool], ...]]  # a probe, and _LISTED of each entry
_LISTED = itemgetter("id", "name", "tested")


@functools.lru_cache(maxsize=256)  # Most nodes have the links and ports of the node before.
def _parts_of_a_kind(kind: Kind, *listings: _Listing) -> list[SeenPart]:
    seen: dict[str | None, SeenPart] = {}
    for probe, entries in listings:
        for own_id, name, tested in entries:
            if not (part := seen.get(own_id)):
                subject: Subject = {"kind": kind, "id": own_id}
                part = seen[own_id] = SeenPart({"subject": subject, "name": name, "tested": [], "status": "pass"}, [])
            probes = part.if_sound["tested"] if tested else part.missed
            if probe not in probes:
                probes.append(probe)
    return list(seen.values())


def _parts(host: Host) -> list[SeenPart]:
    listings: dict[Kind, list[_Listing]] = {}
    for record in host.records.values():
        for kind in PART_KINDS:
            if entries := entries_of(record, kind):
                if "from_run" in record:
                    entries = [entry for entry in entries if entry["tested"]]
                listings.setdefault(kind, []).append((record["probe"], tuple(map(_LISTED, entries))))
    return list(itertools.chain.from_iterable(_parts_of_a_kind(kind, *own) for kind, own in listings.items()))


def _not_loaded(turn: Turn | None) -> Iterator[Finding]:
    if not (turn and turn["deferred"]):
        return
    message = f"No load probe ran: {turn['deferred']}."
    if turn.get("obstacle") == "interrupted":
        message = f"The load was stopped: {turn['deferred']}."
    if turn["purpose"] == "validate":  # A test that was asked for did not run, as with gpu.busy.
        yield DEFERRED.error(message, action=_TO_VALIDATE_IT)
    elif turn["purpose"] == "onboard":
        yield DEFERRED.warn(message)
    else:
        last = f"It was last under load on {turn['last_load'][:10]}." if turn["last_load"] else "It was never loaded."
        yield (OVERDUE.warn if turn["is_due"] else DEFERRED.skip)(f"{message} {last}")


class Coverage:
    def __init__(self, host: Host) -> None:
        self._host = host
        # What a merge has kept of earlier runs adds to what was tested, but not to what was asked for.
        self._records = {record["probe"]: record for record in host.own_records}
        self._kept = {record["probe"]: record for record in host.records.values()} | self._records
        self._requested = list(dict.fromkeys([*host.plan["probes"], *self._records]))
        self._needless = {name for name, record in self._records.items() if record["node"].get("not_applicable")}
        known = [PROBES[name] for name in self._requested if name in PROBES and name not in self._needless]
        self._gpu_probes = [probe for probe in known if probe.tests_gpus]
        self.gpus, self.parts = _gpus(host), _parts(host)
        self._missed_a_part = {name for part in self.parts for name in part.missed}

    def gaps(self, gpu: SeenGpu) -> list[str]:
        """The load probes that were asked for, and did not test it."""
        only = self._host.plan["load_only"]
        loading = () if gpu.is_cpu or (only is not None and gpu.address not in only) else self._gpu_probes
        return [probe.name for probe in loading if probe.loads and probe.name not in gpu.tested]

    def complete_probes(self) -> list[str]:
        """Those that tested all of their subjects."""
        names = dict.fromkeys([*self._requested, *self._kept])
        return [name for name in names if name in self._kept and self._is_complete(PROBES[name])]

    def _is_complete(self, probe: Probe[Any]) -> bool:
        if probe.name in self._missed_a_part:
            return False
        if probe.tests_gpus and not self._kept[probe.name]["node"].get("not_applicable"):
            gpus = [gpu for gpu in self.gpus if not gpu.is_cpu]
            return bool(gpus) and all(probe.name in gpu.tested for gpu in gpus)
        node = self._kept[probe.name]["node"]
        return not (node["skipped"] or node["problem"])  # One that found nothing to test has done its work too.

    def findings(self, so_far: list[Finding]) -> Iterator[Finding]:
        """For whatever was not tested, and has no finding yet that says so."""
        yield from _not_loaded(self._host.plan["turn"])
        if self._host.problems:
            return
        arrived = {*self._records, *(record["probe"] for record in self._host.unknown_records.values())}
        absent = [name for name in self._requested if name not in arrived]
        if absent or not arrived:
            yield CANCELLED.error(f"No result arrived from {', '.join(absent) or 'this host'}.")
        for gpu in self.gpus if arrived else ():
            yield from self._untested(gpu, so_far)
        for name, record in self._records.items():
            if not PROBES[name].tests_gpus and (why := record["node"]["skipped"]):
                yield {**untested_finding(name, why, NODE), "probe": name}
        anything = any(gpu.tested for gpu in self.gpus) if self._gpu_probes else self.complete_probes()
        if self._records and not anything and not any(map(stops_testing, so_far)):
            yield NOTHING_TESTED.error("No probe tested any GPU of this host.")

    def _untested(self, gpu: SeenGpu, so_far: list[Finding]) -> Iterator[Finding]:
        subject = gpu_subject(gpu.address)
        if not (self._gpu_probes or gpu.tested):
            yield UNTESTED.warn("None of the probes that were asked for tests GPUs.", subject=subject)
        for name in self.gaps(gpu) or ([] if gpu.tested else [probe.name for probe in self._gpu_probes]):
            own = (found for found in so_far if subject_label(found["subject"]) in (None, gpu.address))
            if name in self._records and not any(found.get("probe") == name and explains_a_gap(found) for found in own):
                node = self._records[name]["node"]
                why = node["skipped"] or ("it could not start" if node["problem"] else "it was not selected")
                yield {**untested_finding(name, why, subject), "probe": name}
