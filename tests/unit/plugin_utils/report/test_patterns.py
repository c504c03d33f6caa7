import pytest
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.playbook_command import pattern_for


@pytest.mark.parametrize("name", ["n1", "ops@n1", "nœud", "!n2", "@n2", "n*", "n[0]", "a,b", "a:b", "a b", "fe80::1"])
def test_a_command_line_selects_exactly_the_host(name):
    inventory = InventoryManager(DataLoader(), sources="n2,a,b")
    inventory.add_host(name, "all")
    inventory.subset(pattern_for(name))
    assert [host.name for host in inventory.get_hosts()] == [name]


def test_a_file_keeps_an_address_readable():
    assert pattern_for("fe80::1", in_a_file=True) == "fe80::1"
