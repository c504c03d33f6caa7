"""Repairs in report.json, the page, the ticket, the acceptance record and a host's timeline."""

import json

import jsonschema
import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.merge import load_merged
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.acceptance.render import render_acceptance
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.evidence_archive import saved_evidence_of
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.report import Report
from tests.support.acceptance import Acceptance
from tests.support.changed_facts import with_gpus
from tests.support.history import finding
from tests.support.paths import CHECKOUT
from tests.support.repair_runs import ADDRESS, CHECK, EVIDENCE

SCHEMA = json.loads((CHECKOUT / "docs/report.schema.json").read_text())


def latest(diary, name):
    return (diary.folder / "latest" / name).read_text()


def cure(node, *steps):
    node.fail()
    recording = node.begin()
    node.try_steps(recording, *steps, cured=True)
    return recording.finish(partial=False)


def test_a_cure_is_listed_by_its_own_run_and_stays_on_the_node(repaired, diary):
    document, summary = cure(repaired, "reset", "reboot")
    jsonschema.validate(json.loads(latest(diary, "report.json")), SCHEMA)
    (repair,) = document["hosts"]["n"]["repairs"]
    assert [(step["step"], step["outcome"]) for step in repair["steps"]] == [
        ("reset", "not_cured"),
        ("reboot", "cured"),
    ]
    assert (repair["state"], repair["cured_by"], repair["out_of_service_s"]) == ("back", "reboot", 4200)
    assert "  Repairs: 1 back in service." in summary.splitlines()
    outcome = "cured by a reboot; back in service 70 min after the fault"
    assert outcome in Acceptance(latest(diary, "report.html")).text("repairs")
    assert f"  n, {CHECK} on {ADDRESS}: {outcome}\n" in latest(diary, "report.txt")

    assert repaired.run(repaired.sound, "admitted", held_for="")["repairs"] == [repair]
    assert 'id="repairs"' not in latest(diary, "report.html")
    assert Report(diary.fleet()).hosts["n"]["repairs"] == [repair]
    run = document["run"]["id"]
    assert [line[20:] for line in diary.history.describe(["n"]) if "repair" in line] == [
        f"repair began: {CHECK} on {ADDRESS}",
        f"repair step in run {run}, a GPU reset: the fault remained",
        f"repair step in run {run}, a reboot: the retest passed",
        f"repair ended: {outcome}",
    ]


def test_a_spent_ladder_gives_a_ticket_with_what_was_tried_and_no_advice_to_try_it_again(repaired, diary):
    cure(repaired, "reset")
    advice = finding(repaired.fail(), CHECK)["action"]
    ticket = latest(diary, "tickets/n.txt")
    assert "  To try, in this order: a GPU reset, a reboot, a power cycle, hardware service.\n" in ticket
    assert "Earlier repair of the same fault: cured by a GPU reset; back in service 65 min after the fault\n" in ticket

    recording = repaired.begin()
    repaired.step(recording, "restart_services", "not_taken", detail="Process 4242 (a user's) uses a GPU.")
    repaired.step(recording, "reset", "failed", detail="nvidia-smi said:\n\x1bIn use")
    repaired.try_steps(recording, "reboot", cured=False)
    repaired.step(recording, "power_cycle", "failed", detail="Status 1.")
    repaired.hand_over(recording)
    recording.finish(partial=False)
    ticket, times = latest(diary, "tickets/n.txt"), [attempt["at"] for attempt in repaired.repair["attempts"]]
    (block,) = (each for each in ticket.split("\n\n") if each.startswith("Repair:"))
    assert block.splitlines() == [
        "Repair: needs hardware service, after a GPU reset, a reboot and a power cycle",
        f"Fault:         {CHECK} on {ADDRESS}",
        f"First found:   {repaired.found_at}",
        f"Tried:         {times[1]} a GPU reset: the step failed. nvidia-smi said: \\x1bIn use",
        f"Tried:         {times[2]} a reboot: the fault remained.",
        f"Tried:         {times[3]} a power cycle: the step failed. Status 1.",
        "Why:           No step is left.",
        f"Evidence:      {EVIDENCE} (collected before the first step)",
    ]
    assert "Earlier repair of the same fault" in ticket
    ((_, evidence),) = saved_evidence_of(Report(recording.run), recording.folder.path, ["n"])
    assert "In use" in evidence["report"]

    repaired.run(repaired.faulty, "held")  # A later patrol gives the same advice.
    assert "To try" not in latest(diary, "tickets/n.txt")
    for name in ("report.html", "report.txt"):
        text = " ".join(latest(diary, name).split())
        assert advice not in text
        assert "It is still unfit after a GPU reset, a reboot and a power cycle. Have the node serviced" in text
    assert any(line.endswith("needs hardware service. No step is left.") for line in diary.history.describe(["n"]))


def test_a_repair_without_steps_gives_its_reason_and_says_nothing_of_another_gpu(repaired, diary):
    cure(repaired, "reset")
    advice = finding(repaired.fail(), CHECK)["action"]
    recording = repaired.begin()
    repaired.hand_over(recording, why="The fault keeps coming back.")
    host = recording.finish(partial=False)[0]["hosts"]["n"]
    assert finding(host, CHECK)["action"].startswith("The fault keeps coming back. Have the node serviced")
    assert "Repair: needs hardware service\n" in latest(diary, "tickets/n.txt")
    assert finding(repaired.run(with_gpus(repaired.faulty, 7), "held"), CHECK)["action"] == advice


@pytest.mark.parametrize("route", ["its own run", "as it stands", "merged"])
def test_the_acceptance_record_has_a_reservation_for_a_fault_that_a_step_cleared(repaired, diary, route):
    cure(repaired, "reset", "reboot")
    if route == "its own run":
        record = Acceptance.in_folder(diary.folder / "latest")
    else:
        run = (
            load_merged([str(diary.folder / name) for name in diary.folders()]) if route == "merged" else diary.fleet()
        )
        record = Acceptance("".join(render_acceptance(Report(run))))
    assert record.accepts
    assert [row for row in record.rows("reservations") if row[0] == "Repaired"] == [
        ["Repaired", f"{CHECK} The fault was cleared after a GPU reset and a reboot.", "n"]
    ]
    (row,) = record.rows("repairs")
    assert row[-1].startswith("Passed the retest after a GPU reset and a reboot")


def test_a_gpu_that_was_replaced_after_a_spent_ladder_is_no_reservation(repaired, diary):
    repaired.fail()
    recording = repaired.begin()
    repaired.try_steps(recording, "reset", cured=False)
    repaired.hand_over(recording)
    recording.finish(partial=False)
    (repair,) = repaired.run(with_gpus(repaired.sound, 7), "admitted")["repairs"]
    assert (repair["state"], repair["cured_by"]) == ("back", None)
    record = Acceptance.in_folder(diary.folder / "latest")
    assert "Repaired" not in record.text("reservations")
    assert {row[-1].split()[0] for row in record.rows("repairs")} == {"Replaced"}
