"""What a hook needs of the node's settings and of Slurm's environment."""

from __future__ import annotations

import argparse
import os
from typing import NamedTuple

from ..._gate.settings import GateSettings, read_settings
from ..._settings.plan import read_host_root
from ..config import read_config
from ..planning import effective_variables


class HookSettings(NamedTuple):
    host_root: str
    gate: GateSettings
    observe_only: bool


def read_hook_settings(arguments: argparse.Namespace, installed_in: str | None) -> HookSettings:
    """Raises BadInput."""
    config = read_config(arguments.config, installed_in, lambda _note: None)  # The prober tells of the notes.
    of_slurm = {"gpu_gate_scheduler": "slurm"}
    if node := os.environ.get("SLURMD_NODENAME"):
        of_slurm["gpu_gate_node_name"] = node
    variables = effective_variables(arguments, config._replace(variables=config.variables | of_slurm))
    gate = read_settings(variables, config.host or os.uname().nodename.partition(".")[0], lambda _note: None)
    return HookSettings(read_host_root(variables), gate, variables.flag("gpu_hooks_observe_only", False))
