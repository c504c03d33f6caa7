"""How far apart two PCI devices are."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.pci.links import path_between
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.pci.sysfs import pci_device
from tests.support.host import fit_sockets


@pytest.mark.parametrize(
    ("places", "distance"),
    [
        ([("0", "0-1"), ("1", "2-3")], "socket"),
        ([("1", "2-3"), ("2", "4-5")], "sockets"),
        ([("-1", "0-3"), ("-1", "0-3")], "socket"),
        ([("-1", "0-7"), ("-1", "0-7")], "unknown"),
    ],
)
def test_sockets_are_told_by_their_processors_and_not_by_numa_nodes(make_node, places, distance):
    node = make_node(2)
    fit_sockets(node)
    for gpu, (numa_node, cpus) in zip(node.gpus, places):
        gpu.port.files |= {"numa_node": numa_node, "local_cpulist": cpus}
    assert path_between(*(pci_device(str(node.write().root), gpu.address) for gpu in node.gpus)).distance == distance
