"""The fleet's verdicts after several runs, and the runs that are kept as evidence."""

import hashlib

from tests.support.acceptance import Acceptance
from tests.support.history import finding, found, replace_gpu
from tests.support.nccl import plant_on_port
from tests.support.network import wire
from tests.support.tickets import paste


def run(fleet, playbook="validate", *arguments, **variables):
    """Run a playbook, and return the new run's folder."""
    before = fleet.latest.resolve()
    ran = fleet.play(playbook, *arguments, **variables)
    assert fleet.latest.resolve() != before, ran.stdout
    return fleet.latest.resolve()


def checks(fleet):
    """Return each host's findings that count, if it has any. Findings about coverage do not matter here."""
    by_host = {
        name: sorted({check for check, _subject in found(host) if not check.startswith("coverage.")})
        for name, host in fleet.report()["hosts"].items()
    }
    return {name: own for name, own in by_host.items() if own}


def test_a_warning_stays_until_it_is_measured_again_and_is_gone(fleet):
    slow, odd, *_peers = (fleet.add(name, 2) for name in ("slow", "odd", "a", "b"))
    fleet.vars |= {"gpu_validate_probes": ["health", "stress"], "gpu_validate_drift_min_nodes": 4}
    usual_rate, usual_driver = slow.gpu.rates["fp16_tflops"], odd.nvml["nvmlSystemGetDriverVersion"]["value"]

    def set_up(rate, driver):
        slow.gpu.rates["fp16_tflops"] = rate
        odd.nvml["nvmlSystemGetDriverVersion"]["value"] = odd.files["sys/module/nvidia/version"] = driver

    set_up(0.75 * usual_rate, "570.86.15")
    warnings = {"slow": ["fleet.outlier"], "odd": ["fleet.drift"]}
    run(fleet)
    assert checks(fleet) == warnings

    run(fleet, "patrol", "--limit", "slow,odd")  # With no scheduler, a patrol runs no load test.
    assert not any("stress" in host["tested"] for host in fleet.report()["hosts"].values())
    assert checks(fleet) == warnings
    for name in warnings:
        run(fleet, "validate", "--limit", name)
        assert (checks(fleet), fleet.verdicts()) == ({name: warnings[name]}, {name: "warn"})

    set_up(usual_rate, usual_driver)
    run(fleet, "validate", "--limit", "slow,odd", gpu_validate_probes=["health"])
    assert checks(fleet) == {"slow": ["fleet.outlier"]}
    run(fleet, "validate", "--limit", "slow")
    assert fleet.verdicts() == {"slow": "pass"}
    run(fleet, "report", gpu_report_from="history")
    assert checks(fleet) == {}


def test_the_command_of_a_ticket_takes_no_passed_test_from_the_node_or_its_partners(fleet):
    nics = wire(fleet, ["a", "b", "c"], rails=1)
    plant_on_port(nics["b"][0], corrupts=True)
    first = run(fleet, gpu_validate_probes=["health", "pcie", "memtest"])
    before = fleet.report()["hosts"]
    assert checks(fleet) == {"b": ["internode.wrong_results"]}

    plant_on_port(nics["b"][0], corrupts=False)
    fleet.write()
    ended = paste(fleet, (first / "tickets/b.txt").read_text(), "ansible-playbook")
    assert fleet.verdicts() == dict.fromkeys("abc", "pass"), ended
    assert not any("memtest" in host["tested"] for host in fleet.report()["hosts"].values())
    retest = fleet.latest.resolve()

    for sources in ([str(first), str(retest)], "history"):
        record = Acceptance.in_folder(run(fleet, "report", gpu_report_from=sources))
        assert record.accepts, record.text("conclusion")
        assert "did not include" not in record.text("conclusion")
        assert first.name in record.text("runs")
        for name, host in fleet.report()["hosts"].items():
            for probe in ("pcie", "memtest"):
                assert probe in host["tested"]
                kept, measured = host["probes"][probe], before[name]["probes"][probe]
                assert (kept["from_run"], kept["started_at"]) == (first.name, measured["started_at"])
        began = min(host["probes"]["memtest"]["started_at"] for host in before.values())
        (row,) = (" ".join(row) for row in record.rows("tests") if "memtest" in row[0])
        assert began[:16].replace("T", " ") in row


def test_a_sign_off_goes_by_the_inventory_as_it_is_now(fleet):
    waivers = [{"check": "pcie.corruption", "reason": "The riser is on order"}]
    fleet.add("n1", gpu_validate_waivers=waivers).gpu.corrupts_copies = True
    for name in ("n2", "n3", "n4"):
        fleet.add(name)
    half = run(fleet, "validate", "--limit", "n1,n2", gpu_validate_probes=["pcie"])

    for sources in (str(half), "history"):
        record = Acceptance.in_folder(run(fleet, "report", gpu_report_from=sources))
        assert record.accepts
        assert record.headline.startswith("Part of the fleet")
        assert "That is 2 of the fleet's 4 nodes. It leaves out n[3-4]." in record.text("conclusion")

    fleet.host_vars["n1"] = {}
    for sources in (str(half), "history"):
        record = Acceptance.in_folder(run(fleet, "report", gpu_report_from=sources))
        assert (record.accepts, checks(fleet)) == (False, {"n1": ["pcie.corruption"]})
        assert waivers[0]["reason"] not in record.markup


def test_the_failure_of_a_replaced_gpu_stands_against_its_serial_number(fleet):
    gpu = fleet.add("n1", gpu_validate_probes=["pcie"]).gpu
    gpu.corrupts_copies, serial = True, gpu.nvml["nvmlDeviceGetSerial"]["value"]
    run(fleet)
    replace_gpu(gpu, 1)
    gpu.corrupts_copies = False
    run(fleet)
    assert finding(fleet.report()["hosts"]["n1"], "history.swapped")["limit"] == serial

    (line,) = (line for line in fleet.play("history").stdout.splitlines() if "pcie.corruption" in line)
    assert line.startswith(f"  GPU serial {serial} ")
    assert "taken out of n1" in line
    of_the_host, of_the_gpu = fleet.play("history", gpu_history_of=["n1", serial]).stdout.split("\nGPU GPU-")
    assert "No failure stands" in of_the_host
    assert "Standing failures" in of_the_gpu


def test_pruning_keeps_what_a_person_wrote_and_what_was_signed(fleet):
    gpu = fleet.add("n1", gpu_validate_probes=["pcie"]).gpu
    gpu.corrupts_copies = True
    found_it, with_a_note, with_an_edit, untouched = (run(fleet) for _ in range(4))
    (with_a_note / "tickets/from-the-vendor.txt").write_text("RMA 4411\n")
    with (with_an_edit / "tickets/n1.txt").open("a") as ticket:
        ticket.write("Reseated on Monday.\n")
    gpu.corrupts_copies = False
    listed = run(fleet)
    sign_off = run(fleet, "report", gpu_report_from=[str(found_it), str(listed)])
    record = Acceptance.in_folder(sign_off)
    assert record.accepts

    latest = run(fleet, gpu_report_keep=1)
    left = {folder for folder in latest.parent.glob("*Z*") if folder.is_dir()}
    assert left == {found_it, with_a_note, with_an_edit, listed, sign_off, latest}
    assert not untouched.exists()
    assert (with_a_note / "tickets/from-the-vendor.txt").read_text() == "RMA 4411\n"
    assert (with_an_edit / "tickets/n1.txt").read_text().endswith("Reseated on Monday.\n")
    assert hashlib.sha256((listed / "results.jsonl").read_bytes()).hexdigest() in record.markup
