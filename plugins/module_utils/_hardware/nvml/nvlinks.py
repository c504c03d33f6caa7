"""Where a GPU's NVLinks lead, and how fast they are.

A GPU's NVLink error counters, since the driver loaded.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import os
from typing import TypedDict

from ..._core.address import canonical_address
from ..._core.untyped import Json
from .device import Device

MOST_NVLINKS = 36
REMOTE_IS_SWITCH = 2
SWITCH = "switch"
_ASLEEP, _TRAFFIC_DISABLED = 2, 3


class Bundle(TypedDict):
    """The links that are up between a GPU and one remote end."""

    count: int
    gbs: float | None  # of all of them, one way


Bundles = dict[str, Bundle]  # by the remote GPU's PCI address, or SWITCH


def is_up(device: Device, link: int) -> bool | None:
    """None if the GPU has no such link."""
    active = device.flag("GetNvLinkState", link)
    if active is None:
        return None
    state = device.field("NVLINK_GET_STATE", link)
    return state == _ASLEEP or (active and state != _TRAFFIC_DISABLED)  # An idle link may sleep to save power.


def _remote(device: Device, link: int) -> str | None:
    if device.ask("GetNvLinkRemoteDeviceType", link) == REMOTE_IS_SWITCH:
        return SWITCH
    if not (remote := device.ask("GetNvLinkRemotePciInfo", link)):
        return None
    # A guest is given all ones for a switch that it cannot see.
    return SWITCH if (text := os.fsdecode(remote.busId)).lower().startswith("ffff") else canonical_address(text)


def read_bundles(device: Device) -> Bundles:
    speeds: dict[str, list[int | None]] = {}
    common = device.field("NVLINK_SPEED_MBPS_COMMON")
    for link in range(MOST_NVLINKS):
        if is_up(device, link) and (remote := _remote(device, link)):
            speeds.setdefault(remote, []).append(device.field("NVLINK_GET_SPEED", link) or common)
    return {
        remote: {"count": len(each), "gbs": sum(filter(None, each)) / 1000 if all(each) else None}
        for remote, each in speeds.items()
    }


# Each count is the sum of its fields. The ERROR_DL fields end with Hopper, and the COUNT fields begin with Blackwell.
_COUNTS = {
    "replays": ("ERROR_DL_REPLAY",),
    "recoveries": ("ERROR_DL_RECOVERY", "COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS"),
    "crc_errors": ("ERROR_DL_CRC",),
    "failed_recoveries": ("COUNT_LINK_RECOVERY_FAILED_EVENTS",),
    "integrity_errors": ("COUNT_LOCAL_LINK_INTEGRITY_ERRORS",),
    "receive_errors": (
        "COUNT_MALFORMED_PACKET_ERRORS",
        "COUNT_BUFFER_OVERRUN_ERRORS",
        "COUNT_RCV_ERRORS",
        "COUNT_RCV_REMOTE_ERRORS",
        "COUNT_RCV_GENERAL_ERRORS",
        "COUNT_SYMBOL_ERRORS",
    ),
}
_FIELDS = {name: f"NVLINK_{name}" for names in _COUNTS.values() for name in names}
# For a GPU that has none of a count's fields. CRC errors of flow control and of data are counted apart.
_OLDER_COUNTERS = {"replays": (0,), "recoveries": (1,), "crc_errors": (2, 3)}


def _count(device: Device, links: dict[int, Json], name: str) -> int | None:
    counts = [fields[field] for fields in links.values() for field in _COUNTS[name] if fields[field] is not None]
    if not counts:
        older = (device.ask("GetNvLinkErrorCounter", link, n) for link in links for n in _OLDER_COUNTERS.get(name, ()))
        counts = [count for count in older if count is not None]
    return sum(counts) if counts else None


def error_counts(device: Device, links: list[int]) -> dict[str, int | None]:
    """Each kind of error, summed over these links."""
    fields = {link: device.fields(_FIELDS, scope=link) for link in links}
    return {name: _count(device, fields, name) for name in _COUNTS}
