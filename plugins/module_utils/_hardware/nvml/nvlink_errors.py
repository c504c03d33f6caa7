"""A GPU's NVLink error counters, since the driver loaded."""

from __future__ import annotations

from ..._core.untyped import Json
from .device import Device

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
