"""The playbook evidence, on stand-in nodes with stand-in tools."""

import gzip
import json
import os
import shutil
from pathlib import Path

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.processes import process_identity
from tests.support.evidence import SMI_OUTPUT, Archive, calls, fit_tools
from tests.support.fleet import Fleet
from tests.support.history import replace_gpu
from tests.support.paths import TESTS
from tests.support.sshd import SSHD, Sshd

XID = "[ 4000.000000] NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n"
BUG_REPORT = "nvidia-bug-report.log.gz"
IS_ROOT = os.geteuid() == 0
SAVED_RUNS = TESTS / "saved_runs"


def add_unfit(fleet, name, **host_vars):
    node = fleet.add(name, layout="direct", **host_vars)
    node.log += XID
    return node


def evidence(fleet, *arguments, **variables):
    ended = fleet.play("evidence", *arguments, **variables)
    assert ended.returncode == 0, ended.stdout
    return ended.stdout


@pytest.fixture(scope="module")
def validated(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("fleet"))
    fit_tools(fleet.add("fit"))
    fit_tools(add_unfit(fleet, "plain"))
    hang = f'sleep 600 & echo "$! $TMPDIR" >> {fleet.root}/nodes/hung/calls; wait'
    hung = add_unfit(fleet, "hung", gpu_evidence_timeout="40s", gpu_evidence_bug_report="full")
    fit_tools(hung, smi=f"echo begun; {hang}", bug_report=hang)
    flooding = add_unfit(fleet, "flooding", gpu_evidence_max_size="1MiB")
    fit_tools(flooding, "head -c 3000000 /dev/urandom | base64", 'head -c 3000000 /dev/urandom >> "$file.gz"')
    flooding.log = "[    1.000000] an old line\n" * 20_000 + flooding.log
    operator = add_unfit(fleet, "operator", gpu_evidence_bug_report=False)
    fit_tools(operator, 'ls "$LD_LIBRARY_PATH"; exit 15', driver_root="run/nvidia/driver")
    version = operator.files["sys/module/nvidia/version"]
    for name in ("libnvidia-ml.so.1", f"libnvidia-ml.so.{version}", "libc.so.6"):
        operator.files[f"run/nvidia/driver/usr/lib64/{name}"] = ""
    fleet.play("validate", gpu_validate_probes="health")
    return fleet


@pytest.fixture
def fleet(validated):
    shutil.rmtree(validated.latest / "evidence", ignore_errors=True)
    for node in validated.nodes.values():
        (node.root / "calls").unlink(missing_ok=True)
    return validated


def test_an_archive_holds_what_a_vendor_asks_for_and_is_kept_the_next_time(fleet, monkeypatch, tmp_path):
    monkeypatch.setitem(fleet.environment, "TMPDIR", str(tmp_path))
    runs = sorted(fleet.latest.parent.iterdir())
    assert "plain.tar.gz written" in evidence(fleet, "--limit", "plain,fit")
    archive = Archive(fleet.latest, "plain")
    assert [path.name for path in archive.path.parent.iterdir()] == ["plain.tar.gz"]
    assert archive.path.stat().st_mode & 0o777 == 0o600
    assert archive.files["ticket.txt"] == (fleet.latest / "tickets/plain.txt").read_bytes()
    assert json.loads(archive.files["report.json"])["hosts"] == {"plain": fleet.report()["hosts"]["plain"]}
    assert SMI_OUTPUT in archive.files["nvidia-smi-q.txt"].decode()
    assert archive.files["kernel.log"].decode() == fleet.nodes["plain"].log
    assert b"\n  0000:3b:00.0 [0x10de:" in archive.files["pci-tree.txt"]
    assert b"3D controller" in archive.files["lspci.txt"]
    if IS_ROOT:
        assert gzip.decompress(archive.files[BUG_REPORT]) == b"mode safe\n"
        assert set(archive.states.values()) == {"collected"}
    else:
        assert "needs root" in archive.why[BUG_REPORT]
    assert (calls(fleet.nodes["fit"]), fleet.nodes["plain"].loaded(), list(tmp_path.iterdir())) == ([], [], [])
    assert sorted(fleet.latest.parent.iterdir()) == runs

    first = archive.path.stat().st_ino
    assert "kept as it is" in evidence(fleet, gpu_hosts="plain")
    assert archive.path.stat().st_ino == first
    evidence(fleet, gpu_hosts="plain", gpu_evidence_replace=True)
    assert archive.path.stat().st_ino != first


def test_tools_that_hang_flood_or_fail_cost_only_their_own_files(fleet):
    output = evidence(fleet, "--limit", "!plain")
    hung, flooding, operator = (Archive(fleet.latest, name) for name in ("hung", "flooding", "operator"))
    assert "nvidia-smi-q.txt is incomplete. nvidia-smi did not end within 8 s." in output
    assert (hung.files["nvidia-smi-q.txt"], hung.states["lspci.txt"]) == (b"begun\n", "collected")
    assert [
        each for each in calls(fleet.nodes["hung"]) if process_identity(int(each[0])) or Path(each[1]).exists()
    ] == []

    assert flooding.path.stat().st_size <= 1 << 20
    assert flooding.files["kernel.log"].endswith(XID.encode())
    assert all("gpu_evidence_max_size" in flooding.why[file] for file in ("kernel.log", "nvidia-smi-q.txt"))

    assert b"libnvidia-ml.so.1" in operator.files["nvidia-smi-q.txt"]
    assert b"libc.so.6" not in operator.files["nvidia-smi-q.txt"]
    assert operator.why["nvidia-smi-q.txt"] == "nvidia-smi ended with status 15."
    assert operator.why[BUG_REPORT] == "gpu_evidence_bug_report is off."
    if IS_ROOT:
        assert gzip.decompress(hung.files[BUG_REPORT]) == b"mode safe\n"
        assert "did not end" in hung.why[BUG_REPORT]
        assert "It was cut" in flooding.why[BUG_REPORT]


def test_check_mode_asks_no_node_and_writes_nothing(fleet):
    assert evidence(fleet, "--check").count("would be written") == 4
    assert not (fleet.latest / "evidence").exists()
    assert not any(map(calls, fleet.nodes.values()))


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"gpu_evidence_timeout": "soon"}, "gpu_evidence_timeout is 'soon'"),
        ({"gpu_report_from": "history"}, "must name one saved run"),
        ({"gpu_hosts": "nobody"}, "No host matches gpu_hosts"),
    ],
)
def test_bad_settings_are_refused_before_any_node_is_asked(fleet, variables, complaint):
    ended = fleet.play("evidence", **variables)
    assert ended.returncode != 0
    assert complaint in ended.stdout
    assert not any(map(calls, fleet.nodes.values()))


def test_a_folder_that_cannot_be_written_fails_the_playbook(fleet):
    (fleet.latest / "evidence").touch()
    ended = fleet.play("evidence", gpu_hosts="plain")
    (fleet.latest / "evidence").unlink()
    assert ended.returncode != 0
    assert "The evidence of 1 host could not be saved." in ended.stdout


def test_a_run_with_no_unfit_host(tmp_path):
    fleet = Fleet(tmp_path)
    fleet.add("fit")
    fleet.play("validate", gpu_validate_probes="health")
    assert "has no unfit host" in evidence(fleet)
    assert not (fleet.latest / "evidence").exists()


def test_a_run_of_release_1_1_0_whose_hosts_are_not_in_the_inventory(tmp_path):
    fleet, old = Fleet(tmp_path), tmp_path / "old"
    fleet.add("another")
    old.mkdir()
    (old / "results.jsonl").write_bytes(gzip.decompress((SAVED_RUNS / "1.1.0/faults/results.jsonl.gz").read_bytes()))
    assert "not in the inventory" in evidence(fleet, gpu_report_from=str(old))
    archives = [Archive(old, path.name.removesuffix(".tar.gz")) for path in (old / "evidence").iterdir()]
    assert len(archives) > 1
    for archive in archives:
        assert set(archive.files) == {"ticket.txt", "report.json"}
        assert f"Host:          {archive.manifest['host']}\n" in archive.files["ticket.txt"].decode()


def test_over_ssh_a_host_that_is_down_gets_its_ticket_and_is_asked_again(need, tmp_path):
    need(SSHD, "an OpenSSH server")
    sshd = Sshd(tmp_path / "sshd")
    fleet = Fleet(tmp_path / "fleet", sshd)
    fit_tools(add_unfit(fleet, "n"))
    with sshd:
        fleet.play("validate", gpu_validate_probes="health")
    assert "Nothing came from the node" in evidence(fleet)
    down = Archive(fleet.latest, "n")
    assert (set(down.files), down.manifest["node_reached"]) == ({"ticket.txt", "report.json"}, False)
    assert "ssh" in down.why["kernel.log"].lower()
    with sshd:
        assert "Nothing came from the node" not in evidence(fleet)
    assert "kept as it is" in evidence(fleet, gpu_evidence_replace=True)
    assert XID.encode() in Archive(fleet.latest, "n").files["kernel.log"]


def test_after_a_merge_with_no_history_a_lost_gpu_keeps_its_serial(tmp_path):
    fleet, runs = Fleet(tmp_path), []
    fleet.vars |= {"gpu_history": False, "gpu_validate_probes": "health"}
    gpu = fleet.add("n", 2).gpus[1]
    replace_gpu(gpu, 2)
    for _ in range(2):
        fleet.play("validate")
        runs.append(str(fleet.latest.resolve()))
        gpu.in_nvml = False
    fleet.play("report", gpu_report_from=runs)
    evidence(fleet, gpu_evidence_bug_report=False)
    assert b"Serial:        7770000000002 (last known)" in Archive(fleet.latest, "n").files["ticket.txt"]
