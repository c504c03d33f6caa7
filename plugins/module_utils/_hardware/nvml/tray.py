"""Reads a GPU's NVLink domain, and its place in an NVLink rack."""

from __future__ import annotations

import struct
import uuid

from ..._core.tray import Tray
from .calls import Handle
from .nvlinks import fabric_info, fabric_state

# nvmlPlatformInfo_v2_t up to trayIndex, without its version and ibGuid. pynvml would decode the two numbers as text.
_PLATFORM_INFO = struct.Struct("=20x16sBB")


def _domain(gpu: Handle) -> str | None:
    info = fabric_info(gpu)
    if fabric_state(info) != "completed" or info.status or not any(info.clusterUuid):
        return None
    return f"{uuid.UUID(bytes=bytes(info.clusterUuid))}.{info.cliqueId}"


def read_tray(gpu: Handle) -> Tray | None:
    """Return None unless the GPU is in an NVLink rack.

    The GPUs of an HGX board register with a fabric too, but that one ends at the board. Only a rack's GPUs have both a
    fabric and a link to a Grace CPU (C2C).
    """
    c2c = gpu.ask("GetC2cModeInfoV1")
    if not (c2c and c2c.isC2cEnabled and fabric_state(fabric_info(gpu))):
        return None
    domain = _domain(gpu)
    if platform := gpu.structure("GetPlatformInfo", "c_nvmlPlatformInfo_v2_t", "nvmlPlatformInfo_v2"):
        serial, slot, index = _PLATFORM_INFO.unpack_from(bytes(platform))
        chassis = serial.partition(b"\0")[0].decode("ascii", "replace").strip()
        if chassis.isalnum() and chassis.strip("0"):  # Outside a rack, the serial number is blank.
            return {"domain": domain, "chassis": chassis, "slot": slot, "index": index}
    return {"domain": domain, "chassis": None, "slot": None, "index": None} if domain else None
