"""What the gate's tests share."""

import json
import re

from ansible_collections.fleetcheck.gpu.plugins.module_utils._worker.scheduler_commands import run_in_turn
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.settings import read_settings
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables
from tests.support.sshd import free_port

# The least that the gate's default settings admit.
BRIEFLY = {"gpu_validate_probes": ["pcie", "memtest"]}


def settings(host="n1", warn=print, **variables):
    return read_settings(Variables(variables, lambda value: value), host, warn)


def wanted(host="n1", hold=None, status=None, **variables):
    """A host's settings with a decision."""
    status = status or ("fail" if hold else "pass")
    return settings(host, **variables) | {"hold": hold, "reason": hold, "status": status, "assumed": False}


def runner(cluster, log):
    """Runs a scheduler's commands as the module does, and notes them in `log`."""

    def run(commands):
        log.extend(commands)
        return run_in_turn([cluster | {"command": cluster["command"] + arguments} for arguments in commands])

    return run


def unreachable():
    """Host variables that lead to a closed port of the loopback interface."""
    return {
        "ansible_connection": "ssh",
        "ansible_host": "127.0.0.1",
        "ansible_port": free_port(),
        "ansible_ssh_common_args": "-F /dev/null",
    }


def own_play(*roles, **keywords):
    """Without Ansible's check of the argument spec, whose own task draws a deprecation warning on 2.16."""
    tasks = [{"import_role": {"name": f"fleetcheck.gpu.{role}", "rolespec_validate": False}} for role in roles]
    return [{"hosts": "all", "gather_facts": False, "tasks": tasks, **keywords}]


def play(fleet, playbook, *arguments, **variables):
    """The run, with what it gave to set_stats as `stats`, and the hosts that it changed as `changed`."""
    fleet.environment["ANSIBLE_SHOW_CUSTOM_STATS"] = "1"
    fleet.vars |= BRIEFLY
    run = fleet.play(playbook, *arguments, **variables)
    stats = re.search(r"^\tRUN: (.*)", run.stdout, re.MULTILINE)
    run.stats = json.loads(stats[1]) if stats else None
    run.changed = re.findall(r"^(\S+) +: ok=\d+ +changed=[1-9]", run.stdout, re.MULTILINE)
    return run
