"""Parsing the network test's variables, in the forms that people write and that YAML turns them into."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.internode.probe import INTERNODE


@pytest.mark.parametrize(
    ("option", "given", "meant"),
    [
        ("ports", None, [29600, 29615]),
        ("ports", 30000, [30000, 30000]),
        ("ports", " 30000 - 30007 ", [30000, 30007]),
        ("ports", "30000:30007", [30000, 30007]),
        ("ports", "30000\N{EN DASH}30007", [30000, 30007]),
        ("ports", [30000, 30007], [30000, 30007]),
        ("ports", ["30000", "30007"], [30000, 30007]),
        ("ports", "1024-65535", [1024, 65535]),
        ("address", "", None),
        ("address", " 192.0.2.1\n", "192.0.2.1"),
        ("address", "2001:db8::1", "2001:db8::1"),
        ("address", "node1-data.example.com", "node1-data.example.com"),
        ("rack", "", None),
        ("rack", 0, "0"),
        ("rack", " hall 1\t a2 ", "hall 1 a2"),
    ],
)
def test_what_is_understood(option, given, meant):
    assert INTERNODE.parameters({option: given})[option] == meant


REFUSED = {
    "ports": [
        "any",
        "30000,30100",
        True,
        1023,
        65536,
        -30000,
        30000.5,
        "30007-30000",
        "30000-",
        [30000, 30001, 30002],
        {"from": 1},
    ],
    "address": ["192.0.2.1/24", "node1:29600", "tcp://node1", "0.0.0.0", "::", "node1 node2", "node1,node2", ["node1"]],
    "rack": [["a1"], {"name": "a1"}, "a" * 101],
}


@pytest.mark.parametrize(("option", "given"), [(option, each) for option, bad in REFUSED.items() for each in bad])
def test_a_refusal_names_the_variable(option, given):
    with pytest.raises(BadInput, match=f"^{INTERNODE.options.variables[option]} is "):
        INTERNODE.parameters({option: given})
