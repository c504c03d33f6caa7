"""The examples in the modules' documentation and in the guides, run as they are written."""

import importlib
import os
import re
import shutil

import yaml

from ansible_collections.fleetcheck.gpu.plugins.module_utils import memtest
from tests.support.host import fit_sockets, make_a_server
from tests.support.host_tools import add_drive
from tests.support.paths import CHECKOUT
from tests.support.probes import MODULES
from tests.support.rdma import fit_nics

DOCS = CHECKOUT / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def examples(name):
    return yaml.safe_load(
        importlib.import_module(f"ansible_collections.fleetcheck.gpu.plugins.modules.{name}").EXAMPLES
    )


def test_the_internal_steps_examples_run(fleet):
    fleet.environment["ANSIBLE_CALLBACKS_ENABLED"] = "fleetcheck.gpu.report"
    fleet.add("a")
    tasks = examples("gpu_controller_step")
    assert tasks == examples("gpu_node_step")
    ran = fleet.play([{"hosts": "all", "gather_facts": False, "tasks": tasks}])
    assert (ran.returncode, fleet.verdicts()) == (0, {"a": "pass"}), ran.stdout


def test_the_modules_examples_run(fleet):
    node = fleet.add("a", 8, "switches")
    tasks = [task for name in MODULES.values() for task in examples(name)]
    defaults = {f"fleetcheck.gpu.{name}": node.options for name in MODULES.values()}
    defaults["fleetcheck.gpu.gpu_pcie_validate"] = node.options | {"size": 4}
    defaults["fleetcheck.gpu.gpu_nccl"] = node.options | {"repeats": 1}
    ran = fleet.play([{"hosts": "all", "gather_facts": False, "module_defaults": defaults, "tasks": tasks}])
    assert ran.returncode == 0, ran.stdout
    assert "8 x NVIDIA H100 80GB HBM3" in ran.stdout


def test_the_guides_variables_are_accepted_and_hold(fleet):
    node = make_a_server(fleet.add("node07", 8, "switches"))
    fit_sockets(node, cores=(56, 56))
    fit_nics(node)
    for _ in range(10):
        add_drive(node)
    for gpu in node.gpus:
        gpu.answer("GetVbiosVersion", "96.00.89.00.01")
    for name in ("mountpoint", "lfs"):
        (fleet.root / name).symlink_to(shutil.which("true"))
    fleet.environment["PATH"] = f"{fleet.root}:{os.environ['PATH']}"
    for block in map(yaml.safe_load, blocks("accept-a-cluster.md", "yaml") + blocks("settings.md", "yaml")):
        fleet.vars |= block
    fleet.vars["gpu_validate_level"] = "quick"
    ran = fleet.play()
    assert fleet.verdicts() == {"node07": "pass"}, ran.stdout


def test_the_librarys_example_runs(node, monkeypatch, capsys):
    run = memtest.run
    monkeypatch.setattr(memtest, "run", lambda **options: run(**node.write().options, **options))
    exec(blocks("memtest.md", "python")[0])
    assert capsys.readouterr().out == f"pass\nNVIDIA H100 80GB HBM3 {2 << 30} 0\n"
