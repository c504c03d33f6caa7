"""The network test in the real playbook, on stand-in nodes whose ranks connect over the loopback interface."""

import contextlib
import csv
import json
import os
import select
import signal
from pathlib import Path

from tests.support import rdma
from tests.support.nccl import plant_between_rails, plant_in_software, plant_on_network, plant_on_port
from tests.support.network import close_firewall, findings_by_host, wire
from tests.support.probes import finding
from tests.support.waiting import processes_of, wait_until


def left_running(fleet):
    return [pid for node in fleet.nodes.values() for pid in processes_of(node)]


def test_a_slow_port_a_corrupting_one_a_dead_node_and_a_closed_port_are_each_named(fleet):
    names = [f"node{number}" for number in range(8)]
    nics = wire(fleet, names, step_timeout="25s")
    plant_on_port(nics["node0"][1], speed=0.4)
    plant_on_port(nics["node2"][0], corrupts=True)
    for gpu in fleet.nodes["node5"].gpus:
        gpu.cuda_faults["ncclCommInitRank"] = "node_dies"
    close_firewall(fleet.nodes["node7"])
    ended = fleet.play()
    assert findings_by_host(fleet) == {
        "node0": [("internode.bandwidth", "fail", "mlx5_1/1")],
        "node2": [("internode.wrong_results", "fail", "mlx5_0/1")],
        "node5": [("run.incomplete", "error", None)],
        "node7": [("internode.unreachable", "error", None)],
    }, ended.stdout
    hosts = fleet.report()["hosts"]
    message = finding(hosts["node7"], "internode.unreachable")["message"]
    assert f"127.0.0.17, ports {fleet.vars['gpu_validate_internode_ports']}" in message
    (whole,) = hosts["node1"]["probes"]["internode"]["groups"]
    assert (whole["id"], whole["nodes"], whole["status"]) == ("all nodes", 4, "pass")
    assert (ended.returncode, left_running(fleet)) == (2, [])
    assert (fleet.latest / "retest.txt").read_text().split() == names


def test_a_retest_has_partners_and_merges_and_a_report_judges_again(fleet):
    nics = wire(fleet, ["a", "b", "c", "d", "e"], rails=1)
    plant_on_port(nics["b"][0], speed=0.5)
    fleet.play()
    first = fleet.latest.resolve()
    assert findings_by_host(fleet) == {"b": [("internode.bandwidth", "fail", "mlx5_0/1")]}
    assert (first / "retest.txt").read_text().split() == ["a", "b", "c"]
    with (first / "pairs.csv").open() as pairs:
        assert {row["partner"] for row in csv.DictReader(pairs) if row["host"] == "e"} >= {"c"}

    fleet.play("report", gpu_report_from=str(first), gpu_validate_internode_peer_percent=60)
    assert findings_by_host(fleet) == {"b": [("internode.bandwidth", "warn", "mlx5_0/1")]}

    plant_on_port(nics["b"][0], speed=1)
    fleet.play("validate", "--limit", f"@{first}/retest.txt", gpu_validate_internode=False)
    fleet.play("report", gpu_report_from=[str(first), str(fleet.latest.resolve())])
    assert fleet.verdicts()["b"] == "fail"
    assert fleet.play("validate", "--limit", f"@{first}/retest.txt").returncode == 0
    fleet.play("report", gpu_report_from=[str(first), str(fleet.latest.resolve())])
    assert fleet.verdicts() == dict.fromkeys("abcde", "pass")


def test_wrong_data_between_two_nodes_stands_for_both(fleet):
    nics = wire(fleet, ["a", "b"], rails=1)
    plant_on_port(nics["b"][0], corrupts=True)
    fleet.play()
    plant_on_port(nics["b"][0], corrupts=False)
    fleet.play(gpu_validate_internode=False)
    assert fleet.verdicts() == {"a": "error", "b": "error"}
    assert fleet.play().returncode == 0


def test_a_batch_bounds_the_nodes_under_load_and_unfit_nodes_sit_out(fleet):
    wire(fleet, ["a", "b", "c", "d", "sick"], rails=0, racks=["r1", "r1", "r2", "r2", "r2"])
    fleet.nodes["sick"].gpu.answer("GetRemappedRows", [0, 0, 1, 0])
    most = 0
    with fleet.start("onboard", gpu_validate_batch_size=2, gpu_gate_require_probes="internode") as process:
        os.set_blocking(process.stdout.fileno(), False)
        while process.poll() is None:
            if select.select([process.stdout], [], [], 0.1)[0]:  # A full pipe would block the playbook.
                os.read(process.stdout.fileno(), 1 << 20)
            most = max(most, len(nodes_with_ranks(fleet)))
    assert (most, fleet.nodes["sick"].loaded()) == (2, [])
    assert fleet.verdicts() == {**dict.fromkeys("abcd", "pass"), "sick": "fail"}
    record = fleet.report()["hosts"]["a"]["probes"]["internode"]
    assert [(pair["partner"], pair["far"], pair["trials"][0]["transport"]) for pair in record["pairs"]] == [
        ("b", False, "NET/Socket"),
        ("c", True, "NET/Socket"),
    ]


def nodes_with_ranks(fleet):
    found = set()
    for name, node in fleet.nodes.items():
        for pid in processes_of(node):
            with contextlib.suppress(OSError):
                if b"NCCL_DEBUG_FILE=" in Path(f"/proc/{pid}/environ").read_bytes():
                    found.add(name)
    return found


def test_a_stalled_node_is_named_alone_and_a_fall_back_to_sockets_is_a_finding(fleet):
    wire(fleet, ["a", "b", "c", "stalls", "sockets"], rails=1, step_timeout="10s")
    fleet.nodes["stalls"].gpu.cuda_faults["allGather"] = "stopped"
    plant_in_software(fleet.nodes["sockets"], no_rdma_library=True)
    fleet.play()
    assert findings_by_host(fleet) == {
        "stalls": [("gpu.hung", "fail", None)],
        "sockets": [("internode.transport", "error", None)],
    }
    assert left_running(fleet) == []


def test_two_isolated_rails_for_a_gpu_both_count_and_pass_until_a_trial_crosses_them(fleet):
    wire(fleet, ["a", "b", "c"], rails=0)
    for node in fleet.nodes.values():
        rdma.add_nic(node, gbit=200)
        rdma.add_nic(node, gbit=200)
        plant_between_rails(node, refuses=True)
    fleet.play()
    record = fleet.report()["hosts"]["a"]["probes"]["internode"]
    assert [trial["nominal_gbs"] for trial in record["pairs"][0]["trials"]] == [25, 25, 50]
    assert ([group["status"] for group in record["groups"]], findings_by_host(fleet)) == (["pass"], {})
    fleet.options["internode"]["cross_rails"] = True
    fleet.play("validate", "--limit", "a,b")
    assert findings_by_host(fleet) == {
        name: [("internode.cross_rails", "warn", "paths between rails")] for name in "ab"
    }


def test_the_sites_plugin_is_tested_and_a_run_over_sockets_says_so(fleet):
    wire(fleet, ["a", "b", "lacks", "c", "d"], rails=0)
    for name in "ab":
        plant_in_software(fleet.nodes[name], plugin="FasTrak")
    for name in "cd":
        fleet.host_vars[name]["gpu_validate_internode_group"] = "plain"
    ended = fleet.play()
    assert findings_by_host(fleet) == {"lacks": [("internode.transport", "error", None)]}
    pair = fleet.report()["hosts"]["a"]["probes"]["internode"]["pairs"][0]
    assert (pair["over_sockets"], pair["trials"][0]["transport"]) == (False, "NET/FasTrak")
    assert "On 2 nodes the test between nodes ran over TCP sockets" in ended.stdout


def test_lost_gpu_direct_and_a_network_that_is_slow_alike_are_each_one_cause(fleet):
    """Each node has an InfiniBand port beside a dual-port Ethernet card, and NCCL_IB_HCA states rails and planes."""
    wire(fleet, ["a", "b", "lost"], rails=1)
    fleet.options["internode"]["nccl_environment"] = {"NCCL_IB_HCA": "=mlx5_0::0:0,mlx5_1::1:0,mlx5_2::1:1"}
    for node in fleet.nodes.values():
        ethernet = rdma.add_nic(node, fabric="RoCE", gbit=100, board="MT_0000000359")
        ethernet.next_function(gbit=100, board="MT_0000000359")
        plant_on_network(node, speed=0.48)
    plant_in_software(fleet.nodes["lost"], no_gpu_direct=True)
    fleet.play()
    slow = [("internode.line_rate", "warn", None)]
    assert findings_by_host(fleet) == {"a": slow, "b": slow, "lost": [("port.gpu_direct", "warn", None)]}
    trials = fleet.report()["hosts"]["a"]["probes"]["internode"]["pairs"][0]["trials"]
    assert [trial["nominal_gbs"] for trial in trials] == [50, 12.5, 12.5, 50]


def hanging_pair(fleet):
    nics = wire(fleet, ["a", "b"], rails=1, step_timeout="5m")
    plant_on_port(nics["a"][0], hangs=True)
    process = fleet.start()
    wait_until(lambda: all(node.loaded() for node in fleet.nodes.values()), 120)
    return process


def test_cancel_stops_the_ranks_and_the_rounds(fleet):
    with hanging_pair(fleet) as process:
        assert fleet.play("cancel").returncode == 0
        process.communicate(timeout=90)
    assert findings_by_host(fleet) == {name: [("run.incomplete", "error", None)] for name in "ab"}
    assert left_running(fleet) == []


def test_a_cancel_that_finds_no_job_stops_the_rounds_and_leaves_no_pass(fleet):
    wire(fleet, ["a", "b", "c", "d"], rails=0)
    with fleet.start(gpu_validate_batch_size=2) as process:
        wait_until(lambda: fleet.nodes["a"].loaded(), 120)
        assert fleet.play("cancel", "--limit", "d").returncode == 0
        process.communicate(timeout=180)
    assert findings_by_host(fleet) == {name: [("run.incomplete", "error", None)] for name in "abcd"}


def test_some_hosts_can_be_validated_a_second_time(fleet):
    wire(fleet, ["a", "b", "c"], rails=0)
    validate = {"ansible.builtin.include_role": {"name": "fleetcheck.gpu.gpu_validate"}}
    play = {
        "hosts": "all",
        "gather_facts": False,
        "tasks": [validate, validate | {"when": "inventory_hostname != 'a'"}],
    }
    ended = fleet.play([play])
    assert ended.returncode == 0, ended.stdout


def test_settings_that_would_miss_the_network_are_named(fleet):
    wire(fleet, ["a", "b", "named"], rails=1)
    fleet.host_vars["named"]["gpu_validate_internode_address"] = "localhost"
    fleet.options["internode"]["nccl_environment"] = {"NCCL_IB_HCA": "=ib0:1"}
    fleet.play()
    hosts = fleet.report()["hosts"]
    assert fleet.verdicts() == dict.fromkeys(hosts, "error")
    assert "NCCL_IB_HCA selects none" in finding(hosts["a"], "internode.transport")["message"]
    assert "no other node can reach" in hosts["named"]["findings"][0]["message"]


def test_ctrl_c_stops_the_ranks(fleet):
    with hanging_pair(fleet) as process:
        os.killpg(process.pid, signal.SIGINT)
        process.communicate(timeout=90)
    assert (fleet.verdicts(), left_running(fleet)) == ({"a": "error", "b": "error"}, [])


def test_when_it_is_off_the_report_says_so_once(fleet):
    wire(fleet, ["a", "b"], rails=1)
    ended = fleet.play(gpu_validate_internode=False, gpu_validate_probes="health,network")
    assert ended.stdout.count("The network between the nodes was not tested") == 1
    assert "internode" not in json.dumps([list(host["probes"]) for host in fleet.report()["hosts"].values()])


def test_check_mode_starts_no_rank(fleet):
    wire(fleet, ["a", "b"], rails=1)
    assert fleet.play("validate", "--check").returncode == 0
    assert [node.loaded() for node in fleet.nodes.values()] == [[], []]
