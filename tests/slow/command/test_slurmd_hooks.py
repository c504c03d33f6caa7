"""The hooks as `setup` installs them, run by a real slurmd for real jobs.

test_command_refresh.py has the hooks after a driver upgrade.
"""

import re
import shutil

import pytest

from tests.support import gate, slurmd
from tests.support.fleet import Fleet
from tests.support.paths import CHECKOUT
from tests.support.probes import checks
from tests.support.slurm import LOW_GPU_COUNT
from tests.support.waiting import wait_until

HOOKS = "/usr/local/libexec/fleetcheck-gpu"
NODES, OBSERVED = ["n1", "n2", "n3", "n4", "n5"], "n5"
GPU = "0000:00:06.0"
MOUNT_LOST = "/run/mount-lost"  # The site check fails on a node that has this file.
BAD_BIT = [(20 << 30, 3)]
LEFTOVER = [{"pid": 4242, "usedGpuMemory": 70_000_000_000}]
OFF_THE_BUS = "[ 4000.000000] NVRM: Xid (PCI:0000:00:06): 79, GPU has fallen off the bus.\n"
ROW_REMAPPED = "[ 4000.000000] NVRM: Xid (PCI:0000:00:06): 63, pid=1, name=train, Row Remapper\n"


def set_up(fleet):
    """Install the hooks, and return the lines that `setup` prints for slurm.conf."""
    fleet.vars |= {"gpu_runtime_hooks": "slurm"}
    ended = fleet.play("setup")
    assert ended.returncode == 0, ended.stdout
    lines = re.findall(r"^  (\w+=\S+)$", ended.stdout, re.MULTILINE)
    assert f"Prolog={HOOKS}/prolog" in lines, ended.stdout
    return "\n".join(lines)


def naming(prolog, epilog, health_check):
    return f"\nProlog={prolog}\nEpilog={epilog}\nHealthCheckProgram={health_check}"


@pytest.fixture(scope="module")
def installed(need, tmp_path_factory):
    need(slurmd.can_run(), slurmd.NEEDS)
    fleet = Fleet(tmp_path_factory.mktemp("slurmd"))
    for name in NODES:
        fleet.add(name, gpu_hooks_observe_only=name == OBSERVED)
    fleet.vars["gpu_validate_site_checks"] = [{"name": "home", "command": f"test ! -e {MOUNT_LOST}"}]
    fleet.vars["gpu_gate_max_held"] = 2
    with slurmd.Cluster(fleet) as running:
        yield running, set_up(fleet)


@pytest.fixture
def slurm_conf(installed):
    return installed[1]


@pytest.fixture
def cluster(installed, slurm_conf):
    """Healthy nodes with empty journals, in a Slurm that has just started."""
    running, fleet = installed[0], installed[0].fleet
    shutil.rmtree(fleet.latest.parent, ignore_errors=True)
    for name in NODES:
        shutil.rmtree(fleet.nodes[name].root)
        fleet.add(name, **fleet.host_vars[name]).write()
        running.path(name, MOUNT_LOST).unlink(missing_ok=True)
        running.syslog(name)
    running.restart(slurm_conf)
    return running


def drained(cluster):
    """Return each drained node's reason, without the gate's checksum."""
    states = cluster.states().items()
    return {node: re.sub(r" #\w{4}\)", ")", reason) for node, (state, reason) in states if state != "open"}


def logged(cluster, node):
    return "\n".join(line for line in cluster.syslog(node) if " fleetcheck-gpu: " in line)


def submit(cluster, node):
    return cluster.sbatch("touch ran-$SLURM_JOB_ID", "--gres=gpu:1", f"--nodelist={node}")


def outcome(cluster, job_id):
    job, has_run = cluster.wait_for_job(job_id), cluster.root / f"ran-{job_id}"
    if has_run.exists():
        has_run.unlink()  # The next test's jobs have the same ids.
        return "ran" if job["JobState"] == "COMPLETED" else job
    cluster.run("scancel", job_id)
    return "requeued" if job["JobState"] == "PENDING" and "held" not in job["Reason"].lower() else job


def job_on(cluster, node):
    """Submit a batch job for one GPU, and return whether it "ran" or was "requeued"."""
    cluster.fleet.nodes[node].write()
    return outcome(cluster, submit(cluster, node))


def play(cluster, playbook, hosts, **variables):
    """Run a playbook at the default level, with only the probes that these tests' faults concern."""
    brief = {"gpu_validate_level": "standard", "gpu_validate_probes": ["host", "pcie", "memtest"]}
    return gate.play(cluster.fleet, playbook, f"--limit={hosts}", **brief, **variables)


def write_script(cluster, node, path, text):
    cluster.path(node, path).parent.mkdir(exist_ok=True)
    cluster.path(node, path).write_text(f"#!/bin/sh\n{text}\n")
    cluster.path(node, path).chmod(0o755)


def test_a_prologs_finding_gets_a_ticket_and_only_a_retest_resumes_the_node(cluster):
    fleet, gpu = cluster.fleet, cluster.fleet.nodes["n1"].gpu
    gpu.stuck_at_zero = BAD_BIT
    fleet.nodes["n1"].write()
    job_id = cluster.sbatch("hostname", "--gres=gpu:1", "--exclude=n[3-5]")
    assert cluster.wait_for_job(job_id)["Restarts"] == "1"
    assert drained(cluster) == {"n1": f"memtest.errors on {GPU} (fleetcheck.gpu prolog)"}
    assert f"prolog of job {job_id}: fail: memtest.errors on {GPU}" in logged(cluster, "n1")
    cluster.run("scontrol", "update", f"jobid={job_id}", "starttime=now")  # Slurm would wait for two minutes.
    wait_until(lambda: cluster.job(job_id)["JobState"] == "COMPLETED")
    assert (cluster.root / f"{job_id}.out").read_text() == "n2\n"

    gpu.stuck_at_zero = []  # The GPU is sound again, so only the prolog's record shows the fault.
    gate.loaded(fleet)
    patrol = play(cluster, "patrol", "n1,n2", gpu_patrol_max_nodes=0)
    assert (gate.loaded(fleet), fleet.verdicts()["n1"], patrol.stats["gpu_held"]) == ([], "fail", ["n1"]), patrol.stdout
    assert "memtest.errors" in (fleet.latest / "tickets/n1.txt").read_text()
    assert "must pass: memtest" in drained(cluster)["n1"]
    cluster.health_check("n1")
    assert drained(cluster).keys() == {"n1"}

    onboard = play(cluster, "onboard", "n1")
    assert drained(cluster) == {}, onboard.stdout
    assert job_on(cluster, "n1") == "ran"


def test_no_job_starts_where_cuda_cannot_whatever_the_limit(cluster):
    faults = {"n1": {"init": 999}, "n2": {"init": 802}, "n3": {"setDevice": 46}}
    for name, fault in faults.items():
        cluster.fleet.nodes[name].gpu.cuda_faults = fault
        assert job_on(cluster, name) == "requeued", logged(cluster, name)
    checks_named = {name: reason.split()[0] for name, reason in drained(cluster).items()}
    assert checks_named == {"n1": "driver.no_cuda", "n2": "fabric.not_ready", "n3": "driver.no_cuda"}


def test_a_leftover_process_closes_the_node_until_it_has_gone(cluster):
    node = cluster.fleet.nodes["n1"]
    node.gpu.answer("GetComputeRunningProcesses", LEFTOVER)
    assert job_on(cluster, "n1") == "requeued"
    assert "(pid 4242) is left on the GPU" in logged(cluster, "n1")
    cluster.health_check("n1")
    assert drained(cluster) == {"n1": f"gpu.busy on {GPU} (fleetcheck.gpu prolog)"}

    node.gpu.answer("GetComputeRunningProcesses", [])
    node.write()
    cluster.health_check("n1")
    assert drained(cluster) == {}


def test_a_process_that_is_still_exiting_stops_no_job(cluster):
    node = cluster.fleet.nodes["n1"]
    without_it = (node.root / "node.json").rename(node.root / "later.json")
    node.gpu.answer("GetComputeRunningProcesses", LEFTOVER)
    node.write()
    job_id = submit(cluster, "n1")
    wait_until(lambda: any(node.root.glob("var/lib/fleetcheck-gpu/journal/*.memtest.json")))  # A check has run.
    without_it.replace(node.root / "node.json")
    assert (outcome(cluster, job_id), drained(cluster)) == ("ran", {}), logged(cluster, "n1")
    assert node.loaded()


def test_a_fault_of_our_own_set_up_stops_no_job_and_shows_in_the_next_patrol(cluster):
    fleet = cluster.fleet
    fleet.nodes["n1"].missing = ["cupy"]
    assert job_on(cluster, "n1") == "ran"
    command = cluster.path("n2", "/usr/local/bin/fleetcheck-gpu")
    moved = command.rename(command.with_name("moved"))
    try:
        assert job_on(cluster, "n2") == "ran"
    finally:
        moved.rename(command)
    assert "cupy" in logged(cluster, "n1").lower()
    assert "is missing or damaged" in logged(cluster, "n2")

    patrol = play(cluster, "patrol", "n1,n2,n3", gpu_patrol_max_nodes=0)
    hosts = fleet.report()["hosts"]
    assert [name for name in hosts if ("host.hook", "warn") in checks(hosts[name])] == ["n1", "n2"], patrol.stdout
    assert drained(cluster) == {}


def test_a_fault_of_all_nodes_drains_only_up_to_the_limit_and_ends_by_itself(cluster):
    for name in NODES:
        cluster.path(name, MOUNT_LOST).touch()
    cluster.health_check()
    held = drained(cluster)
    assert list(held.values()) == ["site.home (fleetcheck.gpu healthcheck)"] * 2
    wrong, dead = (name for name in NODES if name not in (*held, OBSERVED))
    assert "gpu_gate_max_held is reached" in logged(cluster, wrong)
    assert (job_on(cluster, wrong), drained(cluster)) == ("ran", held)

    cluster.fleet.nodes[wrong].gpu.corrupts_copies = True
    cluster.fleet.nodes[dead].log += OFF_THE_BUS
    assert [job_on(cluster, wrong), job_on(cluster, dead)] == ["requeued", "requeued"]

    for name in NODES:
        cluster.path(name, MOUNT_LOST).unlink()
    cluster.health_check()
    checks_named = {name: reason.split()[0] for name, reason in drained(cluster).items()}
    assert checks_named == {wrong: "pcie.corruption", dead: "xid.fatal"}


def test_a_node_that_flaps_stays_closed(cluster):
    is_closed = []
    for _ in range(3):
        cluster.path("n1", MOUNT_LOST).touch()
        cluster.health_check("n1")
        is_closed.append("n1" in drained(cluster))
        cluster.path("n1", MOUNT_LOST).unlink()
        cluster.health_check("n1")
        is_closed.append("n1" in drained(cluster))
    assert is_closed == [True, False, True, False, True, True]
    assert drained(cluster) == {"n1": "site.home (fleetcheck.gpu healthcheck); until reviewed"}
    assert "waits for a person" in logged(cluster, "n1")


def test_an_unfit_node_that_someone_else_resumes_is_closed_again(cluster):
    cluster.set("n1", "drain", "new firmware")
    cluster.fleet.nodes["n1"].log += OFF_THE_BUS
    cluster.fleet.nodes["n1"].write()
    cluster.health_check("n1")
    assert drained(cluster) == {"n1": "new firmware"}
    cluster.run("scontrol", "update", "nodename=n1", "state=resume")
    cluster.health_check("n1")
    assert drained(cluster) == {"n1": f"xid.fatal on {GPU} (fleetcheck.gpu healthcheck)"}


@pytest.mark.parametrize("has_broken_settings", [False, True])
def test_a_persons_drain_is_not_ours_again_after_a_reboot_with_a_gpu_missing(cluster, has_broken_settings):
    cluster.path("n1", MOUNT_LOST).touch()
    cluster.health_check("n1")
    cluster.path("n1", MOUNT_LOST).unlink()
    assert "site.home" in cluster.comment("n1")
    cluster.set("n1", "drain", "bob: fan")

    (settings,) = cluster.on("n1", "find", "/opt", "/root", "/var", "-name", "*.settings.json").stdout.split()
    settings = cluster.path("n1", settings)
    sound_settings = settings.read_text()
    try:
        if has_broken_settings:
            settings.write_text("{")
        cluster.restart_slurmd("n1")
        comment_at_the_registration = cluster.comment("n1")
    finally:
        settings.write_text(sound_settings)
    assert comment_at_the_registration == ""
    cluster.set("n1", "drain", LOW_GPU_COUNT)  # From 23.11 on, slurmctld does this after an invalid registration.
    cluster.health_check("n1")
    assert drained(cluster) == {"n1": LOW_GPU_COUNT}


def test_hooks_that_only_observe_record_a_fault_and_stop_nothing(cluster):
    node = cluster.fleet.nodes[OBSERVED]
    node.gpu.stuck_at_zero = BAD_BIT
    assert job_on(cluster, OBSERVED) == "ran"
    cluster.health_check(OBSERVED)
    assert drained(cluster) == {}
    assert "fail: memtest.errors" in logged(cluster, OBSERVED)
    later = cluster.on(OBSERVED, "fleetcheck-gpu", "check", "--line")
    assert later.stdout.startswith(f"history.standing on {GPU}: memtest.errors")


def test_a_warning_reaches_syslog_and_stops_nothing(cluster):
    cluster.fleet.nodes["n1"].log += ROW_REMAPPED
    cluster.fleet.nodes["n1"].write()
    cluster.health_check("n1", "n2")
    assert re.fullmatch(rf"<28>.* fleetcheck-gpu: health-check: warn: xid\.warning on {GPU}: .*", logged(cluster, "n1"))
    assert (logged(cluster, "n2"), drained(cluster)) == ("", {})


@pytest.mark.parametrize(
    ("folder", "suffix"), [(HOOKS, ""), (CHECKOUT / "examples/slurm", ".sh")], ids=["setup", "examples"]
)
def test_linked_hooks_work_beside_the_sites_own_prolog_and_health_check(cluster, slurm_conf, folder, suffix):
    """The site's health check drains and resumes as NHC does."""
    assert cluster.on("n1", "rm", "-rf", "/etc/slurm/prolog.d", "/run/site-ran").returncode == 0
    write_script(cluster, "n1", "/etc/slurm/prolog.d/50-site", ": >/run/site-ran")
    cluster.path("n1", "/etc/slurm/prolog.d/10-fleetcheck").symlink_to(f"{folder}/prolog{suffix}")
    nhc = "[ -e /run/nhc ] && /usr/bin/scontrol update nodename=n1 state=drain reason='NHC: check_fs_mount'"
    write_script(cluster, "n1", "/etc/slurm/health", f"{nhc}\n{folder}/health-check{suffix}")
    cluster.restart(slurm_conf + naming("/etc/slurm/prolog.d/*", f"{folder}/epilog{suffix}", "/etc/slurm/health"))
    node = cluster.fleet.nodes["n1"]
    assert job_on(cluster, "n1") == "ran"
    assert (bool(node.loaded()), cluster.path("n1", "/run/site-ran").exists()) == (True, True)

    cluster.path("n1", "/run/nhc").touch()
    cluster.health_check("n1")
    cluster.path("n1", "/run/nhc").unlink()
    assert drained(cluster) == {"n1": "NHC: check_fs_mount"}
    cluster.run("scontrol", "update", "nodename=n1", "state=undrain")

    assert cluster.srun("--nodelist=n1", "touch", MOUNT_LOST).returncode == 0
    cluster.settle()
    assert drained(cluster) == {"n1": "site.home (fleetcheck.gpu epilog)"}
    cluster.path("n1", MOUNT_LOST).unlink()
    cluster.health_check("n1")
    assert drained(cluster) == {}

    node.gpu.stuck_at_zero = BAD_BIT
    assert job_on(cluster, "n1") == "requeued"
    assert drained(cluster) == {"n1": f"memtest.errors on {GPU} (fleetcheck.gpu prolog)"}


def test_the_scripts_of_1_2_0_still_drain_and_the_gate_takes_their_drains_as_its_own(cluster, slurm_conf):
    fleet, scripts = cluster.fleet, CHECKOUT / "tests/released/slurm-scripts-1.2.0"
    cluster.restart(slurm_conf + naming(*(scripts / f"{hook}.sh" for hook in ("prolog", "epilog", "health-check"))))
    fleet.nodes["n1"].gpu.stuck_at_zero = BAD_BIT
    assert job_on(cluster, "n1") == "requeued"
    assert cluster.srun("--nodelist=n2", "touch", MOUNT_LOST).returncode == 0
    cluster.settle()
    cluster.path("n3", MOUNT_LOST).touch()
    cluster.health_check("n3")
    writers = {name: reason.rpartition(" (fleetcheck-gpu ")[2] for name, reason in drained(cluster).items()}
    assert writers == {"n1": "prolog)", "n2": "epilog)", "n3": "health-check)"}

    fleet.nodes["n1"].gpu.stuck_at_zero = []
    cluster.path("n2", MOUNT_LOST).unlink()
    onboard = play(cluster, "onboard", "n1,n2,n3")
    assert drained(cluster).keys() == {"n3"}, onboard.stdout
    assert drained(cluster)["n3"].startswith("site.home (fleetcheck.gpu fail)")
