"""On a simulated network, the network test's planner and rules must together name the faulty part, and no other."""

import random

import pytest

from benchmarks.internode import blamed_parts, faulty_network
from tests.support.network import findings, simulated


@pytest.mark.parametrize("per_rack", [None, 1, 3, 4])
@pytest.mark.parametrize("count", [2, 3, 4, 5, 9, 16])
def test_in_a_sound_fleet_every_node_passes_and_rounds_share_no_node(count, per_rack):
    fleet = simulated(count, per_rack, noise=0.01)
    records = fleet.play()
    assert {record["status"] for record in records.values()} == {"pass"}
    assert min(len({pair["partner"] for pair in record["pairs"]}) for record in records.values()) == min(count - 1, 2)
    appearances = [(pairing["round"], host) for pairing in fleet.test.pairings for host in pairing["hosts"]]
    assert len(appearances) == len(set(appearances))


def test_each_node_has_a_partner_in_its_rack_and_one_in_another_and_each_rack_runs_alone():
    for record in simulated(16, 4).play().values():
        own = record["parameters"]["rack"]
        assert [pair["partner_rack"] == own for pair in record["pairs"]] == [True, False]
        assert [(group["id"], group["nodes"]) for group in record["groups"]] == [(f"rack {own}", 4), ("all nodes", 16)]


@pytest.mark.parametrize("per_rack", [None, 1, 2, 3])
@pytest.mark.parametrize("count", [3, 4, 5, 7])
@pytest.mark.parametrize(
    ("fault", "check", "status"),
    [
        (0.75, "bandwidth", "warn"),
        (0.3, "bandwidth", "fail"),
        ("corrupts", "wrong_results", "fail"),
        ("hangs", "unfinished", "fail"),
    ],
)
def test_one_bad_port_is_named_wherever_it_is(count, per_rack, fault, check, status):
    for place in range(count):
        records = simulated(count, per_rack, ports={(f"n{place}", 1): fault}).play()
        assert findings(records) == {f"n{place}": [(f"internode.{check}", status, "mlx5_1/1")]}


@pytest.mark.parametrize("count", [3, 4, 5, 8])
@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (0.3, ("internode.bandwidth", "fail")),
        ("dies", ("host.unreachable", "error")),
        ("stalls", ("gpu.hung", "fail")),
        ("closed", ("internode.unreachable", "error")),
    ],
)
@pytest.mark.parametrize("rails", [0, 2])
def test_one_bad_node_is_named_once_and_its_partners_pass(count, rails, fault, expected):
    for place in range(count):
        records = simulated(count, rails=rails, nodes={f"n{place}": fault}).play()
        assert findings(records) == {f"n{place}": [(*expected, None)]}


def test_two_nodes_cannot_tell_which_is_at_fault_and_neither_passes():
    records = simulated(2, rails=8, ports={("n0", 3): 0.4}).play()
    assert findings(records) == {name: [("internode.undecided", "error", "mlx5_3/1")] for name in records}
    assert "cannot tell which of the two" in records["n1"]["findings"][0]["message"]


def test_a_node_with_no_partner_in_its_group_has_not_passed():
    records = simulated(3, groups={"n0": "a", "n1": "a", "n2": "b"}).play()
    assert findings(records) == {"n2": [("internode.untested", "error", None)]}


def test_the_partner_of_a_dead_node_has_not_passed_without_another():
    assert findings(simulated(2, nodes={"n0": "dies"}).play())["n1"] == [("internode.untested", "error", None)]


def test_a_pair_whose_members_pass_with_others_is_a_path():
    records = simulated(6, paths={frozenset(["n0", "n1"]): 0.4}).play()
    assert findings(records) == {name: [("internode.path", "warn", "n0 + n1")] for name in ("n0", "n1")}


def test_paths_that_fail_together_are_one_cause_and_slow_the_whole():
    records = simulated(24, 4, uplinks={("r2", 1): 0.4}).play()
    found = findings(records)
    cause, whole = (
        ("internode.path", "warn", "paths out of rack r2 on rail 1"),
        ("internode.group", "warn", "all nodes"),
    )
    assert found == {name: [whole, cause] if int(name[1:]) // 4 == 2 else [whole] for name in records}


def test_two_racks_cannot_tell_whose_uplink_it_is():
    records = simulated(8, 4, rails=8, uplinks={("r0", 1): 0.6}).play()
    assert {found for own in findings(records).values() for found in own} == {
        ("internode.path", "warn", "paths between racks r0 and r1 on rail 1")
    }


def test_uplinks_that_are_all_fewer_by_design_are_no_fault():
    uplinks = {(f"r{rack}", rail): 0.6 for rack in range(4) for rail in range(2)}
    assert findings(simulated(16, 4, uplinks=uplinks).play()) == {}


@pytest.mark.parametrize("congestion", [0.3, "hangs"])
def test_a_bad_whole_made_of_sound_pairs_fails_no_node(congestion):
    records = simulated(6, congestion=congestion).play()
    assert findings(records) == {name: [("internode.group", "warn", "all nodes")] for name in records}


@pytest.mark.parametrize("batch_size", [2, 3, 5, 8])
def test_a_batch_bounds_the_load_and_changes_no_finding(batch_size):
    fleet = simulated(12, 4, ports={("n5", 0): 0.3})
    assert findings(fleet.play(batch_size)) == {"n5": [("internode.bandwidth", "fail", "mlx5_0/1")]}
    assert fleet.most_under_load <= batch_size


@pytest.mark.parametrize("seed", range(40))
def test_whatever_the_faults_no_bad_node_passes_and_no_sound_one_fails(seed):
    chance = random.Random(seed)
    count, rails = chance.randint(2, 12), chance.choice([1, 2, 4])
    bad = chance.sample(range(count), chance.randint(1, max(count // 2, 1)))
    ports = {(f"n{place}", chance.randrange(rails)): chance.choice([0.1, 0.3, "corrupts", "hangs"]) for place in bad}
    records = simulated(count, chance.choice([None, 2, 4]), rails=rails, ports=ports, noise=0.01, seed=seed).play()
    assert [place for place in bad if records[f"n{place}"]["status"] == "pass"] == []
    assert blamed_parts(records) <= {(name, f"mlx5_{rail}/1") for name, rail in ports}


def test_a_large_fleet_needs_no_more_rounds():
    fleet = faulty_network(200, seed=1)
    planted = {(name, f"mlx5_{rail}/1") for name, rail in fleet.ports} | {(name, None) for name in fleet.nodes}
    assert (blamed_parts(fleet.play()), fleet.rounds <= 6) == (planted, True)
