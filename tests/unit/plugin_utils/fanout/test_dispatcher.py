"""The real ClusterShell. In place of ssh, a shell runs the node's command on this machine."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._fanout import dispatcher
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._fanout.dispatcher import Dispatcher, GatewayFailed
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._fanout.shell_command import TIMED_OUT, Access, Gateway
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.fanout import read_gateways
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables

NO_SSH = ("sh", "-c")
GATEWAY = Gateway("gateway", NO_SSH, sys.executable)
ECHO = 'printf "fleetcheck-gpu answer "; cat'


def node(folder, script, *gateways):
    command = folder / "it's 100% $(odd)/fleetcheck-gpu"
    command.parent.mkdir(exist_ok=True)
    command.write_text(f"#!/bin/sh\n{script}\n")
    command.chmod(0o755)
    return Access(NO_SSH, (), str(command.parent), gateways)


@pytest.mark.parametrize("gateways", [(), (GATEWAY,)])
def test_each_node_gets_its_own_request_and_no_other(tmp_path, gateways):
    access, calls = node(tmp_path, ECHO, *gateways), Dispatcher()
    with ThreadPoolExecutor(60) as threads:
        replies = threads.map(lambda number: calls.call(access, f'{{"n":"{number} %h \\\\n"}}', 120), range(60))
        assert [reply.answer for reply in replies] == [{"n": f"{number} %h \\n"} for number in range(60)]


def test_a_call_that_times_out_keeps_the_first_part_of_its_answer(tmp_path):
    access = node(tmp_path, f"{ECHO}; exec sleep 5")
    reply = Dispatcher().call(access, '{"folder":"f"}', 2)
    assert (reply.answer, reply.exit_code) == ({"folder": "f"}, TIMED_OUT)


def test_endless_output_is_cut_off_on_the_gateway(tmp_path):
    reply = Dispatcher().call(node(tmp_path, "cat /dev/zero", GATEWAY), "{}", 60)
    assert (reply.is_cut_off, reply.answer, len(reply.text)) == (True, {}, 400)


def test_a_gateway_that_hangs_is_given_up_and_the_next_is_tried(tmp_path, monkeypatch):
    monkeypatch.setattr(dispatcher, "_GATEWAY_ALLOWANCE_S", 1)
    hung = Gateway("hung", ("sh", "-c", "sleep 600"), "python3")
    with pytest.raises(GatewayFailed, match="Its gateway hung has failed"):
        Dispatcher().call(node(tmp_path, ECHO, hung), "{}", 600)
    monkeypatch.undo()
    dead = Gateway("dead", ("false",), "python3")
    assert Dispatcher().call(node(tmp_path, ECHO, dead, GATEWAY), '{"n":1}', 60).answer == {"n": 1}


@pytest.mark.parametrize(
    "given", ["gw1,gw2", " gw1, gw2 ", "gw[1-2]", ["gw1", "gw2", "gw1"], '["gw1", "gw2"]', "gw1 gw2"]
)
def test_gateways_as_people_write_them(given):
    assert read_gateways(Variables({"gpu_fanout_gateways": given}, lambda value: value)) == ["gw1", "gw2"]


@pytest.mark.parametrize("given", [{"gw1": "n[1-4]"}, "gw[1:4]", "gw[1-99999999]", "-oProxyCommand=x", True])
def test_other_values_are_refused(given):
    with pytest.raises(BadInput, match="gpu_fanout_gateways"):
        read_gateways(Variables({"gpu_fanout_gateways": given}, lambda value: value))
