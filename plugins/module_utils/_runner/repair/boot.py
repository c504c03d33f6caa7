"""The step `reboot`, and whether a node is still starting up or shutting down."""

from __future__ import annotations

import time
from pathlib import Path

from ..._hardware.host import uptime_s
from ..._hardware.pci.sysfs import has_only_amd_gpus
from . import systemd
from .notes import Note, Notes
from .nvidia_smi import fabric_is_coming_up
from .programs import StepFailed, failure_of, try_program

# After this long a node counts as started. One stuck unit would keep systemd "starting" for ever.
_LONGEST_START_S = 15 * 60
LONGEST_SHUTDOWN_S = 15 * 60
_REBOOT_TIMEOUT_S = 120
_DRIVER_TIMEOUT_S = 5
_STARTED = ("running", "degraded", "maintenance")


def is_booting(host_root: str) -> bool:
    """Whether the node is shutting down, or its services or its NVLink fabric are still coming up."""
    state = systemd.system_state(host_root) if systemd.has_systemd(host_root) else "running"
    if state == "stopping":
        return True
    if (uptime_s(Path(host_root)) or 0) > _LONGEST_START_S:
        return False
    try:
        if state not in _STARTED or systemd.read_unit(host_root, systemd.FABRIC_MANAGER).state == "activating":
            return True
    except StepFailed:  # systemd is too busy to answer.
        return True
    return not has_only_amd_gpus(host_root) and fabric_is_coming_up(host_root, _DRIVER_TIMEOUT_S)


def order_reboot(note: Note) -> None:
    """Tell the node to reboot. Only a new boot id shows that it did. Raises StepFailed."""
    host_root = note["request"]["host_root"]
    # Noted first, because the shutdown may end this process before the command returns.
    note["reboot_ordered_at_s"] = time.monotonic()
    Notes(host_root).save(note)
    command = ["systemctl", "reboot"] if systemd.has_systemd(host_root) else ["reboot"]
    result = try_program(host_root, command, _REBOOT_TIMEOUT_S)
    # A command that was killed or that hangs may have begun the shutdown all the same.
    if result.start_error or (result.exit_code or 0) > 0:
        raise failure_of(" ".join(command), result)


def awaits_shutdown(note: Note) -> bool:
    """Whether the note is of a reboot that was ordered, and that still has time to happen."""
    ordered_at_s = note["reboot_ordered_at_s"]
    if ordered_at_s is None or note["result"]["outcome"] != "begun":
        return False
    return time.monotonic() - ordered_at_s < LONGEST_SHUTDOWN_S
