"""Writes a ticket's block of lines for each GPU, link, port or group of nodes that has something wrong."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, cast

from ....module_utils._core.finding import UNFIT, Finding, Status, affects_verdict, worst
from ....module_utils._core.info import is_amd
from ....module_utils._core.panel import Fact
from ....module_utils._core.probe import Scope
from ....module_utils._core.problem import UNREACHABLE
from ....module_utils._core.record import Entry, View, subject_of
from ....module_utils._core.subject import Kind, gpu_subject, link_ends, part_of
from ....module_utils._core.untyped import Json
from ....module_utils._probes.catalog import PROBES
from ....module_utils._rules.shared_rules import COUNT
from ..._runs.past import Machine, Part
from ..._runs.run import GpuVerdict, Host, PartVerdict
from ..._state.machines import gpu_slots, is_same_machine, parts_of, port_identities, seen_machine, with_unseen_parts
from ..document import HostReport
from ..text import STATUS_WORDS, sentence
from .fields import Field, field_lines, finding_lines, joined, past_fields
from .swapped_out import SwappedOut, faults_behind, swapped_out, swapped_out_blocks

SubjectKey = tuple[Kind, "str | None"]
_NEVER_KNOWN = "never known: no earlier run, baseline or history at hand has seen it"
_NOT_YET_RETESTED = "has taken its place, and has not passed that test yet"
_GPU_FIELDS = (
    ("Part number", "part_number"),
    ("VBIOS", "vbios_version"),
    ("InfoROM", "inforom_version"),
    ("Partitions", "partition_mode"),
)
_PORT_FIELDS = (("PCI address", "pci_address"), ("GUID", "guid"), ("Firmware", "firmware"))
_COUNTERS = (("ECC", "ecc"), ("NVLink", "nvlink"), ("xGMI", "xgmi"))
_COUNTERS_SHOWN_AT_ZERO = ("corrected", "uncorrected")


class LastKnown:
    """What earlier runs knew of a machine. A ticket needs this, as a lost GPU or a dead node reports no serial."""

    def __init__(self, host: Host, in_baseline: list[Part]) -> None:
        self._host, self._in_baseline = host, in_baseline
        self._past_machine = host.past["machine"] if host.past else None

    def _earlier_machines(self, now: Machine | None) -> Iterator[Machine]:
        if self._past_machine:
            yield self._past_machine
        uuids, earlier = gpu_slots(now) if now else {}, self._in_baseline
        # A baseline has no chassis serial. It describes this machine if they share a GPU, or if no GPU was identified
        # now.
        if earlier and (not uuids or any(part["identity"] in uuids for part in earlier)):
            yield Machine(
                server=None,
                serial=None,
                guest=False,
                gpu_count=len(earlier),
                parts=earlier,
                gone=[],
                journal=None,
                former=[],
            )

    @cached_property
    def _machines(self) -> list[Machine]:
        """This run's view of the machine with its gaps filled: one copy from the host's past, one from the baseline."""
        if not (self._past_machine or self._in_baseline):
            return []
        now, machines = seen_machine(self._host), []
        for earlier in self._earlier_machines(now):
            if now and not is_same_machine(earlier, now):
                machines.append(now)
            elif completed := with_unseen_parts(now, earlier, self._host):
                machines.append(completed)
        return machines

    @property
    def machine(self) -> Machine | None:
        return self._machines[0] if self._machines else seen_machine(self._host)

    @property
    def silence(self) -> str | None:
        """Why this run read nothing of the node, or None if it did."""
        if self._host.info or self._host.own_records:
            return None
        if any(problem["check"] == UNREACHABLE.name for problem in self._host.problems):
            return "the node could not be reached"
        return "the node gave no result"

    @property
    def chassis_serial(self) -> str | None:
        if not (self._past_machine and self._past_machine["serial"]):
            return None
        return next((machine["serial"] for machine in self._machines if machine["serial"]), None)

    def gpus(self) -> list[Part]:
        parts = self._machines[0]["parts"] if self._machines else []
        return [part for part in parts if part["subject"]["kind"] == "gpu" and part["identity"]]

    def in_slot(self, kind: str, slot: str | None) -> Part | None:
        if not slot:
            return None
        parts = (part for machine in self._machines for part in (*machine["parts"], *machine["gone"]))
        wanted = {"kind": kind, "id": slot}
        return next((part for part in parts if part["identity"] and part["subject"] == wanted), None)

    def serial_of(self, uuid: str) -> str | None:
        past_parts = self._past_machine["parts"] if self._past_machine else []
        parts = [*past_parts, *self._in_baseline]
        return next((part["serial"] for part in parts if part["identity"] == uuid and part["serial"]), None)

    def gone(self, gpu_count: int) -> list[Part]:
        """Return the GPUs that the machine has lost. `gpu_count` is the number of GPUs on its bus now."""
        past_count = self._past_machine["gpu_count"] if self._past_machine else None
        if max(len(self._in_baseline), past_count or 0) <= gpu_count:
            return []
        return next((machine["gone"] for machine in self._machines if machine["gone"]), [])


def _last_known_fields(part: Part | None) -> list[Field]:
    if not part:
        return [("Serial", _NEVER_KNOWN)]
    serial = f"{part['serial']} (last known)" if part["serial"] else "never known: the GPU did not tell one"
    return [("Serial", serial), ("UUID", f"{part['identity']} (last known)")]


def _position_fields(facts: Mapping[str, Any], part: Part | None) -> Iterator[Field]:
    for label, key in (("Slot", "slot"), ("Module", "module_id")):
        now, earlier = facts.get(key), part.get(key) if part else None
        yield label, f"{earlier} (last known)" if now is None and earlier is not None else now


def _counter_fields(entries: list[Mapping[str, Any]]) -> Iterator[Field]:
    """Show each counter's latest reading. Unset flags are left out, and so are most counters that are at zero."""
    for label, key in _COUNTERS:
        read = {name: value for entry in entries for name, value in (entry.get(key) or {}).items() if value is not None}
        shown = (
            name.replace("_", " ") + ("" if value is True else f" {value}")
            for name, value in read.items()
            if (value or name in _COUNTERS_SHOWN_AT_ZERO) and not name.startswith(("enabled", "to_"))
        )
        yield label, ", ".join(shown)


def _amd_fields(address: str | None, facts: Mapping[str, Any], entries: list[Mapping[str, Any]]) -> Iterator[Field]:
    """Show the errors of each block that has any, and how AMD's own tool shows them."""
    if not is_amd(facts):
        return
    blocks = {name: errors for entry in entries if entry.get("ras") for name, errors in entry["ras"]["blocks"].items()}
    counts = (f"{name} {kind} {count}" for name, errors in blocks.items() for kind, count in errors.items() if count)
    yield "Block errors", ", ".join(counts)
    yield "AMD's view", f"amd-smi metric --ecc --ecc-blocks --gpu {address}; amd-smi bad-pages --gpu {address}"


def _add_port_readings(
    readings: dict[str, object], port: Entry, scope: Scope[Any, Any], view: View[Any, Entry]
) -> None:
    readings.update({label: value for label, key in _PORT_FIELDS if (value := cast(Json, port).get(key))})
    if scope.panels:
        for panel in scope.panels(port, view):
            if isinstance(panel, Fact) and panel.text is not None:
                readings.setdefault(panel.label, panel.text)


class PartBlocks:
    def __init__(self, host: HostReport, saved: Host, known: LastKnown) -> None:
        self._host, self._records, self._past, self._known = host, list(saved.records.values()), saved.past, known
        self._facts: dict[str | None, Mapping[str, Any]] = {}
        if host["info"]:
            self._facts = {gpu["pci_address"]: gpu for gpu in host["info"]["gpus"] if gpu["pci_address"]}
        self._findings: dict[SubjectKey, list[Finding]] = defaultdict(list)
        self._swapped_out: dict[SubjectKey, list[SwappedOut]] = defaultdict(list)
        for found in host["findings"]:
            if found["status"] != "skip" and found["subject"]["kind"] != "node":
                hardware = part_of(found["subject"])
                key = hardware["kind"], hardware["id"]
                if "earlier" in found and (old := swapped_out(found, saved.past, known.machine, saved.name)):
                    self._swapped_out[key].append(old)
                else:
                    self._findings[key].append(found)

    def blocks(self) -> Iterator[list[str]]:
        """Yield a block for each part that has something wrong. Parts that this run did not find come last."""
        unlisted = dict.fromkeys([*self._swapped_out, *self._findings])
        for gpu in self._host["gpus"]:
            key: SubjectKey = "gpu", gpu["pci_address"]
            if key in unlisted or gpu["status"] in UNFIT:
                yield from self._predecessor_blocks(key)
                yield self._gpu_block(gpu, self._findings[key] if key in unlisted else [])
                unlisted.pop(key, None)
        # One fault can leave every link untested. So list a link only if it has a finding, and not just for its status.
        for part in self._host["parts"]:
            key = part["subject"]["kind"], part["subject"]["id"]
            if key in unlisted or (part["status"] in UNFIT and key[0] != "link"):
                yield from self._predecessor_blocks(key)
                yield self._part_block(part, self._findings[key])
                unlisted.pop(key, None)
        info = self._host["info"]
        gone = self._known.gone(max(info["pci_count"], len(info["gpus"])) if info else len(self._host["gpus"]))
        for lost in gone:
            key = "gpu", lost["subject"]["id"]
            if key in unlisted:
                yield from self._predecessor_blocks(key)
            yield self._absent_block(key, self._findings[key] if key in unlisted else [], lost)
            unlisted.pop(key, None)
        for key in unlisted:
            yield from self._predecessor_blocks(key)
            yield self._absent_block(key, self._findings[key], self._known.in_slot(*key))
        yield self._unidentified_gpus_block(len(gone))
        if silence := self._known.silence:
            unknown: Field = "GPUs", f"not known: {silence}, and no earlier run at hand has read them"
            yield field_lines(list(map(self._last_known_gpu_field, self._known.gpus())) or [unknown])

    def _predecessor_blocks(self, key: SubjectKey) -> Iterator[list[str]]:
        if key in self._swapped_out:
            yield from swapped_out_blocks(self._swapped_out[key], self._known.machine)

    def _state_in_words(self, key: SubjectKey, status: Status) -> str:
        """A part that has taken a failed part's place has failed only if it has a failure of its own."""
        if key in self._swapped_out:
            status = worst(found["status"] for found in self._findings[key] if affects_verdict(found))
            if status not in UNFIT:
                return _NOT_YET_RETESTED
        return STATUS_WORDS.get(status, "skipped")

    def _last_known_gpu_field(self, gpu: Part) -> Field:
        return "GPU", f"{gpu['subject']['id']}, {self._serial_and_uuid(gpu['serial'], gpu['identity'])} (last known)"

    @staticmethod
    def _serial_and_uuid(serial: str | None, uuid: str | None) -> str:
        return joined(serial and f"S/N {serial}", uuid)

    def _gpu_block(self, gpu: GpuVerdict, findings: list[Finding]) -> list[str]:
        address, uuid = gpu["pci_address"], gpu["uuid"]
        facts = self._facts.get(address, {})
        entries: list[Mapping[str, Any]] = [
            entry
            for record in self._records
            for entry in record["gpus"]
            if entry["pci_address"] == address and (address or entry["index"] == gpu["index"])
        ]
        if self._known.silence:  # The GPU is listed only because a merge has kept an earlier run's record.
            identity = _last_known_fields(self._known.in_slot("gpu", address))
        elif facts.get("serial"):
            identity = [("Serial", facts["serial"]), ("UUID", uuid)]
        elif uuid:
            serial = self._known.serial_of(uuid)
            identity = [("Serial", f"{serial} (last known)" if serial else "not read in this run"), ("UUID", uuid)]
        else:
            part = self._known.in_slot("gpu", address)
            identity, uuid = _last_known_fields(part), part["identity"] if part else None
        fields = [
            ("Model", gpu["name"]),
            *identity,
            ("PCI address", address or "not known"),
            *_position_fields(facts, self._known.in_slot("gpu", address)),
            *((label, facts.get(key)) for label, key in _GPU_FIELDS),
            *_counter_fields(entries),
            *_amd_fields(address, facts, entries),
            *past_fields(self._past, {"kind": "gpu", "id": address}, uuid),
        ]
        problems = dict.fromkeys(each["problem"]["message"] for each in (facts, *entries) if each.get("problem"))
        why = [f"- {sentence(each)}" for each in problems]
        if not (why or ("gpu", address) in self._swapped_out):
            why = ["- It was not fully tested. The other findings say why."]
        title = f"{self._gpu_title(gpu)}: {self._state_in_words(('gpu', address), gpu['status'])}"
        return [title, *(finding_lines(findings) if findings else why), *field_lines(fields)]

    @staticmethod
    def _gpu_title(gpu: GpuVerdict) -> str:
        return "GPU" if gpu["index"] is None else f"GPU {gpu['index']}"

    def _describe_gpu(self, address: str) -> str:
        gpu = next((each for each in self._host["gpus"] if each["pci_address"] == address), None)
        facts = self._facts.get(address, {})
        return joined(
            gpu and self._gpu_title(gpu),
            address,
            self._serial_and_uuid(facts.get("serial"), gpu["uuid"] if gpu else None),
        )

    def _link_fields(self, name: str | None, findings: list[Finding]) -> Iterator[Field]:
        """Name the GPUs at the link's ends. For a failure of an earlier run, those are the GPUs that it had then."""
        machines = [fault["machine"] for found in findings for fault in faults_behind(found, self._past)]
        then = parts_of(machines[-1]) if machines and all("earlier" in found for found in findings) else []
        for label, address in zip(("From", "To"), link_ends(name or "")):
            old = next((part for part in then if part["subject"] == gpu_subject(address) and part["identity"]), None)
            now = self._known.in_slot("gpu", address)
            if old and now and old["identity"] != now["identity"]:
                was = joined(address, self._serial_and_uuid(old["serial"], old["identity"]))
                yield label, f"{was} (since replaced by {now['serial'] or now['identity']})"
            elif now and not self._facts.get(address, {}).get("uuid"):
                yield label, self._last_known_gpu_field(now)[1]
            else:
                yield label, self._describe_gpu(address)

    def _port_fields(self, name: str | None) -> Iterator[Field]:
        """Yield the port's identity, every reading that the probes show for it, and its earlier failures."""
        stated: dict[str, object] = {}
        identity = None
        for record in self._records:
            if known := port_identities(record).get(str(name)):
                identity, _guid = known
            view: View[Any, Entry] = View(record, "port")
            ports = [entry for entry in view.peers if subject_of("port", entry)["id"] == name]
            for scope in PROBES[record["probe"]].judging.scopes:
                if scope.kind == "port":
                    for entry in ports:
                        _add_port_readings(stated, entry, scope, view)
        yield from stated.items()
        yield from past_fields(self._past, {"kind": "port", "id": name}, identity)

    def _part_block(self, part: PartVerdict, findings: list[Finding]) -> list[str]:
        kind, name = part["subject"]["kind"], part["subject"]["id"]
        fields: list[Field] = list(past_fields(self._past, part["subject"], None))
        if kind == "link":
            fields[:0] = self._link_fields(name, findings)
        elif kind == "port":
            fields = [("Model", part["name"]), *self._port_fields(name)]
        title = f"{kind.capitalize()} {name}: {self._state_in_words((kind, name), part['status'])}"
        return [title, *finding_lines(findings), *field_lines(fields)]

    def _absent_block(self, key: SubjectKey, findings: list[Finding], part: Part | None) -> list[str]:
        """Describe a part that this run did not find, from what was last known of it."""
        kind, name = key
        fields: list[Field] = []
        if kind == "gpu":
            why = f"not read: {self._known.silence}" if self._known.silence else "not found in this run"
            fields = [("GPU", why), *_last_known_fields(part), ("PCI address", name or "not known")]
            fields += _position_fields({}, part)
        elif kind == "link":
            fields = list(self._link_fields(name, findings))
        elif part:
            fields = [("GUID", f"{part['serial']} (last known)")]
        fields += past_fields(self._past, {"kind": kind, "id": name}, part["identity"] if part else None)
        label = (name or "a GPU that told no address") if kind == "gpu" else f"{kind} {name}"
        title = f"About {label}:"
        if key in self._swapped_out and not any(found["status"] in UNFIT for found in findings):
            title = f"The new part at {name}: {_NOT_YET_RETESTED}"
        return [title, *finding_lines(findings), *field_lines(fields)]

    def _unidentified_gpus_block(self, named: int) -> list[str]:
        """If it is not known which GPUs are missing, list those that are present, so the vendor can deduce the rest."""
        counts = [(each["measured"], each["limit"]) for each in self._host["findings"] if each["check"] == COUNT.name]
        lacking = [wanted - found for found, wanted in counts if isinstance(found, int) and isinstance(wanted, int)]
        if max(lacking, default=0) <= named:
            return []
        there = [
            ("Present", self._describe_gpu(gpu["pci_address"])) for gpu in self._host["gpus"] if gpu["pci_address"]
        ]
        return [f"Missing GPUs: {max(lacking) - named}", *field_lines([("Serial, slot", _NEVER_KNOWN), *there])]
