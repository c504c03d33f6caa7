"""Where the ranks of several nodes meet. One node listens until all have come, and then hands NCCL's id out."""

from __future__ import annotations

import contextlib
import hmac
import resource
import socket
import time
from typing import TypedDict

from .._core.problem import INVALID, RANKS_UNREACHABLE, Problem

_GREETING_S = 2.0  # A guest greets at once. Whatever else connects must not hold the others up.
_RETRY_S = 0.2
_CONNECT_S = 5.0
_LONGEST_GREETING = 100


class Rendezvous(TypedDict):
    address: str
    port: int
    token: str  # keeps the guests of an earlier or a later meeting at that port out
    guests: int
    seat: int  # 0 for the node that listens


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _where(venue: Rendezvous) -> str:
    return f"{venue['address']}, port {venue['port']}"


def _seat_of(guest: socket.socket, token: str) -> bytes | None:
    guest.settimeout(_GREETING_S)
    with contextlib.suppress(OSError), guest.makefile("rb") as lines:
        given, _, seat = lines.readline(_LONGEST_GREETING).partition(b" ")
        return seat if hmac.compare_digest(given, token.encode()) else None
    return None


def hand_out(venue: Rendezvous, message: bytes, wait_s: float) -> None:
    """No guest gets it before all are there, so that none waits in NCCL for a node that has not started."""
    deadline, guests = time.monotonic() + wait_s, dict[bytes, socket.socket]()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        place = venue["address"], venue["port"]
        listener = socket.create_server(place, family=family_of(venue["address"]), backlog=socket.SOMAXCONN)
    except OSError as error:
        action = "Set gpu_validate_internode_ports to a range that is free."
        raise Problem(INVALID, f"Nothing can listen at {_where(venue)}: {error.strerror}.", action) from None
    with listener:
        while len(guests) < venue["guests"]:
            if (left_s := deadline - time.monotonic()) <= 0:
                came = f"Only {len(guests)} of {venue['guests']} nodes" if guests else "No node"
                raise Problem(RANKS_UNREACHABLE, f"{came} connected to {_where(venue)}.")
            listener.settimeout(left_s)
            with contextlib.suppress(OSError):
                guest = listener.accept()[0]
                if seat := _seat_of(guest, venue["token"]):
                    guests[seat] = guest
                else:
                    guest.close()
    for guest in guests.values():
        with guest, contextlib.suppress(OSError):  # One that has left is missed when NCCL connects.
            guest.sendall(message)


def fetch(venue: Rendezvous, size_bytes: int, wait_s: float) -> bytes:
    deadline, why = time.monotonic() + wait_s, "no answer"
    while (left_s := deadline - time.monotonic()) > 0:
        try:
            with socket.create_connection((venue["address"], venue["port"]), min(left_s, _CONNECT_S)) as host:
                host.sendall(f"{venue['token']} {venue['seat']}\n".encode())
                host.settimeout(left_s)
                with host.makefile("rb") as answer:
                    if len(message := answer.read(size_bytes)) == size_bytes:
                        return message
            why = "it closed the connection"
        except OSError as error:
            why = (error.strerror or str(error)).lower()
        time.sleep(_RETRY_S)
    raise Problem(RANKS_UNREACHABLE, f"There was no meeting at {_where(venue)}: {why}.")
