"""The ticket and the evidence of a drill on the real card. NVIDIA's bug report is not run."""

import sys

from tests.support.evidence import Archive
from tests.support.fleet import Fleet


def test_evidence_after_a_drill(card, tmp_path):
    fleet = Fleet(tmp_path)
    drill = {"size": "64MiB", "inject": [{"offset": 4096, "bit": 3}]}
    options = {"all": {"python": sys.executable, "gpus": [card["uuid"]]}, "memtest": drill}
    fleet.add("card", gpu_validate_options=options)  # These options replace those that point at a stand-in.
    validated = fleet.play("validate", gpu_validate_probes="health,host,memtest")
    assert fleet.verdicts() == {"card": "fail"}, validated.stdout

    ended = fleet.play("evidence", gpu_evidence_bug_report=False)
    assert ended.returncode == 0, ended.stdout
    archive = Archive(fleet.latest, "card")
    ticket = archive.files["ticket.txt"].decode()
    for words in ("Drill: ", "FAIL memtest.errors", card["uuid"], card["serial"] or "Serial:", card["pci_address"]):
        assert words in ticket
    assert archive.states["nvidia-smi-q.txt"] == "collected", archive.why
    assert card["uuid"] in archive.files["nvidia-smi-q.txt"].decode()
    assert card["pci_address"] in archive.files["pci-tree.txt"].decode()
    log = fleet.report()["hosts"]["card"]["probes"]["health"]["node"]["kernel_log"]
    assert ("kernel.log" in archive.files) == (not log["unreadable"]), archive.why
    assert archive.states["nvidia-bug-report.log.gz"] == "left out"
