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


def check_that_only_a_covering_pass_releases(fleet, reason_of, hold_as_110):
    """Without the history. `reason_of` gives None for a node that is open. It needs the nodes n1 to n4."""
    hot, weak, _old, _drilled = (fleet.add(f"n{number}", layout="direct").gpu for number in range(1, 5))
    hot.wrong_words_per_product, weak.stuck_at_zero = 1, [(20 << 30, 3)]
    thorough, everyone = ["pcie", "memtest", "stress"], ["n1", "n2", "n3", "n4"]
    fleet.vars["gpu_history"] = False

    def onboard(*arguments, **variables):
        run = play(fleet, "onboard", *arguments, **variables)
        assert run.stats["gpu_held"] == [name for name in everyone if reason_of(name)] or arguments, run.stdout
        return run

    drill = {"all": fleet.nodes["n4"].options, **fleet.options, "memtest": {"inject": [{"offset": 64, "bit": 1}]}}
    fleet.host_vars["n4"]["gpu_validate_options"] = drill
    assert onboard(gpu_validate_probes=thorough).stats["gpu_held"] == ["n1", "n2", "n4"]
    reason, fleet.host_vars["n4"], hot.wrong_words_per_product = reason_of("n1"), {}, 0
    assert reason.endswith("; must pass: stress(duration=0.6s) for stress.wrong_results@0000:3b:00.0; 1 GPU")
    hold_as_110("n3", "fail: stress.wrong_results on 0000:3b:00.0")

    fleet.options["memtest"] = {"size": "2G"}
    lighter = onboard()
    assert (lighter.stats["gpu_held"], reason_of("n1")) == (["n1", "n2", "n3"], reason)
    assert "must pass: memtest for memtest.errors@0000:3b:00.0" in lighter.stdout
    fleet.host_vars["n1"] = unreachable()
    assert onboard(gpu_validate_probes=["health"], gpu_gate_require_probes=[]).stats["gpu_held"] == ["n1", "n2", "n3"]

    fleet.host_vars["n1"], weak.stuck_at_zero = {}, []
    del fleet.options["memtest"]
    preview = onboard("--check").stdout
    assert "n2: held (check mode ran no load probe; fit if they pass); would" in preview
    assert "n1: held (fail: stress.wrong_results on 0000:3b:00.0)" in preview
    assert onboard(gpu_validate_probes=thorough).stats["gpu_admitted"] == everyone
