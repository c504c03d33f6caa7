"""Makes a step's temporary changes to the node, and restores what was there before.

Each change is saved in the step's note first, so that another process can restore it if this one is killed.
Until all is restored the host probe gives `host.unrestored`, so that the gate does not open the node.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable
from pathlib import Path

from ..._hardware.repair_files import save_unrestored
from . import systemd
from .gpu_settings import Settings, read_settings, restore_settings
from .notes import Note, Notes, no_changes
from .programs import StepFailed, run_program

UVM = "nvidia_uvm"
_MODULE_TIMEOUT_S = 60
_NOT_YET_RESTORED = "It is still running, or was killed."


def uvm_is_loaded(host_root: str) -> bool:
    return Path(host_root, "sys/module", UVM).is_dir()


class NodeChanges:
    def __init__(self, note: Note) -> None:
        self._note, self._host_root = note, note["request"]["host_root"]

    def _save(self, unrestored: str = _NOT_YET_RESTORED) -> None:
        Notes(self._host_root).save(self._note)
        save_unrestored(self._host_root, self._note["request"]["id"], unrestored)

    def remember_gpu_settings(self) -> Settings:
        """Note the settings of all GPUs, as any may forget them once the persistence daemon stops."""
        self._note["changes"]["gpu_settings"] = settings = read_settings(self._host_root)
        self._save()
        return settings

    def stop_units(self, names: Iterable[str]) -> list[str]:
        """Stop those of these units that run, and return all that were stopped. Raises StepFailed."""
        self._note["changes"]["stopped_units"] = units = systemd.units_to_stop(self._host_root, names)
        self._save()
        for unit in units:
            systemd.stop_unit(self._host_root, unit)
        return units

    def unload_uvm(self) -> None:
        """Raises StepFailed."""
        self._note["changes"]["unloaded_uvm"] = True
        self._save()
        # Not modprobe -r, which would also unload the driver itself if nothing else uses it.
        run_program(self._host_root, ["rmmod", UVM], _MODULE_TIMEOUT_S)
        if uvm_is_loaded(self._host_root):
            raise StepFailed(f"{UVM} is still loaded after rmmod.")

    def load_uvm(self) -> None:
        if not uvm_is_loaded(self._host_root):
            run_program(self._host_root, ["modprobe", UVM], _MODULE_TIMEOUT_S)
        if not uvm_is_loaded(self._host_root):
            raise StepFailed(f"{UVM} is not loaded after modprobe.")

    def restore(self) -> list[str]:
        """Try to undo every change, and return a sentence for each that could not be undone."""
        changes = self._note["changes"]
        tasks: list[Callable[[], None]] = []
        if changes["unloaded_uvm"]:
            tasks.append(self.load_uvm)
        for unit in reversed(changes["stopped_units"]):
            tasks.append(functools.partial(systemd.start_unit, self._host_root, unit))
        if changes["gpu_settings"]:
            tasks.append(functools.partial(restore_settings, self._host_root, changes["gpu_settings"]))
        failures = []
        for task in tasks:
            try:
                task()
            except StepFailed as error:
                failures.append(str(error))
        self._note["changes"] = no_changes()
        with contextlib.suppress(OSError):  # Restoring a second time would do no harm.
            self._save(" ".join(failures))
        return failures
