"""Findings that an earlier release saved get the ladder that they would have today."""

import gzip

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.folder import load_run
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.migrate_findings import migrate_findings
from tests.released.reports import SAVED, unpacked
from tests.support.paths import TESTS

ASKED = "Xid 154: the driver asked for recovery ({}) (logged once)."


def findings_in(value):
    if isinstance(value, dict):
        if {"check", "status", "message", "action"} <= value.keys():
            return [value]
        value = list(value.values())
    return [finding for item in value for finding in findings_in(item)] if isinstance(value, list) else []


@pytest.mark.parametrize(
    ("check", "message", "first"),
    [
        ("xid.fatal", "Xid 48: an uncorrectable ECC error (logged once).", ["reset"]),
        ("xid.fatal", "Xid 48: an ECC error (logged once). Xid 79: the GPU fell off the bus.", ["reboot"]),
        ("xid.fatal", "Xid 142: an error in a video encoder (logged once).", ["service"]),
        ("xid.fatal", "Xid 149: a fatal NVLink error (logged once).", ["reset"]),
        ("xid.fatal", ASKED.format("GPU Reset Required"), ["reset"]),
        ("xid.fatal", ASKED.format("Node Reboot Required"), ["reboot"]),
        ("xid.fatal", f"Xid 48: an ECC error. {ASKED.format('Recover IMEX Domain')}", ["configure"]),
        ("history.standing", "xid.fatal on 2026-01-01 (run r) has not been cleared: Xid 79: it fell off.", ["reboot"]),
        ("gpu.needs_recovery", "The driver asks for this recovery: bus_reset.", ["reboot"]),
        ("uvm.broken", "Data in managed memory did not survive the trip to the GPU and back.", ["service"]),
        ("memtest.errors", "1 word was wrong.", ["service"]),
        ("memtest.errors", "Drill: 1 word was wrong.", []),
        ("site.lustre", "Its output ends: Xid 79: quoted", []),
        ("warp.core", "A check that this release lacks.", []),
    ],
)
def test_an_old_finding_gets_the_ladder_of_its_fault(check, message, first):
    finding = {"check": check, "status": "fail", "gpu": None, "message": message, "measured": "xid.fatal"}
    migrate_findings([finding])
    assert finding["repair"][:1] == first


def test_every_finding_of_every_saved_sample_has_a_ladder(tmp_path):
    names = [str(path.parent.relative_to(SAVED)) for path in SAVED.rglob("results.jsonl*")]
    runs = [load_run(unpacked(name, tmp_path)) for name in names]
    hosts = [host for run in runs for host in (*run.hosts.values(), *run.replaced)]
    findings = findings_in([list(vars(host).values()) for host in hosts])
    assert len(findings) > 100
    assert [finding for finding in findings if "repair" not in finding] == []


@pytest.mark.parametrize("sample", sorted(TESTS.glob("histories/format-?")), ids=lambda path: path.name)
def test_every_fault_of_a_sample_history_has_a_ladder(sample, diary):
    diary.folder.mkdir()
    diary.history.path.write_bytes(gzip.decompress((sample / "history.sqlite.gz").read_bytes()))
    with diary.history.state() as state:
        findings = findings_in(list(state.faults.values()))
    assert {(finding["check"], *finding["repair"]) for finding in findings} == {
        ("memtest.errors", "service"),
        ("stress.wrong_results", "service"),
    }
