"""Reads NCCL's log to learn which transports and ports NCCL really used. No NCCL call tells this."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..._core.units import MIB

SOCKETS = "NET/Socket"
MULTI_NODE_NVLINK = "P2P/MNNVL"
_MOST_BYTES = 16 * MIB
_LONGEST_WARNING = 300
# Releases before 2.18 write a GPU's bus id in the brackets, and later ones its index.
_CONNECTION = re.compile(r"(\d+)\[\w+\] -> (\d+)\[\w+\] (?:\[\w+\] )?via (P2P|SHM|NET/[^/\n]+)(.*)")
# Matches a port such as "[0]mlx5_0:1/IB". More numbers, as in mlx5_0:1:0:2, may follow the port's and are ignored.
_PORT = re.compile(r"\[\d+\]([\w.-]+?)(?:_dma)?:(\d+)[:\d]*/")


class Connection(NamedTuple):
    source_rank: int
    target_rank: int
    transport: str  # P2P, SHM, or NET/ and the network's name
    gpu_direct: bool
    multi_node_nvlink: bool = False


class NcclLog(NamedTuple):
    connections: set[Connection]
    ports: list[str]  # the RDMA ports that NCCL's InfiniBand code, or a plugin derived from it, may use
    network: str | None  # the network that NCCL chose, even if no data went over it
    nvls: bool  # NCCL can use NVLink SHARP (NVLS), in which the NVSwitches add up the GPUs' data.
    warnings: list[str]
    nvls_failure: str | None  # CUDA's error, if the switches' multicast memory could not be set up
    clique_ranks: int  # how many ranks NCCL found to be joined by multi-node NVLink, or 0 if it does not use that


def is_a_network(transport: str | None) -> bool:
    return bool(transport and transport.startswith("NET/"))


def log_settings(path: Path) -> dict[str, str]:
    """Return the variables that make NCCL write its log to `path`."""
    return {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,ENV", "NCCL_DEBUG_FILE": str(path).replace("%", "%%")}


def _nvls_failure(text: str) -> str | None:
    """Return the CUDA error, if any, that kept NCCL from setting up NVLink SHARP (NVLS)."""
    # NCCL 2.27 and 2.28 log this line, and go on without NVLS.
    if bind := re.search(r"Failed to bind NVLink SHARP \(NVLS\) Multicast memory .*?CUDA error (\d+ '[^'\n]*')", text):
        return bind[1][:_LONGEST_WARNING]
    # NCCL up to 2.26 logs only a general CUDA failure. Its source file, nvls.cc, shows that it concerns NVLS.
    for error, code in re.findall(r"nvls\.cc:\d+ (?:\(\w+\) )?NCCL WARN Cuda failure ((\d+) '[^'\n]*')", text):
        # These CUDA errors (out of memory, not permitted, not supported) do not point to faulty NVSwitches.
        if code not in ("2", "800", "801"):
            return str(error[:_LONGEST_WARNING])
    return None


def parse_log(text: str) -> NcclLog:
    connections = {
        Connection(int(source), int(target), transport, "/GDRDMA" in rest, rest.startswith("/MNNVL"))
        for source, target, transport, rest in _CONNECTION.findall(text)
    }
    listed = " ".join(re.findall(r"NET/\w+ : Using (.*)", text))
    ports = [f"{device}/{number}" for device, number in _PORT.findall(listed)]
    warnings = [" ".join(line.split())[:_LONGEST_WARNING] for line in re.findall(r"NCCL WARN (.*)", text)]
    chosen = re.search(r"Using network (.+)", text)
    nvls = bool(re.search(r"[1-9]\d* nvls channels", text))
    network = chosen and f"NET/{chosen[1]}"
    clique = re.search(r"MNNVL 1 cliqueId \w+ cliqueSize (\d{1,9})", text)
    return NcclLog(
        connections,
        list(dict.fromkeys(ports)),
        network,
        nvls,
        list(dict.fromkeys(warnings)),
        _nvls_failure(text),
        int(clique[1]) if clique else 0,
    )


def path_between_nodes(logs: Sequence[NcclLog], own_ranks: range, ranks: int) -> str | None:
    """Return the transport between this node's ranks and all others: a network's if any data took it, or else NVLink.

    Return None if the logs do not show it.
    """
    connections = {connection for log in logs for connection in log.connections}
    outward = [each for each in connections if (each.source_rank in own_ranks) != (each.target_rank in own_ranks)]
    if networks := sorted(each.transport for each in outward if is_a_network(each.transport)):
        return networks[0]
    if outward:
        return MULTI_NODE_NVLINK if all(each.multi_node_nvlink for each in outward) else None
    # If the switches add up the data (NVLS), no rank need connect to another.
    return MULTI_NODE_NVLINK if all(log.clique_ranks == ranks for log in logs) else None


def read_log(path: Path) -> NcclLog:
    """Parse a rank's log. A rank that failed before it called NCCL has no log, which reads as an empty one."""
    try:
        with path.open(errors="replace") as file:
            return parse_log(file.read(_MOST_BYTES))
    except OSError:
        return parse_log("")
