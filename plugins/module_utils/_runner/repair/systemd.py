"""Reads, stops and starts the node's systemd units. A node without systemd has no units."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .programs import StepFailed, run_program, try_program

FABRIC_MANAGER, PERSISTENCE_DAEMON = "nvidia-fabricmanager.service", "nvidia-persistenced.service"
# These keep the GPUs open, which makes a reset fail. Each comes before the units that it needs.
MONITORS = (
    *("nvsm.service", "nvsm-core.service"),
    *("nvidia-dcgm-exporter.service", "dcgm-exporter.service", "dcgm_exporter.service"),
    *("nvidia-dcgm.service", "dcgm.service", "nvidia-imex.service", "nvidia-powerd.service"),
)
# These run other work or our own login. They are never stopped, even if a site has made them need a GPU daemon.
_MUST_STAY_UP = frozenset(
    f"{name}.service"
    for name in (
        *("slurmd", "slurmctld", "pbs", "kubelet", "k3s", "k3s-agent", "rke2-agent", "rke2-server"),
        *("containerd", "crio", "docker", "ssh", "sshd"),
    )
)
_QUERY_TIMEOUT_S = 5
_CHANGE_TIMEOUT_S = 180  # Fabric Manager trains the NVLinks as it starts.
_DEPENDANTS = ("RequiredBy", "BoundBy", "ConsistsOf")  # systemd stops these units along with the unit
_PROPERTIES = ",".join(("Id", "ActiveState", "UnitFileState", *_DEPENDANTS))


class Unit(NamedTuple):
    name: str
    state: str  # such as "active", "activating", "failed" or "inactive"
    file_state: str  # such as "enabled", "static", "disabled" or "masked"; empty if the node lacks the unit
    dependants: list[str]

    @property
    def is_running(self) -> bool:
        return self.state in ("active", "activating", "reloading")

    @property
    def is_masked(self) -> bool:
        return self.file_state.startswith("masked")

    @property
    def is_meant_to_run(self) -> bool:
        """Whether the site wants the unit to run. A static unit cannot be enabled, but a failed one was started."""
        if self.is_running or self.file_state.startswith("enabled"):
            return True
        return self.file_state == "static" and self.state == "failed"


def has_systemd(host_root: str) -> bool:
    return Path(host_root, "run/systemd/system").is_dir()


def system_state(host_root: str) -> str:
    """Return a word such as "starting", "running", "degraded" or "stopping", or else systemctl's error."""
    return try_program(host_root, ["systemctl", "is-system-running"], _QUERY_TIMEOUT_S).output.strip()


def read_unit(host_root: str, name: str) -> Unit:
    """Raises StepFailed."""
    output = ""
    if has_systemd(host_root):
        output = run_program(host_root, ["systemctl", "show", f"--property={_PROPERTIES}", name], _QUERY_TIMEOUT_S)
    values = {key: value for key, _, value in (line.partition("=") for line in output.splitlines())}
    dependants = [unit for key in _DEPENDANTS for unit in values.get(key, "").split() if unit.endswith(".service")]
    return Unit(values.get("Id", name), values.get("ActiveState", ""), values.get("UnitFileState", ""), dependants)


def units_to_stop(host_root: str, names: Iterable[str]) -> list[str]:
    """Return those of these units that run, each after the running services that systemd would stop along with it.

    A unit that must stay up is left out, and so is a masked one, which could not be started again. So is any unit
    that would take one of those down with it.
    """
    ordered: list[str] = []
    can_stop: dict[str, bool] = {}

    def add(name: str) -> bool:
        unit = read_unit(host_root, name)
        if unit.name not in can_stop:
            can_stop[unit.name] = True  # This ends the search if units depend on each other in a circle.
            if unit.is_running:
                may_stop = not (unit.is_masked or unit.name in _MUST_STAY_UP)
                can_stop[unit.name] = may_stop and all(map(add, unit.dependants))
                if can_stop[unit.name]:
                    ordered.append(unit.name)
        return can_stop[unit.name]

    for name in names:
        add(name)
    return ordered


def stop_unit(host_root: str, name: str) -> None:
    """Raises StepFailed."""
    run_program(host_root, ["systemctl", "stop", name], _CHANGE_TIMEOUT_S)
    if read_unit(host_root, name).is_running:
        raise StepFailed(f"{name} still runs after systemctl stop.")


def start_unit(host_root: str, name: str) -> None:
    """Raises StepFailed."""
    if read_unit(host_root, name).state == "failed":  # systemd refuses to start a unit that has failed too often.
        run_program(host_root, ["systemctl", "reset-failed", name], _QUERY_TIMEOUT_S)
    run_program(host_root, ["systemctl", "start", name], _CHANGE_TIMEOUT_S)
    if (state := read_unit(host_root, name).state) != "active":
        raise StepFailed(f"{name} is {state} after systemctl start.")
