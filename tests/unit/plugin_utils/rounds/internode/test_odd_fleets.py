"""The network test on simulated fleets whose nodes differ or have several faults, and what a retest may clear."""

import random

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.internode.retests import tested_again as again
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._rounds.partners import NetworkLocation, partners_for
from benchmarks.network_model import Network
from tests.support.network import findings, simulated


def cleared(newer, older):
    return [again(newer, older, found) for found in older["findings"] if found["status"] in ("fail", "error")]


@pytest.mark.parametrize(("rails", "share"), [(2, 0.5), (0, 0.1)])
def test_the_advised_retest_finds_two_slow_neighbours_again(rails, share):
    bad = {"n5": share, "n6": share}
    first = simulated(16, 8, rails=rails, nodes=bad).play()
    locations = {name: NetworkLocation(None, record["parameters"]["rack"]) for name, record in first.items()}
    hosts = sorted([*bad, *partners_for(bad, locations, {name: record["status"] for name, record in first.items()})])
    records = Network(dict.fromkeys(hosts, "r0"), rails=rails, nodes=bad).play()
    assert findings(records) == {name: [("internode.bandwidth", "fail", None)] for name in bad}


@pytest.mark.parametrize("fault", [{"nodes": {"n1": 0.5}}, {"ports": {("n1", 1): 0.5}}])
def test_a_retest_must_reach_the_earlier_fleets_rate(fault):
    older = simulated(8, **fault).play()["n1"]
    assert cleared(simulated(2, **fault).play()["n1"], older) == [False]
    assert cleared(simulated(3, rails=0).play()["n1"], older) == [False]
    assert cleared(simulated(2).play()["n1"], older) == [True]


def test_wrong_data_of_a_group_is_cleared_only_by_as_large_a_group():
    older = simulated(20, congestion="corrupts").play()["n0"]
    assert [cleared(simulated(count).play()["n0"], older) for count in (3, 19)] == [[False], [True]]


def test_wrong_data_of_a_pair_is_cleared_only_when_the_two_finish_together():
    older = simulated(6, paths={frozenset(["n0", "n1"]): "corrupts"}).play()["n0"]
    assert cleared(simulated(6, nodes={"n1": "dies"}).play()["n0"], older) == [False]
    assert cleared(simulated(2).play()["n0"], older) == [True]


def test_wrong_data_under_full_load_is_not_hidden_by_a_slow_rail():
    class UnderFullLoad(Network):
        def _faults(self, hosts, assignment):
            faults = super()._faults(hosts, assignment)
            if "n5" in hosts and assignment["kind"] != "rail":
                return [*faults, "corrupts"]
            return faults

    records = UnderFullLoad({f"n{place}": None for place in range(8)}, rails=2, ports={("n5", 1): 0.8}).play()
    assert findings(records) == {
        "n5": [("internode.bandwidth", "warn", "mlx5_1/1"), ("internode.wrong_results", "fail", None)]
    }


@pytest.mark.parametrize("first_seed", [0, 30])
def test_a_port_that_corrupts_now_and_then_is_not_excused_by_a_slow_partner(first_seed):
    class NowAndThen(Network):
        def _faults(self, hosts, assignment):
            faults = super()._faults(hosts, assignment)
            if culprit in hosts and assignment["ports"] == ["mlx5_0/1"] and chance.random() < 0.5:
                return [*faults, "corrupts"]
            return faults

    for seed in range(first_seed, first_seed + 30):
        chance = random.Random(seed)
        racks = {f"n{place}": None if seed % 2 else f"r{place // 4}" for place in range(chance.randint(4, 10))}
        culprit, slow = chance.sample(list(racks), 2)
        records = NowAndThen(racks, rails=2, ports={(slow, 0): 0.3}).play()
        if any(trial["wrong_elements"] for pair in records[culprit]["pairs"] for trial in pair["trials"]):
            assert records[culprit]["status"] in ("fail", "error"), seed
        assert ("internode.wrong_results", "fail", "mlx5_0/1") not in findings(records)[slow], seed


@pytest.mark.parametrize("difference", [{"model": "MT_0000000894"}, {"distance": "socket"}])
@pytest.mark.parametrize(("share", "found"), [(1.0, {}), (0.5, {"n5": [("internode.bandwidth", "fail", "mlx5_1/1")]})])
def test_a_node_that_differs_in_a_detail_is_still_compared_with_its_twins(difference, share, found):
    fleet = simulated(
        8, ports={("n5", 1): share}, alter=lambda name, rails: name == "n5" and rails[1].update(difference)
    )
    assert findings(fleet.play()) == found


def test_a_rail_that_both_partners_lack_is_tested_with_a_third():
    fleet = simulated(8, ports={("n0", 1): "corrupts"}, alter=lambda name, rails: name in ("n1", "n4") and rails.pop())
    assert findings(fleet.play()) == {"n0": [("internode.wrong_results", "fail", "mlx5_1/1")]}


@pytest.mark.parametrize("fault", ["hangs", "refuses"])
def test_a_storage_port_that_works_for_no_pair_warns_and_the_rest_is_tested(fault):
    def storage(_name, rails):
        rails[2].update(fabric="RoCE")

    records = simulated(6, rails=3, ports={(f"n{place}", 2): fault for place in range(6)}, alter=storage).play()
    assert findings(records) == {name: [("internode.no_path", "warn", "mlx5_2/1")] for name in records}
    assert [group["nodes"] for group in records["n0"]["groups"]] == [6]
    records = simulated(6, rails=3, ports={("n3", 2): fault}, alter=storage).play()
    assert findings(records) == {"n3": [("internode.unfinished", "fail", "mlx5_2/1")]}


def test_ports_that_count_nothing_are_still_told_apart():
    class Guests(Network):
        def _run_trial(self, *arguments):
            result, seconds = super()._run_trial(*arguments)
            for load in result["loads"].values():
                load["sent_bytes"] = 0
            return result, seconds

    records = Guests({f"n{place}": None for place in range(4)}, rails=2, ports={("n2", 0): 0.3}).play()
    assert findings(records) == {"n2": [("internode.bandwidth", "fail", "mlx5_0/1")]}


def test_the_ports_of_a_node_that_corrupts_have_no_rate_and_are_set_aside():
    record = simulated(4, nodes={"n2": "corrupts"}).play()["n2"]
    aside = [found["subject"]["id"] for found in record["findings"] if found["subject"]["kind"] == "port"]
    assert (aside, [port["rail_gbs"] for port in record["ports"]]) == (["mlx5_0/1", "mlx5_1/1"], [None, None])


def test_a_node_that_is_alone_in_its_rack_may_have_a_bad_uplink():
    (found, *_set_aside) = simulated(9, 4, uplinks={("r2", 1): 0.3}).play()["n8"]["findings"]
    assert "that rack's uplink may be the cause" in found["message"]
