"""Reads the state of IMEX, the daemon through which the trays of an NVLink domain share GPU memory."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

from .._core.commands import ProgramUnavailable, find_program, run_commands
from .._core.tray import Imex
from .files import read_text
from .host import pids_named

_DEFAULT_NODES_FILE = "/etc/nvidia-imex/nodes_config.cfg"
_TIMEOUT_S = 5.0
# What `nvidia-imex-ctl -q` prints if a daemon answers.
_DAEMON_STATES = (
    "INITIALIZING", "STARTING_AUTH_SERVER", "WAITING_FOR_PEERS", "WAITING_FOR_RECOVERY", "INIT_GPU", "READY",
    "SHUTTING_DOWN",
)  # fmt: skip


def is_running(host_root: str) -> bool | None:
    pids = pids_named(host_root, "nvidia-imex")
    return None if pids is None else bool(pids)


def has_a_channel(host_root: str) -> bool:
    """Return whether there is an IMEX channel. A process needs one to share memory with another tray."""
    return any(Path(host_root, "dev/nvidia-caps-imex-channels").glob("channel*"))


def _count_listed_nodes(host_root: str) -> int:
    config = read_text(Path(host_root, "etc/nvidia-imex/config.cfg")) or ""
    named = re.search(r"^IMEX_NODE_CONFIG_FILE=(\S+)", config, re.MULTILINE)
    nodes = read_text(Path(host_root, (named[1] if named else _DEFAULT_NODES_FILE).lstrip("/"))) or ""
    return len(re.findall(r"^[ \t]*[^#\s]", nodes, re.MULTILINE))


def _parse_nodes(output: str) -> tuple[str | None, list[str]]:
    """Return the status and the absent nodes from the output of `nvidia-imex-ctl -N -j`."""
    try:
        report, _end = json.JSONDecoder().raw_decode(output, output.index("{"))
        absent = [str(node["host"]) for node in report["nodes"].values() if node["status"] != "READY"]
        return str(report["status"]), absent
    except (ValueError, LookupError, TypeError, AttributeError):
        return None, []


def read_imex(host_root: str) -> Imex:
    targets = Path(host_root, "etc/systemd/system").glob("*.wants")
    imex: Imex = {
        "starts_at_boot": any(os.path.lexists(target / "nvidia-imex.service") for target in targets),
        "listed_nodes": _count_listed_nodes(host_root),
        "running": is_running(host_root),
        "daemon": None,
        "status": None,
        "absent_nodes": [],
    }
    if imex["running"] is False:
        return imex
    try:
        program = find_program("nvidia-imex-ctl", host_root)
    except ProgramUnavailable:
        return imex
    own, nodes = run_commands([[program, "-q"], [program, "-N", "-j"]], _TIMEOUT_S, separate_stderr=True)
    # A daemon whose command service is off gives no answer, and every node then looks absent.
    if (state := own.output.strip().upper()) in _DAEMON_STATES:
        status, absent = _parse_nodes(nodes.output)
        imex |= {"running": True, "daemon": state, "status": status, "absent_nodes": absent}
    return imex
