"""Writes a sample of today's format of the node's journal: python -m tests.journals.make_sample"""

import shutil
import tempfile
from pathlib import Path

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.journal import FORMAT
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.journal_entries import JournaledRun
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from tests.support.node import Node


def write_sample(node, sample):
    node.gpus[1].stuck_at_zero = [(4096, 3)]
    options = node.write().options
    first, second = ({"validation": name, "run": "node-command", "level": "standard"} for name in ("first", "second"))
    info = run_probe(PROBES["health"], options, source=first)["gpu_info"]
    run_probe(PROBES["memtest"], options, source=first)
    run_probe(PROBES["memtest"], options | {"gpus": [node.gpu.address]}, source=second)
    with JournaledRun(PROBES["stress"], PROBES["stress"].parameters({}), str(node.root), second) as run:
        run.note_the_start(info["gpus"], info)
        (lock,) = node.root.rglob(".lock")
        shutil.copytree(lock.parent, sample, ignore=shutil.ignore_patterns(".*"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        write_sample(Node(Path(root, "node"), 2, "direct"), Path(__file__).with_name(f"format-{FORMAT}"))
