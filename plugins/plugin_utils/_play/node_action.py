"""The action of our tasks that connect to a host. It tunes ssh for a large fleet, and gives each call a time limit."""

from __future__ import annotations

import contextlib
import math
import re
import time
from collections.abc import Callable

from ansible import constants
from ansible.errors import AnsibleConnectionFailure

from ...module_utils._core.units import format_duration
from ...module_utils._core.untyped import Json
from ...module_utils._runner.job.packing import pack
from ...module_utils._runner.job.plan import JobPlan
from .._settings.variables import Variables
from .action import Action
from .memory import garbage_collector_paused
from .shipment import packed_job_code
from .signals import TimeLimitExceeded, time_limit

# Only this many hosts keep an idle ssh connection, as each is a process of about 2 MB. The others log in again.
KEPT_CONNECTIONS = 50
# A node that loses power does not close its connection, and TCP would take two hours to notice.
KEEPALIVE = "-o ServerAliveInterval=10 -o ServerAliveCountMax=3"
PASSIVE_WAIT_S = 3  # A call that waits holds one of Ansible's few forks, so only this much is worth a saved call.
_CLEANUP_LIMIT_S = 30
_SSH_UNITS_S = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_MODULE = "fleetcheck.gpu.gpu_node_step"


def _control_persist_s(ssh_args: str) -> float | None:
    """Return how long these ssh arguments keep an idle connection open, or None if they do not keep one."""
    match = re.search(r"ControlPersist[= ](yes|0\b|(?:\d+[smhdw]?)+)", ssh_args.replace('"', ""), re.IGNORECASE)
    if not match:
        return None
    parts = re.findall(r"(\d+)([smhdw]?)", match[1].lower())  # such as 1h30m
    # To ssh, both `yes` and 0 mean for ever.
    return sum(int(count) * _SSH_UNITS_S[unit] for count, unit in parts) or math.inf


def needs_other_nodes(plan: JobPlan) -> bool:
    """Whether the job must run at the same time as other nodes' jobs: in a round, or to watch a user's job."""
    return "begun_s_ago" in plan or bool(plan.get("user_job"))


class NodeAction(Action):
    NEEDS_CONNECTION = True
    LONGEST_WAIT_S = 30  # the longest that one call waits on the node for a job to end

    def run(self, tmp: None = None, task_vars: Json | None = None) -> Json:
        self._vars = task_vars or {}
        only_on = Variables(self._vars, self.template).get("gpu_only_on")
        if only_on is not None and self._vars["inventory_hostname"] not in only_on:
            return {"changed": False, "skipped": True}
        # Any Python will do, so Ansible's warning about the Python that it found on each host would only be noise.
        if constants.config.get_config_value("INTERPRETER_PYTHON", variables=self._vars) == "auto":
            self._vars["ansible_python_interpreter"] = "auto_silent"
        if self._uses_ssh:
            self._tune_ssh(self.task.delegate_to or self._vars["inventory_hostname"])
        try:
            return super().run(tmp, self._vars)
        finally:
            with contextlib.suppress(AnsibleConnectionFailure, TimeLimitExceeded), time_limit(_CLEANUP_LIMIT_S):
                self.remove_remote_tmp()

    @property
    def is_local(self) -> bool:
        return bool(self.connection.transport == "local")

    @property
    def _uses_ssh(self) -> bool:
        return bool(self.connection.transport == "ssh")

    def call(self, limit_s: float, **options: object) -> Json:
        """Run the module gpu_node_step on the host, and return its result."""
        with garbage_collector_paused():  # In the first call, Ansible parses every file that the module imports.
            result = self._result_within(limit_s, lambda: self.execute_module(self._vars, _MODULE, options))
        if result.get("failed"):
            self.forget_remote_tmp()  # A reboot may have removed the folder.
        result.pop("invocation", None)
        return result

    def start_job(self, limit_s: float, plan: JobPlan) -> Json:
        """Ask the node to start the job. The result also has a passive job's events, unless that is slow."""
        wait_s = PASSIVE_WAIT_S if plan["level"] == "passive" and plan["probes"] and not needs_other_nodes(plan) else 0
        return self.call(limit_s + wait_s, step="start", plan=pack([plan]), code=packed_job_code(), wait=wait_s)

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def copy_folder(self, source: str, destination: str, limit_s: float) -> Json:
        arguments = {"src": f"{source}/", "dest": f"{destination}/", "mode": "0644", "directory_mode": "0755"}
        return self._result_within(limit_s, lambda: self.execute_action(self._vars, "ansible.legacy.copy", arguments))

    def login_lasts(self, seconds: float) -> bool:
        """Whether ssh is already set to keep an idle connection open for this many seconds.

        If so, no second login is needed for the probe job. A login might ask the user for a one-time code, or to touch
        a security key.
        """
        if not self._uses_ssh:
            return False
        persist_s = _control_persist_s(str(self.connection.get_option("ssh_args")))
        return persist_s is not None and persist_s >= seconds

    def keep_login(self, seconds: float) -> None:
        """Have the next call log in again, over an ssh connection that stays open for this many idle seconds."""
        if self._uses_ssh:
            self.end_login()
            persist = f"-o ControlMaster=auto -o ControlPersist={int(seconds)}s"
            self.connection.set_option("ssh_args", f"{persist} {self.connection.get_option('ssh_args') or ''}")

    def end_login(self) -> None:
        with contextlib.suppress(AnsibleConnectionFailure, TimeLimitExceeded), time_limit(_CLEANUP_LIMIT_S):
            self.connection.reset()

    def _result_within(self, limit_s: float, work: Callable[[], Json]) -> Json:
        """Return the work's result. If the host cannot be reached or is too slow, return an `unreachable` result."""
        try:
            with time_limit(limit_s):
                result = work()
        except AnsibleConnectionFailure as error:
            result = {"unreachable": True, "msg": str(error)}
        except TimeLimitExceeded:
            result = {"unreachable": True, "msg": f"The host gave no answer within {format_duration(limit_s)}."}
            self.end_login()  # The connection may be stuck, so the next call must not reuse it.
        if result.get("unreachable"):
            self.forget_remote_tmp()
        return result

    def _tune_ssh(self, host: str) -> None:
        """Choose ssh options that suit a large fleet, but keep any that the user has set."""
        # The task's variables cannot tell what the user set, because ansible-core 2.16 writes the defaults into them.
        host_vars = self._vars["hostvars"].raw_get(host) if host in self._vars["hostvars"] else {}

        def set_default(option: str, value: object) -> None:
            default, origin = self.connection.get_option_and_origin(option, hostvars=host_vars)
            if origin == "default" and self.connection.get_option(option) == default:
                self.connection.set_option(option, value)

        # With pipelining, a module call takes one ssh command, not five. It is off under become: sudo may need a tty.
        if not self.connection.become:
            set_default("pipelining", True)
        # Ansible's default ssh_args, but without -C: modules, results and wheels are compressed already.
        idle_s = 60 if host in self._vars["ansible_play_hosts_all"][:KEPT_CONNECTIONS] else 2
        set_default("ssh_args", f"-o ControlMaster=auto -o ControlPersist={idle_s}s")
        # The keepalive options go last so that the user's own win: ssh takes an option's first value.
        for option in ("ssh_extra_args", "sftp_extra_args", "scp_extra_args"):
            self.connection.set_option(option, f"{self.connection.get_option(option) or ''} {KEEPALIVE}")
