"""The playbook setup installs the command, with each host's settings."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.command import check


def test_the_installed_command_agrees_with_the_playbook(fleet):
    installed = fleet.root / "bin/fleetcheck-gpu"
    node = fleet.add("n1", gpu_validate_expected_gpu_count="{{ 4 + 4 }}", ansible_python_interpreter=sys.executable)
    fleet.vars |= {"gpu_runtime_path": str(fleet.root / "base"), "gpu_runtime_command": str(installed)}
    fleet.vars |= {"gpu_runtime_install": False}

    assert "changed=1" in fleet.play("setup", "--check").stdout
    assert not installed.exists()
    assert "changed=1" in fleet.play("setup").stdout
    assert "changed=0" in fleet.play("setup").stdout

    planted = fleet.root / "planted"
    planted.mkdir()
    (planted / "json.py").write_text("raise SystemExit('PYTHONPATH was obeyed')")
    files = ("--save", fleet.root / "saved", "--prometheus", fleet.root / "gpu.prom")
    ended = check(node, "--json", "--level=prolog", *files, command=[installed], PYTHONPATH=str(planted))
    assert (ended.returncode, ended.stderr) == (1, "")
    found = json.loads(ended.stdout)
    fleet.play(gpu_validate_level="passive")
    assert (found["host"], found["msg"]) == ("n1", fleet.report()["hosts"]["n1"]["msg"])

    (fleet.root / "own.yml").write_text("gpu_validate_expected_gpu_count: 1\n")
    ended = check(node, "--line", "--level=prolog", "--config", fleet.root / "own.yml", *files, command=[installed])
    assert (ended.returncode, ended.stderr) == (0, "")

    next(fleet.root.glob("base/command-*/*/plugin_utils/_command/main.py")).unlink()
    assert check(node, command=[installed]).returncode == 2

    installed.write_text("#!/bin/sh\n")
    assert "was not written by set-up" in fleet.play("setup").stdout
    assert installed.read_text() == "#!/bin/sh\n"


def with_the_command(fleet, python):
    node, installed = fleet.add("n1"), fleet.root / "bin/fleetcheck-gpu"
    fleet.vars |= {"gpu_runtime_path": str(fleet.root / "base"), "gpu_runtime_command": str(installed)}
    fleet.vars |= {"ansible_python_interpreter": python, "gpu_runtime_cuda": "none"}

    def run():
        files = ("--save", fleet.root / "saved", "--prometheus", fleet.root / "gpu.prom")
        ended = check(node, "--json", *files, command=[installed])
        return ended.returncode, ended.stderr

    return run


@pytest.mark.parametrize("route", ["index", "wheelhouse"])
def test_set_up_brings_the_libraries_to_the_oldest_python(fleet, need, route):
    oldest = os.environ.get("FLEETCHECK_OLDEST_PYTHON")
    need(oldest, "FLEETCHECK_OLDEST_PYTHON")
    run = with_the_command(fleet, oldest)
    if route == "wheelhouse":
        target = {"gpu_wheelhouse_python": "3.9", "gpu_wheelhouse_arch": os.uname().machine}
        assert fleet.play("wheelhouse", **target, gpu_wheelhouse_cuda="none").returncode == 0
        fleet.vars["gpu_runtime_wheelhouse"] = str(fleet.root / "gpu-wheelhouse")
    for arguments, changes in ((["--check"], 2), ([], 2), ([], 0)):
        ended = fleet.play("setup", *arguments, gpu_runtime_install=True)
        assert (ended.returncode, f"changed={changes}" in ended.stdout) == (0, True), ended.stdout
    assert run() == (0, "")

    for library in fleet.root.glob("base/*/lib/*/site-packages/msgspec/_core*.so"):
        library.unlink()
    code, message = run()
    assert (code, "Run the playbook setup again" in message) == (2, True)


def test_a_set_up_that_cannot_get_the_libraries_leaves_the_command_alone(fleet):
    run = with_the_command(fleet, sys.executable)
    assert fleet.play("setup", gpu_runtime_install=False).returncode == 0
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", fleet.root / "bare"], check=True)
    (fleet.root / "no-wheels").mkdir()
    fleet.vars |= {"ansible_python_interpreter": str(fleet.root / "bare/bin/python")}
    fleet.vars |= {"gpu_validate_expected_gpu_count": 8, "gpu_runtime_wheelhouse": str(fleet.root / "no-wheels")}

    for arguments in ([], ["--check"]):
        ended = fleet.play("setup", *arguments, gpu_runtime_install=False)
        assert (ended.returncode, "needs msgspec, prometheus_client and yaml" in ended.stdout) == (2, True), (
            ended.stdout
        )
    assert fleet.play("setup", gpu_runtime_install=True).returncode == 2
    assert run() == (0, "")


def test_set_up_installs_the_hooks_and_says_once_what_slurm_needs(fleet):
    fleet.vars |= {"gpu_runtime_install": False, "ansible_python_interpreter": sys.executable}
    fleet.vars |= {"gpu_runtime_command": f"{fleet.root}/bin/", "gpu_runtime_path": str(fleet.root / "base")}
    fleet.add("misspelt", gpu_runtime_hooks="slrum")
    for name in ("n1", "n2"):
        fleet.add(name, gpu_runtime_hooks="slurm")
    fleet.add("plain", gpu_runtime_command=f"{fleet.root}/plain/bin/")

    said, hooks = fleet.play("setup").stdout, fleet.root / "libexec/fleetcheck-gpu"
    for line in (f"Prolog={hooks}/prolog", f"Epilog={hooks}/epilog", f"HealthCheckProgram={hooks}/health-check"):
        assert said.count(f"  {line}\n") == 1, said
        assert os.access(line.partition("=")[2], os.X_OK)
    assert "slrum" in said
    assert os.listdir(fleet.root / "plain") == ["bin"]
