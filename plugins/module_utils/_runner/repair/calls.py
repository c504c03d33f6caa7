"""Answers the controller's two calls about a repair: "what is your status?" and "take this step".

Each call takes seconds. Whatever takes longer is done by a detached process, which outlives ssh and the controller.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Mapping
from pathlib import Path

from ..._core import processes
from ..._core.address import canonical_address
from ..._core.problem import TASK_FAILED, Problem
from ..._core.repair import BOOTING_STEPS, STEPS, RepairStatus, StepRequest, StepResult
from ..._core.units import format_duration
from ..._hardware.host import boot_id
from ..._worker.lock import node_lock
from ..job.folder import JobFolder
from ..job.launch import logout_kills_processes, start_detached
from .boot import LONGEST_SHUTDOWN_S, awaits_shutdown, is_booting
from .gpu_users import gpu_user
from .notes import Note, Notes, no_changes
from .programs import try_program
from .work import KILLED, finish, log_step, not_taken, work_on_step

Code = Mapping[str, str]  # the text of each Python file that the detached process needs, by its path

_NOT_ROOT = "a repair needs root; run the playbook with --become"
_LOCKED = "another run's load test holds the node's lock"
_BEGUN = StepResult(outcome="begun", detail="The step is under way.")
_LOCK_WAIT_S = 1.0  # Another status call holds the node's lock for a moment.
_RESTORE_WAIT_S = 8
_SYNC_TIMEOUT_S = 10


def _boot(host_root: str) -> str:
    if boot := boot_id(Path(host_root)):
        return boot
    raise Problem(TASK_FAILED, f"The node's boot id cannot be read from {Path(host_root, 'proc')}.")


def _is_running(note: Note, boot: str) -> bool:
    return note["request"]["boot"] == boot and bool(note["process"] or awaits_shutdown(note))


def _result_of(note: Note, boot: str) -> StepResult:
    """Return how the step stands. Its process cannot note that it was killed, or that the node has rebooted."""
    step = note["request"]["step"]
    if _is_running(note, boot):
        return _BEGUN
    if note["result"]["outcome"] != "begun":
        return note["result"]
    if note["request"]["boot"] != boot:
        if step in BOOTING_STEPS:
            return {"outcome": "done", "detail": f"The node has booted again, with the boot id {boot}."}
        return {"outcome": "failed", "detail": "The node rebooted during the step."}
    if step == "power_cycle":
        return _BEGUN
    if note["reboot_ordered_at_s"] is not None:
        return {"outcome": "failed", "detail": f"The node did not reboot within {format_duration(LONGEST_SHUTDOWN_S)}."}
    return {"outcome": "failed", "detail": KILLED}


def _start_process(note: Note, code: Code) -> None:
    """Start the detached process, and name it in the note. The caller holds the notes' lock."""
    host_root = note["request"]["host_root"]
    folder = JobFolder.create({}, code)
    # Leaving the login takes this machine's loginctl and systemd-run, which a node under another root must not use.
    leave_the_login = host_root == "/" and logout_kills_processes(host_root)
    pid = start_detached(folder, work_on_step, [host_root, note["request"]["id"], str(folder.path)], leave_the_login)
    note["process"] = processes.process_identity(pid)
    Notes(host_root).save(note)


def _must_be_restored(note: Note, boot: str) -> bool:
    """Whether a killed step has left changes behind. A reboot undoes them all."""
    return note["request"]["boot"] == boot and not note["process"] and note["changes"] != no_changes()


def _settle_ended_steps(notes: Notes, boot: str, code: Code) -> None:
    """Note and log each step that ended without saying so, and restore what it had changed. Raises OSError."""
    if not any(_must_be_restored(note, boot) or _has_unsaved_result(note, boot) for note in notes.all()):
        return
    restoring = []
    with notes.locked():
        for note in notes.all():
            if _must_be_restored(note, boot):
                note["result"] = {"outcome": "failed", "detail": KILLED}
                _start_process(note, code)
                restoring.append(note["request"]["id"])
            elif _has_unsaved_result(note, boot):
                finish(note, _result_of(note, boot))
    deadline = time.monotonic() + _RESTORE_WAIT_S
    while time.monotonic() < deadline and any(note["process"] for note in filter(None, map(notes.read, restoring))):
        time.sleep(0.05)


def _has_unsaved_result(note: Note, boot: str) -> bool:
    return note["result"]["outcome"] == "begun" and _result_of(note, boot)["outcome"] != "begun"


def _lock_or_obstacle(host_root: str, boot: str, held: contextlib.ExitStack) -> str | None:
    """Return why no step may be taken now. If there is no obstacle, `held` then holds the node's lock."""
    if os.geteuid() != 0:
        return _NOT_ROOT
    for note in Notes(host_root).all():
        if _is_running(note, boot):
            return f"the repair step {note['request']['step']} is still running"
    try:
        held.enter_context(node_lock(host_root, _LOCK_WAIT_S))
    except Problem:
        return _LOCKED
    return gpu_user(host_root)


def repair_status(host_root: str, step_id: str | None, code: Code, check_mode: bool) -> RepairStatus:
    boot, notes = _boot(host_root), Notes(host_root)
    if os.geteuid() == 0 and not check_mode:
        with contextlib.suppress(OSError):  # The status is still true if the disk is full.
            _settle_ended_steps(notes, boot, code)
    # The result is read first, so that a step that has ended is never given as its own obstacle.
    note = notes.read(step_id) if step_id else None
    result = _result_of(note, boot) if note else None
    with contextlib.ExitStack() as held:
        obstacle = _lock_or_obstacle(host_root, boot, held)
    return RepairStatus(
        boot=boot, is_root=os.geteuid() == 0, is_booting=is_booting(host_root), obstacle=obstacle, result=result
    )


def _check(request: StepRequest) -> None:
    if request["step"] not in STEPS:
        raise Problem(TASK_FAILED, f"{request['step']!r} is not a repair step. The steps are {', '.join(STEPS)}.")
    for gpu in request["gpus"]:
        if canonical_address(gpu) != gpu:
            raise Problem(TASK_FAILED, f"{gpu!r} is not a GPU's PCI address, such as 0000:3b:00.0.")


def _begin(request: StepRequest, notes: Notes, code: Code) -> StepResult:
    """Note and log the step, and set it going. The caller holds both locks. Raises OSError."""
    is_the_controllers_step = request["step"] == "power_cycle"
    # Until the detached process exists the note names this one, or a status call would take the step for killed.
    note = notes.add(request, _BEGUN, None if is_the_controllers_step else processes.process_identity(os.getpid()))
    log_step(note, f"begins. Cause: {request['cause']}")
    if is_the_controllers_step:  # The controller cuts the power as soon as it has the answer.
        try_program(request["host_root"], ["sync"], _SYNC_TIMEOUT_S)
        return _BEGUN
    try:
        _start_process(note, code)
    except (OSError, Problem) as error:
        note["process"] = None
        finish(note, {"outcome": "failed", "detail": f"The step's process could not be started: {error}"})
    return note["result"]


def start_step(request: StepRequest, code: Code, check_mode: bool) -> StepResult:
    """Begin the step, unless something forbids it. If it was begun before, only return how it stands."""
    _check(request)
    host_root = request["host_root"]
    boot, notes = _boot(host_root), Notes(host_root)
    if check_mode:
        return not_taken("this is check mode")
    if os.geteuid() != 0:
        return not_taken(_NOT_ROOT)
    try:
        _settle_ended_steps(notes, boot, code)
        with notes.locked(), contextlib.ExitStack() as held:
            if note := notes.read(request["id"]):
                return _result_of(note, boot)
            if request["boot"] != boot:
                return not_taken("it has rebooted since the step was chosen")
            if obstacle := _lock_or_obstacle(host_root, boot, held):
                return not_taken(obstacle)
            return _begin(request, notes, code)
    except OSError as error:
        return not_taken(f"it cannot keep a note of the step ({error})")
