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
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime.packages import Target, requirements
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.slurm import Slurm
from tests.support.gate import gated
from tests.support.probes import BRIEF

ROOT = Path(__file__).parents[2]
KUBERNETES = ROOT / "examples/kubernetes"
ENTRY = re.search(r'^fleetcheck-gpu = "(.+):(\w+)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)
JOB = {"SLURM_JOB_ID": "41", "SLURM_JOB_GPUS": "0"}
# Each script's variables besides the node's name, and its exit code for the verdict fail.
SCRIPTS = {"prolog": (JOB, 1), "epilog": (JOB, 1), "health-check": ({}, 0)}
SCONTROL = """
case "$*" in
"--all show node gpu07") exec cat "${0%/*}/shown" ;;
update*) printf '%s\\n' "$@" >>"${0%/*}/updates" ;;
*) exit 1 ;;
esac
"""


class Site:
    """A node with the examples copied to it. Its scontrol and logger are stand-ins."""

    def __init__(self, root, node):
        self.root, self.node, self.bin, self.settings = root, node, root / "bin", {}
        self.bin.mkdir()
        self.scripts = Path(shutil.copytree(ROOT / "examples/slurm", root / "slurm scripts"))
        common, edits = re.subn(r"\bPATH=", f"PATH={self.bin}:", (self.scripts / "common.sh").read_text())
        assert edits == 1
        (self.scripts / "common.sh").write_text(common)
        python = shlex.join([sys.executable, "-c", f"from {ENTRY[1]} import {ENTRY[2]}; {ENTRY[2]}()"])
        cache = shlex.quote(os.environ["FLEETCHECK_GPU_CACHE"])
        self.program("fleetcheck-gpu", f'FLEETCHECK_GPU_CACHE={cache} exec {python} "$@" --config {root}/settings')
        self.program("scontrol", SCONTROL)
        self.program("logger", 'cat >>"${0%/*}/log"')
        self.slurm_shows("MIXED")

    def program(self, name, text):
        (self.bin / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.bin / name).chmod(0o755)

    def slurm_shows(self, state, reason=None):
        text = f"NodeName=gpu07 Arch=x86_64 CoresPerSocket=56\n   State={state} ThreadsPerCore=2 TmpDisk=0 Weight=1\n"
        (self.bin / "shown").write_text(text + (f"   Reason={reason} [root@2026-03-01T09:30:00]\n" if reason else ""))

    def make_it(self, outcome):
        if outcome == "fail":
            self.settings["gpu_validate_expected_gpu_count"] = 8
        elif outcome == "error":
            self.node.missing = ["pynvml"]
        elif outcome == "wrong use":
            self.settings["gpu_validate_expected_gpu_count"] = "many"
        elif outcome == "broken":
            self.program("fleetcheck-gpu", f"exec {sys.executable} -c 'import half_installed'")
        elif outcome == "failed before":  # For the tests of what a script does next, which need not wait for a check.
            self.program("fleetcheck-gpu", "echo 'gpu.count: 1 GPU of 8.'; exit 1")

    def run(self, *command, **environment):
        settings = self.settings | {"gpu_validate_options": {"all": self.node.write().options, **BRIEF}}
        (self.root / "settings").write_text(json.dumps(settings))
        (self.root / "settings").chmod(0o644)
        return subprocess.run(
            command, env=environment, cwd=self.root, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    def as_slurmd(self, script, **more):
        environment = {"SLURMD_NODENAME": "gpu07", **SCRIPTS[script][0], **more}
        return self.run(self.scripts / f"{script}.sh", **environment).returncode

    def written(self, name):
        return (self.bin / name).read_text() if (self.bin / name).exists() else ""

    def reason(self):
        if not (updates := self.written("updates").splitlines()):
            return None
        *words, reason = updates
        assert words == ["update", "nodename=gpu07", "state=drain"]
        return reason.removeprefix("reason=")


@pytest.fixture
def site(tmp_path, node):
    return Site(tmp_path, node)


def test_the_prolog_loads_only_the_jobs_gpu(tmp_path, make_node):
    site = Site(tmp_path, make_node(2))
    assert site.as_slurmd("prolog", SLURM_JOB_GPUS="1", CUDA_VISIBLE_DEVICES="1") == 0
    assert set(site.node.loaded()) == {site.node.gpus[1].address}
    assert (site.reason(), site.written("log")) == (None, "")


def test_the_prolog_drains_for_what_only_a_load_finds(site):
    site.node.gpu.corrupts_copies = True
    assert site.as_slurmd("prolog") == 1
    assert re.fullmatch(r"pcie\.\w+ .* \(fleetcheck-gpu prolog\)", site.reason())


@pytest.mark.parametrize("script", ["epilog", "health-check"])
def test_the_others_load_nothing(site, script):
    assert site.as_slurmd(script) == 0
    assert (site.node.loaded(), site.reason(), site.written("log")) == ([], None, "")


@pytest.mark.parametrize("script", ["epilog", "health-check"])
def test_a_failure_drains_and_a_nodes_text_stays_text(site, script):
    text = "$(touch planted) `touch planted` \"a\" 'b' * state=resume"
    site.settings["gpu_validate_site_checks"] = [{"name": "own", "command": ["sh", "-c", 'echo "$0"; exit 1', text]}]
    assert site.as_slurmd(script) == SCRIPTS[script][1]
    assert re.fullmatch(rf"site\.own.*{re.escape(text)}.* \(fleetcheck-gpu {script}\)", site.reason())
    assert text in site.written("log")
    assert not (site.root / "planted").exists()


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize(
    ("outcome", "logged"),
    [("error", r"exit code 2: \w+\.\w+"), ("wrong use", "many.*exit code 64"), ("broken", "half_installed.*code 1")],
)
def test_all_else_is_logged_and_the_job_goes_on(site, script, outcome, logged):
    site.make_it(outcome)
    assert (site.as_slurmd(script), site.reason()) == (0, None)
    assert re.search(logged, site.written("log"), re.DOTALL)


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_that_was_copied_alone_drains_nothing(site, script):
    (site.scripts / "common.sh").unlink()
    assert site.as_slurmd(script) == 0


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize(
    ("state", "reason", "drains"),
    [
        ("MIXED+DRAIN", "needs a new PSU", False),
        ("DOWN", "needs a new PSU", False),
        ("DOWN+DRAIN", "Not responding, ticket open", False),
        ("DOWN+NOT_RESPONDING", "Not responding", True),
    ],
)
def test_someone_elses_reason_stays(site, script, state, reason, drains):
    site.make_it("failed before")
    site.slurm_shows(state, reason)
    assert (site.as_slurmd(script), bool(site.reason())) == (SCRIPTS[script][1], drains)


@pytest.mark.parametrize("script", SCRIPTS)
def test_no_reason_is_written_blind(site, script):
    site.make_it("failed before")
    (site.bin / "shown").unlink()
    assert (site.as_slurmd(script), site.reason()) == (SCRIPTS[script][1], None)
    assert "Slurm cannot be read" in site.written("log")


@pytest.mark.parametrize("script", SCRIPTS)
def test_the_gate_lifts_the_drain_only_with_the_guides_setting(site, script):
    site.make_it("failed before")
    site.as_slurmd(script)
    site.slurm_shows("IDLE+DRAIN", site.reason())
    state = Slurm().parse(site.written("shown"))["gpu07"]
    (setting,) = re.findall(r"^gpu_gate_new_node_reason: (.+)", (ROOT / "docs/production.md").read_text(), re.MULTILINE)
    for pattern, changes in ((None, []), (yaml.safe_load(setting), ["resume"])):
        fit = gated(gpu_gate_new_node_reason=pattern)
        assert [each.summary for each in Slurm().changes(fit.settings, fit.decision, state)] == changes


def deadline_s(text):
    return parse_duration(re.search(r"--deadline[ =](\w+)", text)[1], "--deadline")


def test_the_health_check_ends_before_slurm_kills_it():
    script, common = ((ROOT / "examples/slurm" / name).read_text() for name in ("health-check.sh", "common.sh"))
    assert deadline_s(script) + sum(map(int, re.findall(r"timeout (\d+) scontrol", common))) < 60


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
    last, version = dict(instructions()), yaml.safe_load((ROOT / "galaxy.yml").read_text())["version"]
    workers, wheel = (
        [word for word in shlex.split(text)[2:] if not word.startswith("--")]
        for name, text in instructions()
        if name == "RUN"
    )
    python = tuple(map(int, re.fullmatch(r"BASE=python:(\d+)\.(\d+)-slim", last["ARG"]).groups()))
    for arch in ("x86_64", "aarch64"):
        assert workers == requirements(Target(13, python, arch), with_cublas=True, with_nccl=True)
    source, folder = last["COPY"].split()
    assert source == f"{distribution('fleetcheck-gpu').name.replace('-', '_')}-{version}-py3-none-any.whl"
    assert wheel == [folder + source]
    assert pod()["containers"][0]["image"] == f"fleetcheck-gpu:{version}"
    assert int(last["USER"]) > 0, "runAsNonRoot needs a number"
