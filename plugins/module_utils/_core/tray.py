"""A tray: a node of a rack such as the GB200 NVL72, whose NVLinks reach the GPUs of other nodes.

The trays that can reach each other over NVLink form a *domain*.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from .subject import Subject

# If this many trays of a domain have the same fault, its cause is more likely in what they share than in each of them.
SEVERAL_TRAYS = 3


class Tray(TypedDict):
    """Where a GPU of an NVLink rack sits, and which NVLink domain it is in."""

    # The cluster's UUID, a dot and the clique id. Unrelated racks often share a clique id. None if the GPU is in none.
    domain: str | None
    chassis: str | None  # the rack's serial number
    slot: int | None  # the tray's slot in the rack, counting the switch trays too
    index: int | None  # the tray's number among the rack's compute trays


class Imex(TypedDict):
    """The state of a tray's IMEX daemon, and what it knows of the other trays' daemons."""

    starts_at_boot: bool  # The service nvidia-imex is enabled.
    listed_nodes: int  # how many nodes its configuration lists, this one included
    running: bool | None  # None if the node's processes are hidden, as in a container
    daemon: str | None  # its state, such as READY. None if nvidia-imex-ctl gets no answer from it.
    status: str | None  # of all the listed nodes together: UP, DEGRADED or DOWN
    absent_nodes: list[str]  # the addresses of the listed nodes whose daemons are not ready


def tray_of(gpus: Iterable[Mapping[str, Any]]) -> Tray | None:
    """Return a node's place in its rack, with the domain that most of its GPUs are in. None if it is not a tray."""
    trays: list[Tray] = [tray for gpu in gpus if (tray := gpu.get("tray"))]
    if not trays:
        return None
    domains = Counter(tray["domain"] for tray in trays if tray["domain"])
    return {**trays[0], "domain": domains.most_common(1)[0][0] if domains else None}


def rack_of(tray: Tray) -> str:
    """Name the tray's rack by its serial number. A virtual machine may be told only the cluster's UUID."""
    return tray["chassis"] or (tray["domain"] or "").partition(".")[0]


def position_of(tray: Tray) -> str | None:
    if not tray["chassis"]:
        return None
    return f"chassis {tray['chassis']}, slot {tray['slot']}, tray {tray['index']}"


def domain_subject(domain: str) -> Subject:
    return {"kind": "domain", "id": domain}
