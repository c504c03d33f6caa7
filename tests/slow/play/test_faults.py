"""Whatever goes wrong on one GPU or host, the real playbook ends with a whole report that marks only that one."""

import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.support.fleet import Fleet
from tests.support.paths import TESTS
from tests.support.probes import checks, statuses
from tests.support.sshd import Sshd, free_port
from tests.support.waiting import processes_of, wait_until


def long_probe(fleet, seconds=300):
    fleet.vars["gpu_validate_probes"] = ["health", "memtest"]
    fleet.options["memtest"] = {"tests": "solid, bit_fade", "fade_time": seconds / 2}


def wait_for_load(fleet):
    wait_until(lambda: all(node.loaded() for node in fleet.nodes.values()))


def nothing_is_left(fleet):
    return not any(map(processes_of, fleet.nodes.values()))


def kill(pids):
    subprocess.run(["kill", "-KILL", *map(str, pids)], capture_output=True)


def wrapper(path, *lines):
    path.write_text("#!/bin/sh\n" + "\n".join(lines) + "\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def second_sshd():
    with tempfile.TemporaryDirectory(prefix="sshd-") as folder, Sshd(folder) as server:
        yield server


def test_workers_that_hang_crash_are_killed_or_print_rubbish(fleet):
    fleet.vars["gpu_validate_probes"] = ["health", "uvm", "memtest"]
    fleet.options["uvm"] = {"timeout": 20}
    for how in ("hang", "crash", "killed", "rubbish"):
        fleet.add(how, gpus=2).gpus[1].cuda_faults["launch"] = how
    fleet.play()
    hosts = fleet.report()["hosts"]
    assert {name: (statuses(host), checks(host)) for name, host in hosts.items()} == {
        "hang": (["pass", "fail"], [("gpu.hung", "fail")]),
        "crash": (["pass", "error"], [("worker.crashed", "error")]),
        "killed": (["pass", "error"], [("worker.crashed", "error")]),
        "rubbish": (["pass", "pass"], []),
    }
    assert "memory" in hosts["killed"]["msg"]
    assert nothing_is_left(fleet)


def test_a_batch_that_is_wholly_unreachable_does_not_end_the_run_and_batches_take_turns(tmp_path, sshd):
    fleet = Fleet(tmp_path, sshd)
    long_probe(fleet, 2)
    fleet.add("a", ansible_port=free_port())
    fleet.add("b")
    fleet.add("c")
    fleet.play(gpu_validate_batch_size=1)
    assert fleet.verdicts() == {"a": "error", "b": "pass", "c": "pass"}
    b, c = (float((fleet.nodes[name].root / "loads").read_text().split()[1]) for name in "bc")
    assert c - b >= 2


def test_a_staggered_node_waits_for_its_turn(fleet):
    for name in "ab":
        fleet.add(name)
    began = time.time()
    fleet.play(gpu_validate_probes="uvm", gpu_validate_stagger="20s")
    assert fleet.verdicts() == {"a": "pass", "b": "pass"}
    a, b = (float((fleet.nodes[name].root / "loads").read_text().split()[1]) for name in "ab")
    assert b >= max(a, began + 20)


def test_more_hosts_than_forks_are_all_loaded_at_once(fleet):
    long_probe(fleet)
    for name in "abc":
        fleet.add(name)
    with fleet.start("validate", "--forks", "1") as run:
        wait_for_load(fleet)
        assert all(map(processes_of, fleet.nodes.values()))
        assert fleet.play("cancel").returncode == 0
        run.communicate()
    assert [checks(host) for host in fleet.report()["hosts"].values()] == [[("run.incomplete", "error")]] * 3


@pytest.mark.parametrize(
    ("fate", "expected"),
    [("returns", []), ("stays away", [("host.unreachable", "error")]), ("reboots", [("run.incomplete", "error")])],
)
def test_a_host_that_drops_midway(tmp_path, sshd, second_sshd, fate, expected):
    fleet = Fleet(tmp_path, sshd)
    long_probe(fleet, 10)
    fleet.add("steady")
    patience = 1 if fate == "stays away" else 120
    shaky = fleet.add("shaky", **second_sshd.host_vars, gpu_validate_reconnect_timeout=patience)
    with fleet.start() as run:
        assert any("Wait for the probes" in line for line in run.stdout)
        wait_for_load(fleet)
        second_sshd.stop()
        if fate == "reboots":
            kill(processes_of(shaky))
        if fate != "stays away":
            second_sshd.start()
        run.communicate()
    assert {name: checks(host) for name, host in fleet.report()["hosts"].items()} == {"steady": [], "shaky": expected}
    wait_until(lambda: nothing_is_left(fleet))


def test_a_connection_that_goes_silent_is_replaced(tmp_path, second_sshd):
    fleet = Fleet(tmp_path, second_sshd)
    long_probe(fleet, 10)
    fleet.add("silent", ansible_ssh_args="-o ControlMaster=auto -o ControlPersist=30s")
    with fleet.start() as run:
        assert any("Wait for the probes" in line for line in run.stdout)
        second_sshd.freeze()
        try:
            output = run.communicate(timeout=140)[0]
        finally:
            second_sshd.stop()
    assert fleet.verdicts() == {"silent": "pass"}, output


def test_a_node_whose_commands_never_end_does_not_hold_up_the_run(tmp_path, sshd):
    """As when its home is on an NFS server that has gone."""
    fleet = Fleet(tmp_path, sshd)
    fleet.add("good")
    stuck = tmp_path / "stuck"
    hang = f"echo $$ >>{stuck}; exec sleep 300"
    second_call = f'test -e "$0.called" && {{ {hang}; }}; : >"$0.called"; exec {sys.executable} "$@"'
    for name, script in {"from_the_start": hang, "midway": second_call}.items():
        fleet.add(name, ansible_python_interpreter=wrapper(tmp_path / name, script), gpu_validate_reconnect_timeout=1)
    try:
        fleet.play(gpu_validate_probes="health")
    finally:
        kill(stuck.read_text().split())
    hosts = fleet.report()["hosts"]
    assert fleet.verdicts() == {"good": "pass", "from_the_start": "error", "midway": "error"}
    for name in ("from_the_start", "midway"):
        assert checks(hosts[name]) == [("host.unreachable", "error")]
        assert "no answer" in hosts[name]["msg"]


def test_full_disks_and_a_read_only_home(fleet, need):
    need(subprocess.run(["unshare", "-m", "true"], capture_output=True).returncode == 0, "root, to mount")
    small = fleet.root / "small"
    small.mkdir()
    fill = "mount -t tmpfs -o size=1m none {0}"
    home = f"mount -t tmpfs -o ro none {small}; export HOME={small}"
    everywhere = [fill.format(place) for place in ("/var/tmp", "/dev/shm")] + ["mount --bind /tmp /tmp -o ro"]
    cases = {
        "one_full": f"{fill.format(small)}; export TMPDIR={small}",
        "all_full": "; ".join([fill.format(small), *everywhere, f"export TMPDIR={small}"]),
        "read_only_home": home,
    }
    for name, script in cases.items():
        python = wrapper(fleet.root / name, f'exec unshare -m sh -c \'{script}; exec {sys.executable} "$@"\' - "$@"')
        fleet.add(name, ansible_python_interpreter=python, ansible_pipelining=True)
    fleet.add("good")
    fleet.play(gpu_validate_probes="health, uvm")
    assert fleet.verdicts() == {"good": "pass", "one_full": "pass", "all_full": "error", "read_only_home": "pass"}
    assert "No space left" in fleet.report()["hosts"]["all_full"]["msg"]


def test_a_user_who_is_not_root(need):
    need(os.geteuid() == 0 and Path("/usr/bin/python3").exists(), "root, to become nobody, and /usr/bin/python3")
    nobody = pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        fleet = Fleet(folder)
        fakes = shutil.copytree(TESTS / "support/fakes", fleet.root / "fakes")
        drop = f"exec setpriv --reuid {nobody.pw_uid} --regid {nobody.pw_gid} --clear-groups /usr/bin/python3"
        python = wrapper(fleet.root / "nobody", "cd /", f'HOME=/nonexistent {drop} "$@"')
        node = fleet.add("a", ansible_python_interpreter=python, ansible_pipelining=True).write()
        os.chown(node.root, nobody.pw_uid, nobody.pw_gid)
        worker = wrapper(
            fleet.root / "worker", f'STAND_IN_NODE={node.root} PYTHONPATH={fakes} exec /usr/bin/python3 "$@"'
        )
        fleet.options["all"] = node.options | {"python": worker}
        ran = fleet.play()
        assert fleet.verdicts() == {"a": "pass"}, ran.stdout
        assert (node.root / "loads").stat().st_uid == nobody.pw_uid


def test_a_python_that_is_too_old_and_a_set_up_that_fails(fleet, need):
    old = os.environ.get("FLEETCHECK_TOO_OLD_PYTHON")
    need(old, "FLEETCHECK_TOO_OLD_PYTHON, a Python 3.8")
    fleet.add("good")
    fleet.add("old", ansible_python_interpreter=old)
    old_worker = fleet.add("old_worker")
    fleet.host_vars["old_worker"] = {"gpu_validate_options": {"all": old_worker.options | {"python": old}}}
    fleet.add("no_wheels", gpu_validate_options={}, gpu_runtime_wheelhouse="/no/wheels", gpu_runtime_path="runtime")
    fleet.play(gpu_validate_probes="health")
    hosts = fleet.report()["hosts"]
    assert fleet.verdicts() == {"good": "pass", "old": "error", "old_worker": "error", "no_wheels": "error"}
    for name in ("old", "old_worker"):
        assert "Python 3.9 or later is needed" in hosts[name]["msg"]
    assert checks(hosts["no_wheels"]) == [("runtime.setup", "error")]


def test_two_operators_never_load_one_node_at_once(tmp_path):
    first, second = Fleet(tmp_path / "first"), Fleet(tmp_path / "second")
    long_probe(first)
    shared = first.add("shared")
    second.nodes["shared"], second.host_vars["shared"] = shared, {}
    second.add("own")
    with first.start() as run:
        wait_for_load(first)
        second.play(gpu_validate_lock_timeout=1, gpu_validate_probes="health, uvm")
        assert (second.verdicts(), len(shared.loaded())) == ({"shared": "error", "own": "pass"}, 1)
        assert checks(second.report()["hosts"]["shared"]) == [("node.locked", "error")]
        first.play("cancel")
        run.communicate()
    assert nothing_is_left(first)


@pytest.mark.parametrize("become", [[], ["--become", "--become-method=su"]], ids=["plain", "become"])
def test_ctrl_c_cancels_the_jobs_and_leaves_a_partial_report(tmp_path, sshd, need, become):
    need(not become or os.geteuid() == 0, "root, for su without a password")
    fleet = Fleet(tmp_path, sshd)
    long_probe(fleet)
    fleet.add("quick", gpu_validate_probes="uvm")
    fleet.add("slow")
    fleet.vars["ansible_become_user"] = "root"
    fleet.environment["ANSIBLE_BECOME_ALLOW_SAME_USER"] = "1"
    with fleet.start("validate", *become) as run:
        assert any(line.startswith("GPU probes: 1 done, 1 running") for line in run.stdout)
        os.killpg(run.pid, signal.SIGINT)
        output = run.communicate()[0]
    assert (fleet.report()["run"]["partial"], fleet.verdicts()) == (True, {"quick": "pass", "slow": "error"}), output
    assert nothing_is_left(fleet), output


def test_after_kill_9_cancel_frees_the_nodes_and_report_rebuilds_the_run(fleet):
    long_probe(fleet)
    fleet.add("a")
    with fleet.start() as run:
        wait_for_load(fleet)
        forks = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
        kill([run.pid, *forks])
    assert not nothing_is_left(fleet)
    assert fleet.play("cancel").returncode == 0
    assert nothing_is_left(fleet)

    (killed,) = fleet.latest.parent.iterdir()
    with (killed / "results.jsonl").open("a") as results:
        results.write('{"event":"record","host":"a","rec')
    assert fleet.play("report", gpu_report_from=str(killed)).returncode == 0
    assert (fleet.report()["run"]["partial"], fleet.verdicts()) == (True, {"a": "error"})
    fleet.play(gpu_validate_probes="uvm")
    assert fleet.verdicts() == {"a": "pass"}
