"""Two lists in acceptance.html: the saved runs that it is based on, and every serial number."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ....module_utils._core.record import entries_of
from ....module_utils._hardware.rdma.ports import device_of_port
from ....module_utils._probes.catalog import PROBES
from ..._runs.migrate import UNSAVED_RELEASE
from ..._runs.run import Host
from ..._settings.hostlists import natural_order
from ..document import HostReport
from ..report import Report


class RunRow(NamedTuple):
    id: str
    label: str | None
    release: str | None
    sha256: str | None
    use: str


def _runs_that_measured(report: Report) -> set[str]:
    return {
        host.plan["probed_by"] or report.document["run"]["id"] for host in report.run.hosts.values() if host.records
    }


def measuring_releases(report: Report) -> list[str]:
    runs = _runs_that_measured(report)
    return sorted({each["release"] or UNSAVED_RELEASE for each in report.run.origins() if each["id"] in runs})


def runs_of(report: Report, fault_run_digests: dict[str, str]) -> list[RunRow]:
    """List the runs behind acceptance.html, ending with the run that wrote it.

    `fault_run_digests` has the SHA-256, by run id, of each earlier run that found or cleared a fault.
    """
    *origins, own = report.run.origins()
    listed = {each["id"] for each in (*origins, own)}
    rows = [
        RunRow(run, None, None, sha256, "earlier run") for run, sha256 in fault_run_digests.items() if run not in listed
    ]
    rows += [
        RunRow(run["id"], run["label"], run["release"] or UNSAVED_RELEASE, run["sha256"], "source") for run in origins
    ]
    rows.sort(key=lambda row: row.id)
    return [*rows, RunRow(own["id"], own["label"], own["release"], own["sha256"], "this record")]


class SerialRow(NamedTuple):
    host: str
    rack: str | None
    machine: list[str]
    gpus: list[str]
    cards: list[str]


def _gpu_serials(host: HostReport) -> list[str]:
    serials = {gpu["pci_address"]: gpu["serial"] for gpu in host["info"]["gpus"]} if host["info"] else {}
    named = ((gpu["pci_address"] or "?", serials.get(gpu["pci_address"]) or gpu["uuid"]) for gpu in host["gpus"])
    return [f"{address.removeprefix('0000:')} {serial or 'not read'}" for address, serial in named]


def _machine_and_card_serials(host: Host) -> tuple[list[str], list[str]]:
    machine, cards = {}, dict[str, str]()
    for record in host.records.values():
        if "from_run" in record:  # The record is from an earlier run, and parts may have been replaced since.
            continue
        for trait in PROBES[record["probe"]].fleet_rules.traits:
            if trait.unique and (serial := next(filter(None, trait.values(record)), None)):
                machine[trait.key] = f"{trait.label.removesuffix(' serial')} {serial}"
        for port in entries_of(record, "port"):
            if guid := port.get("guid"):
                cards.setdefault(str(guid), device_of_port(str(port.get("id"))))
    return list(machine.values()), [f"{device} {guid}" for guid, device in cards.items()]


def serials_of(report: Report) -> Iterator[SerialRow]:
    """Yield a row for each node, sorted by rack and then by name."""
    racks = sorted({host["rack"] or "" for host in report.hosts.values()}, key=natural_order)
    rack_order = {rack: index for index, rack in enumerate(racks)}
    for name, host in sorted(report.hosts.items(), key=lambda each: rack_order[each[1]["rack"] or ""]):
        machine, cards = _machine_and_card_serials(report.run.hosts[name])
        yield SerialRow(name, host["rack"], machine, _gpu_serials(host), cards)
