"""A port's counters, and the one rule for their growth."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.threshold import Limits
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.rdma.counters import (
    counter_growth,
    read_counters,
    sent_and_received_bytes,
)
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.rdma.ports import rdma_ports
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.ports import DAY_S, is_ignored, port_errors
from tests.support import rdma


@pytest.mark.parametrize(
    ("grown", "under_load", "in_a_day"),
    [
        ({}, None, None),
        ({"link_downed": 1, "symbol_error": 9000}, "fail", "warn"),
        ({"carrier_down_count": 5}, "fail", "fail"),
        ({"local_link_integrity_errors": 1}, "fail", "fail"),
        ({"symbol_error": 3}, "warn", None),
        ({"rx_crc_errors": 121}, "fail", None),
        ({"port_rcv_errors": 2881}, "fail", "fail"),
        ({"link_error_recovery": 1}, "warn", "warn"),
        ({"packet_seq_err": 10**6, "rx_drops": 10**6}, None, None),
        ({"local_ack_timeout_err": 10**6}, "warn", None),
    ],
)
def test_growth_gives_at_most_one_finding(grown, under_load, in_a_day):
    for seconds, attended, status in ((5, True, under_load), (DAY_S, False, in_a_day)):
        found = port_errors(grown, seconds, Limits({}), "under load", attended=attended)
        assert [each["status"] for each in found] == [status] * bool(status)


def test_only_what_grew_and_was_known_before_is_growth():
    assert counter_growth({"a": 1, "b": 5, "c": 2}, {"a": 4, "b": 0, "c": 2, "d": 9}) == {"a": 3}


def test_a_name_is_not_taken_for_a_longer_one():
    limits = Limits({"ignore_ports": ["mlx5_1", "mlx5_2/2", "mlx5_bond_*"]})
    ports = ["mlx5_1/1", "mlx5_10/1", "mlx5_2/1", "mlx5_2/2", "mlx5_bond_0/1"]
    assert [is_ignored(port, limits) for port in ports] == [True, False, False, True, True]


def test_each_fabric_has_its_own_counters_and_units(node):
    rdma.add_nic(node, device="mlx5_2").count(port_xmit_data=10, port_rcv_data=20, link_downed=3)
    rdma.add_nic(node, fabric="EFA", device="mlx5_10").count(tx_bytes=10, rx_bytes=20, rx_drops=7)
    rdma.add_bond(node).count(carrier_down_count=2)
    infiniband, efa, bond = rdma_ports(str(node.write().root))
    assert (sent_and_received_bytes(infiniband), sent_and_received_bytes(efa)) == ((40, 80), (10, 20))
    assert read_counters(infiniband)["link_downed"] == 3
    assert read_counters(efa)["rx_drops"] == 7
    assert read_counters(bond)["carrier_down_count"] == 2
