"""Nodes whose logind kills a login's processes. Its commands are stand-ins."""

import os
import subprocess
import sys

import pytest

from tests.support.fleet import Fleet

pytestmark = pytest.mark.slow


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def add_node(fleet, user=""):
    tools = fleet.root / "bin"
    tools.mkdir()
    script(tools / "loginctl", "echo KillUserProcesses=yes")
    script(
        tools / "systemd-run", f'echo "$1" >{fleet.root}/scope; while [ "$1" != -- ]; do shift; done; shift; exec "$@"'
    )
    note = f"echo $SSH_CONNECTION >>{fleet.root}/logins"
    python = script(fleet.root / "python", f'{note}; PATH={tools}:$PATH exec {user} {sys.executable} "$@"')
    node = fleet.add("a", ansible_python_interpreter=python).write()
    (node.root / "proc/self").mkdir(parents=True, exist_ok=True)
    (node.root / "proc/self/cgroup").write_text("0::/user.slice/user-1000.slice/session-7.scope\n")


def test_roots_job_leaves_a_login_that_logind_would_kill(fleet, need):
    need(os.geteuid() == 0, "root")
    add_node(fleet)
    ran = fleet.play(gpu_validate_probes="health")
    assert (fleet.verdicts(), (fleet.root / "scope").read_text()) == ({"a": "pass"}, "--scope\n"), ran.stdout


@pytest.mark.versions
def test_a_login_that_the_user_keeps_open_is_the_only_one(tmp_path, sshd, need):
    user = "unshare --map-user=1000"
    need(subprocess.run([*user.split(), "true"], capture_output=True).returncode == 0, "user namespaces")
    fleet = Fleet(tmp_path, sshd)
    add_node(fleet, user)
    fleet.host_vars["a"]["ansible_ssh_args"] = "-o ControlMaster=auto -o ControlPersist=1h30m"
    role = {"name": "fleetcheck.gpu.gpu_validate", "rolespec_validate": False}
    tasks = [{"import_role": role}, {"meta": "reset_connection"}]
    fleet.environment["ANSIBLE_CALLBACKS_ENABLED"] = "fleetcheck.gpu.report"
    ran = fleet.play([{"hosts": "all", "gather_facts": False, "tasks": tasks}], gpu_validate_probes="health")
    logins = (fleet.root / "logins").read_text().splitlines()
    assert (fleet.verdicts(), len(set(logins))) == ({"a": "pass"}, 1), ran.stdout


def test_another_users_login_is_kept_open_until_the_job_is_collected(tmp_path, sshd, need):
    user = "unshare --map-user=1000"
    need(subprocess.run([*user.split(), "true"], capture_output=True).returncode == 0, "user namespaces")
    fleet = Fleet(tmp_path, sshd)
    add_node(fleet, user)
    fleet.host_vars["a"]["ansible_ssh_args"] = "-o ControlMaster=auto -o ControlPersist=1s"
    role = {"name": "fleetcheck.gpu.gpu_validate", "rolespec_validate": False}
    pause = {"ansible.builtin.pause": {"seconds": 3}}
    start = {"fleetcheck.gpu.gpu_node_step": {"step": "start", "validation": "{{ gpu_validate_plan.validation }}"}}
    collect = {"step": "collect", "validation": "{{ gpu_validate_plan.validation }}", "job": "{{ job }}"}
    tasks = [
        {"import_role": role | {"tasks_from": "plan"}},
        start | {"register": "job"},
        pause,
        {"fleetcheck.gpu.gpu_node_step": collect, "register": "gpu_validate_outcome"},
        {"import_role": role | {"tasks_from": "judge"}},
    ]
    fleet.environment["ANSIBLE_CALLBACKS_ENABLED"] = "fleetcheck.gpu.report"
    ran = fleet.play([{"hosts": "all", "gather_facts": False, "tasks": tasks}], gpu_validate_probes="health")
    asked, started, *collected = (fleet.root / "logins").read_text().splitlines()
    assert (fleet.verdicts(), set(collected), asked != started) == ({"a": "pass"}, {started}, True), ran.stdout
    assert not (fleet.root / "scope").exists()
