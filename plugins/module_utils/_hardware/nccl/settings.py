"""Reads the NCCL variables that the cluster has set, and builds those that choose the path of a test's traffic."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

from ..files import read_text
from ..rdma.ports import RdmaPort, carries_jobs, one_for_each_physical_function, rdma_ports

# Forces all data between GPUs through the network, and keeps a GPU from relaying another GPU's data.
ONLY_THE_NETWORK = {
    "NCCL_P2P_DISABLE": "1",
    "NCCL_SHM_DISABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_PXN_DISABLE": "1",
    "NCCL_NET_DISABLE_INTRA": "0",
}
# Keeps traffic inside a node off the NICs. NCCL may otherwise use them between CPU sockets, and a NIC's fault would
# then be blamed on a GPU.
NOT_THE_NETWORK = {"NCCL_NET_DISABLE_INTRA": "1"}


def settings_that_disable_peer_access(settings: Mapping[str, str]) -> list[str]:
    """Return the names of the variables that keep NCCL from copying directly between GPUs."""
    off = {"NCCL_P2P_DISABLE": ("1",), "NCCL_P2P_LEVEL": ("0", "LOC")}
    return [name for name, values in off.items() if settings.get(name, "").strip() in values]


def settings_that_disable_multi_node_nvlink(settings: Mapping[str, str]) -> list[str]:
    turned_off = [name for name in ("NCCL_MNNVL_ENABLE", "NCCL_CUMEM_ENABLE") if settings.get(name, "").strip() == "0"]
    return turned_off + settings_that_disable_peer_access(settings)


def named_plugin(settings: Mapping[str, str]) -> str | None:
    """Return the network or plugin that the settings name. Return None for NCCL's built-in networks."""
    name = (settings.get("NCCL_NET") or settings.get("NCCL_NET_PLUGIN") or "").strip()
    return None if name.lower() in ("", "none", "socket", "ib") else name


def site_settings(host_root: str, given: Mapping[str, str]) -> dict[str, str]:
    """Return the NCCL variables in force. The environment overrides ~/.nccl.conf, which overrides /etc/nccl.conf."""
    environment = {name: value for name, value in {**os.environ, **given}.items() if name.startswith("NCCL_")}
    user_file = Path(environment.get("NCCL_CONF_FILE") or os.path.expanduser("~/.nccl.conf"))
    from_files: dict[str, str] = {}
    for file in (user_file, Path(host_root, "etc/nccl.conf")):
        for line in (read_text(file) or "").splitlines():
            if match := re.fullmatch(r"(NCCL_\w+)=(.*)", line):
                from_files.setdefault(match[1], match[2])
    return from_files | environment


def _port_number(field: str) -> int | None:
    """Parse a port number as NCCL does, with C's atoi. None stands for every port."""
    digits = re.match(r"\s*[-+]?[0-9]{1,9}", field)
    number = int(digits[0]) if digits else 0
    return None if not field or number == -1 else number


def _entries(selection: str) -> list[list[str]]:
    """Split a list such as NCCL_IB_HCA's into entries of name:port:rail:plane. Only the name is required."""
    return [entry.split(":") for entry in selection.removeprefix("=").split(",") if entry.partition(":")[0]]


def _matching_entries(name: str, port: int | None, selection: str) -> list[list[str]]:
    def matches(prefix: str, field: str = "", *_rail_and_plane: str) -> bool:
        named = name == prefix if selection.startswith("=") else name.startswith(prefix)
        return named and (port is None or _port_number(field) in (None, port))

    return [entry for entry in _entries(selection) if matches(*entry)]


def is_selected(name: str, port: int | None, selection: str | None) -> bool:
    """Return whether a list such as NCCL_IB_HCA's selects a device's port.

    Names in the list are prefixes, unless it starts with =. A leading ^ makes it a list of what to leave out.
    """
    negated = (selection or "").startswith("^")
    text = (selection or "").removeprefix("^")
    is_listed = not _entries(text) or bool(_matching_entries(name, port, text))
    return is_listed != negated


def stated_plane(port: RdmaPort, settings: Mapping[str, str]) -> int | None:
    """Return the port's plane (one of several separate networks), if NCCL_IB_HCA gives it as name:port:rail:plane."""
    entries = _matching_entries(port.device, port.number, settings.get("NCCL_IB_HCA", ""))
    return _port_number(entries[0][3]) if entries and len(entries[0]) > 3 else None


def ports_for_jobs(host_root: str, settings: Mapping[str, str]) -> list[RdmaPort]:
    """Return the RDMA ports that NCCL would use in a user's job with these settings."""
    selected = [
        port
        for port in rdma_ports(host_root)
        if carries_jobs(port, host_root)
        if port.fabric == "EFA" or is_selected(port.device, port.number, settings.get("NCCL_IB_HCA"))
    ]
    return one_for_each_physical_function(selected)


def settings_for_ports(ports: list[RdmaPort]) -> dict[str, str]:
    """Return the variables that restrict NCCL to these ports. EFA's plugin cannot be restricted."""
    names = [f"{port.device}:{port.number}" for port in ports if port.fabric != "EFA"]
    return {"NCCL_IB_HCA": "=" + ",".join(names), "NCCL_IB_MERGE_NICS": "0"} if names else {}
