"""The scripts in examples/, run as their hosts run them, on the real command and stand-in nodes."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import pytest
import yaml

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import parse_duration
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime.packages import NodePlatform, requirements
from tests.support.paths import CHECKOUT
from tests.support.probes import BRIEF

KUBERNETES = CHECKOUT / "examples/kubernetes"
ENTRY = re.search(r'^fleetcheck-gpu = "(.+):(\w+)"', (CHECKOUT / "pyproject.toml").read_text(), re.MULTILINE)
# Each script's exit code if the hook stops the job.
SCRIPTS = {"prolog": 1, "epilog": 1, "health-check": 0}


class Site:
    """A node with the examples copied to it. Its logger is a stand-in."""

    def __init__(self, root, node):
        self.root, self.node, self.bin, self.settings = root, node, root / "bin", {}
        self.bin.mkdir()
        self.scripts = Path(shutil.copytree(CHECKOUT / "examples/slurm", root / "slurm scripts"))
        for script in self.scripts.iterdir():
            script.write_text(script.read_text().replace("export PATH=", f"export PATH={self.bin}:"))
        python = shlex.join([sys.executable, "-c", f"from {ENTRY[1]} import {ENTRY[2]}; {ENTRY[2]}()"])
        cache = shlex.quote(os.environ["FLEETCHECK_GPU_CACHE"])
        self.program("fleetcheck-gpu", f'FLEETCHECK_GPU_CACHE={cache} exec {python} "$@" --config {root}/settings')
        self.program("logger", 'echo "$@" >>"${0%/*}/log"')

    def program(self, name, text):
        (self.bin / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.bin / name).chmod(0o755)

    def make_it(self, outcome):
        if outcome == "fail":
            self.settings["gpu_validate_expected_gpu_count"] = 8
        elif outcome == "error":
            self.node.missing = ["pynvml"]
        elif outcome == "wrong use":
            self.settings["gpu_validate_expected_gpu_count"] = "many"
        elif outcome == "broken":
            self.program("fleetcheck-gpu", f"exec {sys.executable} -c 'import half_installed'")

    def run(self, *command, **environment):
        settings = self.settings | {"gpu_validate_options": {"all": self.node.write().options, **BRIEF}}
        (self.root / "settings").write_text(json.dumps(settings))
        (self.root / "settings").chmod(0o644)
        return subprocess.run(
            command, env=environment, cwd=self.root, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    def written(self, name):
        return (self.bin / name).read_text() if (self.bin / name).exists() else ""


@pytest.fixture
def site(tmp_path, node):
    return Site(tmp_path, node)


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize(
    ("command", "stops"),
    [
        ("echo 'Unfit: gpu.lost'; exit 1", True),
        (f"exec {sys.executable} -c 'import half_installed'", False),
        ("echo 'invalid choice: hook' >&2; exit 64", False),  # An earlier release is still installed.
        ("exit 127", False),
    ],
)
def test_a_linked_script_stops_a_job_only_for_a_fault(site, script, command, stops):
    site.program("fleetcheck-gpu", f'[ "$*" = "hook {script}" ] || exit 0\n{command}')
    (site.root / "50-gpu").symlink_to(site.scripts / f"{script}.sh")
    assert site.run(site.root / "50-gpu").returncode == (SCRIPTS[script] if stops else 0)
    assert stops or "could not check the node" in site.written("log")


def deadline_s(text):
    return parse_duration(re.search(r"--deadline[ =](\w+)", text)[1], "--deadline")


@pytest.mark.parametrize(
    ("outcome", "code", "start"),
    [
        ("pass", 0, "pass: "),
        ("fail", 1, "gpu.count"),
        ("error", 2, "runtime."),
        ("wrong use", 2, "fleetcheck-gpu gave no verdict (exit code 64)"),
        ("broken", 2, "fleetcheck-gpu gave no verdict (exit code 1)"),
    ],
)
def test_the_detectors_plugin(site, outcome, code, start):
    monitor = json.loads((KUBERNETES / "npd-monitor.json").read_text())
    (rule,), limits = monitor["rules"], monitor["pluginConfig"]
    script = KUBERNETES / Path(rule["path"]).name
    assert [rule["condition"]] == [each["type"] for each in monitor["conditions"]]
    assert deadline_s(script.read_text()) < parse_duration(limits["timeout"], "timeout")
    site.make_it(outcome)
    ran = site.run(script, *(word.replace("/usr/local/bin", str(site.bin)) for word in rule["args"]))
    (line,) = ran.stdout.splitlines()
    assert (ran.returncode, line[: len(start)], site.node.loaded()) == (code, start, [])
    assert len(line.encode()) <= limits["max_output_length"]


def instructions():
    lines = (KUBERNETES / "Containerfile").read_text().replace("\\\n", "").splitlines()
    return [line.split(None, 1) for line in lines if line and not line.startswith("#")]


def pod():
    return yaml.safe_load((KUBERNETES / "job.yml").read_text())["spec"]["template"]["spec"]


def test_the_jobs_arguments(site):
    site.settings["gpu_validate_expected_gpu_count"] = 8  # The Job's own number must replace it.
    (container,), values = pod()["containers"], {"GPUS": "1", "NODE": "gpu07"}
    assert {each["name"] for each in container["env"]} == set(values)
    words = [re.sub(r"\$\((\w+)\)", lambda name: values[name[1]], word) for word in container["args"]]
    assert deadline_s(" ".join(words)) < pod()["activeDeadlineSeconds"]
    (entry,) = json.loads(dict(instructions())["ENTRYPOINT"])
    ran = site.run(site.bin / entry, *words)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert ran.stdout.splitlines()[-1].startswith("gpu07: pass at the level quick")
    assert site.node.loaded()


def test_the_image_holds_this_release_and_the_workers_packages():
    last, version = dict(instructions()), yaml.safe_load((CHECKOUT / "galaxy.yml").read_text())["version"]
    workers, wheel = (
        [word for word in shlex.split(text)[2:] if not word.startswith("--")]
        for name, text in instructions()
        if name == "RUN"
    )
    python = tuple(map(int, re.fullmatch(r"BASE=python:(\d+)\.(\d+)-slim", last["ARG"]).groups()))
    for arch in ("x86_64", "aarch64"):
        assert workers == requirements(NodePlatform(13, python, arch), with_cublas=True, with_nccl=True)
    source, folder = last["COPY"].split()
    assert source == f"{distribution('fleetcheck-gpu').name.replace('-', '_')}-{version}-py3-none-any.whl"
    assert wheel == [folder + source]
    assert pod()["containers"][0]["image"] == f"fleetcheck-gpu:{version}"
    assert int(last["USER"]) > 0, "runAsNonRoot needs a number"
