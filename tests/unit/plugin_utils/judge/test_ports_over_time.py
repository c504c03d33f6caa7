"""Multi-plane cards, cards that a pod is using, and cards with no driver, compared across nodes and across runs."""

import copy

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from tests.support import rdma
from tests.support.history import Diary, found
from tests.support.node import Node
from tests.support.simulated import as_run, measure


@pytest.fixture(scope="module")
def facts_with(tmp_path_factory):
    """Return a function that changes the three RoCE cards of a machine, and returns the machine's facts."""
    health = measure(Node(tmp_path_factory.mktemp("nodes") / "n", 1, "direct"), ("health",))

    def facts(change=lambda nics: None):
        node = Node(tmp_path_factory.mktemp("nodes") / "n", 1, "direct")
        change([rdma.add_nic(node, fabric="RoCE") for _ in range(3)])
        network = run_probe(PROBES["network"], node.write().options | {"python": "/no/python"})["gpu_network"]
        return health | {"gpu_network": {**network, "node": health["gpu_health"]["node"] | network["node"]}}

    return facts


def among(like, odd):
    hosts = {f"n{number}": like for number in range(6)} | {"odd": odd}
    return rdma.named(judge_fleet(as_run(hosts)).verdicts["odd"])


def test_like_nodes_miss_a_gid_but_not_a_card_that_is_lent(facts_with):
    sound = facts_with()
    assert among(sound, facts_with(lambda nics: nics[1].lent())) == []
    assert among(sound, facts_with(lambda nics: nics[1].without_gid())) == [("port.no_gid", "fail", "mlx5_1/1")]


@pytest.mark.parametrize(("change", "check"), [("without_device", "port.count"), ("without_gid", "port.no_gid")])
def test_like_nodes_excuse_one_unused_card_but_not_the_loss_of_all(facts_with, change, check):
    one = facts_with(lambda nics: getattr(nics[2], change)())
    every = facts_with(lambda nics: [getattr(nic, change)() for nic in nics])
    assert (among(one, one), {each[:2] for each in among(every, every)}) == ([], {(check, "warn")})


def test_lending_one_card_after_another_is_no_swap(facts_with, tmp_path):
    diary = Diary(tmp_path)
    for lent in (0, 1, 2, 0):
        assert found(diary.host(facts_with(lambda nics, lent=lent: nics[lent].lent()))) == []
    with diary.history.state() as state:
        assert (state.host("n")["replacements"], len(state.host("n")["machine"]["parts"])) == ([], 4)


def test_a_failure_of_a_port_without_a_cable_ends_once_the_cards_planes_are_read(facts_with, tmp_path):
    facts = facts_with(lambda nics: [rdma.make_planes(nic).pop().trained_at(6, 16) for nic in nics])
    only_port_1 = copy.deepcopy(facts["gpu_network"])
    only_port_1["ports"] = only_port_1["ports"][::4]
    for port in only_port_1["ports"]:
        port.update(id=port["id"].replace("/3", "/1"), state="DOWN", port_rate_gbit=None, carries_jobs=False)
    stated = {"expected_ports": 12}
    diary = Diary(tmp_path)
    first, later = (
        diary.host(facts | {"gpu_network": judge_record(PROBES["network"], each, stated, {})}, thresholds=stated)
        for each in (only_port_1, facts["gpu_network"])
    )
    assert (("port.down", "fail", "mlx5_0/1") in rdma.named(first), rdma.named(later)) == (True, [])
    with diary.history.state() as state:
        assert state.host("n")["replacements"] == []
        assert not any(part["placements"][-1]["departed"] for part in state.parts.values())
