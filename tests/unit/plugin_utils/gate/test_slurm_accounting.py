"""Reading from sacctmgr's events whether a person had taken our drain over."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.slurm_accounting import read_events, was_taken_over
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.slurm_reason import for_slurm
from tests.support.gate import settings

OURS = "gpu.lost (fleetcheck.gpu fail #f041)"
OUR_OTHER = for_slurm("prolog: xid.fatal")
LONG = for_slurm("fail: " + ", ".join(["x" * 40 + " on " + "y" * 40] * 3))
CONFIG = "AccountingStorageType   = accounting_storage/slurmdbd\nClusterName             = test\n"


def events_in(*lines):
    outputs = iter([CONFIG, "".join(f"n1|{line}\n" for line in lines)])
    return read_events(lambda _commands: [{"output": next(outputs), "error": None}], ["n1"])["n1"]


@pytest.mark.parametrize(
    ("lines", "is_taken_over"),
    [
        ([], False),
        ([f"1|Unknown|{OURS}"], False),
        (["1|2|new node", f"2|3|{OURS}", f"3|4|{OURS} : Not responding", "4|Unknown|Low CPUs"], False),
        ([f"1|2|{OURS}", "2|3|Powered down", "3|Unknown|"], False),
        ([f"1|2|{OURS}", '2|Unknown|bob: "fan" | it\'s\nsecond line'], True),
        (["3|Unknown|Low CPUs", "2|3|bob : Not responding", f"1|2|{OURS}"], True),
        # slurmctld ends all events when it restarts with a changed list of nodes.
        ([f"1|2|{OURS}", "2|3|bob"], True),
        # In the remaining cases, a job ran on the node when we drained it, so our drain has no event.
        (["1|2|bob", "2|Unknown|Low CPUs"], True),
        (["1|2|bob", "9|Unknown|Low CPUs"], False),
        ([f"1|2|{OUR_OTHER}", "2|3|bob"], False),
    ],
)
def test_a_drain_was_taken_over_if_a_persons_reason_came_after_ours(lines, is_taken_over):
    assert was_taken_over(events_in(*lines), OURS, "Low CPUs") == is_taken_over


def test_our_reason_is_known_though_the_database_has_cut_its_checksum_off():
    assert "#" not in LONG[:255]
    assert not was_taken_over(events_in(f"1|Unknown|{LONG[:255]}"), LONG, "Low CPUs")


@pytest.mark.parametrize(
    ("scontrol", "sacctmgr"),
    [
        ("scontrol", "sacctmgr"),
        ("sudo -u slurm /opt/slurm/bin/scontrol -M other", "sudo -u slurm /opt/slurm/bin/sacctmgr"),
        ("/site/bin/wrapper", "/site/bin/sacctmgr"),
    ],
)
def test_sacctmgr_is_looked_for_beside_scontrol(scontrol, sacctmgr):
    cluster = settings(gpu_gate_scheduler="slurm", gpu_gate_scontrol=scontrol).cluster
    assert cluster.invocation(["sacctmgr", "show"])["command"] == [*sacctmgr.split(), "show"]
