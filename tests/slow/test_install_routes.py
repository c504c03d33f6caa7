"""Every way to install the collection ends in a working main job, with the checkout out of sight."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest
import yaml

from tests.support.paths import CHECKOUT

BARE_PYTHON = os.path.realpath(sys.executable)  # Outside the environment that has the checkout on its path.
SHIPPED = ("meta", "playbooks", "plugins", "roles")
# What using a checkout leaves in it.
LITTER = [
    ".venv/pyvenv.cfg",
    "dist/old.whl",
    "gpu-reports/latest/report.json",
    "gpu-wheelhouse/pip.whl",
    "group_vars/gpu.yml",
    "host_vars/node02.yml",
    "hosts",
    "patrol.log",
    "vault-password",
    "plugins/modules/__pycache__/gpu_facts.cpython-311.pyc",
]


def run(*command, cwd, **environment):
    ended = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout + ended.stderr


def environment_with(folder, *packages):
    run(BARE_PYTHON, "-m", "venv", folder, cwd=folder.parent)
    run(folder / "bin/pip", "install", "--quiet", *packages, cwd=folder.parent)
    return str(folder / "bin/python")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as it is now, committed, and then littered."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT).splitlines():
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    run("git", "init", "--quiet", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-qm", "All", cwd=folder)
    for name in LITTER:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


@pytest.fixture(scope="module")
def only_ansible(tmp_path_factory):
    return environment_with(tmp_path_factory.mktemp("ansible") / "venv", "ansible-core", "msgspec", "prometheus-client")


@pytest.fixture(scope="module")
def tarball(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tarball")
    run(sys.executable, "-m", "ansible", "galaxy", "collection", "build", repository, cwd=folder)
    return next(folder.glob("*.tar.gz"))


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", repository, cwd=folder)
    return next(folder.glob("*.whl"))


def tracked(repository, *paths):
    return set(run("git", "ls-files", *paths, cwd=repository).splitlines())


def assert_the_main_job_runs(fleet, python):
    fleet.controller_python = python
    fleet.environment["PYTHONPATH"] = ""
    fleet.add("node", ansible_python_interpreter=BARE_PYTHON)
    ended = fleet.play()
    assert ended.returncode == 0, ended.stdout
    assert fleet.verdicts() == {"node": "pass"}
    assert "node" in (fleet.latest / "report.html").read_text()


@pytest.mark.parametrize("route", ["tarball", "git"])
def test_ansible_galaxy(route, request, repository, only_ansible, fleet):
    source = request.getfixturevalue("tarball") if route == "tarball" else f"git+file://{repository}"
    run(only_ansible, "-m", "ansible", "galaxy", "collection", "install", source, cwd=fleet.root, **fleet.environment)
    assert_the_main_job_runs(fleet, only_ansible)


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_pip(route, request, repository, fleet):
    source = request.getfixturevalue("wheel") if route == "wheel" else f"git+file://{repository}"
    assert_the_main_job_runs(fleet, environment_with(fleet.root / "venv", source))


def test_the_wheel_holds_the_collection_and_nothing_else(wheel, repository):
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if ".dist-info/" not in name]
    held = {name.removeprefix("ansible_collections/fleetcheck/gpu/") for name in names}
    assert held == tracked(repository, *SHIPPED, "docs", "galaxy.yml")
    assert any(name.endswith(".j2") for name in held)


def test_the_tarball_holds_the_collection_and_its_manual(tarball, repository):
    with tarfile.open(tarball) as archive:
        held = {member.name for member in archive if member.isfile()} - {"MANIFEST.json", "FILES.json"}
    assert held == tracked(repository, *SHIPPED, "docs", "examples", "README.md", "CHANGELOG.md", "LICENSE")
    assert any(name.endswith(".j2") for name in held)


def test_the_tarball_declares_its_needs_for_execution_environments(tarball):
    with tarfile.open(tarball) as archive:
        needs = yaml.safe_load(archive.extractfile("meta/execution-environment.yml"))["dependencies"]
        assert b"Jinja2" in archive.extractfile(needs["python"]).read()
        assert b"openssh-client" in archive.extractfile(needs["system"]).read()


def test_make_validate_in_a_fresh_clone(repository, tmp_path, fleet):
    clone = tmp_path / "a clone"
    run("git", "clone", "--quiet", repository, clone, cwd=tmp_path)
    # Set-up leaves a note in the home, and the make that runs these tests must not pass its own arguments on.
    settings = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    afresh = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": settings, "MAKEFLAGS": "", "PYTHONWARNINGS": ""}
    report = clone / "gpu-reports/latest/report.json"

    output = run("make", "validate", f"PYTHON={BARE_PYTHON}", cwd=clone, **afresh)
    (host,) = json.loads(report.read_text())["hosts"].values()
    assert host["status"] == ("warn" if "no NVIDIA GPU" in output else "pass")
    assert all(gpu["tested_bytes"] >= 256 << 20 for gpu in host["probes"]["memtest"]["gpus"])
    assert host["probes"]["memtest"]["gpus"]
    assert "DeprecationWarning" not in output
    assert run("git", "status", "--porcelain", cwd=clone) == ""

    fleet.add("chosen")
    fleet.add("other")
    run("make", "validate", f"INVENTORY={fleet.write()}", "ARGS=--limit chosen", cwd=clone, **afresh)
    assert {name: host["status"] for name, host in json.loads(report.read_text())["hosts"].items()} == {
        "chosen": "pass"
    }
