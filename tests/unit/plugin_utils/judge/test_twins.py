"""A missing port that was found by comparing like nodes is still reported when the node is retested alone."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.folder import load_run
from tests.support.history import DAY_S, Diary, found
from tests.support.node import Node
from tests.support.rdma import fit_nics
from tests.support.simulated import measure, twin


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("nodes") / "whole", 2, "switches")
    fit_nics(node)
    return measure(node, ("health", "network"))


def fleet(whole, names, lacking=()):
    hosts = {name: twin(whole, name) for name in names}
    for name, facts in hosts.items():
        for place, port in enumerate(facts["gpu_network"]["ports"]):
            port["guid"] = f"{name}-{place}"
    for name in lacking:
        hosts[name]["gpu_network"]["ports"].pop()
    return hosts


def failing(document):
    return {
        name: {check for check, _ in found(host, "fail")}
        for name, host in document["hosts"].items()
        if host["status"] == "fail"
    }


@pytest.mark.parametrize("bad", [["n0"], ["n0", "n1", "n2", "n3", "n4"]])
def test_a_retest_is_held_against_the_rest_of_the_fleet(whole, tmp_path, bad):
    diary, names = Diary(tmp_path), [f"n{number}" for number in range(24)]
    expected = {name: {"port.count"} for name in bad}
    assert failing(diary.run(fleet(whole, names, bad))) == expected
    assert failing(diary.run(fleet(whole, bad, bad))) == expected
    assert judge_fleet(load_run(str(tmp_path))).verdicts["n0"]["status"] == "fail"
    assert failing(diary.run(fleet(whole, bad))) == {}


def test_a_fleet_that_changed_as_a_whole_sets_the_new_norm(whole, tmp_path):
    diary, names = Diary(tmp_path), [f"n{number}" for number in range(6)]
    diary.run(fleet(whole, names))
    assert failing(diary.run(fleet(whole, names, names))) == {}
    assert failing(diary.run(fleet(whole, ["n0"], ["n0"]))) == {}


def test_nodes_that_are_long_gone_have_no_vote(whole, tmp_path):
    diary = Diary(tmp_path, days_ago=200)
    diary.run(fleet(whole, [f"n{number}" for number in range(6)]))
    assert failing(diary.run(fleet(whole, ["new"], ["new"]), after_s=100 * DAY_S)) == {}
