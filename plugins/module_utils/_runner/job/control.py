"""Collects the results of a probe job, and cancels probe jobs. The module gpu_node_step calls these functions.

A probe job is the background process that runs the probes on a node. It is not a user's Slurm job.
"""

from __future__ import annotations

import contextlib
import os
import signal
import time

from ..._core import processes
from ..._core.problem import CANCELLED, problem
from ..._core.untyped import Json
from ..._hardware.host import process_name
from ..._worker import lock
from ..journal import JournalEntry, read_entries, read_excerpt
from .folder import JobFolder
from .packing import pack
from .plan import JobPlan

_STOP_WAIT_S = 15.0
_KILLED = "The job was killed: by someone, for lack of memory, or at logout by logind's KillUserProcesses."


def _interruption_event(message: str, may_have_loaded: bool, job_entries: list[JournalEntry]) -> Json:
    """Return the `problem` event for a probe job that died. Its key `loads` lists the load probes that were running.

    If that is not known, `loads` is left out, and the controller assumes that any load probe may have been running.
    """
    interruption = problem(CANCELLED, message)
    finished = {entry["record"]["order"]["id"] for entry in job_entries if entry["record"]}
    started = filter(None, (entry["load"] for entry in job_entries))
    unfinished = [load for load in started if load["order"] and load["order"]["id"] not in finished]
    # The node's journal can miss a running load probe: its disk may have been full, or a tmpfs lost at the reboot. So
    # report an empty list only if no load probe can have begun.
    if unfinished or not may_have_loaded:
        interruption["loads"] = unfinished
    return {"event": "problem", "problem": interruption}


def _with_recovered_results(
    events: list[Json], why_interrupted: str, has_rebooted: bool, host_root: str, validation: str
) -> list[Json]:
    """Complete the events of a probe job that died: add the results saved in the node's journal, and why it died."""
    job_entries = [entry for entry in read_entries(host_root) if entry["validation"] == validation]
    # The probe job sends `info`, its description of the node, before it starts any load probe.
    was_surveyed = any(event["event"] == "info" for event in events)
    events = list(events)
    if job_entries and job_entries[0]["info"] and not was_surveyed:
        events.append({"event": "info", "info": job_entries[0]["info"]})
    records = [{"event": "record", "record": entry["record"]} for entry in job_entries if entry["record"]]
    events += [event for event in records if event not in events]
    return [*events, _interruption_event(why_interrupted, has_rebooted or was_surveyed, job_entries)]


def _with_new_journal_entries(events: list[Json], host_root: str, validation: str) -> list[Json]:
    """Add to the events the entries of the node's journal that the probe job did not send.

    Others, such as Slurm's prolog and epilog hooks, may have written them after the probe job read the journal.
    """
    already_sent = [entry for event in events if event["event"] == "journal" for entry in event["journal"]["entries"]]
    excerpt = read_excerpt(host_root, validation)
    excerpt["entries"] = [entry for entry in excerpt["entries"] if entry not in already_sent]
    if any(excerpt.values()):
        return [*events, {"event": "journal", "journal": excerpt}]
    return events


def await_results(path: str, wait_s: float, host_root: str, validation: str) -> Json:
    """Wait up to `wait_s` for the probe job in the folder `path` to finish. If it has, return its events, packed."""
    folder, deadline = JobFolder.open(path), time.monotonic() + wait_s
    if folder is None:
        events = _with_recovered_results([], "The job is gone: did the node reboot?", True, host_root, validation)
        events = _with_new_journal_entries(events, host_root, validation)
        return {"finished": True, "kept": False, "events": pack(events)}
    while folder.is_working():
        if time.monotonic() >= deadline:
            return {"finished": False}
        time.sleep(0.01)
    events = folder.events()
    if {"event": "done"} not in events:
        has_rebooted = folder.node_has_rebooted()
        why = "The node rebooted during the run." if has_rebooted else _KILLED
        events = _with_recovered_results(events, why, has_rebooted, host_root, validation)
    if folder.is_cancelled():  # The job cannot say so itself if it had to be killed, or was about to end.
        events.append({"event": "cancelled"})
    events = _with_new_journal_entries(events, host_root, validation)
    return {"finished": True, "kept": False, "events": pack(events)}


def collect(path: str, wait_s: float, host_root: str, validation: str, answer_may_be_lost: bool = True) -> Json:
    """Return what `await_results` does, and remove the folder of a finished job, unless this call had to wait.

    The ssh connection may have died during the wait, which would lose the events. In that case the result has `kept`
    set, and a second call removes the folder.
    """
    folder = JobFolder.open(path)
    kept = bool(answer_may_be_lost and folder and folder.is_working())
    answer = await_results(path, wait_s, host_root, validation)
    if not (folder and answer["finished"]):
        return answer
    if not kept:
        folder.remove()
    return answer | {"kept": kept}


def folder_of(job_id: str | None) -> str | None:
    """Find a probe job's folder for a run that was stopped before the call that starts the job had returned."""
    return next((str(folder.path) for folder in JobFolder.all() if job_id and folder.plan().get("id") == job_id), None)


def _signal_and_wait(identities: dict[int, str | None], number: signal.Signals) -> None:
    """Signal the processes and wait for them to end. A PID that now belongs to another process is left alone."""

    def alive() -> list[int]:
        return [pid for pid, identity in identities.items() if identity and processes.process_identity(pid) == identity]

    for pid in alive():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
    deadline = time.monotonic() + _STOP_WAIT_S
    while alive() and time.monotonic() < deadline:
        time.sleep(0.05)


def was_cancelled(plan: JobPlan) -> bool:
    """Return whether `cancel` has left a note that applies to this probe job.

    `cancel` leaves a note when it finds no process to stop, as happens just before a probe job starts or between two of
    them. A note cancels the run that it names. If it names none, it cancels every run that had begun by then.
    """
    begun_at = time.time() - plan.get("begun_s_ago", 0)
    for note in map(JobFolder.plan, JobFolder.all()):
        if "cancelled_at" in note and note["host_root"] == plan["host_root"]:
            names_this_run = note["run"] is not None and note["run"] == plan.get("run")
            cancels_all_runs = note["run"] is None and "begun_s_ago" in plan and note["cancelled_at"] > begun_at
            if names_this_run or cancels_all_runs:
                return True
    return False


def cancel(host_root: str, run: str | None, check_mode: bool) -> list[int]:
    """Stop this Unix user's probe jobs, and any probe module that is putting load on the node. Return their PIDs.

    With `run`, stop only that run's probe jobs. Their folders stay, so that a controller that is still waiting gets the
    results so far. Raises PermissionError if the process belongs to another user.
    """
    pids = set()
    for folder in JobFolder.all():
        plan = folder.plan()
        if plan.get("host_root") == host_root and run in (None, plan.get("run")) and folder.is_working():
            pids.add(folder.running_pid())
            if not check_mode:
                folder.mark_cancelled()
    if not run:
        holder = lock.holder(host_root)
        if holder and process_name(holder) == processes.NAME:
            pids.add(holder)
    identities = {pid: processes.process_identity(pid) for pid in pids if pid}
    if not check_mode:
        if not identities:
            JobFolder.leave_note({"cancelled_at": time.time(), "host_root": host_root, "run": run})
        _signal_and_wait(identities, signal.SIGTERM)
        _signal_and_wait(identities, signal.SIGKILL)
    return sorted(identities)
