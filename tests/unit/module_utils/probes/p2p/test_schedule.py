import itertools

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.p2p.schedule import rounds, routes_among
from benchmarks import p2p as benchmark
from tests.support.machines import pcie_box


def routes(root, bundles, count=8, virtualization="none"):
    """On the PCI tree of a box with two GPUs to a switch. `bundles(own, all)` gives a GPU's NVLinks."""
    addresses = [gpu.address for gpu in pcie_box(root, count).write().gpus]
    fixed = {"max_pcie_gen": 4, "max_pcie_width": 16, "virtualization": virtualization}
    gpus = [{"pci_address": address, **fixed} for address in addresses]
    return addresses, routes_among(str(root), gpus, {each: bundles(each, addresses) for each in addresses})


def on_switches(own, addresses):
    count = 12 if own == addresses[0] else 18
    return {"switch": {"count": count, "gbs": 25.0 * count}}


def bridged(own, addresses):
    return {addresses[addresses.index(own) ^ 1]: {"count": 4, "gbs": 56.2}}


def plain(_own, _addresses):
    return {}


def test_a_route_has_the_rate_of_its_weakest_part(tmp_path):
    (a, b, c, _, e, *_), found = routes(tmp_path, on_switches)
    assert [found[link][:3] for link in ((b, a), (b, c))] == [("nvswitch", 300, 12), ("nvswitch", 450, 18)]
    _, found = routes(tmp_path, bridged)
    assert [found[a, other][:4] for other in (b, c, e)] == [
        ("nvlink", 56.2, 4, None),
        ("pcie", 31.5, 0, "socket"),
        ("pcie", 31.5, 0, "sockets"),
    ]
    assert routes(tmp_path, plain)[1][a, b].distance == "switch"
    assert routes(tmp_path, plain, virtualization="passthrough")[1][a, b].distance == "unknown"


@pytest.mark.parametrize(
    ("bundles", "count", "most_rounds"), [(on_switches, 8, 7), (on_switches, 5, 5), (bridged, 8, 21), (plain, 8, 21)]
)
def test_every_pair_runs_once_and_beside_none_that_shares_a_link(tmp_path, bundles, count, most_rounds):
    addresses, found = routes(tmp_path, bundles, count)
    planned = rounds(found)
    assert sorted(pair for pairs in planned for pair in pairs) == list(itertools.combinations(addresses, 2))
    assert len(planned) <= most_rounds
    for pairs in planned:
        needs = [{*pair, *found[pair].uses, *found[pair[::-1]].uses} for pair in pairs]
        assert all(one.isdisjoint(other) for one, other in itertools.combinations(needs, 2))


@pytest.mark.parametrize("machine", benchmark.MACHINES, ids=lambda machine: machine.name)
def test_the_modelled_schedule_of_eight_gpus_meets_its_target(machine):
    assert 0 < benchmark.schedule_s(machine, benchmark.ASSUMED) <= benchmark.TARGET_S
