"""Works out from Ansible's settings how ClusterShell must reach a host: the same address, user, key and `become`."""

from __future__ import annotations

import os
import shlex
from typing import Any

from ansible import constants, context
from ansible.errors import AnsibleError
from ansible.plugins.loader import become_loader, connection_loader

from ...module_utils._core.input import BadInput
from .._fanout.shell_command import Access, Gateway
from .._settings.fanout import read_gateways, uses_clustershell
from .._settings.variables import Variables
from .action import Action
from .node_action import KEEPALIVE
from .node_command import configured_command_path

# Nobody can answer a prompt. A shared connection is used if one is open, but none is left open.
_SSH_OPTIONS = ("-T", "-o", "BatchMode=yes", "-o", "ControlMaster=no")
_SSH_SECRETS = ("password", "private_key", "pkcs11_provider")


class NeedsAnsible(Exception):
    """ClusterShell cannot serve this host. The message says why, in a few words that are the same for like hosts."""


class _PluginOptions:
    """The options that one of Ansible's plugins would have for a host, from its variables, the task and ansible.cfg."""

    def __init__(self, plugin_type: str, loader: Any, name: str, variables: Variables, keywords: dict[str, Any]):
        loader.get(name, class_only=True)  # Ansible knows a plugin's options only once it has loaded the plugin.
        self._plugin, self._keywords = {"plugin_type": plugin_type, "plugin_name": name}, keywords
        self._known = constants.config.get_configuration_definitions(plugin_type, name)
        values = {variable: variables.get(variable) for variable in constants.config.get_plugin_vars(plugin_type, name)}
        self._values = {variable: value for variable, value in values.items() if value is not None}

    def __getitem__(self, option: str) -> Any:
        if option not in self._known:  # An older Ansible lacks some.
            return None
        return constants.config.get_config_value(option, keys=self._keywords, variables=self._values, **self._plugin)


def _short_name(plugin: object) -> str:
    return str(plugin).removeprefix("ansible.builtin.").removeprefix("ansible.legacy.")


def _ssh_options(action: Action, variables: Variables) -> _PluginOptions:
    keywords = {"remote_user": action.task.remote_user, "port": action.task.port}
    return _PluginOptions("connection", connection_loader, "ssh", variables, keywords)


def _ssh_command(options: _PluginOptions, address: str) -> tuple[str, ...]:
    """Ssh takes an option's first value, so the order is the same as in Ansible's own ssh command."""
    command = [options["ssh_executable"], *_SSH_OPTIONS, *shlex.split(options["ssh_args"] or "")]
    if not options["host_key_checking"]:
        command += ["-o", "StrictHostKeyChecking=no"]
    if options["port"]:
        command += ["-o", f"Port={options['port']}"]
    if options["private_key_file"]:
        command += ["-o", f'IdentityFile="{os.path.expanduser(options["private_key_file"])}"']
    if options["remote_user"]:
        command += ["-o", f'User="{options["remote_user"]}"']
    command += ["-o", f"ConnectTimeout={options['timeout']}"]
    command += shlex.split(f"{options['ssh_common_args'] or ''} {options['ssh_extra_args'] or ''} {KEEPALIVE}")
    return tuple(map(str, [*command, "--", address]))


def _sudo_command(action: Action, login_user: str | None) -> tuple[str, ...]:
    variables, task = action.variables, action.task
    if not variables.flag("ansible_become", bool(task.become)):
        return ()
    if _short_name(variables.get("ansible_become_method", task.become_method)) != "sudo":
        raise NeedsAnsible("a become method other than sudo")
    keywords = {name: getattr(task, name) for name in ("become_user", "become_exe", "become_flags")}
    options = _PluginOptions("become", become_loader, "sudo", variables, keywords)
    if options["become_user"] == login_user and not constants.BECOME_ALLOW_SAME_USER:
        return ()
    if options["become_pass"] or context.CLIARGS.get("become_ask_pass") or context.CLIARGS.get("become_password_file"):
        raise NeedsAnsible("a password")
    # Without -n, sudo could take the request on the standard input for a password.
    words = [*shlex.split(f"{options['become_exe']} {options['become_flags'] or ''}"), "-n"]
    return (*words, "-u", str(options["become_user"]))


class AccessFinder:
    """Finds each host's `Access`, and remembers the gateways, which many hosts share."""

    def __init__(self, action: Action) -> None:
        self._action = action
        self._inventory = set(action.hosts_matching("all"))
        self._gateways: dict[str, Gateway] = {}

    def _gateway(self, name: str, node_options: _PluginOptions) -> Gateway:
        if name not in self._inventory:
            return Gateway(name, _ssh_command(node_options, name), "python3")
        if name not in self._gateways:
            variables = self._action.variables_of(name)
            options = _ssh_options(self._action, variables)
            python = str(variables.get("ansible_python_interpreter", "auto"))
            python = "python3" if python.startswith("auto") else python
            self._gateways[name] = Gateway(name, _ssh_command(options, options["host"]), python)
        return self._gateways[name]

    def access_to(self, host: Action) -> Access:
        """Raises NeedsAnsible."""
        try:
            return self._access_to(host)
        except (AnsibleError, BadInput, ValueError):  # Ansible's own task says what is wrong, if it needs the setting.
            raise NeedsAnsible("a setting of the login that cannot be read") from None

    def _access_to(self, host: Action) -> Access:
        variables = host.variables
        if not uses_clustershell(variables):
            raise NeedsAnsible("gpu_fanout is ansible")
        if _short_name(variables.get("ansible_connection", host.play.connection)) not in ("ssh", "smart"):
            raise NeedsAnsible("another connection type")
        options = _ssh_options(host, variables)
        asks_for_a_password = context.CLIARGS.get("ask_pass") or context.CLIARGS.get("connection_password_file")
        if asks_for_a_password or any(options[name] for name in _SSH_SECRETS):
            raise NeedsAnsible("a password")
        return Access(
            ssh=_ssh_command(options, options["host"]),
            sudo=_sudo_command(host, options["remote_user"]),
            command_path=configured_command_path(variables),
            gateways=tuple(self._gateway(name, options) for name in read_gateways(variables)),
        )
