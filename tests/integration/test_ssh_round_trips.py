"""The controller's cost for a host is mostly its ssh commands."""

import pytest

from tests.support.fleet import Fleet


@pytest.mark.parametrize(("setting", "copies_files"), [({}, False), ({"ansible_pipelining": False}, True)])
def test_modules_are_pipelined_unless_the_user_says_no(tmp_path, sshd, setting, copies_files):
    fleet = Fleet(tmp_path, sshd)
    fleet.add("node", **setting)
    output = fleet.play("validate", "-vvv", gpu_validate_probes=["pcie"]).stdout
    assert fleet.verdicts() == {"node": "pass"}
    assert (" PUT " in output) == copies_files
