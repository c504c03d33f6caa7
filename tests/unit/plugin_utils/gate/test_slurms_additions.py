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
