"""Reads the NVMe drives: the PCI bus, the driver's view, and SMART through nvme-cli or smartctl."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from ..._core.address import card_of
from ..._core.commands import CommandResult, ProgramUnavailable, find_program, run_commands
from ..._hardware.files import read_text
from ..._hardware.pci.links import links_above
from ..._hardware.pci.sysfs import PciDevice, functions_on_the_bus, slot_names
from .record import Drive, SmartLog

SMART_TIMEOUT_S = 10.0
_NVME_CLASS = "0x0108"
# These models are the clouds' network disks. They look like drives, but come and go as users attach them.
_NETWORK_DISKS = ("Amazon Elastic Block Store", "nvme_card-pd", "MSFT NVMe Accelerator")


class _Tool(NamedTuple):
    """A program that prints a drive's SMART log as JSON."""

    program: str
    options: tuple[str, ...]
    section: str | None  # the key of the SMART log in the tool's JSON, or None if the log is at the top level
    percent_used: str  # the tool's JSON key for how much of the drive's rated life is used


_TOOLS = (
    _Tool("nvme", ("smart-log", "--output-format=json"), None, "percent_used"),
    _Tool("smartctl", ("--json", "--attributes"), "nvme_smart_health_information_log", "percentage_used"),
)


def _read_drive(device: PciDevice, slots: dict[str | None, str]) -> Drive:
    controller = next(device.path.glob("nvme/nvme[0-9]*"), None)
    link = next(iter(links_above(device)), None)

    def attribute(name: str) -> str | None:
        if not controller:
            return None
        return read_text(controller / name) or None

    return {
        "pci_address": device.address,
        "slot": slots.get(card_of(device.address)),
        "driver": device.driver,
        "name": controller.name if controller else None,
        "model": attribute("model"),
        "serial": attribute("serial"),
        "firmware": attribute("firmware_rev"),
        "state": attribute("state"),
        "link": device.link("current") if link else None,
        "capable_link": link.capable() if link else None,
        "smart": None,
        "smart_unread": None,
    }


def _number(value: Any) -> int:
    """Return a SMART value as an integer. Some versions of nvme-cli give text, or an object like {"value": 4}."""
    return int(value["value"] if isinstance(value, dict) else value)


def _parse_smart(tool: _Tool, result: CommandResult) -> SmartLog | None:
    """Return the SMART log in the tool's output, if any. Ignore the exit code: smartctl sets it for a failing drive."""
    try:
        answer, _end = json.JSONDecoder().raw_decode(result.output, result.output.index("{"))
        log = answer[tool.section] if tool.section else answer
        return {
            "critical_warning": _number(log["critical_warning"]),
            "percent_used": _number(log[tool.percent_used]),
            "media_errors": _number(log["media_errors"]),
        }
    except (ValueError, KeyError, TypeError):
        return None


def _find_tool(root: Path) -> tuple[_Tool, str]:
    """Return the first usable tool and its path. Raises ProgramUnavailable if there is none."""
    reasons = []
    for tool in _TOOLS:
        try:
            return tool, find_program(tool.program, str(root))
        except ProgramUnavailable as why:
            reasons.append(str(why))
    raise ProgramUnavailable(" ".join(reasons))


def _add_smart(root: Path, drives: list[Drive]) -> None:
    """Write each drive's SMART log, or why it has none, into its entry. Raises ProgramUnavailable."""
    files = [root / "dev" / str(drive["name"]) for drive in drives]
    if not any(os.access(file, os.R_OK) for file in files):
        raise ProgramUnavailable("It needs root, and the drives' files in /dev.")
    tool, program = _find_tool(root)
    answers = run_commands([[program, *tool.options, str(file)] for file in files], SMART_TIMEOUT_S)
    for drive, result in zip(drives, answers):
        drive["smart"] = _parse_smart(tool, result)
        if not drive["smart"]:
            drive["smart_unread"] = f"{tool.program} {result.how_it_ended}, and gave no SMART log."


def read_drives(root: Path) -> list[Drive]:
    devices = [
        device
        for device in functions_on_the_bus(str(root))
        if device.class_code.startswith(_NVME_CLASS) and not device.is_virtual_function
    ]
    slots = slot_names(str(root)) if devices else {}
    all_drives = (_read_drive(device, slots) for device in devices)
    drives = [drive for drive in all_drives if not (drive["model"] or "").startswith(_NETWORK_DISKS)]
    if live := [drive for drive in drives if drive["state"] == "live"]:
        try:
            _add_smart(root, live)
        except ProgramUnavailable as why:
            for drive in live:
                drive["smart_unread"] = str(why)
    return drives
