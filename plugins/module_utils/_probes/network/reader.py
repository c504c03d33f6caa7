"""Reads every port of a node."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from ..._core.probe_context import part_entry
from ..._core.problem import problem
from ..._core.record import PartEntry
from ..._core.threshold import Limits
from ..._hardware.deadline import read_all_with_deadline
from ..._hardware.files import read_text
from ..._hardware.host import is_virtual
from ..._hardware.pci import sysfs
from ..._hardware.pci.links import PciLink, line_rate_gbs, links_above
from ..._hardware.pci.sysfs import LinkSpeed, PciDevice
from ..._hardware.rdma import ports as rdma
from ..._hardware.rdma.cables import read_state
from ..._hardware.rdma.counters import read_counters
from ..._hardware.rdma.ports import RdmaPort, devices_with_verbs
from ..._rules.ports import is_ignored
from .checks import UNRESPONSIVE
from .record import NicLink, PortMeasurements

_UNKNOWN: LinkSpeed = {"gen": None, "width": None}


def _local_id(path: Path) -> int | None:
    """None until a subnet manager has given one out."""
    text = read_text(path) or ""
    number = int(text, 16) if re.fullmatch(r"0x[0-9a-f]{1,8}", text) else 0
    return None if number in (0, 0xFFFF) else number


def _unless_zeros(text: str | None) -> str | None:
    return text if text and text.strip("0.:") else None


def _described(device: PciDevice, capable: LinkSpeed) -> NicLink:
    return {**device.link("current"), "downstream": device.address, "capable": capable, "device": device.link("max")}


def _weakest_link(nic: PciDevice, links: list[PciLink]) -> NicLink:
    """Some cards hold a switch, so the link that has trained down, or the narrow slot, may be above their own."""
    described = [_described(link.downstream, link.capable()) for link in links] or [_described(nic, _UNKNOWN)]
    below_par = [
        link
        for link in described
        if (link["gen"] or 99) < (link["capable"]["gen"] or 0)
        or (link["width"] or 99) < (link["capable"]["width"] or 0)
    ]
    return min(below_par or described, key=lambda link: line_rate_gbs(link["gen"], link["width"]) or math.inf)


class PortReader:
    def __init__(self, host_root: str, ports: Mapping[str, RdmaPort | None]) -> None:
        """`ports` has None for each whose card did not answer."""
        self._ids, self._ports = list(ports), [port for port in ports.values() if port and port.state]
        self._with_verbs = devices_with_verbs(host_root) & {port.device for port in self._ports}
        self._with_virtual_functions = rdma.cards_that_send_through_virtual_functions(self._ports, host_root)
        self._host_root, self._is_guest = host_root, is_virtual(Path(host_root))
        self._gpus = [gpu for gpu in sysfs.nvidia_gpus(host_root) if gpu.driver not in sysfs.RESERVING_DRIVERS]
        self._above_gpus = {bridge.address for gpu in self._gpus for bridge in gpu.bridges()}

    def _pcie(self, nic: PciDevice) -> NicLink:
        # The ports that a hypervisor shows are made up. A link that a GPU uses too is judged with that GPU, under load.
        links = [] if self._is_guest else links_above(nic)
        return _weakest_link(nic, [link for link in links if link.upstream.address not in self._above_gpus])

    def _carries_jobs(self, port: RdmaPort) -> bool:
        if port.card in self._with_virtual_functions:
            return rdma.is_fast_enough_for_jobs(port, self._host_root)
        return rdma.carries_jobs(port, self._host_root)

    def _read(self, port: RdmaPort) -> tuple[RdmaPort, PortMeasurements]:
        folder = port.path
        device, has_lids, members = folder.parents[1], port.fabric == "InfiniBand", rdma.bond_members(port)
        down = [member.name for member in members if read_text(member / "operstate") in ("down", "lowerlayerdown")]
        return port, {
            "fabric": port.fabric,
            "role": port.role,
            "carries_jobs": self._carries_jobs(port),
            "state": port.state,
            "physical_state": read_state(folder / "phys_state"),
            "port_rate_gbit": port.rate_gbit,
            "firmware": _unless_zeros(read_text(device / "fw_ver")),
            "guid": _unless_zeros(read_text(device / "node_guid")),
            "lid": _local_id(folder / "lid") if has_lids else None,
            "sm_lid": _local_id(folder / "sm_lid") if has_lids else None,
            "netdev": port.netdev.name if port.netdev else None,
            "bond_members_down": down if members else None,
            "counters": read_counters(port) if port.role == "data" else None,
            "pci_address": port.pci.address if port.pci else None,
            "pcie": self._pcie(port.pci) if port.pci else None,
            "has_gid": port.has_gid,
            # Where no port has one, as in some containers, that says nothing of this port.
            "has_verbs_device": port.device in self._with_verbs if self._with_verbs else None,
            "has_data_direct": port.has_data_direct,
        }

    def _nearest_gpus(self, read: list[tuple[RdmaPort, PortMeasurements]]) -> dict[str, str]:
        """Ports that carry jobs choose first."""
        ports = [port for port, found in sorted(read, key=lambda pair: not pair[1]["carries_jobs"])]
        nearest = rdma.nearest_gpus(ports, [gpu.address for gpu in self._gpus], self._host_root)
        return {name: gpus[0] for name, gpus in nearest.items() if gpus}

    def entries(self, limits: Limits) -> list[PartEntry]:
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
