"""The playbook repair's rounds, whose hosts each ansible-core must find anew. tests/slow/repair has the rest."""

import os

import pytest

from tests.support import gate
from tests.support.repair_tools import RepairTools
from tests.support.slurm import Slurm, can_run


@pytest.mark.slow
@pytest.mark.versions
def test_a_second_round_follows_a_step_that_failed(need, fleet, tmp_path):
    need(os.geteuid() == 0 and can_run(), "root, slurmctld, slurm-client and iproute2")
    tools = RepairTools(fleet.add("n1"), fleet)
    tools.plant_xid(119, cured_by="reset")
    tools.fail("reset")
    with Slurm(tmp_path / "slurm", ["n1"]) as server:
        fleet.vars |= server.gate_vars | {"gpu_evidence_bug_report": False}
        server.set("n1", "drain", "fleetcheck.gpu fail: xid.fatal")
        run = gate.play(fleet, "repair")
        assert (run.returncode, run.stats["gpu_repaired"], tools.steps_taken()) == (0, ["n1"], ["reboot"]), run.stdout
        assert server.states()["n1"][0] == "open"
