"""Reads what a hook needs from the node's installed settings and from Slurm's environment."""

from __future__ import annotations

import argparse
import contextlib
import os
from typing import NamedTuple

from ....module_utils._core.input import BadInput
from ..._gate.settings import GateSettings, read_gate_settings
from ..._settings.plan import read_host_root
from ..._settings.variables import Variables, ignore_warning
from ..config import CommandConfig, read_config, short_host_name
from ..planning import effective_variables, parse_assignments


class HookSettings(NamedTuple):
    host_root: str
    gate: GateSettings
    observe_only: bool


def _slurms_variables() -> dict[str, str]:
    """Return the variables that override the node's settings in a hook: the scheduler, and the node's Slurm name."""
    variables = {"gpu_gate_scheduler": "slurm"}
    if node := os.environ.get("SLURMD_NODENAME"):
        variables["gpu_gate_node_name"] = node
    return variables


def read_hook_settings(arguments: argparse.Namespace, installed_in: str | None) -> HookSettings:
    """Raises BadInput if the node's settings cannot be read."""
    # The child process that runs the probes reads the same settings, and reports their warnings.
    config = read_config(arguments.config, installed_in, ignore_warning)
    variables = effective_variables(arguments, config._replace(variables=config.variables | _slurms_variables()))
    gate = read_gate_settings(variables, config.host or short_host_name(), ignore_warning)
    return HookSettings(read_host_root(variables), gate, variables.flag("gpu_hooks_observe_only", False))


def fallback_gate_settings(arguments: argparse.Namespace, installed_in: str | None) -> GateSettings:
    """Return just enough settings to find this node in Slurm, for when `read_hook_settings` has failed."""
    config = CommandConfig({}, None)
    with contextlib.suppress(BadInput):
        config = read_config(arguments.config, installed_in, ignore_warning)
    readable = config.variables | _slurms_variables()
    for assignment in arguments.set:
        with contextlib.suppress(BadInput):
            readable |= parse_assignments([assignment])
    needed = {name: readable.get(name) for name in ("gpu_gate_scheduler", "gpu_gate_node_name", "gpu_gate_scontrol")}
    variables = Variables(needed, template=lambda value: value)
    return read_gate_settings(variables, config.host or short_host_name(), ignore_warning)
