"""Playbook facts, and the facts in a cache."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.support import gate
from tests.support.paths import CHECKOUT

EXAMPLE = CHECKOUT / "examples/fact-cache"
H100 = "nvidia_h100_80gb_hbm3"


def listing(fleet, *sources):
    command = [sys.executable, "-m", "ansible", "inventory", "--list", *(f"--inventory={path}" for path in sources)]
    ended = subprocess.run(command, env=os.environ | fleet.environment, input="", capture_output=True, text=True)
    assert "[WARNING]" not in ended.stderr, ended.stderr
    return json.loads(ended.stdout)


def set_up_under(base, node):
    """What playbook setup leaves under gpu_runtime_path, with the stand-in's Python in it."""
    files = {
        "env/bin/python": (node.write().root / "python").read_text(),
        "env/pyvenv.cfg": "",
        "env/complete.json": json.dumps({"site": "bin", "distributions": [], "requirements": []}),
        f"nodes/{os.uname().nodename}.json": json.dumps({"folder": f"{base}/env", "arch": os.uname().machine}),
    }
    for name, text in files.items():
        (base / name).parent.mkdir(parents=True, exist_ok=True)
        (base / name).write_text(text)
    (base / "env/bin/python").chmod(0o755)
    return {"gpu_runtime_path": str(base), "gpu_validate_options": {"all": {"host_root": str(node.root)}}}


@pytest.mark.slow
@pytest.mark.versions
def test_facts_are_written_whatever_becomes_of_some_hosts(fleet):
    ready = fleet.add("ready", gpus=2)
    fleet.host_vars["ready"] = set_up_under(fleet.root / "runtime", ready)
    fleet.add("bare").missing = ["pynvml"]
    fleet.add("off", **gate.unreachable())
    run = fleet.play("facts")
    assert run.returncode == 2, run.stdout
    assert "fleetcheck.gpu.setup" in run.stdout
    assert os.listdir(fleet.root / "gpu-reports") == ["inventory.yml"]
    assert ready.loaded() == []

    inventory = listing(fleet, fleet.root / "gpu-reports/inventory.yml")
    facts = {host: own["gpu_saved_info"] for host, own in inventory["_meta"]["hostvars"].items()}
    assert inventory[f"gpu_model_{H100}"]["hosts"] == ["ready"]
    assert [gpu["uuid"] for gpu in facts["ready"]["gpus"]] == [gpu.uuid for gpu in ready.gpus]
    assert (facts["bare"]["pci_count"], facts["bare"]["problem"]["check"]) == (1, "runtime.library")
    assert facts["off"] is None


@pytest.mark.slow
def test_the_operators_own_inventory_is_not_overwritten(fleet):
    fleet.add("n1")
    run = fleet.play("facts", gpu_facts_inventory="hosts.yml")
    assert "was not written by fleetcheck.gpu" in run.stdout
    assert "gpu_validate_options" in (fleet.root / "hosts.yml").read_text()


@pytest.mark.slow
def test_each_host_is_failed_by_its_own_gpu_fail_hosts(fleet):
    fleet.add("excused", gpu_fail_hosts="{{ 'No' }}", **gate.unreachable())
    fleet.add("off", **gate.unreachable())
    run = fleet.play("facts")
    assert re.findall(r"^(\S+) +: .* failed=1", run.stdout, re.MULTILINE) == ["off"], run.stdout


@pytest.mark.slow
def test_a_mistyped_setting_fails_the_run_and_spares_the_last_inventory(fleet):
    fleet.add("n1")
    fleet.play("facts")
    before = (fleet.root / "gpu-reports/inventory.yml").read_text()
    run = fleet.play("facts", gpu_validate_options={"all": {"hostroot": "/host"}}, gpu_fail_hosts=False)
    assert "Did you mean host_root?" in run.stdout
    assert (fleet.root / "gpu-reports/inventory.yml").read_text() == before
    assert run.returncode == 2


@pytest.mark.slow
def test_the_example_groups_hosts_by_their_cached_facts(fleet):
    (fleet.root / "ansible.cfg").write_text((EXAMPLE / "ansible.cfg").read_text())
    fleet.environment["ANSIBLE_CONFIG"] = str(fleet.root / "ansible.cfg")
    fleet.add("good", gpus=2)
    fleet.add("short", gpu_validate_expected_gpu_count=2)
    fleet.add("untested")
    fleet.play("validate", "--limit", "!untested", gpu_validate_probes="health")

    # A saved inventory that says otherwise does not hide the cache.
    saved = fleet.root / "saved.yml"
    saved.write_text((fleet.latest / "inventory.yml").read_text().replace('"fail"', '"pass"'))
    inventory = listing(fleet, fleet.root / "hosts.yml", saved, EXAMPLE / "gpus.constructed.yml")
    assert inventory[f"gpu_cached_model_{H100}"]["hosts"] == ["good", "short"]
    assert inventory["gpu_cached_multi_gpu"]["hosts"] == ["good"]
    assert inventory["gpu_cached_verdict_pass"]["hosts"] == ["good"]
    assert inventory["gpu_cached_verdict_fail"]["hosts"] == ["short"]
    assert inventory["gpu_cached_verdict_unknown"]["hosts"] == ["untested"]
