"""Judges a play's hosts as one fleet, and gives each host a verdict on its own current results."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, cast

from ansible import constants

from ...module_utils._core.status import UNFIT, Status
from ...module_utils._core.untyped import Json
from ...module_utils._runner.job.packing import pack, unpack
from .._judge.judge import judge_fleet, unmatched_models
from .._judge.merge import load_baseline
from .._runs.journal import journal_of
from .._runs.run import Run
from .._runs.verdict import Verdict
from .._settings.variables import Variables
from .._state.samples import Samples, samples_by_host
from .._store.history import History
from .._store.settings import read_history_settings
from . import state
from .action import Action, current_events
from .garbage import garbage_collector_paused
from .ledger import keep
from .skipping import left_out


def _stamp(host_vars: Mapping[str, Any]) -> str:
    """Differs between a host's validations, and between before and after its outcome has arrived."""
    results = (host_vars.get("gpu_validate_plan"), host_vars.get("gpu_validate_outcome"))
    parts = [str(result.get("journal") or result.get("msg")) for result in results if isinstance(result, Mapping)]
    return hashlib.sha256(" ".join(parts).encode(errors="replace")).hexdigest()[:16]


def run_of_the_play(action: Action) -> tuple[Run, list[Json], dict[str, str]]:
    """The run so far; the events in it that no task has given yet; and each host's stamp."""
    if not any("gpu_validate_plan" in action.raw_variables(host) for host in action.task_vars["ansible_play_batch"]):
        raise left_out("The task 'Check the settings'")
    sources = action.variables.paths("gpu_validate_baseline")
    journal = [{"event": "baseline", "baseline": load_baseline(sources)}] if sources else []
    run, stamps = Run().apply(journal), {}
    for host in map(str, action.task_vars["ansible_play_hosts_all"]):
        host_vars = action.raw_variables(host)
        run.apply(current_events(host, host_vars))
        stamps[host] = _stamp(host_vars)
    return run, journal, stamps


def history_of(action: Action) -> History | None:
    """The one that the callback will write. Without the callback it is only read."""
    if state.recording:
        return state.recording.history
    history = History.of(read_history_settings(action.variables), action.warn)
    return history if history and history.has_a_source else None


def _recall(action: Action, run: Run, measured: dict[str, Samples]) -> list[Json]:
    """Gives the event of the peers. Each past is kept for the callback and the gate."""
    if not (history := history_of(action)):
        return []
    run.header, run.replaced = {"id": state.run_id}, state.recording.run.replaced if state.recording else []
    history.recall(run, measured, action.hosts_matching("all"))
    for name, host in run.hosts.items():
        keep(journal_of(action.raw_variables(name)["gpu_validate_plan"])[0]["plan"]["ticket"], "past", host.past)
    return [{"event": "peers", "peers": run.peers}] if run.peers else []


@garbage_collector_paused()
def judge_play(action: Action) -> Json:
    run, journal, stamps = run_of_the_play(action)
    measured = samples_by_host(run)
    journal += _recall(action, run, measured)
    for model in unmatched_models(run):
        action.warn(
            f"No GPU's name has all the words of '{model}', so its gpu_validate_model_thresholds were not used."
        )
    judged = judge_fleet(run, measured=measured).verdicts
    verdicts = {host: pack([verdict, {"stamp": stamps[host]}]) for host, verdict in judged.items()}
    return {"journal": pack(journal), "verdicts": verdicts}


def _own(judged: object, task_vars: Json) -> Verdict | None:
    packed = judged.get("verdicts", {}).get(task_vars["inventory_hostname"]) if isinstance(judged, Mapping) else None
    if not packed:
        return None
    verdict, made_from = unpack(str(packed))
    return cast(Verdict, verdict) if made_from["stamp"] == _stamp(task_vars) else None


@contextlib.contextmanager
def _shared_between_forks() -> Iterator[Json]:
    with Path(constants.DEFAULT_LOCAL_TMP, "fleetcheck-verdicts").open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        content = json.loads(file.read() or "{}")
        before = dict(content)
        yield content
        if content != before:
            file.truncate(0)
            file.write(json.dumps(content))


def verdict_of(action: Action) -> Verdict:
    """The host's verdict from the step that judges the fleet once for all hosts.

    That step may have missed it: Ansible skips it for all if `when` leaves out the first host, and under the free
    strategy each host's result overwrites the last. The first host to notice then judges again, for the others too.
    """
    if verdict := _own(action.task_vars.get("gpu_validate_fleet"), action.task_vars):
        return verdict
    with _shared_between_forks() as judged:
        if not _own(judged, action.task_vars):
            judged |= judge_play(action)
        return cast(Verdict, unpack(judged["verdicts"][action.host])[0])


def unheard_events() -> list[Json]:
    """The events of such a second judging, given out once, so that a task can pass them to the callback."""
    with _shared_between_forks() as judged:
        return unpack(judged.pop("journal")) if "journal" in judged else []


def fails_host(status: Status, variables: Variables) -> bool:
    return status in UNFIT and variables.flag("gpu_fail_hosts", True)
