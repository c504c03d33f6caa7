"""Parses the network card errors that the drivers mlx5 and EFA log, and finds the ports that each error affects.

Only the messages listed here count. Healthy machines print many other errors of these drivers: a refused command such
as ACCESS_REG or REG_MR, a slot that advertises too little power, an unplugged cable, or a program's failed transfer.
"""

from __future__ import annotations

import re
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..._core.address import canonical_address, card_of
from ..._core.log_events import CABLE_KINDS, NIC_KINDS, NicEvent, NicKind, NoticeEvent
from ..pci.sysfs import PciDevice, pci_device
from ..rdma import cards
from ..rdma.ports import RdmaPort, device_of_port, is_fast_enough_for_jobs, ports_with_a_cable
from .driver_lines import ADDRESS, DeviceRestart, LogNotice, NoticeLine
from .xid_lines import is_logged_command

_HEALTH_ISSUE, _SYNDROME = "Health issue observed, ", "synd 0x"
_FIRMWARE_VERSION, _CABLE_PLUGGED = ": firmware version: ", "Cable plugged"

# The first of these messages that a line contains decides its kind.
_MLX5_MESSAGES: dict[str, NicKind] = {
    # Every register of a card that has left the PCI bus reads as all ones. The driver then logs the firmware version
    # 65535 and the error code ("synd") 0xff.
    f"{_FIRMWARE_VERSION}65535.": "nic_unreachable",
    f"{_SYNDROME}ff": "nic_unreachable",
    "PCI slot is unavailable": "nic_unreachable",
    "PCI reads still not working": "nic_unreachable",
    "PCI link not ready": "nic_unreachable",
    "Firmware is not responsive": "nic_unreachable",
    "Fatal error 1 detected": "nic_unreachable",
    "Fatal error ": "nic_fatal_error",
    "handling bad device here": "nic_fatal_error",
    "health recovery failed": "nic_fatal_error",
    "Driver is in error state": "nic_fatal_error",
    "mlx5_pci_err_detected": "nic_fatal_error",
    "unrecoverable hardware error": "nic_hardware_error",
    "HW fatal error": "nic_hardware_error",
    "firmware CRC error": "nic_hardware_error",
    "health compromised": "nic_heartbeat_lost",
    "High temp": "nic_overheated",  # Cut short, because old kernels write "High temprature".
    "High Temperature": "nic_overheated",
    _HEALTH_ISSUE: "nic_firmware_error",
    f": {_SYNDROME}": "nic_firmware_error",
    "Will cause a leak of a command resource": "nic_command_timeout",
    "canceled on out of queue timeout": "nic_command_timeout",
    "timeout while waiting for command semaphore": "nic_command_timeout",
    "timed out while waiting for a slot": "nic_command_timeout",
    "initializing state, aborting": "nic_start_failed",
    "failed with error": "nic_start_failed",
    "TX timeout detected": "nic_queue_timeout",
    "RX timeout on channel": "nic_queue_timeout",
    "NETDEV WATCHDOG": "nic_queue_timeout",
    "ports have been powered down": "nic_no_power",
    "Cable error": "nic_cable_error",
}
_EFA_MESSAGES: dict[str, NicKind] = {
    # After any of the next five messages the driver sends the card no more commands, until it is loaded again.
    "Admin queue is closed": "nic_fatal_error",
    "Changing the admin queue running state": "nic_fatal_error",
    "Wait for completion (polling) timeout": "nic_fatal_error",
    "didn't send any completion": "nic_fatal_error",
    "didn't receive any MSI-X interrupt": "nic_fatal_error",
    "Reading register timed out": "nic_command_timeout",
    "Received completion with unexpected command id": "nic_firmware_error",
    "Device isn't ready": "nic_start_failed",
    "Reset indication didn't turn": "nic_start_failed",
    "failed with error": "nic_start_failed",
}


class _NicDriver(NamedTuple):
    faults: dict[str, NicKind]
    starts: tuple[str, ...]  # The driver logs one of these messages whenever it brings a card up.


_DRIVERS = {
    "mlx5_core": _NicDriver(_MLX5_MESSAGES, (_FIRMWARE_VERSION, "health recovery succeeded")),
    "efa": _NicDriver(_EFA_MESSAGES, ("IB device registered",)),
}
# Each driver's keywords. They are searched for only in a block of the log that contains the driver's name.
NIC_KEYWORDS = {name: (*driver.faults, *driver.starts, _CABLE_PLUGGED) for name, driver in _DRIVERS.items()}

_CARD = re.compile(rf"(?<![\w-])(mlx5_core|efa)(?: |: probe of )({ADDRESS})")
# "failed with error" means that the card did not start only if one of these steps failed. Optional features, such as
# the crash dump, log the same words.
_FAILED_START = re.compile(r"(?:probe .{1,40}|mlx5_(?:init_one|load_one|pci_init)) failed with error")
_SEVERITY = re.compile(r"severity\((\d)\)")
_WARNING_LEVEL = 4  # syslog's level for a warning. A higher number is less severe.
_MAX_CARDS = 1024


class NicLineParser:
    def __init__(self) -> None:
        # Since Linux 5.16, mlx5 logs a firmware error twice: as "Health issue observed", and later as a "synd" line.
        # This set holds the cards whose "synd" line is still to come, so that it is not counted again.
        self._awaiting_syndrome: set[str] = set()

    def read(self, line: str) -> NoticeLine | DeviceRestart | None:
        card = _CARD.search(line)
        if not card or is_logged_command(prefix := line[: card.start()]):
            return None
        driver, address, text = _DRIVERS[card[1]], card[2], line[card.start() :]
        if self._is_minor_or_repeated(address, text):
            return None
        if kind := next((kind for words, kind in driver.faults.items() if words in text), None):
            if "failed with error" in text and not _FAILED_START.search(text):
                return None
            return NoticeLine(LogNotice(kind, canonical_address(address)), prefix, text)
        if _CABLE_PLUGGED in text:
            return DeviceRestart(canonical_address(address), ("nic_cable_error", "nic_no_power"), prefix)
        if any(words in text for words in driver.starts):
            return DeviceRestart(canonical_address(address), NIC_KINDS, prefix)
        return None

    def _is_minor_or_repeated(self, address: str, text: str) -> bool:
        """Whether to ignore this mlx5 line: a firmware error milder than a warning, or the second line of one error."""
        if _HEALTH_ISSUE in text:
            if len(self._awaiting_syndrome) < _MAX_CARDS:
                self._awaiting_syndrome.add(address)
            severity = _SEVERITY.search(text)
            return bool(severity and int(severity[1]) > _WARNING_LEVEL)
        if f": {_SYNDROME}" in text and address in self._awaiting_syndrome:
            self._awaiting_syndrome.remove(address)
            return True
        return False


class _NodeCards:
    """The node's network cards and their ports, used to find the ports that a logged error affects."""

    def __init__(self, host_root: str) -> None:
        self._host_root, self._ports = host_root, ports_with_a_cable(host_root)
        self._ids_by_function: dict[str, list[str]] = {}  # port ids, by PCI address
        # Find each port's PCI function from its id, because a dead card's port cannot be read.
        for name in self._ports:
            if function := cards.function_of(Path(host_root, "sys/class/infiniband", device_of_port(name))):
                self._ids_by_function.setdefault(function.address, []).append(name)
        for_jobs = (port for port in self._ports.values() if port and is_fast_enough_for_jobs(port, host_root))
        self._types_for_jobs = {(port.model, port.fabric) for port in for_jobs}

    @cached_property
    def _unread_cards(self) -> set[str]:
        """The cards that should have an RDMA port, but show none in sysfs."""
        unread = cards.unread_cards(self._host_root)
        return set(map(card_of, (*unread.without_ports, *unread.lent)))

    def _ids_on_the_card(self, function: PciDevice) -> list[str]:
        card = card_of(function.address)
        return [name for address, names in self._ids_by_function.items() if card_of(address) == card for name in names]

    def _port_ids(self, function: PciDevice, is_cable_fault: bool) -> list[str]:
        """Return the ids of the ports that an error on this PCI function affects."""
        ids = self._ids_by_function.get(function.address) or self._ids_on_the_card(function)
        functions = [other.address for other in cards.functions_of_the_card(function)]
        # A bonded or multi-plane card lists all its ports under one RDMA device, but each PCI function has its own
        # cable. So a cable fault on the card's Nth function affects only its Nth port.
        if is_cable_fault and len(ids) == len(functions) and function.address in functions:
            return [ids[functions.index(function.address)]]
        return ids

    def _is_for_jobs(self, port: RdmaPort | None, function: PciDevice) -> bool:
        """Whether the port is meant for users' jobs. If it is down or does not answer, guess from the type of card."""
        if port and port.role != "data":
            return False
        if port and (port.model, port.fabric) in self._types_for_jobs:
            return True
        return not (port and port.is_active) and cards.is_built_for_jobs(function)

    def with_ports(self, event: NoticeEvent) -> NicEvent | None:
        """Return the event with its card's ports added, or None if the event is about an SR-IOV virtual function.

        Such events are dropped because a virtual function logs errors whenever it is detached from a VM or a pod.
        """
        if not event["pci_address"]:
            return {**event, "rdma_ports": [], "carries_jobs": False, "port_rate_gbit": None}
        function = pci_device(self._host_root, event["pci_address"])
        if function.address not in self._ids_by_function and cards.physical_function_of(function):
            return None
        if ports := [self._ports[name] for name in self._ids_on_the_card(function)]:
            carries_jobs = any(self._is_for_jobs(port, function) for port in ports)
        else:
            carries_jobs = card_of(function.address) in self._unread_cards and cards.is_built_for_jobs(function)
        rates = (port.rate_gbit for port in ports if port and port.is_active and port.role == "data")
        return {
            **event,
            "rdma_ports": self._port_ids(function, event["kind"] in CABLE_KINDS),
            "carries_jobs": carries_jobs,
            "port_rate_gbit": max(filter(None, rates), default=None),
        }


def add_ports_to_nic_events(events: list[NoticeEvent], host_root: str) -> list[NoticeEvent]:
    """Return the events, with each network card's event turned into a NicEvent that names the card's ports."""
    if not any(event["kind"] in NIC_KINDS for event in events):
        return events
    node_cards = _NodeCards(host_root)
    converted = [node_cards.with_ports(event) if event["kind"] in NIC_KINDS else event for event in events]
    return [event for event in converted if event]
