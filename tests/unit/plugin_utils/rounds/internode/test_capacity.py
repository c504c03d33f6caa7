"""Which of a node's rails the network test runs together, and what rate it expects of them."""

import pytest

from tests.support.network import findings, simulated


def together(record):
    return next(trial for trial in record["pairs"][0]["trials"] if trial["rail"] is None)


@pytest.mark.parametrize(("gbit", "main"), [(400, [0]), (200, [0]), (100, [1, 2])])
def test_the_main_rails_are_those_with_the_highest_total_rate(gbit, main):
    def beside_a_dual_port_card(_name, rails):
        rails[0].update(rate_gbit=gbit)
        for rail in rails[1:]:
            rail.update(fabric="RoCE", model="MT_0000000359", rate_gbit=100)

    fleet = simulated(4, rails=3, alter=beside_a_dual_port_card)
    assert together(fleet.play()["n0"])["nominal_gbs"] == max(gbit, 200) / 8
    assert fleet.test.nodes["n0"].main_rails == main


@pytest.mark.parametrize(
    ("second_port", "link_gbs", "nominal_gbs"),
    [("switch", 118.4, 200), ("switch", None, 200), ("switch", 63, 126), ("sockets", 118.4, 100)],
)
def test_a_gpus_nearest_ports_all_count_as_far_as_its_link_carries_them(second_port, link_gbs, nominal_gbs):
    def two_for_each_gpu(_name, rails):
        for first, second in (rails[:2], rails[2:]):
            first.update(gpu_link_gbs=link_gbs)
            second.update(gpu_link_gbs=link_gbs, gpu=first["gpu"], distance=second_port)

    records = simulated(4, rails=4, alter=two_for_each_gpu).play()
    assert (together(records["n0"])["nominal_gbs"], findings(records)) == (nominal_gbs, {})
