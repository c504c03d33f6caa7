"""A signal stops onboard or patrol during stress, after compute has failed a node. With a real slurmctld."""

import os
import pty
import re
import shlex
import signal
import time

import pytest

from tests.support import gate
from tests.support.probes import checks
from tests.support.slurm import Slurm, can_run
from tests.support.waiting import processes_of, wait_until

UNREACHABLE = "host.unreachable (fleetcheck.gpu error #e00a)"


@pytest.fixture
def slurm(need, tmp_path, fleet):
    need(can_run(), "slurmctld, slurm-client and iproute2, and the right to make a network namespace")
    with Slurm(tmp_path / "slurm", [f"n{number}" for number in range(1, 5)]) as server:
        fleet.vars |= server.gate_vars
        yield server


def drained(slurm):
    return {node: reason for node, (state, reason) in slurm.states().items() if state != "open"}


def reserved(slurm):
    return [re.search(r" Nodes=(\S+)", line)[1] for line in slurm.reservations()]


def stop(process, number=signal.SIGINT, send=os.killpg):
    send(process.pid, number)
    return process.communicate(timeout=180)[0]


@pytest.mark.parametrize(
    ("playbook", "number", "send"),
    [
        ("onboard", signal.SIGINT, os.killpg),
        ("patrol", signal.SIGTERM, os.kill),
        ("onboard", signal.SIGHUP, os.killpg),
    ],
    ids=["INT", "TERM", "HUP"],
)
def test_what_had_failed_is_held_and_nothing_is_admitted(fleet, slurm, playbook, number, send):
    gate.add_with_a_wrong_sm(fleet, "n1")
    fleet.add("n2")
    fleet.add("n3")
    slurm.set("n3", "drain", UNREACHABLE)
    if number == signal.SIGHUP:
        window, fleet.output = pty.openpty()
    with gate.start_until_stress(fleet, playbook) as process:
        assert reserved(slurm) == ["n[1-2]"]
        if number == signal.SIGHUP:  # The terminal is gone, and every write to it fails.
            os.close(fleet.output)
            os.close(window)
        output = stop(process, number, send)

    held = drained(slurm)
    assert (held.keys(), held["n3"], reserved(slurm)) == ({"n1", "n3"}, UNREACHABLE, []), output
    assert re.match(r"compute\.wrong_sm on .*; must pass: compute\S* for compute\.wrong_sm@", held["n1"])
    assert not any(map(processes_of, fleet.nodes.values()))
    report = fleet.report()
    assert (report["run"]["partial"], fleet.verdicts()) == (True, {"n1": "fail", "n2": "error", "n3": "error"})
    assert checks(report["hosts"]["n2"]) == [("run.incomplete", "error")]
    told = {name: (each["admitted"], each["deferred"]) for name, each in gate.decisions(fleet).items()}
    assert told == {"n1": (False, False), "n2": (False, True), "n3": (False, False)}
    assert process.returncode == 99 or number == signal.SIGHUP  # Python has its own code for a lost terminal.
    assert process.returncode != 0


def test_waivers_and_the_limit_apply(fleet, slurm):
    waivers = [{"check": check, "reason": "Known"} for check in ("compute.wrong_sm", "stress.hot_sm")]
    gate.add_with_a_wrong_sm(fleet, "n1", gpu_validate_waivers=waivers)
    gate.add_with_a_wrong_sm(fleet, "n2")
    gate.add_with_a_wrong_sm(fleet, "n3")
    with gate.start_until_stress(fleet, "onboard", gpu_gate_max_held=1) as process:
        output = stop(process)
    assert (list(drained(slurm)), reserved(slurm)) == (["n2"], []), output
    assert "n3: NOT GATED (fail: compute." in output


def test_a_node_that_cannot_be_stopped_or_held_stays_reserved(fleet, slurm):
    def refusing(name, condition, command):
        script = fleet.root / name
        script.write_text(f'#!/bin/sh\n{condition} && exit 1\nexec {shlex.join(command)} "$@"\n')
        script.chmod(0o755)
        return str(script)

    cut_off = fleet.root / "cut-off"
    python = refusing("python", f"[ -e {cut_off} ]", [fleet.vars["ansible_python_interpreter"]])
    scontrol = refusing("scontrol", 'case "$*" in *state=drain*) ;; *) false;; esac', slurm.command("scontrol"))
    gate.add_with_a_wrong_sm(fleet, "n1")
    lost = fleet.add("n2", ansible_python_interpreter=python)
    fleet.add("n3")
    with gate.start_until_stress(fleet, "onboard", gpu_gate_scontrol=[scontrol]) as process:
        cut_off.touch()
        output = stop(process)
    cut_off.unlink()
    assert fleet.play("cancel").returncode == 0
    wait_until(lambda: not processes_of(lost))
    assert (drained(slurm), reserved(slurm)) == ({}, ["n[1-2]"]), output
    assert "The probes on n2 may still run" in output
    assert "stay reserved until their time is up: n[1-2]" in output


def test_a_run_that_is_stopped_as_it_reserves_gives_the_nodes_back(fleet, slurm):
    node, made = fleet.add("n1"), fleet.root / "made"
    script = fleet.root / "scontrol"
    lines = [f'{shlex.join(slurm.command("scontrol"))} "$@" || exit', f'[ "$1" = create ] && touch {made} && sleep 100']
    script.write_text("\n".join(["#!/bin/sh", *lines, "exit 0\n"]))
    script.chmod(0o755)
    with fleet.start("onboard", gpu_gate_scontrol=[str(script)]) as process:
        wait_until(made.exists)
        assert reserved(slurm) == ["n1"]
        output = stop(process)
    assert (drained(slurm), reserved(slurm), node.loaded()) == ({}, [], []), output


def test_under_nohup_a_hangup_stops_nothing(fleet, slurm):
    node, fleet.launcher = fleet.add("n1"), ["nohup"]
    fleet.vars |= gate.BRIEFLY
    with fleet.start("onboard") as process:
        wait_until(node.loaded)
        output = stop(process, signal.SIGHUP)
    assert (process.returncode, gate.decisions(fleet)["n1"]["admitted"]) == (0, True), output


def test_a_further_ctrl_c_gives_up_a_silent_node_and_the_others_are_still_held(fleet, slurm):
    silent, asked, python = fleet.root / "silent", fleet.root / "asked", fleet.root / "python"
    hang = f"[ -e {silent} ] && touch {asked} && sleep 600"
    python.write_text(f'#!/bin/sh\n{hang}\nexec {fleet.vars["ansible_python_interpreter"]} "$@"\n')
    python.chmod(0o755)
    gate.add_with_a_wrong_sm(fleet, "n1", gpu_validate_probes=["compute"])
    node = fleet.add("n2", ansible_python_interpreter=str(python))
    fleet.options["stress"] = {"duration": "10m"}
    fleet.vars |= {"gpu_validate_probes": ["stress"], "gpu_gate_require_probes": []}
    with fleet.start("onboard") as process:
        assert any(line.startswith("GPU probes: 1 done, 1 running") for line in process.stdout)
        silent.touch()
        os.killpg(process.pid, signal.SIGINT)
        assert any(line.startswith("Cancelling the GPU probes") for line in process.stdout)
        asked.unlink(missing_ok=True)
        wait_until(asked.exists)
        time.sleep(1)  # Two signals within a second count as one.
        output = stop(process)
    silent.unlink()
    assert fleet.play("cancel").returncode == 0
    wait_until(lambda: not processes_of(node))
    assert (list(drained(slurm)), reserved(slurm)) == (["n1"], ["n2"]), output
    assert fleet.verdicts() == {"n1": "fail", "n2": "error"}
