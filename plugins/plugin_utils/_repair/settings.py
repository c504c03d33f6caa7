"""Reads a host's gpu_repair_* variables."""

from __future__ import annotations

from dataclasses import dataclass

from ...module_utils._core.input import BadInput, parse_choice, parse_duration, parse_list
from ...module_utils._core.probe import BESIDE_JOBS
from ...module_utils._core.repair import STEPS, Step
from .._gate.settings import GateSettings, parse_share
from .._settings.plan import read_batch_size, read_host_root, read_level
from .._settings.variables import Variables

POWER_CYCLE_COMMAND = "gpu_repair_power_cycle_command"
_STEPS = "gpu_repair_steps"
_DEFAULT_STEPS = [step for step in STEPS if step != "power_cycle"]


@dataclass(frozen=True)
class RepairSettings:
    gate: GateSettings
    steps: tuple[Step, ...]  # the steps that the site allows, lightest first
    max_nodes: str  # a count, or a share such as "5%"
    batch_size: int  # how many nodes may be under load at once; 0 means no limit
    timeout_s: float  # how long a step may take, including the node's boot
    host_root: str
    power_cycle_command: tuple[str, ...] = ()  # It may hold a password, so it is never shown or saved.


def _allowed_steps(variables: Variables) -> tuple[Step, ...]:
    names = parse_list(variables.get(_STEPS, _DEFAULT_STEPS))
    try:
        chosen = {parse_choice(name, "step", [*STEPS, "all", "none"]) for name in names}
    except BadInput as error:
        raise BadInput(f"In {_STEPS}: {error}") from None
    return tuple(step for step in STEPS if step in chosen or "all" in chosen)


def read_repair_settings(variables: Variables, gate: GateSettings) -> RepairSettings:
    """Return the settings without the power cycle command, which the caller reads only if that step is allowed."""
    if (level := read_level(variables)) in BESIDE_JOBS:
        raise BadInput(f"gpu_validate_level is {level}, which is too light to return a repaired node to service.")
    return RepairSettings(
        gate=gate,
        steps=_allowed_steps(variables),
        max_nodes=parse_share(variables.get("gpu_repair_max_nodes"), "gpu_repair_max_nodes") or "5%",
        batch_size=read_batch_size(variables),
        timeout_s=parse_duration(variables.get("gpu_repair_timeout", "30m"), "gpu_repair_timeout", most=86400),
        host_root=read_host_root(variables),
    )


def refuse_shared_commands(hosts: list[RepairSettings]) -> None:
    """Raise BadInput if two hosts have the same power cycle command. It would cut the power of the wrong node."""
    owners: dict[tuple[str, ...], str] = {}
    for settings in hosts:
        if not settings.power_cycle_command:
            continue
        owner = owners.setdefault(settings.power_cycle_command, settings.gate.host)
        if owner != settings.gate.host:
            raise BadInput(
                f"{owner} and {settings.gate.host} have the same {POWER_CYCLE_COMMAND}. "
                "Have it name each host's own BMC or outlet, with a variable such as {{ inventory_hostname }}."
            )
