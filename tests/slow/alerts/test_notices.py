"""Notices through the real Apprise, to a server on loopback."""

import importlib.util
import json
import multiprocessing
import subprocess
import sys
import zlib

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._alerts import addresses
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.slurm_reason import for_slurm
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._store import database
from tests.support import gate
from tests.support.alerts import PASSWORD, Inbox, series, verdicts
from tests.support.command import check
from tests.support.history import Diary
from tests.support.libraries import hiding
from tests.support.probes import run_module
from tests.support.slurm import Slurm, can_run


@pytest.fixture
def inbox(need, monkeypatch):
    need(importlib.util.find_spec("apprise"), "Apprise (PyPI: apprise)")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Inbox() as server:
        yield server


@pytest.fixture
def slurm(need, tmp_path, fleet):
    need(can_run(), "slurmctld, slurm-client and iproute2, and the right to make a network namespace")
    with Slurm(tmp_path / "slurm", ["n1", "n2", "n3"]) as server:
        fleet.vars |= server.gate_vars
        yield server


def put_in_the_vault(fleet, address):
    """Put the addresses in a vault, and return the arguments that open the vault."""
    (fleet.root / "password").write_text("open")
    command = [sys.executable, "-m", "ansible", "vault", "encrypt_string", "--vault-password-file=password", address]
    encrypted = subprocess.run(command, cwd=fleet.root, input="", capture_output=True, text=True, check=True).stdout
    (fleet.root / "group_vars").mkdir()
    (fleet.root / "group_vars/all.yml").write_text(f"gpu_notify:\n  - {encrypted}\n  - '{{{{ second_address }}}}'\n")
    return ["--vault-password-file=password"]


def files_with_the_password(fleet):
    files = [path for path in fleet.root.rglob("*") if path.is_file() and path.name != "hosts.yml"]
    with database.open_database(fleet.root / "gpu-reports/history.sqlite") as history:
        rows = b"".join(zlib.decompress(value) for (value,) in history.execute("SELECT value FROM state"))
    contents = {"the history": rows} | {path: path.read_bytes() for path in files}
    return [name for name, content in contents.items() if PASSWORD.encode() in content]


def test_a_patrol_tells_of_a_hooks_drain_and_of_the_limit_and_onboard_of_the_repair(fleet, slurm, inbox):
    nodes, reports = [fleet.add(f"n{number}") for number in (1, 2, 3)], fleet.root / "gpu-reports"
    vault = put_in_the_vault(fleet, inbox.address("chat"))
    fleet.vars["second_address"] = inbox.address("mail")
    fleet.environment["ANSIBLE_LOG_PATH"] = str(fleet.root / "ansible.log")
    # What a prolog leaves behind: the failure in the node's journal, and its reason in Slurm.
    nodes[0].gpu.stuck_at_zero = [(1 << 20, 3)]
    assert check(nodes[0], "--level=prolog").returncode == 1
    slurm.set("n1", "drain", for_slurm(f"prolog: memtest.errors on {nodes[0].gpu.address}"))
    leak = [{"name": "leak", "command": "echo @everyone the-output; exit 1"}]
    fleet.host_vars["n2"]["gpu_validate_site_checks"] = leak
    inbox.broken = {"mail"}

    first = gate.play(fleet, "patrol", "-vvv", *vault, gpu_gate_max_held=1, gpu_patrol_max_nodes=1)
    ((name, notice),) = inbox.take()
    assert (name, notice["title"]) == ("chat", "GPU nodes: 1 over the limit, 1 held"), first.stdout
    assert f"shared fault:\nn2: site.leak\n\nHeld:\nn1: memtest.errors on {nodes[0].gpu.address}" in notice["message"]
    assert "did not reach address 2 of gpu_notify" in " ".join(first.stdout.split())
    assert series(reports, "node_held") == {"n1": 1, "n2": 0, "n3": 0}
    assert (verdicts(reports), series(reports, "notices_undelivered")) == (fleet.verdicts(), {None: 1})
    metrics = (reports / "fleet.prom").read_text()
    assert "the-output" in (fleet.latest / "report.json").read_text()
    assert "the-output" not in metrics + json.dumps(notice)

    inbox.broken = set()
    judged = fleet.play("report", gpu_report_from="history")  # A report needs no vault password.
    assert (judged.returncode, inbox.take(), (reports / "fleet.prom").read_text()) == (0, [], metrics), judged.stdout

    nodes[0].gpu.stuck_at_zero = []
    fleet.options["memtest"] = {
        "tests": ["quick", "own_address", "random_blocks"]
    }  # the faults that the patrol and the prolog found
    second = gate.play(fleet, "onboard", "--limit=n1", *vault)
    assert second.stats["gpu_admitted"] == ["n1"], second.stdout
    assert inbox.titles() == [("chat", "GPU nodes: 1 back"), ("mail", "GPU nodes: 1 over the limit, 1 back")]
    assert verdicts(reports) == {"n1": "pass", "n2": "fail", "n3": "warn"}
    assert (series(reports, "node_held")["n1"], series(reports, "notices_undelivered")) == (0, {None: 0})

    slurm.set("n3", "drain", for_slurm("prolog: driver.no_cuda"))  # The node no longer has this fault.
    third = fleet.play("validate", "--limit=n3", *vault, gpu_validate_probes=["pcie"])
    bodies = [notice["message"].split("\n\n")[0] for _name, notice in inbox.take()]
    assert (bodies, series(reports, "node_held")["n3"]) == (["Held:\nn3: driver.no_cuda"] * 2, 1), third.stdout
    assert (PASSWORD in first.stdout + second.stdout + third.stdout, files_with_the_password(fleet)) == (False, [])


@pytest.mark.parametrize(
    ("playbook", "fault", "words"),
    [
        ("patrol", "no Apprise", "-m pip install apprise"),
        ("validate", "no such service", "cannot use address 2 of gpu_notify"),
        ("validate", "no vault password", "gpu_notify cannot be read"),
    ],
)
def test_what_would_keep_a_notice_from_being_sent_is_refused_before_any_load(fleet, inbox, playbook, fault, words):
    node = fleet.add("a")
    fleet.vars["second_address"] = inbox.address("mail")
    vault = put_in_the_vault(fleet, inbox.address("chat"))
    if fault == "no Apprise":
        fleet.environment |= hiding(fleet.root, "apprise")
    elif fault == "no such service":
        fleet.vars["second_address"] = inbox.address("mail").replace("json", "nonesuch")
    else:
        vault = []
    ended = fleet.play(playbook, *vault)
    assert words in " ".join(ended.stdout.split()), ended.stdout
    assert (ended.returncode != 0, bool(node.loaded()), PASSWORD in ended.stdout) == (True, False, False)


def test_runs_that_end_at_once_tell_each_address_once_and_a_silent_one_is_given_up(node, tmp_path, inbox, monkeypatch):
    node.gpu.wrong_words_per_product = 1
    facts = run_module("stress", node, fail_on="never")["ansible_facts"]
    diary = Diary(tmp_path / "reports", gpu_notify=f"{inbox.address('chat')},{inbox.address('mail')}")
    recordings = [diary.start({"n": facts}) for _ in range(3)]
    runs = [multiprocessing.get_context("fork").Process(target=each.finish, args=[False]) for each in recordings[:2]]
    inbox.broken = {"mail"}
    for run in runs:
        run.start()
    for run in runs:
        run.join()
    assert ([run.exitcode for run in runs], inbox.titles()) == ([0, 0], [("chat", "GPU nodes: 1 unfit")])

    inbox.broken, inbox.silent = set(), {"mail"}
    with monkeypatch.context() as patch:
        patch.setattr(addresses, "LIMIT_S", 3)
        recordings[2].finish(partial=False)
    assert (recordings[2].failure, inbox.titles()) == (None, [])
    assert diary.warnings == [
        "The notice did not reach address 2 of gpu_notify: there was no answer in 3 s. The next run tries again."
    ]
    inbox.silent = set()
    diary.host(facts)
    assert inbox.titles() == [("mail", "GPU nodes: 1 unfit")]


def test_a_passive_validation_tells_of_a_hooks_drain_and_takes_a_node_with_a_job_as_it_is(fleet, slurm, inbox):
    fleet.vars["gpu_notify"] = [inbox.address("ops")]
    node = fleet.add("n1")
    fleet.add("n2")
    node.gpu.stuck_at_zero = [(1 << 20, 3)]
    assert check(node, "--level=prolog").returncode == 1
    slurm.set("n1", "drain", for_slurm(f"prolog: memtest.errors on {node.gpu.address}"))
    assert slurm.allocate("n2")
    run = gate.play(fleet, "validate", gpu_validate_level="passive", gpu_validate_probes=["health"])
    assert fleet.verdicts() == {"n1": "fail", "n2": "pass"}, run.stdout
    assert [notice["title"] for _name, notice in inbox.take()] == ["GPU nodes: 1 held"]


def test_a_node_whose_drain_a_person_has_taken_over_is_back_only_once_it_is_resumed(fleet, slurm, inbox):
    fleet.vars["gpu_notify"] = [inbox.address("ops")]
    gpu = fleet.add("n1").gpu
    gpu.stuck_at_zero = [(1 << 20, 3)]
    gate.play(fleet, "onboard")
    assert len(inbox.take()) == 1
    gpu.stuck_at_zero = []
    slurm.set("n1", "drain", "bob: fans")
    for playbook in ("validate", "onboard"):
        gate.play(fleet, playbook)
        assert (fleet.verdicts(), inbox.take()) == ({"n1": "pass"}, [])
    slurm.run("scontrol", "update", "nodename=n1", "state=resume")
    gate.play(fleet, "validate")
    assert "1 back" in str(inbox.take())
