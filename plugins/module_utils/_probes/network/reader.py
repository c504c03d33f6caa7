"""Reads every RDMA port of a node into the entries of the network probe's record."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from ..._core.entries import part_entry
from ..._core.problem import problem
from ..._core.record import PartEntry
from ..._core.threshold import Limits
from ..._hardware.deadline import read_all_with_deadline
from ..._hardware.files import read_text
from ..._hardware.host import is_virtual
from ..._hardware.pci import sysfs
from ..._hardware.pci.links import PciLink, line_rate_gbs, links_above
from ..._hardware.pci.sysfs import LinkSpeed, PciDevice
from ..._hardware.rdma.cables import read_state
from ..._hardware.rdma.counters import read_counters
from ..._hardware.rdma.ports import (
    RdmaPort,
    bond_members,
    cards_that_send_through_virtual_functions,
    carries_jobs,
    devices_with_verbs,
    is_fast_enough_for_jobs,
    nearest_gpus,
)
from ..._rules.ports import is_ignored
from .checks import UNRESPONSIVE
from .record import NicLink, PortMeasurements

_UNKNOWN: LinkSpeed = {"gen": None, "width": None}


def _local_id(path: Path) -> int | None:
    """Return an InfiniBand address (LID), or None until a subnet manager has assigned it."""
    text = read_text(path) or ""
    number = int(text, 16) if re.fullmatch(r"0x[0-9a-f]{1,8}", text) else 0
    return None if number in (0, 0xFFFF) else number


def _none_if_zeros(text: str | None) -> str | None:
    return text if text and text.strip("0.:") else None


def _nic_link(device: PciDevice, capable: LinkSpeed) -> NicLink:
    return {**device.link("current"), "downstream": device.address, "capable": capable, "device": device.link("max")}


def _has_trained_down(link: NicLink) -> bool:
    pairs = (link["gen"], link["capable"]["gen"]), (link["width"], link["capable"]["width"])
    return any(present and capable and present < capable for present, capable in pairs)


def _weakest_link(nic: PciDevice, links: list[PciLink]) -> NicLink:
    """Return the slowest PCIe link that runs below its capability, or else the slowest of all the links.

    Some cards contain a PCIe switch, so the weak link may be the one between that switch and the slot.
    """
    nic_links = [_nic_link(link.downstream, link.capable()) for link in links] or [_nic_link(nic, _UNKNOWN)]
    trained_down = [link for link in nic_links if _has_trained_down(link)]
    return min(trained_down or nic_links, key=lambda link: line_rate_gbs(link["gen"], link["width"]) or math.inf)


class PortReader:
    def __init__(self, host_root: str, ports: Mapping[str, RdmaPort | None]) -> None:
        """`ports` is keyed by port id. A port whose card did not answer has the value None."""
        self._ids, self._ports = list(ports), [port for port in ports.values() if port and port.state]
        self._with_verbs = devices_with_verbs(host_root) & {port.device for port in self._ports}
        self._with_virtual_functions = cards_that_send_through_virtual_functions(self._ports, host_root)
        self._host_root, self._is_guest = host_root, is_virtual(Path(host_root))
        self._gpus = [gpu for gpu in sysfs.gpus_on_the_bus(host_root) if gpu.driver not in sysfs.RESERVING_DRIVERS]
        self._above_gpus = {bridge.address for gpu in self._gpus for bridge in gpu.bridges()}

    def _pcie(self, nic: PciDevice) -> NicLink:
        # In a virtual machine the PCIe bridges are made up, so read only the card itself. Also leave out the links that
        # lead to a GPU too: the PCIe probe checks those under load.
        links = [] if self._is_guest else links_above(nic)
        return _weakest_link(nic, [link for link in links if link.upstream.address not in self._above_gpus])

    def _carries_jobs(self, port: RdmaPort) -> bool:
        if port.card in self._with_virtual_functions:
            return is_fast_enough_for_jobs(port, self._host_root)
        return carries_jobs(port, self._host_root)

    def _read(self, port: RdmaPort) -> tuple[RdmaPort, PortMeasurements]:
        folder = port.path
        device, has_lids, members = folder.parents[1], port.fabric == "InfiniBand", bond_members(port)
        down = [member.name for member in members if read_text(member / "operstate") in ("down", "lowerlayerdown")]
        return port, {
            "fabric": port.fabric,
            "role": port.role,
            "carries_jobs": self._carries_jobs(port),
            "state": port.state,
            "physical_state": read_state(folder / "phys_state"),
            "port_rate_gbit": port.rate_gbit,
            "firmware": _none_if_zeros(read_text(device / "fw_ver")),
            "guid": _none_if_zeros(read_text(device / "node_guid")),
            "lid": _local_id(folder / "lid") if has_lids else None,
            "sm_lid": _local_id(folder / "sm_lid") if has_lids else None,
            "netdev": port.netdev.name if port.netdev else None,
            "bond_members_down": down if members else None,
            "counters": read_counters(port) if port.role == "data" else None,
            "pci_address": port.pci.address if port.pci else None,
            "pcie": self._pcie(port.pci) if port.pci else None,
            "has_gid": port.has_gid,
            # None means unknown. If no port has a uverbs device, as in some containers, this port is not at fault.
            "has_verbs_device": port.device in self._with_verbs if self._with_verbs else None,
            "has_data_direct": port.has_data_direct,
        }

    def _nearest_gpus(self, read: list[tuple[RdmaPort, PortMeasurements]]) -> dict[str, str]:
        """Return each port's nearest GPU, keyed by port id. Among equally near GPUs, ports for jobs choose first."""
        ports = [port for port, _measurements in sorted(read, key=lambda pair: not pair[1]["carries_jobs"])]
        nearest = nearest_gpus(ports, [gpu.address for gpu in self._gpus], self._host_root)
        return {name: gpus[0] for name, gpus in nearest.items() if gpus}

    def entries(self, limits: Limits) -> list[PartEntry]:
        """Return an entry for each port. An unreadable port is marked unresponsive, or left out if it is ignored."""
        answers = {answer[0].id: answer for answer in read_all_with_deadline(self._read, self._ports) if answer}
        nearest = self._nearest_gpus([answer for answer in answers.values() if answer[0].role == "data"])
        entries = []
        for name in self._ids:
            if answer := answers.get(name):
                entry = {**part_entry(name, answer[0].model), **answer[1], "nearest_gpu": nearest.get(name)}
                entries.append(cast(PartEntry, entry))
            elif not is_ignored(name, limits):
                entries.append(
                    part_entry(name, None, problem(UNRESPONSIVE, "The card does not tell this port's state."))
                )
        return entries
