"""The meeting of nodes, over loopback."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._collectives.rendezvous import fetch, hand_out
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.problem import Problem


@pytest.fixture
def venue():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return {"address": "127.0.0.1", "port": free.getsockname()[1], "token": "ours", "guests": 2, "seat": 0}


def test_guests_that_come_early_get_the_id_and_the_port_closes_afterwards(venue):
    with ThreadPoolExecutor() as pool:
        guests = [pool.submit(fetch, venue | {"seat": seat}, 5, 30) for seat in (1, 2)]
        hand_out(venue, b"hello", 30)
        assert [guest.result() for guest in guests] == [b"hello", b"hello"]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((venue["address"], venue["port"]))


def test_nobody_gets_it_until_all_have_come_and_another_meetings_guest_does_not_count(venue):
    with ThreadPoolExecutor() as pool:
        guests = [pool.submit(fetch, venue | own, 5, 0.8) for own in ({"seat": 1}, {"seat": 2, "token": "theirs"})]
        with pytest.raises(Problem, match=f"connected to 127.0.0.1, port {venue['port']}"):
            hand_out(venue, b"hello", 0.8)
        assert [guest.exception().check.name for guest in guests] == ["internode.unreachable"] * 2


def test_a_port_that_is_taken_is_named(venue):
    with socket.create_server((venue["address"], venue["port"])), pytest.raises(Problem, match="already in use"):
        hand_out(venue, b"hello", 1)
