"""Nodes under MIG, through the gate with its default settings."""

from tests.support import gate
from tests.support.acceptance import Acceptance
from tests.support.tickets import block


def test_a_sound_node_is_admitted_and_a_faulty_instance_holds_its_own(fleet):
    for name in ("sound", "faulty"):
        first, second = fleet.add(name, gpus=2, layout="direct").gpus
        first.add_instance("3g.40gb")
        second.add_instance("7g.80gb")
        small = first.add_instance("1g.10gb")
    small.stuck_at_zero = [(4096, 3)]
    run = fleet.play("onboard", gpu_validate_level="standard", gpu_validate_internode=True)
    assert fleet.verdicts() == {"sound": "pass", "faulty": "fail"}, run.stdout
    decisions = gate.decisions(fleet)
    assert (decisions["sound"]["admitted"], decisions["faulty"]["admitted"]) == (True, False)
    assert f"memtest.errors on {first.address}" in decisions["faulty"]["reason"]

    ticket = (fleet.latest / "tickets/faulty.txt").read_text()
    of_the_gpu = block(ticket, "GPU")
    assert first.uuid in of_the_gpu
    assert "MIG instance 2/0 (1g.10gb)" in of_the_gpu
    sign_off = Acceptance.in_folder(fleet.latest).markup
    assert "42% of the SMs and 38% of the memory lie in no MIG instance" in sign_off
    assert "The p2p probe has nothing to test: it needs whole GPUs, and MIG is on" in sign_off
    assert "host_memory" in fleet.report()["hosts"]["sound"]["probes"]
    assert "host_memory probe has nothing to test: it needs whole GPUs" not in sign_off
