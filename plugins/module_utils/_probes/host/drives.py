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
from .record import Drive, Smart

SMART_TIMEOUT_S = 10.0
_NVME_CLASS = "0x0108"
# The clouds' network disks look like drives, but come and go as users attach them.
_NETWORK_DISKS = ("Amazon Elastic Block Store", "nvme_card-pd", "MSFT NVMe Accelerator")


class _Tool(NamedTuple):
    program: str
    options: tuple[str, ...]
    section: str | None  # where its JSON has the log
    percent_used: str  # its name for that field


_TOOLS = (
    _Tool("nvme", ("smart-log", "--output-format=json"), None, "percent_used"),
    _Tool("smartctl", ("--json", "--attributes"), "nvme_smart_health_information_log", "percentage_used"),
)


def _drive(device: PciDevice, slots: dict[str | None, str]) -> Drive:
    controller = next(device.path.glob("nvme/nvme[0-9]*"), None)
    link = next(iter(links_above(device)), None)

    def attribute(name: str) -> str | None:
        return (read_text(controller / name) or None) if controller else None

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
    """Some versions of nvme-cli give large numbers as text, and the warnings as {"value": 4, ...}."""
    return int(value["value"] if isinstance(value, dict) else value)


def _parse_smart(tool: _Tool, ended: CommandResult) -> Smart | None:
    """The exit code says nothing, as smartctl sets it for a failing drive too."""
    try:
        answer, _end = json.JSONDecoder().raw_decode(ended.output, ended.output.index("{"))
        log = answer[tool.section] if tool.section else answer
        return {
            "critical_warning": _number(log["critical_warning"]),
            "percent_used": _number(log[tool.percent_used]),
            "media_errors": _number(log["media_errors"]),
        }
    except (ValueError, KeyError, TypeError):
        return None


def _find_tool(root: Path) -> tuple[_Tool, str]:
    """Also gives its path. Raises Unusable."""
    reasons = []
    for tool in _TOOLS:
        try:
            return tool, find_program(tool.program, str(root))
        except ProgramUnavailable as why:
            reasons.append(str(why))
    raise ProgramUnavailable(" ".join(reasons))


def _add_smart(root: Path, drives: list[Drive]) -> None:
    """Raises Unusable."""
    files = [root / "dev" / str(drive["name"]) for drive in drives]
    if not any(os.access(file, os.R_OK) for file in files):
        raise ProgramUnavailable("It needs root, and the drives' files in /dev.")
    tool, program = _find_tool(root)
    answers = run_commands([[program, *tool.options, str(file)] for file in files], SMART_TIMEOUT_S)
    for drive, ended in zip(drives, answers):
        drive["smart"] = _parse_smart(tool, ended)
        if not drive["smart"]:
            drive["smart_unread"] = f"{tool.program} {ended.how_it_ended}, and gave no SMART log."


def read_drives(root: Path) -> list[Drive]:
    devices = [
        device
        for device in functions_on_the_bus(str(root))
        if (read_text(device.path / "class") or "").startswith(_NVME_CLASS) and not (device.path / "physfn").exists()
    ]
    slots = slot_names(str(root)) if devices else {}
    found = (_drive(device, slots) for device in devices)
    drives = [drive for drive in found if not (drive["model"] or "").startswith(_NETWORK_DISKS)]
    if live := [drive for drive in drives if drive["state"] == "live"]:
        try:
            _add_smart(root, live)
        except ProgramUnavailable as why:
            for drive in live:
                drive["smart_unread"] = str(why)
    return drives
