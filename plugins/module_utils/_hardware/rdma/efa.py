"""Works out the rate of each AWS EFA interface when all send at once. Several interfaces may share one card."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..files import read_text
from ..pci.sysfs import nvidia_gpus
from .cards import pci_id
from .ports import RdmaPort

_UNSHARED_EFA_IDS = ("1d0f:efa0", "1d0f:efa1", "1d0f:efa2")
# On this instance type a GPU's two cards of 400 Gb/s share one link of 400 Gb/s. Nothing in sysfs shows that.
_MAX_GBIT_PER_GPU = {"p6e-gb200": 400}


def _card_id(port: RdmaPort) -> str:
    """Return an id that the interfaces of one card share. On newer cards that is bits 8 to 31 of the GUID."""
    if port.pci and pci_id(port.pci) not in _UNSHARED_EFA_IDS:
        guid_bits = (read_text(port.path.parents[1] / "node_guid") or "").replace(":", "")[8:14]
        if guid_bits.strip("0"):
            return guid_bits
    return port.card


def efa_shares_gbit(ports: Sequence[RdmaPort], host_root: str) -> dict[str, float]:
    """Return each EFA port's share of its card's rate, keyed by port id. A card is as fast as its fastest port."""
    rates_by_card: dict[str, dict[str, float]] = defaultdict(dict)
    for port in ports:
        if port.fabric == "EFA" and port.rate_gbit:
            rates_by_card[_card_id(port)][port.id] = port.rate_gbit
    shares = {
        name: rate * max(rates.values()) / sum(rates.values())
        for rates in rates_by_card.values()
        for name, rate in rates.items()
    }
    instance_type = (read_text(Path(host_root, "sys/class/dmi/id/product_name")) or "").partition(".")[0]
    if instance_type in _MAX_GBIT_PER_GPU:
        limit, total = _MAX_GBIT_PER_GPU[instance_type] * len(nvidia_gpus(host_root)), sum(shares.values())
        if 0 < limit < total:
            return {name: share * limit / total for name, share in shares.items()}
    return shares
