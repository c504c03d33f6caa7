"""Faults that affect many ports at once, such as lost GPUDirect RDMA, must give one finding and blame no port."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.internode.retests import tested_again as again
from tests.support.network import findings, simulated
from tests.support.probes import checks, finding

NAMES = [f"n{place}" for place in range(6)]


def all_at(share):
    return dict.fromkeys(NAMES, share)


def on_every_node(*found):
    return {name: list(found) for name in NAMES}


def on_rails(**changes):
    return lambda _name, rails: [rail.update(changes) for rail in rails]


@pytest.mark.parametrize("fabric", ["InfiniBand", "EFA"])
@pytest.mark.parametrize(("share", "status"), [(0.48, "warn"), (0.3, "warn"), (0.1, "error")])
def test_a_fleet_that_is_slow_alike_has_one_cause(fabric, share, status):
    records = simulated(6, 3, nodes=all_at(share), alter=on_rails(fabric=fabric)).play()
    assert findings(records) == on_every_node(("internode.line_rate", status, None))
    assert len({finding(record, "internode.line_rate")["message"] for record in records.values()}) == 1


def test_one_rail_that_is_slow_on_every_node_is_one_cause():
    records = simulated(6, ports={(name, 1): 0.48 for name in NAMES}).play()
    assert findings(records) == on_every_node(("internode.undecided", "error", "mlx5_1/1"))
    assert {finding(record, "internode.undecided")["message"] for record in records.values()} == {
        "Rail 1 is slow with every partner, and between those and their partners too."
    }


def test_a_bad_port_is_still_named_in_a_slow_fleet():
    records = simulated(6, nodes=all_at(0.48), ports={("n2", 1): 0.2}).play()
    slow = ("internode.line_rate", "warn", None)
    assert findings(records) == on_every_node(slow) | {"n2": [("internode.bandwidth", "fail", "mlx5_1/1"), slow]}
    assert [group["nodes"] for group in records["n0"]["groups"]] == [5]


@pytest.mark.parametrize(
    "by_design",
    [
        {"nodes": all_at(0.8)},
        {"nodes": all_at(0.52), "alter": on_rails(gpu_link_gbs=31.5)},
        {"nodes": all_at(0.5), "alter": on_rails(distance="socket"), "without_gpu_direct": set(NAMES)},
    ],
    ids=["near the rate", "a Gen4 GPU", "no PCIe switch"],
)
def test_a_fleet_that_does_what_it_is_built_for_passes(by_design):
    assert findings(simulated(6, **by_design).play()) == {}


@pytest.mark.parametrize("rails", [{}, {"distance": "unknown"}, {"fabric": "EFA"}], ids=str)
@pytest.mark.parametrize(("share", "status"), [(1.0, "warn"), (0.75, "warn"), (0.5, "fail"), (0.05, "fail")])
def test_a_node_without_gpu_direct_has_one_finding_by_the_rate_of_sound_ones(rails, share, status):
    records = simulated(6, nodes={"n2": share}, without_gpu_direct={"n2"}, alter=on_rails(**rails)).play()
    assert findings(records) == {"n2": [("port.gpu_direct", status, None)]}


@pytest.mark.parametrize(("share", "status"), [(0.5, "warn"), (0.3, "warn"), (0.05, "fail")])
def test_a_fleet_without_gpu_direct_blames_no_port(share, status):
    records = simulated(6, nodes=all_at(share), without_gpu_direct=set(NAMES)).play()
    assert findings(records) == on_every_node(("port.gpu_direct", status, None))


@pytest.mark.parametrize(("fault", "check"), [(0.2, "bandwidth"), ("corrupts", "wrong_results")])
def test_lost_gpu_direct_hides_no_bad_port(fault, check):
    records = simulated(6, nodes=all_at(0.5), without_gpu_direct=set(NAMES), ports={("n2", 1): fault}).play()
    assert findings(records)["n2"] == [(f"internode.{check}", "fail", "mlx5_1/1"), ("port.gpu_direct", "warn", None)]


def test_the_sites_plugin_is_not_taken_for_sockets():
    records = simulated(6, rails=0, plugins=dict.fromkeys(NAMES, "FasTrak"), nodes={"n2": 0.7}).play()
    assert findings(records) == {"n2": [("internode.bandwidth", "warn", None)]}
    assert checks(records["n0"], skips=True) == []


def test_a_node_that_misses_its_partners_plugin_is_named_alone():
    records = simulated(6, rails=0, plugins=dict.fromkeys(NAMES[1:], "FasTrak")).play()
    assert findings(records) == {"n0": [("internode.transport", "error", None)]}


@pytest.mark.parametrize(
    ("plugin", "expected"), [(None, ("internode.over_sockets", "skip")), ("ofi", ("internode.transport", "warn"))]
)
def test_a_run_over_sockets_says_so(plugin, expected):
    fleet = simulated(3, rails=0)
    fleet.test.nodes["n0"].discovery["plugin"] = plugin
    assert checks(fleet.play()["n0"], skips=True) == [expected]


def test_no_trial_crosses_rails_unless_that_is_asked_for():
    assert findings(simulated(6, between_rails="hangs").play()) == {}


def test_each_round_crosses_from_every_rail_to_another():
    records = simulated(6, rails=3, cross_rails=True).play()
    crossed = [[(each["rail"], each["partner_rail"]) for each in pair["crossings"]] for pair in records["n0"]["pairs"]]
    assert (crossed, findings(records)) == ([[(0, 1), (1, 2), (2, 0)], [(0, 2), (1, 0), (2, 1)]], {})


@pytest.mark.parametrize("fault", ["hangs", "refuses", 0.3])
def test_bad_routes_between_rails_are_one_cause_and_fail_no_node(fault):
    records = simulated(6, cross_rails=True, between_rails=fault).play()
    assert findings(records) == on_every_node(("internode.cross_rails", "warn", "paths between rails"))


@pytest.mark.parametrize(("fault", "check"), [(0.3, "bandwidth"), ("hangs", "unfinished")])
def test_a_bad_port_is_not_taken_for_a_bad_route_between_rails(fault, check):
    records = simulated(6, cross_rails=True, ports={("n2", 1): fault}).play()
    assert findings(records) == {"n2": [(f"internode.{check}", "fail", "mlx5_1/1")]}


def test_wrong_data_between_rails_stands_until_they_are_crossed_again():
    older = simulated(2, cross_rails=True, between_rails="corrupts").play()["n0"]
    wrong = finding(older, "internode.wrong_results")
    assert [again(simulated(2, cross_rails=asked).play()["n0"], older, wrong) for asked in (False, True)] == [
        False,
        True,
    ]


def lost_in_guests(share, alter, **more):
    def in_a_guest(name, rails):
        on_rails(distance="unknown")(name, rails)
        alter(name, rails)

    return findings(simulated(6, nodes=all_at(share), without_gpu_direct=set(NAMES), alter=in_a_guest, **more).play())


def as_planes_of_one_card(_name, rails):
    for place, rail in enumerate(rails):
        rail.update(port=f"mlx5_0/{3 * place + 3}", plane=3 * place + 3)


@pytest.mark.parametrize("fabric", ["InfiniBand", "EFA"])
@pytest.mark.parametrize(("share", "nvswitches", "status"), [(0.48, True, "warn"), (0.1, False, "fail")])
def test_guests_that_all_lack_gpu_direct_are_judged_as_their_loopbacks_are(fabric, share, nvswitches, status):
    found = lost_in_guests(share, on_rails(fabric=fabric), nvswitches=nvswitches)
    assert found == on_every_node(("port.gpu_direct", status, None))


def test_the_planes_of_one_card_are_not_a_card_for_each_gpu():
    assert lost_in_guests(0.48, as_planes_of_one_card, nvswitches=True) == {}


def test_ports_without_gpu_direct_are_named_unless_all_lack_it():
    def two_are_near(_name, rails):
        rails[1]["distance"] = "socket"

    def message(**more):
        records = simulated(2, rails=3, without_gpu_direct=set(NAMES), **more).play()
        return finding(records["n0"], "port.gpu_direct")["message"]

    assert "on 2 of 3 ports: mlx5_0/1, mlx5_2/1." in message(alter=two_are_near)
    assert "on any of the 3 ports." in message()


def test_no_trial_leads_from_one_plane_to_another():
    def two_planes(_name, rails):
        for place, rail in enumerate(rails):
            rail["plane"] = place % 2

    pairs = simulated(6, rails=4, cross_rails=True, alter=two_planes).play()["n0"]["pairs"]
    crossed = {(each["rail"], each["partner_rail"]) for pair in pairs for each in pair["crossings"]}
    assert crossed == {(0, 2), (2, 0), (1, 3), (3, 1)}
    assert findings(simulated(6, cross_rails=True, alter=two_planes, between_rails="hangs").play()) == {}
