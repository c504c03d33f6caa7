"""Reads a host's gpu_repair_* variables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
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
    # The command itself may hold a password, so it is read only when it is needed, and never stored.
    has_power_cycle_command: bool

    @property
    def possible_steps(self) -> list[Step]:
        return [step for step in self.steps if step != "power_cycle" or self.has_power_cycle_command]


def allowed_steps(variables: Variables) -> tuple[Step, ...]:
    given = variables.get(_STEPS, _DEFAULT_STEPS)
    names = ["none"] if str(given).lower() in ("false", "no", "off") else parse_list(given)
    try:
        chosen = {parse_choice(name, "step", [*STEPS, "all", "none"]) for name in names}
    except BadInput as error:
        raise BadInput(f"In {_STEPS}: {error}") from None
    if "none" in chosen and len(chosen) > 1:
        raise BadInput(f"{_STEPS} has none beside a step. Give one or the other.")
    return tuple(step for step in STEPS if step in chosen or "all" in chosen)


def read_repair_settings(variables: Variables, gate: GateSettings, has_power_cycle_command: bool) -> RepairSettings:
    if (level := read_level(variables)) in BESIDE_JOBS:
        raise BadInput(f"gpu_validate_level is {level}, which is too light to return a repaired node to service.")
    return RepairSettings(
        gate=gate,
        steps=allowed_steps(variables),
        max_nodes=parse_share(variables.get("gpu_repair_max_nodes"), "gpu_repair_max_nodes") or "5%",
        batch_size=read_batch_size(variables),
        timeout_s=parse_duration(variables.get("gpu_repair_timeout", "30m"), "gpu_repair_timeout", most=86400),
        host_root=read_host_root(variables),
        has_power_cycle_command=has_power_cycle_command,
    )


def refuse_shared_commands(commands: dict[str, tuple[str, ...]], in_this_run: Collection[str]) -> None:
    """Raise BadInput if a host of this run has another host's power cycle command. It could cut the wrong node's power.

    `commands` has every host of the inventory, so that --limit does not hide the mistake.
    """
    owners = defaultdict(list)
    for host, command in commands.items():
        owners[command].append(host)
    for command, hosts in owners.items():
        if command and len(hosts) > 1 and any(host in in_this_run for host in hosts):
            raise BadInput(
                f"{hosts[0]} and {hosts[1]} have the same {POWER_CYCLE_COMMAND}. "
                "Have it name each host's own BMC or outlet, with a variable such as {{ inventory_hostname }}."
            )
