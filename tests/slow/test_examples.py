"""The examples in the modules' documentation and in the guides, run as they are written."""

import importlib
import re
from pathlib import Path

import yaml

from ansible_collections.fleetcheck.gpu.plugins.module_utils import memtest
from tests.support.probes import MODULES

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_modules_examples_run(fleet):
    node = fleet.add("a", 8, "switches")
    modules = [
        importlib.import_module(f"ansible_collections.fleetcheck.gpu.plugins.modules.{name}")
        for name in MODULES.values()
    ]
    tasks = [task for module in modules for task in yaml.safe_load(module.EXAMPLES)]
    defaults = {f"fleetcheck.gpu.{name}": node.options for name in MODULES.values()}
    defaults["fleetcheck.gpu.gpu_pcie_validate"] = node.options | {"size": 4}
    ran = fleet.play([{"hosts": "all", "gather_facts": False, "module_defaults": defaults, "tasks": tasks}])
    assert ran.returncode == 0, ran.stdout
    assert "8 x NVIDIA H100 80GB HBM3" in ran.stdout


def test_the_guides_variables_are_accepted_and_hold(fleet):
    fleet.add("node07", 8, "switches")
    for block in blocks("accept-a-cluster.md", "yaml"):
        fleet.vars |= yaml.safe_load(block)
    fleet.vars["gpu_validate_level"] = "quick"
    ran = fleet.play()
    assert fleet.verdicts() == {"node07": "pass"}, ran.stdout


def test_the_librarys_example_runs(node, monkeypatch, capsys):
    run = memtest.run
    monkeypatch.setattr(memtest, "run", lambda **options: run(**node.write().options, **options))
    exec(blocks("memtest.md", "python")[0])
    assert capsys.readouterr().out == f"pass\nNVIDIA H100 80GB HBM3 {2 << 30} 0\n"
