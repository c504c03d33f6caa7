"""Runs the real modules on a stand-in node, as Ansible does but without its start-up."""

import json
import os
import subprocess
import sys

from tests.support.paths import STARTUP, import_path

MODULES = {
    "facts": "gpu_facts",
    "health": "gpu_health",
    "host": "gpu_host",
    "host_memory": "gpu_host_memory",
    "network": "gpu_network",
    "pcie": "gpu_pcie_validate",
    "uvm": "gpu_uvm_probe",
    "memtest": "gpu_memtest",
    "compute": "gpu_compute",
    "replay": "gpu_replay",
    "p2p": "gpu_p2p",
    "nccl": "gpu_nccl",
    "stress": "gpu_stress",
    "mixed": "gpu_mixed",
}
# Options that keep each load short.
BRIEF = {"p2p": {"copies": 2}, "pcie": {"size": "4MiB", "window_ms": 200}, "stress": {"duration": "0.6s"}}
BRIEF["mixed"] = {"duration": "0.3s", "repeats": 1}
BRIEF["compute"] = {"rounds": 2, "units": ["integer", "special"]}
BRIEF["replay"] = {"steps": 2}


def module_command(probe, options, check_mode=False):
    arguments = {"ANSIBLE_MODULE_ARGS": {**options, "_ansible_check_mode": check_mode}}
    module = f"ansible_collections.fleetcheck.gpu.plugins.modules.{MODULES[probe]}"
    return [sys.executable, "-m", module, json.dumps(arguments)]


def run_module(probe, node=None, *, check_mode=False, environment=None, **options):
    if node:
        options = node.write().options | BRIEF.get(probe, {}) | options
    command = module_command(probe, options, check_mode)
    environment = os.environ | {"PYTHONPATH": import_path(STARTUP)} | (environment or {})
    ended = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    assert "Traceback" not in ended.stderr, ended.stderr
    return json.loads(ended.stdout)


def record(probe, node=None, **options):
    result = run_module(probe, node, **options)
    assert "ansible_facts" in result, result
    return result["ansible_facts"][f"gpu_{probe}"]


def checks(judged, skips=False):
    """Return the distinct (check, status) pairs among the findings of a record or a verdict."""
    return sorted({(f["check"], f["status"]) for f in judged["findings"] if skips or f["status"] != "skip"})


def finding(judged, check):
    (found,) = [each for each in judged["findings"] if each["check"] == check]
    return found


def statuses(judged):
    return [gpu["status"] for gpu in judged["gpus"]]
