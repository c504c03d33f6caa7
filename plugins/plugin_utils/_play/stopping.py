"""Cleans up after a stopped run, as after Ctrl-C.

It cancels the probe jobs, keeps their results, holds the failed nodes and ends the reservation. By then Ansible runs no
more tasks. So the steps that need a connection run as separate ansible-playbook processes, which share this process's
stored values (see store.py).
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ...module_utils._core.processes import terminate_with_descendants
from .._gate.decision import GatedHost, decide_after_a_stop
from .._gate.results import gate_summary
from .._gate.settings import GateSettings
from .._gate.turns import stays_reserved
from .._settings.hostlists import fold_hosts
from . import store
from .listener import ResultListener
from .recording import Recording
from .steps.gate import store_batches, store_results
from .steps.rounds import conclude_stopped_rounds
from .validations import stored_events

_PLAYBOOKS = Path(__file__).resolve().parents[3] / "playbooks"
_CANCEL_BASE_S, _CANCEL_PER_HOST_S = 120, 0.5
_MIN_FORKS = 25
_SHOWN_LOG_LINES = 10
# The flags that say how to reach the hosts, keyed by their names in Ansible's parsed command line.
_REPEATABLE_FLAGS = {
    "inventory": "--inventory",
    "extra_vars": "--extra-vars",
    "vault_ids": "--vault-id",
    "vault_password_files": "--vault-password-file",
}
_SINGLE_FLAGS = {
    "remote_user": "--user",
    "connection": "--connection",
    "private_key_file": "--private-key",
    "timeout": "--timeout",
    "become_method": "--become-method",
    "become_user": "--become-user",
    "become_password_file": "--become-password-file",
    "connection_password_file": "--connection-password-file",
    "ssh_common_args": "--ssh-common-args",
    "ssh_extra_args": "--ssh-extra-args",
}


def _access_arguments(cli: Mapping[str, Any]) -> list[str]:
    """Return the arguments with which another playbook reaches the hosts as this one did.

    Passwords that were typed at a prompt cannot be passed on.
    """
    arguments = [f"{flag}={value}" for key, flag in _REPEATABLE_FLAGS.items() for value in cli.get(key) or ()]
    arguments += [f"{flag}={cli[key]}" for key, flag in _SINGLE_FLAGS.items() if cli.get(key)]
    if cli.get("become"):
        arguments.append("--become")
    return [*arguments, f"--forks={max(cli.get('forks') or 0, _MIN_FORKS)}"]


def _run_playbook(name: str, arguments: list[str], timeout_s: float | None, warn: Callable[[str], None]) -> None:
    """Run one of our playbooks, which leaves its results in the store.

    It has a session of its own, so the terminal's signals do not reach it. A timeout or another Ctrl-C ends it.
    """
    log = store.folder() / f"{name}.log"
    with (
        log.open("wb") as output,
        subprocess.Popen(
            [sys.executable, "-m", "ansible", "playbook", str(_PLAYBOOKS / name), *arguments],
            env=os.environ | {store.SHARED_FOLDER: str(store.folder())},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process,
    ):
        try:
            if process.wait(timeout_s):
                last_lines = log.read_text(errors="replace").strip().splitlines()[-_SHOWN_LOG_LINES:]
                warn("\n".join(["Winding the run up has failed:", *last_lines]))
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            terminate_with_descendants(process.pid)


class StoppedRun:
    """The clean-up after a stop, which the callback plugin runs at exit. `cli` is the parsed command line."""

    def __init__(
        self, cli: Mapping[str, Any], listener: ResultListener, show: Callable[[str], None], warn: Callable[[str], None]
    ) -> None:
        self._access, self._listener, self._show, self._warn = _access_arguments(cli), listener, show, warn

    def cancel_jobs(self, become: bool) -> None:
        """Cancel the jobs that still run, and add the results that they have so far to the run."""
        if hosts := sorted({job.host for job in store.RUNNING.read_all()}):
            self._show(f"Cancelling the GPU probes on {len(hosts)} of the hosts ...")
            limit = store.folder() / "hosts-to-stop"
            limit.write_text("\n".join(hosts) + "\n")
            arguments = [*self._access, f"--limit=@{limit}"]
            if become:
                arguments.append("--become")
            _run_playbook("_stop_jobs.yml", arguments, _CANCEL_BASE_S + _CANCEL_PER_HOST_S * len(hosts), self._warn)
        if running := sorted({job.host for job in store.RUNNING.read_all()}):
            advice = "Run playbook fleetcheck.gpu.cancel."
            self._warn(f"The probes on {fold_hosts(running)} may still run until their deadline. {advice}")
        conclude_stopped_rounds()
        self._listener.catch_up()

    def _judge(self, recording: Recording) -> None:
        """Judge the hosts, and store what the steps `judge` and `verdict` would have stored."""
        fleet = recording.give_verdicts()
        for name, validation in self._listener.validations.items():
            host = recording.run.hosts.get(name)
            if host and host.verdict and not store.VERDICT.exists(validation):
                judged = store.Judged(host.verdict, dict(fleet.peers[name]), len(stored_events(validation)))
                store.JUDGED.write(judged, validation)
                store.PAST.write(host.past, validation)
                store.VERDICT.write(host.verdict, validation)

    def _decide(self, settings: GateSettings, running: set[str]) -> GatedHost:
        name, recording = settings.host, self._listener.recording
        validation = self._listener.validations.get(name)
        host = recording.run.hosts.get(name) if recording else None
        if not (validation and host and host.verdict):
            return GatedHost(settings, decide_after_a_stop(None), store.TURN.read(name), may_be_loaded=name in running)
        store.STOPPED_VALIDATION.write(validation, name)
        before = store.PLAN.require(validation).before_the_load
        died_under_load = any(load["order"] for problem in host.problems for load in problem.get("loads", ()))
        decision = decide_after_a_stop(host.verdict, died_under_load)
        return GatedHost(settings, decision, host.plan["turn"], before, may_be_loaded=name in running)

    def hold_failed_nodes(self) -> None:
        """Do the gate's work for the hosts that never reached it: hold the failed ones, and admit none."""
        if not (waiting := sorted(store.AWAITS_GATE.read_all(), key=lambda settings: settings.host)):
            return
        recording, running = self._listener.recording, {job.host for job in store.RUNNING.read_all()}
        if recording:
            self._judge(recording)
        hosts = [self._decide(settings, running) for settings in waiting]
        batches = store_batches(store.DECIDED, hosts)
        if batches:
            self._show("Holding the nodes that have failed, and giving the reservation back ...")
            variables = json.dumps({"gpu_gate_decisions": {"batches": batches}})
            # This playbook needs no timeout, as each of its calls to a scheduler has one.
            _run_playbook("_stop_gate.yml", [*self._access, f"--extra-vars={variables}"], None, self._warn)
        results = store_results(hosts, batches, check_mode=False)
        if recording:
            in_the_run = (name for name in results if name in recording.run.hosts)
            recording.add({"event": "gate", "host": name, "gate": results[name]} for name in in_the_run)
        self._show(gate_summary(results, check_mode=False, defers_most=True))
        reserved = [name for batch in batches for name in _still_reserved(batch["id"])]
        if reserved:
            self._warn(f"These nodes stay reserved until their time is up: {fold_hosts(reserved)}.")


def _still_reserved(batch: str) -> list[str]:
    hosts = [host for host in store.DECIDED.require(batch) if host.turn and host.turn["reserved_until"]]
    if store.GIVEN_BACK.exists(batch):
        outcomes = store.SCHEDULER_OUTCOMES.require(batch)
        hosts = [host for host in hosts if stays_reserved(host, outcomes[host.settings.host])]
    return [host.settings.host for host in hosts]
