"""How nodes pass NCCL's id to each other, tested with real sockets on the loopback interface."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._collectives.rendezvous import fetch_id, serve_id
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.problem import Problem


@pytest.fixture
def rendezvous():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return {"address": "127.0.0.1", "port": free.getsockname()[1], "token": "ours", "clients": 2, "node_index": 0}


def test_clients_that_come_early_get_the_id_and_the_port_closes_afterwards(rendezvous):
    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(fetch_id, rendezvous | {"node_index": node_index}, 5, 30) for node_index in (1, 2)]
        serve_id(rendezvous, b"hello", 30)
        assert [client.result() for client in clients] == [b"hello", b"hello"]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((rendezvous["address"], rendezvous["port"]))


def test_nobody_gets_the_id_until_all_have_come_and_another_trials_client_does_not_count(rendezvous):
    with ThreadPoolExecutor() as pool:
        clients = [
            pool.submit(fetch_id, rendezvous | changes, 5, 0.8)
            for changes in ({"node_index": 1}, {"node_index": 2, "token": "theirs"})
        ]
        with pytest.raises(Problem, match=f"connected to 127.0.0.1, port {rendezvous['port']}"):
            serve_id(rendezvous, b"hello", 0.8)
        assert [client.exception().check.name for client in clients] == ["internode.unreachable"] * 2


def test_a_port_that_is_taken_is_named(rendezvous):
    with (
        socket.create_server((rendezvous["address"], rendezvous["port"])),
        pytest.raises(Problem, match="already in use"),
    ):
        serve_id(rendezvous, b"hello", 1)
