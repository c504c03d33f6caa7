"""Waiting for a job, and stopping one."""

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


def _cut_short(message: str, may_have_loaded: bool, own: list[JournalEntry]) -> Json:
    """Without `loads`, the controller assumes that any load may have been running."""
    why = problem(CANCELLED, message)
    finished = {entry["record"]["order"]["id"] for entry in own if entry["record"]}
    started = filter(None, (entry["load"] for entry in own))
    unfinished = [load for load in started if load["order"] and load["order"]["id"] not in finished]
    # A missing start proves nothing, as the journal's disk may have been full or in memory.
    if unfinished or not may_have_loaded:
        why["loads"] = unfinished
    return {"event": "problem", "problem": why}


def _with_the_journal(
    events: list[Json], why_cut_short: str | None, has_rebooted: bool, host_root: str, validation: str
) -> list[Json]:
    """Adds what others have found since the job began, and what only the journal has of the job itself."""
    if why_cut_short:
        own = [entry for entry in read_entries(host_root) if entry["validation"] == validation]
        was_surveyed = any(event["event"] == "info" for event in events)  # No load begins before that.
        if own and own[0]["info"] and not was_surveyed:
            events.append({"event": "info", "info": own[0]["info"]})
        records = ({"event": "record", "record": entry["record"]} for entry in own if entry["record"])
        events += [event for event in records if event not in events]
        events.append(_cut_short(why_cut_short, has_rebooted or was_surveyed, own))
    told = [entry for event in events if event["event"] == "journal" for entry in event["journal"]["entries"]]
    excerpt = read_excerpt(host_root, validation)
    excerpt["entries"] = [entry for entry in excerpt["entries"] if entry not in told]
    return [*events, {"event": "journal", "journal": excerpt}] if any(excerpt.values()) else events


def collect(path: str, wait_s: float, host_root: str, validation: str, answer_may_be_lost: bool = True) -> Json:
    """The events, once the job has ended.

    If this call had to wait, the connection may have died meanwhile. The folder is then kept, and the controller
    removes it with a second call once it has the answer.
    """
    folder, deadline = JobFolder.open(path), time.monotonic() + wait_s
    if folder is None:
        events = _with_the_journal([], "The job is gone: did the node reboot?", True, host_root, validation)
        return {"finished": True, "kept": False, "events": pack(events)}
    kept = answer_may_be_lost and folder.is_working()
    while folder.is_working():
        if time.monotonic() >= deadline:
            return {"finished": False}
        time.sleep(0.01)
    events, why_cut_short = folder.events(), None
    if {"event": "done"} not in events:
        why_cut_short = "The node rebooted during the run." if folder.rebooted() else _KILLED
    events = _with_the_journal(events, why_cut_short, folder.rebooted(), host_root, validation)
    if not kept:
        folder.remove()
    return {"finished": True, "kept": kept, "events": pack(events)}


def _signal(pids: dict[int, str | None], number: signal.Signals) -> None:
    def alive() -> list[int]:
        return [pid for pid, identity in pids.items() if identity and processes.process_identity(pid) == identity]

    for pid in alive():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
    deadline = time.monotonic() + _STOP_WAIT_S
    while alive() and time.monotonic() < deadline:
        time.sleep(0.05)


def was_cancelled(plan: JobPlan) -> bool:
    """When there was no process to stop: before this job had started, or between two jobs of one validation."""
    begun_at = time.time() - plan.get("begun_s_ago", 0)
    for note in map(JobFolder.plan, JobFolder.all()):
        if "cancelled_at" in note and note["host_root"] == plan["host_root"]:
            is_of_this_run = note["run"] is not None and note["run"] == plan.get("run")
            is_of_all_runs = note["run"] is None and "begun_s_ago" in plan and note["cancelled_at"] > begun_at
            if is_of_this_run or is_of_all_runs:
                return True
    return False


def cancel(host_root: str, run: str | None, check_mode: bool) -> list[int]:
    """Stop this user's jobs (those of one run, if given) and a module that is loading the node.

    A stopped job's folder stays, so that a controller that still waits for it gets what it had found.
    Raises PermissionError if the load is another user's.
    """
    pids = set()
    for folder in JobFolder.all():
        plan = folder.plan()
        if plan.get("host_root") == host_root and run in (None, plan.get("run")):
            pids.add(folder.running_pid() if folder.is_working() else None)
    holder = None if run else lock.holder(host_root)
    if holder and process_name(holder) == processes.NAME:
        pids.add(holder)
    identities = {pid: processes.process_identity(pid) for pid in pids if pid}
    if not check_mode:
        if not identities:
            JobFolder.leave_note({"cancelled_at": time.time(), "host_root": host_root, "run": run})
        _signal(identities, signal.SIGTERM)
        _signal(identities, signal.SIGKILL)
    return sorted(identities)
