"""Helpers for the gate's tests, and the scenarios that run against both Slurm and Kubernetes."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.job.folder import JobFolder
from ansible_collections.fleetcheck.gpu.plugins.module_utils._worker.scheduler_commands import run_batch
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.decision import Decision, GatedHost
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.reason import Reason
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.settings import read_gate_settings
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables
from tests.support.sshd import free_port
from tests.support.waiting import processes_of, wait_until

# The fewest probes after which the gate's default settings admit a node.
BRIEFLY = {"gpu_validate_probes": ["pcie", "memtest"]}


def settings(host="n1", warn=print, **variables):
    return read_gate_settings(Variables(variables, lambda value: value), host, warn)


def gated(host="n1", hold=None, turn=None, before_the_load=None, **variables):
    """Return a GatedHost that has passed or, if `hold` gives a reason's text, has failed."""
    decision = Decision("fail" if hold else "pass", hold and Reason.parse(hold))
    return GatedHost(settings(host, **variables), decision, turn, before_the_load)


def runner(cluster, log):
    """Return a function that runs a scheduler's commands as the module does, and appends them to `log`."""

    def run(commands):
        log.extend(commands)
        return run_batch(list(map(cluster.invocation, commands)))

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
    """Return a play that imports the roles. Their argument specs go unchecked, as that check warns on Ansible 2.16."""
    tasks = [{"import_role": {"name": f"fleetcheck.gpu.{role}", "rolespec_validate": False}} for role in roles]
    return [{"hosts": "all", "gather_facts": False, "tasks": tasks, **keywords}]


def play(fleet, playbook, *arguments, **variables):
    """Run a playbook. The result also has `stats`, which set_stats published, and the `changed` hosts."""
    fleet.environment["ANSIBLE_SHOW_CUSTOM_STATS"] = "1"
    fleet.vars |= BRIEFLY
    run = fleet.play(playbook, *arguments, **variables)
    stats = re.search(r"^\tRUN: (.*)", run.stdout, re.MULTILINE)
    run.stats = json.loads(stats[1]) if stats else None
    run.changed = re.findall(r"^(\S+) +: ok=\d+ +changed=[1-9]", run.stdout, re.MULTILINE)
    return run


def under_ansible_runner(fleet, playbook, **variables):
    """Run a playbook in a new folder, as AWX does. Return the exit code, and what the run published to its workflow."""
    fleet.vars |= BRIEFLY
    folder = Path(tempfile.mkdtemp(dir=fleet.root))
    for name, content in (
        ("project/site.yml", [{"import_playbook": f"fleetcheck.gpu.{playbook}"}]),
        ("env/extravars", variables),
    ):
        (folder / name).parent.mkdir()
        (folder / name).write_text(json.dumps(content))
    command = [
        sys.executable,
        "-m",
        "ansible_runner",
        "run",
        folder,
        "-p",
        "site.yml",
        "--inventory",
        fleet.write(),
        "--json",
    ]
    environment = os.environ | fleet.environment | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    run = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    events = [json.loads(line) for line in run.stdout.splitlines() if line.startswith("{")]
    ends = [event["event_data"] for event in events if event.get("event") == "playbook_on_stats"]
    assert ends, run.stdout + run.stderr
    assert (folder / "project/gpu-reports/latest/report.json").exists()
    return run.returncode, ends[0]["artifact_data"]


def decisions(fleet):
    return json.loads((fleet.latest / "gate.json").read_text())["hosts"]


def loaded(fleet):
    """Return the names of the nodes whose GPUs have been loaded since the last call."""
    names = [name for name, node in fleet.nodes.items() if node.loaded()]
    for name in names:
        (fleet.nodes[name].root / "loads").unlink()
    return names


def interposed(fleet, command, before_reserving, after_loading=None):
    """Return a wrapper of a scheduler's `command` that runs other commands at two moments, once each.

    `before_reserving` runs just before the gate reserves nodes. `after_loading` is (node, command). Its command runs
    at the gate's first call after that node was loaded, and prints into the file `after_loading`.
    """
    once = f"mkdir {shlex.quote(str(fleet.root))}/once"
    lines = [
        "#!/bin/sh",
        f'case "$*" in create*|*reserved=*) {once}1 2>/dev/null && {shlex.join(before_reserving)} >&2;; esac',
    ]
    if after_loading:
        loads, output = (shlex.quote(str(path)) for path in (after_loading[0].root / "loads", fleet.root))
        lines += [
            f"[ -e {loads} ] && {once}2 2>/dev/null && {shlex.join(after_loading[1])} >{output}/after_loading 2>&1"
        ]
    script = fleet.root / "interposed"
    script.write_text("\n".join([*lines, f'exec {shlex.join(command)} "$@"\n']))
    script.chmod(0o755)
    return [str(script)]


def kill_a_patrol_under_load(fleet, seconds):
    """Add the node n1, whose load never ends by itself. Start a patrol, kill it under load, and return the node."""
    node = fleet.add("n1")
    node.gpu.cuda_faults["launch"] = {"after": 3, "then": "hang"}
    variables = {"gpu_validate_probes": ["stress"], "gpu_gate_require_probes": [], "gpu_gate_reserve_for": seconds}
    with fleet.start("patrol", **variables) as process:
        wait_until(lambda: node.loaded() or process.poll() is not None)
        assert process.poll() is None, process.stdout.read()
        os.killpg(process.pid, signal.SIGKILL)
    assert processes_of(node)
    node.gpu.cuda_faults = {}
    return node


def add_with_a_wrong_sm(fleet, name, **host_vars):
    fleet.add(name, **host_vars).gpu.wrong_sms = [{"sm": 7, "units": ["integer"]}]


def has_finished(node, probe):
    """Whether the node's running job has that probe's record."""
    folders = (folder for folder in JobFolder.all() if folder.plan().get("host_root") == str(node.root))
    events = (event for folder in folders if folder.is_working() for event in folder.events())
    return any(event["event"] == "record" and event["record"]["probe"] == probe for event in events)


def start_until_stress(fleet, playbook, **variables):
    """Start a playbook. Return its process once every node has finished compute and begun ten minutes of stress."""
    fleet.options["stress"] = {"duration": "10m"}
    fleet.vars |= {"gpu_validate_probes": ["compute", "stress"], "gpu_gate_require_probes": []}
    process = fleet.start(playbook, gpu_patrol_max_nodes="all", **variables)
    wait_until(lambda: process.poll() is not None or all(has_finished(n, "compute") for n in fleet.nodes.values()))
    assert process.poll() is None, process.communicate()[0]
    time.sleep(2)  # so that the load is under way
    return process


def check_the_restraints(fleet, reason_of, close):
    """Test gpu_gate_max_held, gpu_gate_release and gpu_gate_review on a scheduler that has the nodes n1 to n5.

    `reason_of(node)` is None for a node that is open to jobs. `close(node)` takes a node out as an operator would.
    """
    fleet.add("n1", **unreachable())
    gpus = [fleet.add(f"n{number}", layout="direct").gpu for number in range(2, 6)]
    for gpu in gpus:
        gpu.trained_at(5, 8)
    close("n5")
    fleet.host_vars["n2"]["gpu_gate_review"], fleet.host_vars["n3"]["gpu_gate_review"] = "pcie", "pcie.width"
    fleet.host_vars["n4"]["gpu_gate_review"] = "memtest"

    first = play(fleet, "onboard", gpu_gate_max_held=3, gpu_fail_hosts=False)
    assert [name for name in ("n1", "n2", "n3", "n4") if reason_of(name)] == ["n2", "n3", "n4"], first.stdout
    assert "n1: NOT GATED (error: host.unreachable; gpu_gate_max_held allows 3" in first.stdout
    assert first.returncode == 2
    assert [name for name, result in decisions(fleet).items() if result["trouble"]] == ["n1"]
    assert re.search(r"n1 +not gated", (fleet.latest / "report.txt").read_text())
    assert ["; until reviewed" in reason_of(name) for name in ("n2", "n3", "n4")] == [True, True, False]

    for gpu in gpus:
        gpu.trained_at(5, 16)
    reasons = {name: reason_of(name) for name in ("n2", "n4")}
    fleet.host_vars |= {"n2": {}, "n3": {"gpu_gate_reviewed": True}, "n4": {"gpu_gate_release": False}}
    fleet.host_vars["n1"]["gpu_gate_release"] = False
    second = play(fleet, "onboard", "--limit", "!n5")
    assert (second.stats["gpu_admitted"], second.stats["gpu_held"]) == (["n3"], ["n1", "n2", "n4"]), second.stdout
    assert "n2: held (fit, but it is held until a person has looked" in second.stdout
    assert "n4: held (fit, but gpu_gate_release is off)" in second.stdout
    assert {name: reason_of(name) for name in reasons} == reasons
    assert "host.unreachable" in reason_of("n1")
    assert reason_of("n3") is None


def check_that_only_a_covering_pass_releases(fleet, reason_of, hold_as_110):
    """Test that a held node's reason alone, without the history, decides which test releases the node.

    The scheduler must have the nodes n1 to n4. `reason_of(node)` is None for a node that is open to jobs.
    `hold_as_110(node, reason)` holds a node as release 1.1.0 did.
    """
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
    fleet.host_vars["n1"]["gpu_validate_probes"] = thorough  # Not n2, whose bad memory the stress test would find too.
    assert onboard().stats["gpu_held"] == ["n1", "n2", "n4"]
    reason, hot.wrong_words_per_product = reason_of("n1"), 0
    fleet.host_vars |= {"n1": {}, "n4": {}}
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
    assert "n2: undecided (check mode ran no load probe; fit if they pass); would" in preview, preview
    assert "n1: would be held (fail: stress.wrong_results on 0000:3b:00.0)" in preview
    assert onboard(gpu_validate_probes=thorough).stats["gpu_admitted"] == everyone
