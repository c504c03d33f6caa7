"""The controller's cost for a host is mostly its ssh commands and its idle connections."""

import re

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.node_action import KEPT_CONNECTIONS
from tests.support.fleet import Fleet

OWN = "-o ControlMaster=auto -o ControlPersist=7s"


@pytest.mark.parametrize(("setting", "copies_files"), [({}, False), ({"ansible_pipelining": False}, True)])
@pytest.mark.slow
@pytest.mark.versions
def test_modules_are_pipelined_unless_the_user_says_no(tmp_path, sshd, setting, copies_files):
    fleet = Fleet(tmp_path, sshd)
    fleet.add("node", **setting)
    output = fleet.play("validate", "-vvv", gpu_validate_probes=["pcie"]).stdout
    assert fleet.verdicts() == {"node": "pass"}
    assert (" PUT " in output) == copies_files


def ssh_arguments(fleet, **play):
    """What each connection's command starts with, in the order of the hosts. Those named idle* only fill the play."""
    cancel = {"fleetcheck.gpu.gpu_node_step": {"step": "cancel"}, "when": "inventory_hostname is not match('idle')"}
    ran = fleet.play([{"hosts": "all", "gather_facts": False, "tasks": [cancel], **play}], "-vvv", "--forks=1")
    assert ran.returncode == 0, ran.stdout
    return re.findall(r"SSH: EXEC ssh (.*ControlPersist=\w+)", ran.stdout)


@pytest.mark.slow
@pytest.mark.versions
def test_only_the_first_hosts_keep_an_idle_connection_and_the_inventorys_own_arguments_stand(tmp_path, sshd):
    fleet = Fleet(tmp_path, sshd)
    for number in range(KEPT_CONNECTIONS - 1):
        fleet.add(f"idle{number}")
    fleet.add("last_kept")
    fleet.add("next")
    fleet.add("own", ansible_ssh_args=OWN)
    assert ssh_arguments(fleet) == [f"-o ControlMaster=auto -o ControlPersist={idle}s" for idle in (60, 2, 7)]


@pytest.mark.parametrize("source", ["play", "environment", "configuration"])
@pytest.mark.slow
@pytest.mark.versions
def test_ssh_arguments_from_anywhere_else_stand_too(tmp_path, sshd, source):
    fleet = Fleet(tmp_path, sshd)
    fleet.add("node")
    if source == "environment":
        fleet.environment["ANSIBLE_SSH_ARGS"] = OWN
    if source == "configuration":
        (fleet.root / "ansible.cfg").write_text(f"[ssh_connection]\nssh_args = {OWN}\n")
    assert ssh_arguments(fleet, vars={"ansible_ssh_args": OWN} if source == "play" else {}) == [OWN]
