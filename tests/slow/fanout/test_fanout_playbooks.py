"""The playbooks under `gpu_fanout: clustershell`, over real ssh, with the real command on stand-in nodes."""

import json
import os
import re
import shutil
import signal
import subprocess

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.job.packing import pack
from tests.support import gate
from tests.support.fanout import add_gateway, install_command, logins, replace_command, ways
from tests.support.fleet import Fleet
from tests.support.nccl import plant_on_port
from tests.support.network import findings_by_host, wire
from tests.support.running_job import RunningJob
from tests.support.slurm import Slurm, can_run
from tests.support.waiting import processes_of, wait_until

TASK_FAILED = [("host.task_failed", "error", None)]
UNREACHABLE = [("host.unreachable", "error", None)]


@pytest.fixture
def fleet(tmp_path, sshd):
    fleet = Fleet(tmp_path, sshd)
    fleet.vars["gpu_validate_probes"] = ["memtest"]
    return fleet


def wording(finding):
    """Ansible has several ways to introduce an error of ssh."""
    return re.sub(r"[\d.]+", "N", finding["message"].rpartition("ssh: ")[2])


def judged(fleet):
    """Return all of the report but the measurements and the times, which differ between any two runs."""
    report = fleet.report()

    def of_host(host):
        findings = [each | {"message": wording(each), "measured": None} for each in host["findings"]]
        records = {name: record["status"] for name, record in host["probes"].items()}
        gpus = [(gpu["uuid"], gpu["status"], gpu["tested"]) for gpu in host["gpus"]]
        return host["status"], findings, records, gpus, host["tested"], sorted(host)

    files = sorted(path.name for path in fleet.latest.iterdir())
    return {name: of_host(host) for name, host in report["hosts"].items()}, sorted(report), files


def forget(fleet):
    shutil.rmtree(fleet.root / "gpu-reports")
    for node in fleet.nodes.values():
        for journal in node.root.glob("**/journal"):
            shutil.rmtree(journal)


def test_a_fleet_with_faults_gives_equal_reports_by_both_ways_and_through_a_gateway(fleet):
    nics = wire(fleet, ["sound1", "sound2", "bare", "port", "memory", "narrow"], rails=1)
    fleet.vars["gpu_validate_probes"] = ["health", "pcie", "memtest"]
    plant_on_port(nics["port"][0], speed=0.4)
    fleet.nodes["memory"].gpu.stuck_at_zero = [(0, 0)]
    fleet.host_vars["narrow"]["gpu_validate_expected_gpu_count"] = 4
    install_command(fleet, "!bare")
    fleet.add("down", **gate.unreachable())
    by_ansible = fleet.play(gpu_fanout="ansible")
    expected = judged(fleet)
    unfit = dict.fromkeys(["port", "memory", "narrow"], "fail") | {"down": "error"}
    assert {name: status for name, status in fleet.verdicts().items() if status != "pass"} == unfit
    assert "ClusterShell:" not in by_ansible.stdout
    with add_gateway(fleet, "gateway") as gateway:
        for gateways in ([], ["gateway"]):
            forget(fleet)
            ended = fleet.play(gpu_fanout_gateways=gateways)
            assert (ended.returncode, ways(ended.stdout)) == (2, (6, {"no command": "bare"})), ended.stdout
            assert judged(fleet) == expected
            assert set(re.findall(r"^(\S+) .*failed=1", ended.stdout, re.MULTILINE)) == set(unfit)
            assert bool(logins(gateway)) == bool(gateways)


def test_rounds_in_batches_need_no_task_for_each_host(fleet):
    nics = wire(fleet, ["a", "b", "c", "d"], rails=1)
    plant_on_port(nics["c"][0], speed=0.4)
    install_command(fleet)
    ended = fleet.play(gpu_validate_batch_size=2)
    assert findings_by_host(fleet) == {"c": [("internode.bandwidth", "fail", "mlx5_0/1")]}, ended.stdout
    assert "[d]" not in ended.stdout


def test_each_host_that_cannot_be_served_goes_ansibles_way_and_is_counted(fleet):
    fleet.add("served")
    fleet.add("local", ansible_connection="local")
    fleet.add("password", ansible_become=True, ansible_become_user="nobody", ansible_become_password="x")
    fleet.add("opted_out", gpu_fanout="Ansible")
    for name in ("old", "other_code", "damaged", "unknown_key"):
        fleet.add(name)
    install_command(fleet, "served,old,other_code,damaged,unknown_key")
    replace_command(fleet.nodes["old"], "echo usage: fleetcheck-gpu >&2; exit 64")
    replace_command(fleet.nodes["damaged"], "echo It is damaged >&2; exit 2")
    (code,) = fleet.nodes["other_code"].root.glob("base/command-*")
    shutil.copytree(code, code.with_name("command-0"))
    launcher = fleet.nodes["other_code"].root / "bin/fleetcheck-gpu"
    launcher.write_text(launcher.read_text().replace(code.name, "command-0"))
    fleet.host_vars["unknown_key"]["ansible_ssh_common_args"] = "-F /dev/null -o UserKnownHostsFile=/dev/null"
    fleet.host_vars["unknown_key"]["ansible_control_path"] = "none"
    ended = fleet.play()
    assert ways(ended.stdout) == (
        1,
        {
            "another connection type": "local",
            "a password": "password",
            "gpu_fanout is ansible": "opted_out",
            "another release": "old, other_code",
            "the command failed: It is damaged": "damaged",
            "ssh could not log in": "unknown_key",
        },
    ), ended.stdout
    verdicts = fleet.verdicts()
    del verdicts["password"]  # The user nobody cannot read this test's folder.
    assert verdicts == dict.fromkeys(verdicts, "pass") | {"unknown_key": "error"}
    assert not fleet.nodes["unknown_key"].loaded()


def test_become_applies_and_root_runs_no_other_users_command(fleet, need):
    need(os.geteuid() == 0 and shutil.which("sudo"), "root and sudo")
    node, foreign = fleet.add("a"), fleet.add("foreign")
    install_command(fleet)
    replace_command(node, 'echo "$SUDO_USER $(id -un)" >"$0.user"; exec "$0.real" "$@"')
    os.chown(foreign.root / "bin/fleetcheck-gpu", 65534, 65534)
    fleet.environment["ANSIBLE_BECOME_ALLOW_SAME_USER"] = "1"
    ended = fleet.play("validate", "--become", ansible_become_flags="-E")
    assert ways(ended.stdout) == (1, {"no command": "foreign"}), ended.stdout
    assert (node.root / "bin/fleetcheck-gpu.user").read_text() == "root root\n"


def test_a_silent_node_and_an_endless_one_cost_only_themselves(fleet):
    for name in ("sound", "silent", "endless", "chatty", "garbled"):
        fleet.add(name)
    install_command(fleet)
    replace_command(fleet.nodes["silent"], "exec tail --pid=$PPID -f /dev/null")
    replace_command(fleet.nodes["endless"], "exec cat /dev/zero")
    replace_command(fleet.nodes["chatty"], 'echo "Welcome: 100% {{ up }}"; exec "$0.real" "$@"')
    answer = json.dumps({"folder": "f", "finished": True, "events": pack([{"event": "record"}])})
    replace_command(fleet.nodes["garbled"], f"echo 'fleetcheck-gpu answer {answer}'")
    fleet.add("no_plugin", ansible_connection="pigeon")
    ended = fleet.play(gpu_validate_reconnect_timeout="1s")
    failed = dict.fromkeys(["endless", "garbled", "no_plugin"], TASK_FAILED)
    assert findings_by_host(fleet) == failed | {"silent": UNREACHABLE}, ended.stdout
    assert "pigeon" in fleet.report()["hosts"]["no_plugin"]["msg"]
    assert "longer than 4 MiB" in fleet.report()["hosts"]["endless"]["msg"]
    assert re.search(r"GPU probes: \d done, \d running", ended.stdout), ended.stdout


def under_a_long_load(fleet, *names):
    fleet.options["memtest"] = {"duration": "10m"}
    process = fleet.start()
    wait_until(lambda: all(fleet.nodes[name].loaded() for name in names))
    return process


def test_a_gateway_that_dies_costs_only_the_hosts_that_have_no_other(fleet):
    fleet.add("cut_off", gpu_fanout_gateways="gw1")
    fleet.add("has_two", gpu_fanout_gateways="gw[1-2]")
    fleet.add("direct")
    install_command(fleet)
    fleet.vars["gpu_validate_reconnect_timeout"] = "2s"
    fleet.options["memtest"] = {"duration": "8s"}
    with add_gateway(fleet, "gw1") as first, add_gateway(fleet, "gw2"):
        with fleet.start() as process:
            wait_until(lambda: all(node.loaded() for node in fleet.nodes.values()))
            first.stop()
            output = process.communicate(timeout=180)[0]
        assert (process.returncode, findings_by_host(fleet)) == (2, {"cut_off": UNREACHABLE}), output
        assert "gateway gw1" in fleet.report()["hosts"]["cut_off"]["msg"]

        wait_until(lambda: not processes_of(fleet.nodes["cut_off"]))
        fleet.play()
        assert fleet.verdicts() == {"cut_off": "error", "has_two": "pass", "direct": "pass"}
        first.start()
        assert fleet.play("validate", "--limit", "cut_off").returncode == 0


def test_a_gateway_without_clustershell_is_named(fleet):
    fleet.add("node", gpu_fanout_gateways="gateway")
    install_command(fleet)
    with add_gateway(fleet, "gateway") as gateway:
        (gateway.root / "python").write_text('#!/bin/sh\nexec /usr/bin/python3 -I -S "$@"\n')
        fleet.play()
    assert re.search("gateway has failed.*ClusterShell", fleet.report()["hosts"]["node"]["msg"])


@pytest.mark.parametrize("how", ["Ctrl-C", "cancel"])
def test_a_stop_ends_the_loads_and_keeps_what_was_found(fleet, how):
    fleet.add("direct")
    fleet.add("behind", gpu_fanout_gateways="gateway")
    fleet.add("bare")
    fleet.add("bad", gpu_validate_probes=["health"], gpu_validate_expected_gpu_count=2)
    install_command(fleet, "!bare")
    with add_gateway(fleet, "gateway"), under_a_long_load(fleet, "direct", "behind", "bare") as process:
        assert any(line.endswith("1 unfit so far: bad\n") for line in process.stdout)
        if how == "cancel":
            assert ways(fleet.play("cancel").stdout) == (3, {"no command": "bare"})
        else:
            os.killpg(process.pid, signal.SIGINT)
        output = process.communicate(timeout=120)[0]
    assert fleet.verdicts() == {"direct": "error", "behind": "error", "bare": "error", "bad": "fail"}, output
    assert "memtest" in fleet.report()["hosts"]["behind"]["probes"]
    wait_until(lambda: not any(map(processes_of, fleet.nodes.values())), 20)
    wait_until(
        lambda: f"Port={fleet.sshd.port}" not in subprocess.check_output(["ps", "-eww", "-o", "args"], text=True), 20
    )


def test_onboard_and_patrol_gate_the_nodes_and_refresh_their_settings(fleet, need, tmp_path):
    need(can_run(), "slurmctld, slurm-client and iproute2, and the right to make a network namespace")
    fleet.add("n1")
    fleet.add("n2").gpu.stuck_at_zero = [(0, 0)]
    fleet.add("n3")
    with Slurm(tmp_path / "slurm", ["n1", "n2", "n3"]) as slurm:
        fleet.vars |= slurm.gate_vars | gate.BRIEFLY
        install_command(fleet, "n1,n2")
        fleet.vars["gpu_validate_expected_gpu_count"] = 1
        ended = gate.play(fleet, "onboard")
        assert (ended.returncode, ways(ended.stdout)) == (2, (2, {"no command": "n3"})), ended.stdout
        assert (ended.stats["gpu_admitted"], ended.stats["gpu_held"]) == (["n1", "n3"], ["n2"])
        assert "brought up to date on n[1-2]" in ended.stdout
        before = logins(fleet.sshd)
        ended = gate.play(fleet, "patrol", "--limit", "n1,n2")
        assert (fleet.verdicts(), logins(fleet.sshd) - before) == ({"n1": "pass", "n2": "fail"}, 2), ended.stdout
        assert [name for name, (state, _reason) in slurm.states().items() if state != "open"] == ["n2"]
        assert slurm.reservations() == []


@pytest.mark.parametrize("fanout", ["ansible", "clustershell"])
def test_the_gates_settings_can_use_the_verdict_and_the_facts(fleet, fanout):
    fleet.add("a")
    known = "gpu_validate_result.status is defined and ansible_facts.gpu_info is defined"
    fleet.vars |= {"gpu_fanout": fanout, "gpu_gate_require_probes": f"{{{{ ['stress'] if {known} else [] }}}}"}
    assert gate.play(fleet, "onboard").stats["gpu_held"] == ["a"]


@pytest.mark.parametrize("fanout", ["ansible", "clustershell"])
def test_hosts_stay_ungrouped_and_a_second_playbook_takes_nothing_of_ours_for_a_setting(fleet, fanout):
    fleet.add("a")
    fleet.add("r1:n2", 2)
    (fleet.root / "group_vars").mkdir()
    (fleet.root / "group_vars/ungrouped.yml").write_text("gpu_validate_expected_gpu_count: 2")
    fleet.vars["gpu_validate_probes"] = ["health"]
    fleet.options["watch"] = {"duration": "1s"}
    install_command(fleet)
    fleet.vars["gpu_fanout"] = fanout
    fleet.extra_vars = {"gpu_hosts": "ungrouped", "gpu_job": "a"}
    lenient = {"import_playbook": "fleetcheck.gpu.validate", "vars": {"gpu_fail_hosts": False}}
    for plays in ("diagnose", [lenient, {"import_playbook": "fleetcheck.gpu.validate"}]):
        ended = fleet.play(plays)
        assert (ended.returncode, findings_by_host(fleet)) == (2, {"a": [("gpu.count", "fail", None)]}), ended.stdout
        assert "WARNING" not in ended.stdout


def test_ctrl_c_keeps_what_a_short_job_had_found(fleet):
    node = fleet.add("a", gpu_validate_probes=["health", "memtest"], gpu_validate_expected_gpu_count=2)
    install_command(fleet)
    fleet.options["memtest"] = {"duration": "20s"}
    with fleet.start() as process:
        wait_until(node.loaded)
        os.killpg(process.pid, signal.SIGINT)
        output = process.communicate(timeout=120)[0]
    assert "Wait for the probes" not in output
    assert ("gpu.count", "fail", None) in findings_by_host(fleet)["a"]


def test_cancel_works_whatever_is_wrong_with_the_fan_out(fleet):
    node = fleet.add("a")
    with under_a_long_load(fleet, "a") as process:
        assert fleet.play("cancel", gpu_fanout="clush").returncode == 0
        process.communicate(timeout=120)
    wait_until(lambda: not processes_of(node), 20)


def test_diagnose_names_the_rank_that_is_behind(fleet):
    nodes = [fleet.add(f"n{number}", 2) for number in (1, 2)]
    fleet.options["watch"] = {"duration": "2s"}
    install_command(fleet)
    with RunningJob(fleet.root / "job", nodes) as job:
        job.plant(stuck=3)
        ended = fleet.play("diagnose", gpu_job="n[1-2]")
    assert ways(ended.stdout) == (2, {}), ended.stdout
    assert "rank 3, on n2 GPU 1" in " ".join(ended.stdout.split())


def test_bad_settings_are_refused_before_any_load(fleet):
    fleet.add("a")
    fleet.add("b", gpu_validate_level="quik")
    for variables, cause in (
        ({"gpu_fanout": "clush"}, "Unknown gpu_fanout"),
        ({"gpu_fanout": "clustershell"}, "b: Unknown gpu_validate_level"),
        ({"gpu_fanout": "clustershell", "gpu_fanout_gateways": {"gw": "a"}}, "must be host names"),
    ):
        ended = fleet.play(**variables)
        assert (ended.returncode, cause in ended.stdout) == (2, True), ended.stdout
    assert not fleet.nodes["a"].loaded()
    assert not list(fleet.root.glob("gpu-reports/*/results.jsonl"))


@pytest.mark.parametrize("fanout", ["ansible", "clustershell"])
def test_hosts_that_an_importing_playbook_has_failed_or_left_out_stay_so(fleet, fanout):
    for name in ("a", "failed", "left_out", "z"):
        fleet.add(name)
    fleet.vars["gpu_fanout"] = fanout
    fail = {"hosts": "all", "gather_facts": False, "tasks": [{"fail": {}, "when": "inventory_hostname == 'failed'"}]}
    validate = {"import_playbook": "fleetcheck.gpu.validate"}
    ended = fleet.play([fail, validate | {"when": "inventory_hostname != 'left_out'"}])
    assert (ended.returncode, gate.loaded(fleet)) == (2, ["a", "z"]), ended.stdout
    assert fleet.verdicts() == {"a": "pass", "failed": "error", "z": "pass"}
    assert (fleet.play([fail, validate]).returncode, gate.loaded(fleet)) == (2, ["a", "left_out", "z"])
