"""Actions that connect to their host: cheaply for the controller, and never for longer than a limit."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable

from ansible import constants
from ansible.errors import AnsibleConnectionFailure

from ...module_utils._core.units import format_duration
from ...module_utils._core.untyped import Json
from .action import Action
from .memory import garbage_collector_paused
from .signals import TimeLimitExceeded, time_limit

# Only this many hosts keep an idle ssh connection, as each is a process of about 2 MB. The others log in again.
KEPT_CONNECTIONS = 50
# A node that loses power does not close its connection, and TCP would take two hours to notice.
_KEEPALIVE = "-o ServerAliveInterval=10 -o ServerAliveCountMax=3"
_TIDYING_S = 30
_SSH_UNITS_S = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_MODULE = "fleetcheck.gpu.gpu_node_step"


class NodeAction(Action):
    _requires_connection = True

    def run(self, tmp: None = None, task_vars: Json | None = None) -> Json:
        self._vars = task_vars or {}
        # Any Python will do, so a warning for each host about the one that was found would only be noise.
        if constants.config.get_config_value("INTERPRETER_PYTHON", variables=self._vars) == "auto":
            self._vars["ansible_python_interpreter"] = "auto_silent"
        if self._connection.transport == "ssh":
            self._tune_ssh(self._task.delegate_to or self._vars["inventory_hostname"])
        try:
            return super().run(tmp, self._vars)
        finally:
            with contextlib.suppress(AnsibleConnectionFailure, TimeLimitExceeded), time_limit(_TIDYING_S):
                self._remove_tmp_path(self._connection._shell.tmpdir)

    @property
    def is_local(self) -> bool:
        return bool(self._connection.transport == "local")

    def call(self, limit_s: float, **options: object) -> Json:
        """Run the module gpu_node_step on the host."""
        with garbage_collector_paused():  # The first call parses every file that the module imports.
            result = self._attempt(lambda: self._execute_module(_MODULE, options, task_vars=self._vars), limit_s)
        if result.get("failed"):
            self._connection._shell.tmpdir = None  # A reboot may have removed that folder.
        result.pop("invocation", None)
        return result

    def copy_folder(self, source: str, destination: str, limit_s: float) -> Json:
        task = self._task.copy()
        task.args = {"src": f"{source}/", "dest": f"{destination}/", "mode": "0644", "directory_mode": "0755"}
        copier = self._shared_loader_obj.action_loader.get(
            "ansible.legacy.copy",
            task=task,
            connection=self._connection,
            play_context=self._play_context,
            loader=self._loader,
            templar=self._templar,
            shared_loader_obj=self._shared_loader_obj,
        )
        return self._attempt(lambda: copier.run(task_vars=self._vars), limit_s)

    def login_lasts(self, seconds: float) -> bool:
        """Whether ssh is set to keep its connection for so long. Then nobody is asked for a second touch or code."""
        given = self._connection.get_option("ssh_args") if self._connection.transport == "ssh" else None
        kept = re.search(r"ControlPersist[= ](yes|0\b|(?:\d+[smhdw]?)+)", str(given).replace('"', ""), re.IGNORECASE)
        parts = re.findall(r"(\d+)([smhdw]?)", kept[1].lower()) if kept else []
        return bool(kept) and not 0 < sum(int(count) * _SSH_UNITS_S[unit] for count, unit in parts) < seconds

    def keep_login(self, seconds: float) -> None:
        """The next call logs in anew, and its ssh connection stays open for so long after its last use."""
        if self._connection.transport == "ssh":
            self.end_login()
            kept = f"-o ControlMaster=auto -o ControlPersist={int(seconds)}s"
            self._connection.set_option("ssh_args", f"{kept} {self._connection.get_option('ssh_args') or ''}")

    def end_login(self) -> None:
        with contextlib.suppress(AnsibleConnectionFailure, TimeLimitExceeded), time_limit(_TIDYING_S):
            self._connection.reset()

    def _attempt(self, work: Callable[[], Json], limit_s: float) -> Json:
        """A host that cannot be reached, or does not answer in time, is a result like any other."""
        try:
            with time_limit(limit_s):
                result = dict(work())
        except AnsibleConnectionFailure as error:
            result = {"unreachable": True, "msg": str(error)}
        except TimeLimitExceeded:
            result = {"unreachable": True, "msg": f"The host gave no answer within {format_duration(limit_s)}."}
            self.end_login()  # The next call must not share this connection.
        if result.get("unreachable"):
            self._connection._shell.tmpdir = None
        return result

    def _tune_ssh(self, host: str) -> None:
        # The task's variables cannot tell what the user set, because ansible-core 2.16 writes the defaults into them.
        host_vars = self._vars["hostvars"].raw_get(host) if host in self._vars["hostvars"] else {}

        def unless_set(option: str, value: object) -> None:
            default, origin = self._connection.get_option_and_origin(option, hostvars=host_vars)
            if origin == "default" and self._connection.get_option(option) == default:
                self._connection.set_option(option, value)

        # Pipelining needs one ssh command for a call, not five. It stays off under become, as sudo may need a tty.
        if not self._connection.become:
            unless_set("pipelining", True)
        # As Ansible's default, but without compression: modules, results and wheels are compressed already.
        idle_s = 60 if host in self._vars["ansible_play_hosts_all"][:KEPT_CONNECTIONS] else 2
        unless_set("ssh_args", f"-o ControlMaster=auto -o ControlPersist={idle_s}s")
        # The keepalives go last so that the user's own win: ssh takes an option's first value.
        for option in ("ssh_extra_args", "sftp_extra_args", "scp_extra_args"):
            self._connection.set_option(option, f"{self._connection.get_option(option) or ''} {_KEEPALIVE}")
