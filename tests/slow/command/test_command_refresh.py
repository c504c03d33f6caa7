"""onboard and patrol keep an installed command up to date, and validate says when it is not."""

import json
import os
import re
import sys

import pytest

from tests.support import slurmd
from tests.support.command import check

HOOKS = "/usr/local/libexec/fleetcheck-gpu"


def said(run):
    """Return the playbook's output on one line, because Ansible 2.16 wraps its warnings."""
    return " ".join(run.stdout.split())


def install_driver(node, version):
    node.nvml["nvmlSystemGetDriverVersion"]["value"] = node.files["sys/module/nvidia/version"] = version
    node.write()


@pytest.mark.skipif(not (slurmd.can_run() or os.environ.get("CI")), reason=f"needs {slurmd.NEEDS}")
def test_after_a_driver_upgrade_and_onboard_the_hooks_leave_the_node_open(fleet):
    nodes = [fleet.add(name) for name in ("n1", "n2")]
    fleet.vars |= {"gpu_validate_probes": ["health", "pcie", "memtest"], "gpu_gate_max_held": "100%"}
    fleet.vars["gpu_validate_expected_driver_version"] = "580.178.04"
    # Later the inventory changes the fleet's expected version, and drops n2's own.
    fleet.host_vars["n2"]["gpu_validate_expected_driver_version"] = "580.178"
    with slurmd.Cluster(fleet) as cluster:
        assert fleet.play("setup", gpu_runtime_hooks="slurm").returncode == 0
        cluster.restart(f"Prolog={HOOKS}/prolog\nHealthCheckProgram={HOOKS}/health-check")
        for node in nodes:
            install_driver(node, "580.200.01")
        cluster.health_check()
        assert [reason.split()[0] for _state, reason in cluster.states().values()] == ["config.expected"] * 2

        fleet.vars["gpu_validate_expected_driver_version"] = "580.200.01"
        fleet.host_vars["n2"]["gpu_validate_expected_driver_version"] = None
        run = fleet.play("onboard")
        assert (run.returncode, said(run).count("was brought up to date on n[1-2].")) == (0, 1), run.stdout
        assert set(cluster.states().values()) == {("open", "none")}
        cluster.health_check()
        assert cluster.srun("--nodes=2", "--gres=gpu:1", "true").returncode == 0
        assert set(cluster.states().values()) == {("open", "none")}

        install_driver(nodes[0], "580.178.04")  # The hooks must now expect the new version, so the old one fails.
        cluster.health_check("n1")
        assert cluster.states()["n1"][0] == "drain"


def saved_settings(fleet, host):
    (path,) = fleet.root.glob(f"{host}/base/nodes/*.settings.json")
    return json.loads(path.read_text())["variables"]


def files_of(fleet):
    return {path: path.stat().st_mtime_ns for path in fleet.root.glob("n[0-9]/**/*") if path.is_file()}


def calls(run):
    """Count the module calls made to start the jobs. On a real node each call is one ssh command."""
    starting = run.stdout.partition("Start the probes]")[2].partition("Wait for the probes]")[0]
    return len(re.findall(r"Using module file \S+gpu_node_step.py", starting))


def test_a_patrol_refreshes_what_set_up_installed_by_extra_variables_and_nothing_else(fleet):
    fleet.vars |= {"gpu_runtime_install": False, "ansible_python_interpreter": sys.executable}
    fleet.vars |= {"gpu_validate_expected_gpu_count": 1, "driver": "580", "gpu_gate_max_held": 2}
    fleet.vars |= {"gpu_validate_expected_driver_version": "{{ driver }}", "gpu_gate_environment": {"KEY": "secret"}}
    fleet.vars |= {"gpu_validate_site_checks": [{"name": "key", "command": "test {{ token }}"}], "gpu_gate_timeout": 9}
    nodes = {name: fleet.add(name) for name in ("n1", "n2", "n3")}
    own = f"{fleet.root}/{{{{ inventory_hostname }}}}"
    where = {"gpu_runtime_command": f"{own}/bin/", "gpu_runtime_path": f"{own}/base", "gpu_runtime_hooks": "slurm"}
    for_one_run = {"gpu_validate_expected_gpu_count": 8, "gpu_validate_expected_ecc": True, "driver": "570"}

    run = fleet.play("setup", "--limit=n1,n2", **where, **for_one_run, token="t")
    names = "gpu_validate_expected_driver_version, gpu_validate_expected_ecc, gpu_validate_expected_gpu_count."
    assert (run.returncode, said(run).count(f"were left out: {names}")) == (0, 1), run.stdout
    installed = saved_settings(fleet, "n1")
    assert installed.pop("gpu_validate_options")["all"]["host_root"] == str(nodes["n1"].root)
    assert installed == {
        "gpu_validate_expected_gpu_count": 1,
        "gpu_validate_expected_driver_version": "580",
        "gpu_validate_site_checks": [{"name": "key", "command": "test t"}],
        "gpu_gate_max_held": 2,
        "gpu_runtime_path": f"{fleet.root}/n1/base",
    }

    before = files_of(fleet)
    run = fleet.play("patrol", "-vvv", gpu_validate_expected_ecc=True, driver="580.178", token="t")
    assert ("The command fleetcheck-gpu" in said(run), calls(run), files_of(fleet)) == (False, 3, before), run.stdout

    fleet.vars |= {"driver": "580.178", "token": "t"}
    for arguments in (["validate", "-e", "gpu_validate_level=passive"], ["patrol", "--check"]):
        run = fleet.play(*arguments)
        assert said(run).count("has stale settings or code on n[1-2]. Run setup") == 1, run.stdout
        assert files_of(fleet) == before

    (fleet.root / "n1/libexec/fleetcheck-gpu/epilog").unlink()
    (fleet.root / "n2/libexec/fleetcheck-gpu/epilog").write_text("#!/bin/sh\n")
    run = fleet.play("patrol", gpu_validate_expected_ecc=True)
    assert "was brought up to date on n1." in said(run), run.stdout
    assert re.search(r"could not be brought up to date on n2\. On n2: .*epilog was not written by set-up", said(run))
    assert (run.returncode, len(set(fleet.verdicts().values()))) == (0, 1)
    versions = [saved_settings(fleet, name)["gpu_validate_expected_driver_version"] for name in ("n1", "n2")]
    assert (versions, "gpu_validate_expected_ecc" in saved_settings(fleet, "n1")) == (["580.178", "580"], False)
    assert os.access(fleet.root / "n1/libexec/fleetcheck-gpu/epilog", os.X_OK)
    assert check(nodes["n1"], command=[fleet.root / "n1/bin/fleetcheck-gpu"]).returncode == 0
    assert not (fleet.root / "n3").exists()


def test_a_setting_that_a_hook_could_not_use_is_never_installed(fleet):
    fleet.vars |= {"gpu_runtime_install": False, "ansible_python_interpreter": sys.executable}
    fleet.vars |= {"gpu_runtime_command": f"{fleet.root}/n1/bin/", "gpu_runtime_path": f"{fleet.root}/n1/base"}
    fleet.add("n1")
    bad = {"gpu_gate_max_held": "some", "gpu_gate_release": "perhaps", "gpu_gate_review": "memtset"}
    bad |= {"gpu_gate_scontrol": "'", "gpu_gate_node_name": "a b", "gpu_hooks_observe_only": "at times"}
    for name, value in bad.items():
        fleet.add(name, **{name: value})
    run = fleet.play("setup")
    for name in bad:
        assert re.search(rf"fatal: \[{name}\]: FAILED!.*\"msg\": \".*{name}", run.stdout), run.stdout

    before = files_of(fleet)
    fleet.vars["gpu_hooks_observe_only"] = "at times"
    run = fleet.play("patrol", "--limit=n1")
    assert "could not be brought up to date on n1. On n1: gpu_hooks_observe_only" in said(run), run.stdout
    assert (run.returncode, files_of(fleet)) == (0, before)
