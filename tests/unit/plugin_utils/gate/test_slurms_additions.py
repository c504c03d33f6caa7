"""A reason stays the gate's when Slurm appends to it or replaces it."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.slurm import Slurm
from tests.support.gate import gated

OURS = "gpu.lost (fleetcheck.gpu fail #f041)"


def changes(reason, hold):
    listing = f"NodeName=n1 A=1\n   State=DOWN+DRAIN\n   Reason={reason} [slurm@2026-03-01T09:30:00]\n"
    host = gated(hold=hold, gpu_gate_new_node_reason="new")
    return [change.summary for change in Slurm().changes(host.settings, host.decision, Slurm().parse(listing)["n1"])]


@pytest.mark.parametrize("added", ["Not responding", "reboot complete", "reboot issued : reboot timed out"])
def test_a_reason_that_slurm_added_to_is_the_same_reason(added):
    assert [changes(f"{reason} : {added}", None) for reason in ("new", OURS, "fan")] == [["resume"], ["resume"], []]
    assert [changes(f"{reason} : {added}", "fail: gpu.lost") for reason in ("new", OURS, "fan")] == [["drain"], [], []]


@pytest.mark.parametrize("reason", ["new : PSU needed", "new : Not responding to pings", "new : fan : reboot issued"])
def test_what_a_person_added_is_not_taken_for_slurms(reason):
    assert changes(reason, None) == []


def replaced_by(reason, state="IDLE+DRAIN", comment=f"Copy of the reason: {OURS} (end of copy)"):
    listing = (
        f"NodeName=n1 A=1\n   State={state}\n   Reason={reason} [slurm@2026-03-01T09:30:00]\n   Comment={comment}\n"
    )
    return Slurm().parse(listing)["n1"]


@pytest.mark.parametrize(
    ("reason", "is_ours"),
    [
        ("gres/gpu count reported lower than configured (7 < 8)", True),
        ("gres/gpu:h100 count too low (7 < 8), Low CPUs : Not responding", True),
        ("Low RealMemory (reported:1000 < 100.00% of configured:2000)", True),
        ("Low socket*core*thread count", True),
        ("Low RealMemory, DIMM ordered", False),
        ("bob: gres/gpu count too low (7 < 8)", False),
        ("Prolog error", False),
    ],
)
def test_only_the_words_of_an_invalid_registration_give_way_to_the_copy(reason, is_ours):
    host = gated()
    assert bool(Slurm().our_reason(host.settings, replaced_by(reason))) == is_ours
    assert Slurm().our_reason(host.settings, replaced_by(reason, comment=OURS)) is None


@pytest.mark.parametrize("hold", [None, "fail: gpu.lost"])
def test_nothing_is_changed_while_the_registration_is_invalid(hold):
    host, state = gated(hold=hold), replaced_by("Low CPUs", "IDLE+DRAIN+INVALID_REG")
    assert (Slurm().changes(host.settings, host.decision, state), Slurm().upkeep(state)) == ([], [])
    assert "slurmd has registered" in Slurm().closed_by_others(host.settings, state)
