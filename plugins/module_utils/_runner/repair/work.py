"""The detached process that takes a repair step, or restores what a killed step had changed."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from ..._core import processes
from ..._core.problem import Problem
from ..._core.repair import StepResult
from ..._hardware.pci.sysfs import has_only_amd_gpus
from ..._worker.lock import node_lock
from .boot import order_reboot
from .changes import NodeChanges
from .gpu_users import gpu_user
from .notes import Note, Notes
from .nvidia_smi import wait_for_the_fabric
from .programs import StepFailed, StepNotPossible, to_syslog
from .reset import reset_gpus
from .restart_services import restart_services

KILLED = "The step's process was killed before it had finished."


def not_taken(why: str) -> StepResult:
    return {"outcome": "not_taken", "detail": f"The node was left alone, because {why}."}


def log_step(note: Note, text: str) -> None:
    request = note["request"]
    to_syslog(request["host_root"], f"repair step {request['step']} ({request['id']}) {text}")


def finish(note: Note, result: StepResult) -> None:
    """Log how the step ended, and save that in its note. Raises OSError."""
    note["result"] = result
    log_step(note, f"{result['outcome'].replace('_', ' ')}: {result['detail']}")
    Notes(note["request"]["host_root"]).save(note)


def _change_and_restore(note: Note) -> str:
    """Reset GPUs or restart services, and leave the node fit for a test. Return what was done. Raises StepFailed."""
    request, changes = note["request"], NodeChanges(note)
    take = reset_gpus if request["step"] == "reset" else restart_services
    try:
        detail = take(request, changes)
    except (StepFailed, OSError) as error:
        if failures := changes.restore():
            raise StepFailed(" ".join([str(error), *failures])) from None
        raise
    if failures := changes.restore():
        raise StepFailed(" ".join(["The node was not fully restored after the step.", *failures]))
    wait_for_the_fabric(request["host_root"])
    return detail


def _take_step(note: Note) -> StepResult | None:
    """Return how the step ended, or None if the node is to reboot now."""
    host_root = note["request"]["host_root"]
    try:
        with node_lock(host_root):
            # The lock was free for a moment, while it passed from the module to this process.
            if user := gpu_user(host_root):
                return not_taken(user)
            if note["request"]["step"] == "reboot":
                order_reboot(note)
                return None
            if has_only_amd_gpus(host_root):
                raise StepNotPossible("The step is for NVIDIA's GPUs, and this node's are AMD's.")
            return {"outcome": "done", "detail": _change_and_restore(note)}
    except Problem as error:
        return {"outcome": "not_taken", "detail": str(error)}
    except StepNotPossible as error:
        return {"outcome": "not_possible", "detail": str(error)}
    except (StepFailed, OSError) as error:
        return {"outcome": "failed", "detail": str(error)}


def work_on_step(host_root: str, step_id: str, code_folder: str) -> None:
    """The main function of the detached process."""
    notes = Notes(host_root)
    with notes.locked():  # The module holds this lock until it has named this process in the note.
        note = notes.read(step_id)
    shutil.rmtree(Path(code_folder), ignore_errors=True)  # All is imported, and a reboot would leave the folder behind.
    if not note or note["process"] != processes.process_identity(os.getpid()):
        return
    if note["result"]["outcome"] != "begun":
        restored = NodeChanges(note).restore() or ["What it had changed has been restored."]
        finish(note, {"outcome": "failed", "detail": " ".join([KILLED, *restored])})
    elif result := _take_step(note):
        finish(note, result)
