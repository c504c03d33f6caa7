"""The real playbooks over an inventory with NVIDIA's and AMD's nodes."""

import re

import pytest

from tests.support import gate
from tests.support.acceptance import Acceptance
from tests.support.amd import AmdNode
from tests.support.command import diagnose, verdict
from tests.support.history import found

pytestmark = pytest.mark.slow


def test_a_mixed_inventory_is_admitted_but_for_a_faulty_card_whose_fault_stands_until_its_retest(fleet, monkeypatch):
    monkeypatch.setattr(gate, "BRIEFLY", {})  # Run all the probes of each level.
    fleet.add("h100")
    fleet.add_amd("spx")
    fleet.add_amd("cpx", 2, "CPX")
    card = fleet.add_amd("bad", 2).cards[1]
    card.stuck_at_zero = [(100 << 30, 0)]
    first = gate.play(fleet, "onboard")
    assert (sorted(first.stats["gpu_admitted"]), first.stats["gpu_held"]) == (["cpx", "h100", "spx"], ["bad"]), (
        first.stdout
    )
    assert fleet.verdicts() == {"h100": "pass", "spx": "pass", "cpx": "pass", "bad": "fail"}
    assert found(fleet.report()["hosts"]["bad"]) == [("memtest.errors", card.address)]
    ticket = (fleet.latest / "tickets/bad.txt").read_text()
    assert card.uuid in ticket
    assert f"amd-smi bad-pages --gpu {card.address}" in ticket
    assert not re.search("nvidia|xid|nvlink", ticket, re.IGNORECASE)
    assert "it needs CUDA" in Acceptance.in_folder(fleet.latest).markup

    card.stuck_at_zero = []
    fleet.play("validate", "--limit", "bad", gpu_validate_level="passive")
    assert fleet.verdicts() == {"bad": "fail"}
    retest = gate.play(
        fleet, "onboard", "--limit", "bad,cpx", gpu_validate_level="standard", gpu_validate_internode=True
    )
    assert (retest.returncode, sorted(retest.stats["gpu_admitted"])) == (0, ["bad", "cpx"]), retest.stdout
    assert fleet.verdicts() == {"bad": "pass", "cpx": "pass"}


def test_a_prolog_loads_only_the_jobs_card(tmp_path):
    node = AmdNode(tmp_path / "node", 2)
    node.files["etc/slurm/gres.conf"] = "Name=gpu File=/dev/dri/renderD[128,136]"
    node.cards[0].processes[4242] = 1 << 30
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "1", "ROCR_VISIBLE_DEVICES": "1"}
    assert verdict(node, "--level", "prolog", **job)["status"] == "pass"
    assert set(node.loaded()) == {node.cards[1].address}


def test_a_diagnosis_reads_amd_cards_and_loads_none(tmp_path):
    node = AmdNode(tmp_path / "node", 2)
    assert diagnose(node)["status"] == "pass"
    assert node.loaded() == []
