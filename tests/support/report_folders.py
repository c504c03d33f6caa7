"""A report folder that a release wrote and pruned, and what the playbooks make of it. See tests/histories/README.md."""

import json
import subprocess

from tests.support.acceptance import Acceptance
from tests.support.history import found
from tests.support.paths import TESTS

PRUNED = TESTS / "histories/format-2-pruned"


def unpack(folder):
    """Unpack the sample report folder into `folder`, and return its expected.json."""
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "--no-same-owner", "-xf", PRUNED / "gpu-reports.tar.gz", "-C", folder], check=True)
    return json.loads((PRUNED / "expected.json").read_text())


def history_lines(fleet, *names, **variables):
    """Return the lines that the playbook `history` prints."""
    ran = fleet.play("history", gpu_history_of=list(names), **variables)
    assert ran.returncode == 0, ran.stdout
    task = ran.stdout.partition("TASK [")[2].partition("PLAY RECAP")[0]
    return [line for line in task.splitlines()[1:] if line and not line.startswith(("ok: [", "changed: ["))]


def sign_off(fleet):
    """Write the report with gpu_report_from=history. Return its main results, in the form of expected.json."""
    ran = fleet.play("report", gpu_report_from="history")
    assert ran.returncode == 0, ran.stdout
    return {
        "verdicts": fleet.verdicts(),
        "findings": {name: list(map(list, found(host))) for name, host in fleet.report()["hosts"].items()},
        "repairs": Acceptance.in_folder(fleet.latest).rows("repairs"),
    }
