"""Winds up a run that was stopped: cancel its jobs, keep what they found, hold what failed, and end the reservation.

Ansible has stopped running tasks by then. So each step that needs a connection is a playbook in a process of its own,
which shares this one's store.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .._gate.decision import GatedHost, decide_after_a_stop
from .._gate.results import gate_summary
from .._gate.settings import GateSettings
from .._gate.turns import stays_reserved
from .._report.text import fold_hosts
from . import store
from .listener import ResultListener
from .recording import Recording
from .signals import terminate_descendants
from .steps.gate import store_batches, store_results
from .steps.rounds import conclude_the_stopped
from .validations import stored_events

_PLAYBOOKS = Path(__file__).resolve().parents[3] / "playbooks"
_CANCELLING_S, _CANCELLING_A_HOST_S = 120, 0.5
_LEAST_FORKS = 25
_LAST_LINES = 10
_REPEATED = {"inventory": "--inventory", "extra_vars": "--extra-vars", "vault_ids": "--vault-id"}
_REPEATED |= {"vault_password_files": "--vault-password-file"}
_SINGLE = {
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


def _same_access(cli: Mapping[str, Any]) -> list[str]:
    arguments = [f"{flag}={value}" for key, flag in _REPEATED.items() for value in cli.get(key) or ()]
    arguments += [f"{flag}={cli[key]}" for key, flag in _SINGLE.items() if cli.get(key)]
    if cli.get("become"):
        arguments.append("--become")
    return [*arguments, f"--forks={max(cli.get('forks') or 0, _LEAST_FORKS)}"]


def _run_playbook(name: str, arguments: list[str], timeout_s: float | None, warn: Callable[[str], None]) -> None:
    """What it achieved is in the store. Ctrl-C gives it up, and the terminal's other signals do not reach it."""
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
                last_lines = log.read_text(errors="replace").strip().splitlines()[-_LAST_LINES:]
                warn("\n".join(["Winding the run up has failed:", *last_lines]))
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            terminate_descendants(process.pid)
            process.terminate()


class StoppedRun:
    """It reaches the hosts as the command line `cli` did. Passwords that were typed in cannot be passed on."""

    def __init__(
        self, cli: Mapping[str, Any], listener: ResultListener, show: Callable[[str], None], warn: Callable[[str], None]
    ) -> None:
        self._access, self._listener, self._show, self._warn = _same_access(cli), listener, show, warn

    def cancel_jobs(self, become: bool) -> None:
        """Also adds what they had found to the run."""
        if hosts := sorted({job.host for job in store.RUNNING.read_all()}):
            self._show(f"Cancelling the GPU probes on {len(hosts)} of the hosts ...")
            limit = store.folder() / "hosts-to-stop"
            limit.write_text("\n".join(hosts) + "\n")
            arguments = [*self._access, f"--limit=@{limit}", *(["--become"] if become else [])]
            _run_playbook("_stop_jobs.yml", arguments, _CANCELLING_S + _CANCELLING_A_HOST_S * len(hosts), self._warn)
        if running := sorted({job.host for job in store.RUNNING.read_all()}):
            cure = "Run playbook fleetcheck.gpu.cancel."
            self._warn(f"The probes on {fold_hosts(running)} may still run until their deadline. {cure}")
        conclude_the_stopped()
        self._listener.catch_up()

    def _judge(self, recording: Recording) -> None:
        """Stores what the steps `judge` and `verdict` would have."""
        fleet = recording.give_verdicts()
        for name, validation in self._listener.validations.items():
            host = recording.run.hosts.get(name)
            if host and host.verdict and not store.VERDICT.exists(validation):
                judged = store.Judged(host.verdict, dict(fleet.peers[name]), len(stored_events(validation)))
                store.JUDGED.write(judged, validation)
                store.PAST.write(host.past, validation)
                store.VERDICT.write(host.verdict, validation)

    def _decided(self, settings: GateSettings, running: set[str]) -> GatedHost:
        name, recording = settings.host, self._listener.recording
        validation = self._listener.validations.get(name)
        host = recording.run.hosts.get(name) if recording else None
        if not (validation and host and host.verdict):
            return GatedHost(settings, decide_after_a_stop(None), store.TURN.read(name), may_be_loaded=name in running)
        store.STOPPED_VALIDATION.write(validation, name)
        before = store.PLAN.require(validation).before_the_load
        died_under_load = any(load["order"] for why in host.problems for load in why.get("loads", ()))
        decision = decide_after_a_stop(host.verdict, died_under_load)
        return GatedHost(settings, decision, host.plan["turn"], before, may_be_loaded=name in running)

    def hold_the_failed(self) -> None:
        """For the hosts that were reserved for a gate that they did not reach. It admits none."""
        if not (waiting := sorted(store.AWAITS_GATE.read_all(), key=lambda settings: settings.host)):
            return
        recording, running = self._listener.recording, {job.host for job in store.RUNNING.read_all()}
        if recording:
            self._judge(recording)
        hosts = [self._decided(settings, running) for settings in waiting]
        batches = store_batches(store.DECIDED, hosts)
        if batches:
            self._show("Holding the nodes that have failed, and giving the reservation back ...")
            variables = json.dumps({"gpu_gate_decisions": {"batches": batches}})
            # It needs no timeout, as each of its calls has one.
            _run_playbook("_stop_gate.yml", [*self._access, f"--extra-vars={variables}"], None, self._warn)
        results = store_results(hosts, batches, check_mode=False)
        if recording:
            known = (name for name in results if name in recording.run.hosts)
            recording.add({"event": "gate", "host": name, "gate": results[name]} for name in known)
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
