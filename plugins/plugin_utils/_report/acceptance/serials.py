"""Every serial number, by node."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ....module_utils._core.record import entries_of
from ....module_utils._probes.catalog import PROBES
from ..._runs.run import Host
from ..document import HostReport
from ..report import Report
from ..text import natural_order


class Row(NamedTuple):
    host: str
    rack: str | None
    machine: list[str]
    gpus: list[str]
    cards: list[str]


def _gpus(host: HostReport) -> list[str]:
    serials = {gpu["pci_address"]: gpu["serial"] for gpu in host["info"]["gpus"]} if host["info"] else {}
    named = ((gpu["pci_address"] or "?", serials.get(gpu["pci_address"]) or gpu["uuid"]) for gpu in host["gpus"])
    return [f"{address.removeprefix('0000:')} {serial or 'not read'}" for address, serial in named]


def _machine_and_cards(host: Host) -> tuple[list[str], list[str]]:
    machine, cards = {}, dict[str, str]()
    for record in host.records.values():
        if "from_run" in record:  # Its parts may have been replaced since.
            continue
        for trait in PROBES[record["probe"]].traits:
            if trait.unique and (serial := next(filter(None, trait.values(record)), None)):
                machine[trait.key] = f"{trait.label.removesuffix(' serial')} {serial}"
        for port in entries_of(record, "port"):
            if guid := port.get("guid"):
                cards.setdefault(str(guid), str(port.get("id")).partition("/")[0])
    return list(machine.values()), [f"{device} {guid}" for guid, device in cards.items()]


def serials_of(report: Report) -> Iterator[Row]:
    """By rack, and within a rack by name."""
    racks = sorted({host["rack"] or "" for host in report.hosts.values()}, key=natural_order)
    places = {rack: place for place, rack in enumerate(racks)}
    for name, host in sorted(report.hosts.items(), key=lambda each: places[each[1]["rack"] or ""]):
        machine, cards = _machine_and_cards(report.run.hosts[name])
        yield Row(name, host["rack"], machine, _gpus(host), cards)
