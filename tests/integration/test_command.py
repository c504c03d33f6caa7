"""The command fleetcheck-gpu, on stand-in nodes."""

import json
import os

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._worker.lock import node_lock
from tests.support import command
from tests.support.command import check, verdict
from tests.support.probes import checks
from tests.support.waiting import wait_until

PROLOG = ("--level", "prolog")
BRIEF = ("--set", 'options={"compute": {"rounds": 2, "units": ["integer"]}}')


def job(gpus):
    return {"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": gpus, "CUDA_VISIBLE_DEVICES": "0"}


def test_passive_loads_nothing_and_takes_no_lock(node):
    node.write()
    with node_lock(str(node.root)):
        ended = check(node, "--name", "n1")
    assert ended.returncode == 0, ended
    assert ended.stdout.splitlines()[1].split()[:2] == ["health", "pass"]
    assert ended.stdout.splitlines()[-1].startswith("n1: pass at the level passive.")
    assert node.loaded() == []


@pytest.mark.versions
def test_a_fault_starts_the_line_and_is_in_the_metrics(node, tmp_path):
    node.log += "[ 4000.0] NVRM: Xid (PCI:0000:00:06): 79, GPU has fallen off the bus.\n"
    ended = check(node, "--line", "--name", "n1", "--prometheus", tmp_path / "gpu.prom")
    assert ended.returncode == 1
    (line,) = ended.stdout.splitlines()
    assert line.startswith("xid.fatal on 0000:00:06.0")
    assert 'host="n1"' in (tmp_path / "gpu.prom").read_text()
    assert "xid.fatal" in (tmp_path / "gpu.prom").read_text()


def test_thresholds_and_waivers_are_the_playbooks(node, tmp_path):
    settings = tmp_path / "gpu.yml"
    settings.write_bytes(b"\xef\xbb\xbf---\r\nansible_user: root\r\ngpu_validate_expected_gpu_count: 8\r\n")
    failed = verdict(node, "--config", settings)
    assert failed["status"] == "fail"
    assert check(node, "--config", settings, "--set", "expected_gpu_count=1").returncode == 0
    waivers = [{"check": failed["findings"][0]["check"], "reason": "Seven are on order"}]
    assert check(node, "--config", settings, "--set", f"waivers={json.dumps(waivers)}").returncode == 0


def test_a_merged_setting_counts_and_a_wrongly_prefixed_one_is_told_of(node, tmp_path):
    settings = tmp_path / "gpu.yml"
    settings.write_text(
        "common: &common\n  gpu_validate_expected_gpu_count: 8\n<<: *common\ngpu_expected_cpu_count: 1\n"
    )
    ended = check(node, "--line", "--config", settings)
    assert (ended.returncode, ended.stdout.split(":")[0]) == (1, "gpu.count")
    assert "gpu_expected_cpu_count has no effect. Did you mean gpu_validate_expected_cpu_count?" in ended.stderr


def test_an_empty_kernel_log_is_one_that_cannot_be_read(node):
    node.log = ""
    assert checks(verdict(node)) == [("kernel_log.unreadable", "warn")]
    assert check(node, "--set", "require_kernel_log=true").returncode == 2


@pytest.mark.slow
def test_a_prolog_loads_only_the_jobs_gpus_even_while_another_holds_its_own(make_node):
    node = make_node(3)
    node.gpus[0].stuck_at_zero = [(64, 3)]
    node.write()
    with node_lock(str(node.root), only=[node.gpus[0].address]):
        found = verdict(node, *PROLOG, *BRIEF, **job("1,2"))
        assert check(node, *PROLOG, *BRIEF, "--gpus", "2").returncode == 0
    assert found["status"] == "pass", found["msg"]
    assert set(node.loaded()) == {gpu.address for gpu in node.gpus[1:]}
    assert {"memtest", "pcie", "compute"} <= found["probes"].keys()

    faulty = verdict(node, *PROLOG, *BRIEF, **job("0"))
    assert (faulty["status"], checks(faulty)) == ("fail", [("memtest.errors", "fail")])


def test_gpus_that_the_option_leaves_out_are_said_to_be_untested(make_node):
    node = make_node(2)
    found = verdict(node, *PROLOG, *BRIEF, "--gpus", "1")
    assert set(node.loaded()) == {node.gpus[1].address}
    assert (found["status"], checks(found)) == ("warn", [("coverage.untested", "warn")])
    assert "memtest" not in found["tested"]


def test_a_named_gpu_that_the_loads_skip_is_no_pass(node):
    node.gpu.answer("GetMigMode", [1, 1])
    found = verdict(node, *PROLOG, *BRIEF, "--gpus", "0")
    assert (found["status"], node.loaded()) == ("warn", [])
    assert ("coverage.untested", "warn") in checks(found)


def test_a_prolog_loads_only_its_jobs_mig_instances_beside_another_job_and_its_prolog(node):
    others, own, idle = (node.gpu.add_instance("1g.10gb") for _ in range(3))
    others.answer("GetComputeRunningProcesses", [{"pid": 4242, "usedGpuMemory": 8 << 30}])
    with node_lock(str(node.write().root), only=[idle.address]):
        found = verdict(node, *PROLOG, *BRIEF, **job("1") | {"CUDA_VISIBLE_DEVICES": own.uuid})
    assert (found["status"], set(node.loaded())) == ("pass", {own.address})
    assert "memtest" not in found["tested"]


def test_the_node_remembers_an_instances_failure_under_another_layout(node):
    memtest = ("--level", "quick", "--probes", "memtest")
    node.gpu.add_instance("1g.10gb").stuck_at_zero = [(4096, 3)]
    assert verdict(node, *memtest)["status"] == "fail"
    for profile, expected in (("2g.20gb", [("history.standing", "fail")]), ("1g.10gb", [])):
        node.gpu.instances.clear()
        node.gpu.add_instance(profile)
        verdict(node, *memtest)
        assert checks(verdict(node, "--level", "passive")) == expected


def test_a_prolog_waits_for_a_load_of_the_whole_node_or_of_its_gpu(node):
    node.write()
    for only in (None, [node.gpu.address]):
        with node_lock(str(node.root), only=only):
            ended = check(node, *PROLOG, "--line", "--set", "lock_timeout=0.1", **job("0"))
        assert (ended.returncode, node.loaded()) == (2, []), ended


@pytest.mark.parametrize("environment", [job(""), job("5"), job("0") | {"SLURM_SHARDS_ON_NODE": "2"}])
def test_a_prolog_loads_nothing_unless_it_is_sure_of_the_jobs_gpus(node, environment):
    ended = check(node, *PROLOG, "--line", **environment)
    assert (ended.returncode, node.loaded()) == (0, []), ended
    assert ("No GPU is loaded, because" in ended.stderr) == bool(environment["SLURM_JOB_GPUS"])


def test_a_driver_that_hangs_fails_the_node_within_the_deadline(node):
    node.gpu.answer("GetSerial", misbehave="hang")
    ended = check(node, "--line", "--deadline", "8s")
    assert (ended.returncode, ended.stdout.split()[0]) == (1, "gpu.hung"), ended


def test_the_deadline_ends_a_check_that_hangs_outside_any_worker(node, tmp_path):
    """Nobody writes to this pipe, so opening it never returns."""
    os.mkfifo(tmp_path / "settings")
    ended = check(node, "--line", "--deadline", "1s", "--config", tmp_path / "settings")
    assert ended.returncode == 2
    assert "did not end within 1 s" in ended.stdout


def test_a_long_level_shows_progress_and_a_stop_is_no_pass(node):
    process = command.start(node.write(), "--level", "standard", "--probes", "stress")
    assert process.stderr.readline().startswith("stress (1 of 1), after ")
    wait_until(node.loaded)
    process.terminate()
    ended = command.finish(process)
    assert ended.returncode == 2
    assert "error at the level standard" in ended.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--level", "quik"], "quick"),
        (["--lvl", "quick"], "unrecognized"),
        (["--set", "expected_gpu_cont=8"], "expected_gpu_count"),
        (["--set", "expected_gpu_count"], "has no value"),
        (["--probes", "internode"], "needs other nodes"),
        (["--allow-busy"], "never loads"),
        (["--deadline", "soon"], "--deadline"),
        (["--config", "/absent.yml"], "cannot be read"),
        (["--prometheus", "/absent/gpu.prom"], "cannot be written"),
    ],
)
def test_a_wrong_use_has_its_own_exit_code(node, arguments, message):
    ended = check(node, *arguments)
    assert (ended.returncode, ended.stdout) == (64, "")
    assert message in ended.stderr


@pytest.mark.slow
def test_report_merges_the_runs_that_nodes_saved(fleet):
    fleet.add("n1")
    fleet.add("n2").gpu.stuck_at_zero = [(64, 3)]
    for name, node in fleet.nodes.items():
        check(node, *PROLOG, *BRIEF, "--name", name, "--save", fleet.root / name)
    ended = fleet.play("report", gpu_report_from=[str(fleet.root / name / "latest") for name in fleet.nodes])
    assert fleet.verdicts() == {"n1": "pass", "n2": "fail"}, ended.stdout
