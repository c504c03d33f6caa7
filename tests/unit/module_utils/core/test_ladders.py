"""The ladders that the checks and the Xids declare."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.repair import (
    ANY_STEP,
    CONFIGURE,
    NO_REPAIR,
    REBOOT,
    RESET,
    RESTART_SERVICES,
    SERVICE,
    STEPS,
    common_ladder,
)
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import all_checks
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.xid_catalogue import ladder_of_xid


def test_every_ladder_goes_from_light_to_heavy_and_ends_with_a_person():
    for check in all_checks().values():
        steps = tuple(step for step in STEPS if step in check.repair)
        assert check.repair in (NO_REPAIR, CONFIGURE, (*steps, "service")), check.name


def test_no_step_is_taken_for_a_test_that_spans_nodes():
    ladders = {check.repair for name, check in all_checks().items() if name.startswith("internode.")}
    assert ladders == {NO_REPAIR, CONFIGURE, SERVICE}


def test_a_skip_has_no_ladder():
    assert all_checks()["nccl.nvls"].skip("The site turns it off.")["repair"] == []


@pytest.mark.parametrize(
    ("ladder", "codes"),
    [
        (RESET, (48, 64, 74, 94, 95, 109, 110, 119, 120, 136, 140, 143, 144, 150, 155, 156, 158)),
        (REBOOT, (79, 151)),
        (SERVICE, (54, 142)),
        (NO_REPAIR, (13, 31, 43, 45, 9999)),
    ],
)
def test_an_xid_follows_the_action_that_nvidia_states(ladder, codes):
    assert {code: ladder_of_xid(code) for code in codes} == dict.fromkeys(codes, ladder)


@pytest.mark.parametrize(
    ("ladders", "common"),
    [
        ([], NO_REPAIR),
        ([NO_REPAIR, RESET, ANY_STEP], RESET),
        ([RESTART_SERVICES, RESET], REBOOT),
        ([RESET, SERVICE], SERVICE),
        ([RESET, CONFIGURE], CONFIGURE),
        ([CONFIGURE, SERVICE], SERVICE),
    ],
)
def test_several_faults_allow_only_the_remedies_that_they_share(ladders, common):
    assert common_ladder(ladders) == list(common)
