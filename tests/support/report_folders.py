"""A report folder that a release wrote and pruned, and what the playbooks make of it. See tests/histories/README.md."""

import json
import tarfile
from pathlib import Path

from tests.support.acceptance import Acceptance
from tests.support.history import found

PRUNED = Path(__file__).parents[1] / "histories/format-2-pruned"


def unpack(folder):
    """Makes `folder` that report folder, and returns its expected.json."""
    with tarfile.open(PRUNED / "gpu-reports.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return json.loads((PRUNED / "expected.json").read_text())


def history_lines(fleet, *names, **variables):
    """What the playbook history prints."""
    ran = fleet.play("history", gpu_history_of=list(names), **variables)
    assert ran.returncode == 0, ran.stdout
    task = ran.stdout.partition("TASK [")[2].partition("PLAY RECAP")[0]
    return [line for line in task.splitlines()[1:] if line and not line.startswith(("ok: [", "changed: ["))]


def sign_off(fleet):
    """What gpu_report_from=history gives, as JSON would hold it."""
    ran = fleet.play("report", gpu_report_from="history")
    assert ran.returncode == 0, ran.stdout
    return {
        "verdicts": fleet.verdicts(),
        "findings": {name: list(map(list, found(host))) for name, host in fleet.report()["hosts"].items()},
        "repairs": Acceptance.in_folder(fleet.latest).rows("repairs"),
    }
