"""The step `restart_services`: restart Fabric Manager and the persistence daemon, and reload nvidia_uvm."""

from __future__ import annotations

from ..._core.repair import StepRequest
from ..._hardware.fabric_manager import nvswitch_addresses
from . import systemd
from .changes import UVM, NodeChanges, uvm_is_loaded
from .nvidia_smi import has_fabric_state
from .programs import StepFailed, StepNotPossible

_NOTHING_TO_RESTART = (
    f"There is nothing to restart: {UVM} is not loaded, and systemd runs neither Fabric Manager "
    "nor the persistence daemon, nor is it set to."
)


def _wanted_units(host_root: str) -> list[systemd.Unit]:
    """Return the units to restart or start, in the order in which they must start."""
    wanted = []
    for name in (systemd.PERSISTENCE_DAEMON, systemd.FABRIC_MANAGER):
        unit = systemd.read_unit(host_root, name)
        if unit.is_masked or not unit.is_meant_to_run:
            continue
        # Many images enable Fabric Manager on all nodes, although it cannot start on one without NVSwitches.
        is_an_idle_manager = name == systemd.FABRIC_MANAGER and not unit.is_running
        if not is_an_idle_manager or nvswitch_addresses(host_root) or has_fabric_state(host_root):
            wanted.append(unit)
    return wanted


def restart_services(request: StepRequest, changes: NodeChanges) -> str:
    """Stop what must restart, and start the daemons. Restoring the changes then starts the monitors.

    Return what has been done once they are restored. Raises StepFailed.
    """
    host_root = request["host_root"]
    units, has_uvm = _wanted_units(host_root), uvm_is_loaded(host_root)
    if not (units or has_uvm):
        raise StepNotPossible(_NOTHING_TO_RESTART)
    caveats = []
    try:
        changes.remember_gpu_settings()
    except StepFailed:  # nvidia-smi may fail for the very fault that this step cures.
        caveats.append("The GPUs' settings could not be read beforehand, so any value of the site's may be lost.")

    monitors = systemd.MONITORS if has_uvm else ()  # They can keep the module in use.
    stopped = changes.stop_units([*monitors, *(unit.name for unit in reversed(units))])
    done = [f"restarted {unit.name}" for unit in units if unit.name in stopped]
    why_no_reload = None
    if has_uvm:
        try:
            changes.unload_uvm()
            done.append(f"reloaded {UVM}")
        except StepFailed as error:  # A pod may keep it in use. The retest shows whether the services were enough.
            why_no_reload = str(error)
        changes.load_uvm()
    for unit in units:
        if unit.name in stopped or not unit.is_running:
            systemd.start_unit(host_root, unit.name)
        if not unit.is_running:
            done.append(f"started {unit.name}")

    if not done:
        raise StepNotPossible(why_no_reload or "Nothing was restarted, as a unit that must stay up would stop too.")
    detail = ", ".join(done).capitalize()
    return " ".join([f"{detail}, but {why_no_reload}" if why_no_reload else f"{detail}.", *caveats])
