"""How the ranks of several nodes get the same NCCL id.

One node listens on a TCP port. When all the other nodes have connected to it, it sends them the id.
"""

from __future__ import annotations

import contextlib
import hmac
import resource
import socket
import time
from typing import TypedDict

from .._core.problem import INVALID, RANKS_UNREACHABLE, Problem

# How long to wait for a client's token. Our own clients send it at once, and a stray connection must not delay them.
_GREETING_S = 2.0
_RETRY_S = 0.2
_CONNECT_S = 5.0
_LONGEST_GREETING = 100


class Rendezvous(TypedDict):
    address: str  # of the node that listens
    port: int
    token: str  # Clients must send this token. It keeps out the nodes of another test that uses the same TCP port.
    clients: int  # how many nodes connect
    node_index: int  # This node's number in the team. Node 0 listens.


class MultiNodeRanks(TypedDict):
    """What this node needs to know when its ranks run collectives with the ranks of other nodes."""

    first_rank: int  # the lowest rank on this node
    ranks: int  # on all nodes together
    seed: int  # of the test data, the same on all nodes
    rendezvous: Rendezvous


def address_family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _describe(rendezvous: Rendezvous) -> str:
    return f"{rendezvous['address']}, port {rendezvous['port']}"


def _read_node_index(client: socket.socket, token: str) -> bytes | None:
    """Read the line "TOKEN NODE_INDEX" from a client, and return the index. Return None if the token is wrong."""
    client.settimeout(_GREETING_S)
    with contextlib.suppress(OSError), client.makefile("rb") as lines:
        sent_token, _, node_index = lines.readline(_LONGEST_GREETING).partition(b" ")
        return node_index if hmac.compare_digest(sent_token, token.encode()) else None
    return None


def _listen(rendezvous: Rendezvous) -> socket.socket:
    # Raise the limit on open files, because one connection stays open for each client.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    address, port = rendezvous["address"], rendezvous["port"]
    try:
        return socket.create_server((address, port), family=address_family(address), backlog=socket.SOMAXCONN)
    except OSError as error:
        action = "Set gpu_validate_internode_ports to a range that is free."
        raise Problem(INVALID, f"Nothing can listen at {_describe(rendezvous)}: {error.strerror}.", action) from None


def serve_id(rendezvous: Rendezvous, unique_id: bytes, wait_s: float) -> None:
    """Send the NCCL id once all clients have connected, so that no rank waits inside NCCL for an absent node."""
    deadline = time.monotonic() + wait_s
    clients: dict[bytes, socket.socket] = {}  # by node index
    with _listen(rendezvous) as listener:
        while len(clients) < rendezvous["clients"]:
            if (left_s := deadline - time.monotonic()) <= 0:
                how_many = f"Only {len(clients)} of {rendezvous['clients']} nodes" if clients else "No node"
                raise Problem(RANKS_UNREACHABLE, f"{how_many} connected to {_describe(rendezvous)}.")
            listener.settimeout(left_s)
            with contextlib.suppress(OSError):
                client = listener.accept()[0]
                if node_index := _read_node_index(client, rendezvous["token"]):
                    clients[node_index] = client
                else:
                    client.close()
    for client in clients.values():
        # If a client has gone, NCCL fails to connect later, and reports that.
        with client, contextlib.suppress(OSError):
            client.sendall(unique_id)


def fetch_id(rendezvous: Rendezvous, size_bytes: int, wait_s: float) -> bytes:
    """Get the NCCL id from the node that listens. Keep trying for `wait_s`, as that node may start later."""
    deadline, why = time.monotonic() + wait_s, "no answer"
    listener_address = rendezvous["address"], rendezvous["port"]
    while (left_s := deadline - time.monotonic()) > 0:
        try:
            with socket.create_connection(listener_address, min(left_s, _CONNECT_S)) as connection:
                connection.sendall(f"{rendezvous['token']} {rendezvous['node_index']}\n".encode())
                connection.settimeout(left_s)
                with connection.makefile("rb") as answer:
                    if len(unique_id := answer.read(size_bytes)) == size_bytes:
                        return unique_id
            why = "it closed the connection"
        except OSError as error:
            why = (error.strerror or str(error)).lower()
        time.sleep(_RETRY_S)
    raise Problem(RANKS_UNREACHABLE, f"There was no meeting at {_describe(rendezvous)}: {why}.")
