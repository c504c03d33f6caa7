"""Which ports a network card's lines in the log concern, and whether jobs need that card."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

from ..._core.address import card_of
from ..._core.log_events import CABLE_KINDS, NIC_KINDS, NicEvent, NoticeEvent
from ..pci.sysfs import PciDevice, pci_device
from ..rdma import cards
from ..rdma.ports import RdmaPort, is_fast_enough_for_jobs, ports_with_a_cable


class _Cards:
    def __init__(self, host_root: str) -> None:
        self._host_root, self._ports = host_root, ports_with_a_cable(host_root)
        self._ids: dict[str, list[str]] = {}  # by their function's address
        for name in self._ports:  # By name, because a dead card's port cannot be read.
            if function := cards.function_of(Path(host_root, "sys/class/infiniband", name.partition("/")[0])):
                self._ids.setdefault(function.address, []).append(name)
        for_jobs = (port for port in self._ports.values() if port and is_fast_enough_for_jobs(port, host_root))
        self._types_for_jobs = {(port.model, port.fabric) for port in for_jobs}

    @cached_property
    def _unread(self) -> set[str]:
        """The cards that should have a port, and show none."""
        unread = cards.unread_cards(self._host_root)
        return set(map(card_of, (*unread.without_ports, *unread.lent)))

    def _ids_on_the_card(self, function: PciDevice) -> list[str]:
        card = card_of(function.address)
        return [name for address, names in self._ids.items() if card_of(address) == card for name in names]

    def _port_ids(self, function: PciDevice, of_a_cable: bool) -> list[str]:
        """A bond, or a card with several planes, has one device for all its functions. Each has one of the cables."""
        ids = self._ids.get(function.address) or self._ids_on_the_card(function)
        functions = [each.address for each in cards.functions_of_the_card(function)]
        if of_a_cable and len(ids) == len(functions) and function.address in functions:
            return [ids[functions.index(function.address)]]
        return ids

    def _is_for_jobs(self, port: RdmaPort | None, function: PciDevice) -> bool:
        """A dead card's port may be down, or not answer. Then it is told by the type of card."""
        if port and port.role != "data":
            return False
        if port and (port.model, port.fabric) in self._types_for_jobs:
            return True
        return not (port and port.is_active) and cards.is_built_for_jobs(function)

    def placed(self, event: NoticeEvent) -> NicEvent | None:
        """None for a virtual function, which logs errors whenever it is taken from a guest or a pod."""
        if not event["pci_address"]:
            return {**event, "rdma_ports": [], "carries_jobs": False, "port_rate_gbit": None}
        function = pci_device(self._host_root, event["pci_address"])
        if function.address not in self._ids and cards.physical_function_of(function):
            return None
        if ports := [self._ports[name] for name in self._ids_on_the_card(function)]:
            carries_jobs = any(self._is_for_jobs(port, function) for port in ports)
        else:
            carries_jobs = card_of(function.address) in self._unread and cards.is_built_for_jobs(function)
        rates = (port.rate_gbit for port in ports if port and port.is_active and port.role == "data")
        return {
            **event,
            "rdma_ports": self._port_ids(function, event["kind"] in CABLE_KINDS),
            "carries_jobs": carries_jobs,
            "port_rate_gbit": max(filter(None, rates), default=None),
        }


def on_the_ports(events: list[NoticeEvent], host_root: str) -> list[NoticeEvent]:
    """Makes a NicEvent of each event of a network card."""
    if not any(event["kind"] in NIC_KINDS for event in events):
        return events
    known = _Cards(host_root)
    return list(filter(None, (known.placed(event) if event["kind"] in NIC_KINDS else event for event in events)))
