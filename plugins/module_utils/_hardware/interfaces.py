"""The node's IP interfaces and their addresses."""

from __future__ import annotations

import contextlib
import fcntl
import socket
import struct
from pathlib import Path

from .files import read_text

_GET_ADDRESS = 0x8915  # SIOCGIFADDR


def ipv4_addresses() -> dict[str, str]:
    """Return each interface's first IPv4 address, by the interface's name."""
    found = {}
    with socket.socket(type=socket.SOCK_DGRAM) as any_socket:
        for _index, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # This interface has no IPv4 address.
                answer = fcntl.ioctl(any_socket, _GET_ADDRESS, struct.pack("40s", name.encode()))
                found[name] = socket.inet_ntoa(answer[20:24])
    return found


def default_route_interface(host_root: str) -> str | None:
    rows = [line.split() for line in (read_text(Path(host_root, "proc/net/route")) or "").splitlines()[1:]]
    # Column 0 is the interface, 1 the destination, 6 the metric and 7 the mask.
    defaults = [(int(row[6]), row[0]) for row in rows if len(row) > 7 and row[1] == row[7] == "00000000"]
    return min(defaults)[1] if defaults else None
