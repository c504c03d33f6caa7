"""Where a GPU's NVLinks lead, and how fast they are."""

from __future__ import annotations

import os
from typing import TypedDict

from ..._core.address import canonical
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
    return SWITCH if (text := os.fsdecode(remote.busId)).lower().startswith("ffff") else canonical(text)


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
