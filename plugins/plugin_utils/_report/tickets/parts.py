"""A ticket's block for each GPU, link, port or group that has something wrong.

What earlier runs knew of a machine. A lost GPU tells no serial number, and a node that is down tells nothing.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, cast

from ....module_utils._core.finding import UNFIT, Finding
from ....module_utils._core.panel import Fact
from ....module_utils._core.record import Entry, Record, View, subject_of
from ....module_utils._core.subject import Kind, link_ends
from ....module_utils._core.untyped import Json
from ....module_utils._probes.catalog import PROBES
from ....module_utils._rules.shared_rules import COUNT
from ..._runs.past import Machine, Part, Past
from ..._runs.run import GpuVerdict, Host, PartVerdict
from ..._state.machines import gpu_slots, is_same_machine, port_identities, seen_machine, with_unseen_parts
from ..document import HostReport
from ..text import STATUS_WORDS, sentence
from .fields import Field, field_lines, finding_lines, joined, past_fields


def _in_its_past(host: Host) -> list[Machine]:
    return [host.past["machine"]] if host.past and host.past["machine"] else []


def _filled_in(now: Machine | None, earlier: Machine | None, host: Host) -> Machine | None:
    if now and earlier and not is_same_machine(earlier, now):
        return now
    return with_unseen_parts(now, earlier, host)


class LastKnown:
    def __init__(self, host: Host, in_baseline: list[Part]) -> None:
        self._host, self._in_baseline = host, in_baseline

    def _earlier_machines(self, now: Machine | None) -> Iterator[Machine]:
        yield from _in_its_past(self._host)
        uuids, earlier = gpu_slots(now) if now else {}, self._in_baseline
        # A baseline holds no chassis serial, so only a GPU in common shows that it is of the same machine.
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
        """What this run saw of it, filled in from each earlier one. The most recent comes first."""
        if not (_in_its_past(self._host) or self._in_baseline):
            return []
        now = seen_machine(self._host)
        return list(filter(None, (_filled_in(now, earlier, self._host) for earlier in self._earlier_machines(now))))

    @property
    def chassis_serial(self) -> str | None:
        if not any(machine["serial"] for machine in _in_its_past(self._host)):
            return None
        return next(filter(None, (machine["serial"] for machine in self._machines)), None)

    def gpus(self) -> list[Part]:
        parts = self._machines[0]["parts"] if self._machines else []
        return [part for part in parts if part["subject"]["kind"] == "gpu" and part["identity"]]

    def in_slot(self, kind: str, slot: str | None) -> Part | None:
        parts = (part for machine in self._machines for part in (*machine["parts"], *machine["gone"]))
        wanted = {"kind": kind, "id": slot}
        return next((part for part in parts if slot and part["identity"] and part["subject"] == wanted), None)

    def serial_of(self, uuid: str) -> str | None:
        parts = [*(part for machine in _in_its_past(self._host) for part in machine["parts"]), *self._in_baseline]
        return next((part["serial"] for part in parts if part["identity"] == uuid and part["serial"]), None)

    def gone(self, gpu_count: int) -> list[Part]:
        """The GPUs that it had, and that are not among the `gpu_count` on its bus now."""
        counts = [len(self._in_baseline), *(machine["gpu_count"] or 0 for machine in _in_its_past(self._host))]
        if max(counts) <= gpu_count:
            return []
        return next((machine["gone"] for machine in self._machines if machine["gone"]), [])


Place = tuple[Kind, "str | None"]

_NEVER_KNOWN = "never known: no earlier run, baseline or history at hand has seen it"
_OF_A_GPU = (("Part number", "part_number"), ("VBIOS", "vbios_version"), ("InfoROM", "inforom_version"))
_OF_A_PORT = (("PCI address", "pci_address"), ("GUID", "guid"), ("Firmware", "firmware"))
_COUNTERS = (("ECC", "ecc"), ("NVLink", "nvlink"))
_ALWAYS_SHOWN = ("corrected", "uncorrected")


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
    """The latest reading of each. A counter at zero and a flag that is not set are left out."""
    for label, key in _COUNTERS:
        read = {name: value for entry in entries for name, value in (entry.get(key) or {}).items() if value is not None}
        shown = (
            name.replace("_", " ") + ("" if value is True else f" {value}")
            for name, value in read.items()
            if (value or name in _ALWAYS_SHOWN) and not name.startswith(("enabled", "to_"))
        )
        yield label, ", ".join(shown)


class Parts:
    def __init__(self, host: HostReport, records: list[Record], past: Past | None, known: LastKnown) -> None:
        self._host, self._records, self._past, self._known = host, records, past, known
        self._facts: dict[str | None, Mapping[str, Any]] = {
            gpu["pci_address"]: gpu for gpu in (host["info"]["gpus"] if host["info"] else ()) if gpu["pci_address"]
        }
        self._findings: dict[Place, list[Finding]] = defaultdict(list)
        for found in host["findings"]:
            if found["status"] != "skip" and found["subject"]["kind"] != "node":
                self._findings[found["subject"]["kind"], found["subject"]["id"]].append(found)

    def blocks(self) -> Iterator[list[str]]:
        """Each finding is in one of them. Those that are left at the end are about parts that the node has no more."""
        left = dict(self._findings)
        for gpu in self._host["gpus"]:
            if (own := left.pop(("gpu", gpu["pci_address"]), [])) or gpu["status"] in UNFIT:
                yield self._gpu(gpu, own)
        # One fault can leave all links untested, so a link is listed only for a finding of its own.
        for part in self._host["parts"]:
            place = part["subject"]["kind"], part["subject"]["id"]
            if place in left or (part["status"] in UNFIT and place[0] != "link"):
                yield self._part(part, left.pop(place, []))
        info = self._host["info"]
        gone = self._known.gone(max(info["pci_count"], len(info["gpus"])) if info else len(self._host["gpus"]))
        for lost in gone:
            yield self._absent(("gpu", lost["subject"]["id"]), left.pop(("gpu", lost["subject"]["id"]), []), lost)
        for place, own in left.items():
            yield self._absent(place, own, self._known.in_slot(*place))
        yield self._missing(len(gone))
        if not (info or self._records):
            seen = (
                f"{part['subject']['id']}, {self._named(part['serial'], part['identity'])}"
                for part in self._known.gpus()
            )
            yield field_lines(("GPU", f"{each} (last known)") for each in seen)

    @staticmethod
    def _named(serial: str | None, uuid: str | None) -> str:
        return joined(serial and f"S/N {serial}", uuid)

    def _gpu(self, gpu: GpuVerdict, findings: list[Finding]) -> list[str]:
        address, uuid = gpu["pci_address"], gpu["uuid"]
        facts = self._facts.get(address, {})
        entries: list[Mapping[str, Any]] = [
            entry
            for record in self._records
            for entry in record["gpus"]
            if entry["pci_address"] == address and (address or entry["index"] == gpu["index"])
        ]
        if facts.get("serial"):
            identity: list[Field] = [("Serial", facts["serial"]), ("UUID", uuid)]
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
            *((label, facts.get(key)) for label, key in _OF_A_GPU),
            *_counter_fields(entries),
            *past_fields(self._past, {"kind": "gpu", "id": address}, uuid),
        ]
        problems = dict.fromkeys(each["problem"]["message"] for each in (facts, *entries) if each.get("problem"))
        why = [f"- {sentence(each)}" for each in problems] or ["- It was not fully tested. The other findings say why."]
        title = f"{self._title(gpu)}: {STATUS_WORDS.get(gpu['status'], 'skipped')}"
        return [title, *(finding_lines(findings) if findings else why), *field_lines(fields)]

    @staticmethod
    def _title(gpu: GpuVerdict) -> str:
        return "GPU" if gpu["index"] is None else f"GPU {gpu['index']}"

    def _end(self, address: str) -> str:
        gpu = next((each for each in self._host["gpus"] if each["pci_address"] == address), None)
        facts = self._facts.get(address, {})
        return joined(gpu and self._title(gpu), address, self._named(facts.get("serial"), gpu["uuid"] if gpu else None))

    def _port_fields(self, name: str | None) -> Iterator[Field]:
        """Its identity, and all that the probes show of it."""
        stated: dict[str, object] = {}
        identity = None
        for record in self._records:
            if known := port_identities(record).get(str(name)):
                identity, _guid = known
            view: View[Any, Entry] = View(record, "port")
            ports = [entry for entry in view.peers if subject_of("port", entry)["id"] == name]
            for scope in PROBES[record["probe"]].scopes:
                for entry in ports if scope.kind == "port" else ():
                    stated |= {label: value for label, key in _OF_A_PORT if (value := cast(Json, entry).get(key))}
                    for panel in scope.panels(entry, view) if scope.panels else ():
                        if isinstance(panel, Fact) and panel.text is not None:
                            stated.setdefault(panel.label, panel.text)
        yield from stated.items()
        yield from past_fields(self._past, {"kind": "port", "id": name}, identity)

    def _part(self, part: PartVerdict, findings: list[Finding]) -> list[str]:
        kind, name = part["subject"]["kind"], part["subject"]["id"]
        fields: list[Field] = list(past_fields(self._past, part["subject"], None))
        if kind == "link":
            fields[:0] = zip(("From", "To"), map(self._end, link_ends(name or "")))
        elif kind == "port":
            fields = [("Model", part["name"]), *self._port_fields(name)]
        title = f"{kind.capitalize()} {name}: {STATUS_WORDS.get(part['status'], 'skipped')}"
        return [title, *finding_lines(findings), *field_lines(fields)]

    def _absent(self, place: Place, findings: list[Finding], part: Part | None) -> list[str]:
        kind, name = place
        fields: list[Field] = []
        if kind == "gpu":
            fields = [("GPU", "not found in this run"), *_last_known_fields(part), ("PCI address", name or "not known")]
            fields += _position_fields({}, part)
        elif kind == "link":
            fields = list(zip(("From", "To"), map(self._end, link_ends(name or ""))))
        elif part:
            fields = [("GUID", f"{part['serial']} (last known)")]
        fields += past_fields(self._past, {"kind": kind, "id": name}, part["identity"] if part else None)
        label = (name or "a GPU that told no address") if kind == "gpu" else f"{kind} {name}"
        return [f"About {label}:", *finding_lines(findings), *field_lines(fields)]

    def _missing(self, named: int) -> list[str]:
        """Where fewer GPUs are there than were expected, and it is not known which, the vendor can go by the others."""
        counts = [(each["measured"], each["limit"]) for each in self._host["findings"] if each["check"] == COUNT.name]
        lacking = [had - has for has, had in counts if isinstance(has, int) and isinstance(had, int)]
        if max(lacking, default=0) <= named:
            return []
        there = [("Present", self._end(gpu["pci_address"])) for gpu in self._host["gpus"] if gpu["pci_address"]]
        return [f"Missing GPUs: {max(lacking) - named}", *field_lines([("Serial, slot", _NEVER_KNOWN), *there])]
