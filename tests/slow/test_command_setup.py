"""The playbook setup installs the command, with each host's settings."""

import json
import os
import shlex
import sys

from tests.support.command import check


def test_the_installed_command_agrees_with_the_playbook(fleet, need):
    oldest, python = os.environ.get("FLEETCHECK_OLDEST_PYTHON"), os.path.realpath(sys.executable)
    need(oldest, "FLEETCHECK_OLDEST_PYTHON")
    installed = fleet.root / "bin/fleetcheck-gpu"
    node = fleet.add("n1", gpu_validate_expected_gpu_count="{{ 4 + 4 }}", ansible_python_interpreter=python)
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
    _exec, _python, *entry, _arguments = shlex.split(installed.read_text().splitlines()[-1])
    ended = check(node, "--level=prolog", "--config", fleet.root / "own.yml", *files, command=[oldest, *entry])
    assert (ended.returncode, ended.stderr) == (0, "")

    next(fleet.root.glob("base/command-*/*/plugin_utils/_command/main.py")).unlink()
    assert check(node, command=[installed]).returncode == 2

    installed.write_text("#!/bin/sh\n")
    assert "was not written by set-up" in fleet.play("setup").stdout
    assert installed.read_text() == "#!/bin/sh\n"
