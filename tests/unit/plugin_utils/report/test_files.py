import csv
import io
import json
import re
from xml.etree import ElementTree

import jsonschema
import pytest
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from prometheus_client.parser import text_string_to_metric_families

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.finding import CHECKS
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.subject import gpu_subject
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import rejudge
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.recording import Recording
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.files import STANDARD_FILES, write_files
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.prometheus import declared_families
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.report import Report
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.folder import load_run
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables
from tests.support.paths import CHECKOUT
from tests.support.reports import HOSTILE, SPELLED_OUT, altered, cut_short, unreachable, write_report
from tests.support.simulated import as_run, host_events, run_events, twin

SCHEMA = json.loads((CHECKOUT / "docs/report.schema.json").read_text())


def test_the_json_is_the_document_and_fits_the_schema(read, document):
    written = json.loads(read("report.json"))
    assert written == document
    jsonschema.validate(written, SCHEMA)
    written["hosts"]["node1"]["probes"]["pcie"]["gpus"][0]["h2d_gbs"] = "fast"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(written, SCHEMA)


@pytest.mark.parametrize("results", ["intact", "emptied", "removed"])
def test_records_reach_the_json_whatever_became_of_their_saved_text(tmp_path, sound, results):
    recording = Recording(Variables({"gpu_report_dir": str(tmp_path)}, lambda value: value), print, check_mode=False)
    for name in ("a", ',"record":é'):
        recording.add(host_events(name, twin(sound, "any")))
    saved = recording.folder.path / "results.jsonl"
    {"intact": saved.touch, "emptied": lambda: saved.write_text(""), "removed": saved.unlink}[results]()
    document, _ = recording.finish(partial=False)
    assert json.loads((tmp_path / "latest/report.json").read_text()) == document


@pytest.mark.parametrize("name", STANDARD_FILES)
def test_no_file_holds_a_control_character(read, name):
    assert read(name).replace("\n", "").isprintable()


def test_the_csv_has_a_row_for_each_gpu_and_for_each_host_without_one(read, document):
    rows = list(csv.DictReader(io.StringIO(read("gpus.csv"))))
    assert len(rows) == sum(document["gpu_summary"].values()) + 2
    row = {(row["host"], row["index"]): row for row in rows}
    narrow = row["node3", "0"]
    assert (narrow["status"], narrow["pcie_width"], narrow["h2d_gbs"]) == ("fail", "8", "27.5")
    assert "pcie.width" in narrow["findings"].split()
    assert row["node5", "1"]["waived"] == "memtest.errors"
    assert row["node9", "0"]["h2d_gbs"] == "54.25"
    assert row["crashed", "0"]["bit_errors"] == ""
    assert row["away", ""]["findings"] == "host.unreachable"
    assert row["laptop", ""]["bandwidth_gbs"] == ""


def first_gpu(folder, facts):
    """Return the first GPU's row in gpus.csv, and the names of its series in metrics.prom."""
    write_report(folder, as_run({"a": facts, "b": twin(facts, "b")}))
    row = next(csv.DictReader(io.StringIO((folder / "gpus.csv").read_text())))
    lines = (folder / "metrics.prom").read_text().splitlines()
    return row, {line.split("{")[0] for line in lines if f'gpu="{row["pci_address"]}",host="a"' in line}


@pytest.mark.parametrize("spoil", [cut_short, lambda facts: altered(facts, "memtest", self_check=False)])
def test_a_memory_test_that_proves_nothing_gives_no_coverage_and_no_zero(tmp_path, sound, spoil):
    row, metrics = first_gpu(tmp_path, spoil(sound))
    assert (row["status"], row["tested_bytes"], row["bit_errors"]) == ("error", "", "")
    assert not metrics & {"fleetcheck_gpu_memory_tested_bytes", "fleetcheck_gpu_memory_errors"}


def test_errors_found_before_a_crash_are_kept(tmp_path, sound):
    assert first_gpu(tmp_path, altered(cut_short(sound), "memtest", bit_errors=3))[0]["bit_errors"] == "3"


@pytest.mark.parametrize("transport", ["integrated", "c2c"])
def test_a_gpu_whose_copies_do_not_cross_pcie_has_no_link_figures(tmp_path, sound, transport):
    row, metrics = first_gpu(tmp_path, altered(sound, "pcie", transport=transport))
    assert (row["pcie_gen"], row["pcie_width"], row["h2d_gbs"]) == ("", "", "55.0")
    assert "fleetcheck_gpu_pcie_lanes" not in metrics


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
@pytest.mark.parametrize(
    ("probe", "metric"), [("pcie", "h2d_gbs"), ("memtest", "bandwidth_gbs"), ("stress", "fp16_tflops")]
)
def test_a_rate_that_is_no_number_is_unknown_and_costs_no_file(tmp_path, sound, probe, metric, value):
    events = run_events({"a": altered(sound, probe, **{metric: value})})
    (tmp_path / "results.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    run = load_run(str(tmp_path))
    rejudge(run.hosts["a"], {"thresholds": {}, "model_thresholds": {}, "waivers": []})
    write_report(tmp_path, run)
    assert next(csv.DictReader(io.StringIO((tmp_path / "gpus.csv").read_text())))[metric] == ""
    for name in ("metrics.prom", "report.html", "report.json"):
        assert not re.search(r"[ >\":](nan|inf|NaN|Infinity)\b", (tmp_path / name).read_text())


def test_the_csv_names_a_finding_on_a_gpu_that_has_left_the_bus(tmp_path, sound):
    xid = CHECKS["xid.fatal"].fail("Xid 79: the GPU fell off the bus.", subject=gpu_subject("0000:99:00.0"))
    row, _ = first_gpu(tmp_path, sound | {"gpu_health": sound["gpu_health"] | {"findings": [xid]}})
    assert (row["host_status"], row["findings"]) == ("fail", "xid.fatal")


def test_junit_skips_a_gpu_that_a_probe_left_out(tmp_path, sound):
    write_report(tmp_path, as_run({"a": altered(sound, "stress", tested=False, skipped="MIG is on")}))
    root = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert [case.get("name") for case in root.findall(".//testcase[skipped]")] == ["GPU 0000:1d:00.0"]
    assert "MIG is on" in root.find(".//skipped").get("message")
    assert [root.get(count) for count in ("tests", "skipped", "failures", "errors")] == ["3", "1", "0", "0"]


def test_no_csv_cell_is_a_formula(read):
    cells = [cell for row in csv.reader(io.StringIO(read("gpus.csv"))) for cell in row]
    assert f"'{SPELLED_OUT}" in cells
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]


def test_junit_agrees_with_the_verdicts(read, document):
    root = ElementTree.fromstring(read("junit.xml"))
    for tag, status in (("failure", "fail"), ("error", "error")):
        assert len(root.findall(f".//testcase[@name='node']/{tag}")) == document["summary"][status]
        assert int(root.get(f"{tag}s")) == document["summary"][status] + document["gpu_summary"][status]
    assert SPELLED_OUT in [suite.get("name") for suite in root]
    assert "Waived until 2999-01-31: Return is booked" in read("junit.xml")


def test_metrics_have_the_labels_that_the_manual_lists(read):
    families = list(text_string_to_metric_families(read("metrics.prom")))
    written = {family.name: {label for sample in family.samples for label in sample.labels} for family in families}
    declared = {name: set(family.labels) for name, family in declared_families().items() if name in written}
    assert "fleetcheck_gpu_copy_bytes_per_second" in written
    assert written == declared


def test_metrics_are_in_base_units_and_leave_out_the_unknown(read):
    samples = dict(line.rsplit(" ", 1) for line in read("metrics.prom").splitlines() if not line.startswith("#"))
    assert samples['fleetcheck_node_status{host="node3",status="fail"}'] == "1.0"
    assert samples['fleetcheck_node_status{host="node3",status="pass"}'] == "0.0"
    copy = 'fleetcheck_gpu_copy_bytes_per_second{direction="h2d",gpu="0000:1d:00.0",host="node3"}'
    assert float(samples[copy]) == 27.5e9
    assert not [name for name in samples if "crashed" in name and "per_second" in name]


def test_with_nothing_to_retest_the_list_is_not_empty(tmp_path, sound):
    write_report(tmp_path, as_run({"a": sound}))
    assert (tmp_path / "retest.txt").read_text() == "# none\n"


@pytest.mark.parametrize("name", ["n1", "all", "!n2", "&n2", "~n", "n*", "n[0]", "a,b", " n2", "a\nn2", "::1", HOSTILE])
def test_ansible_selects_exactly_the_host_to_retest(tmp_path, sound, name):
    write_report(tmp_path, as_run({"n2": sound}).apply([unreachable(name)]))
    inventory = InventoryManager(DataLoader(), sources="n2,n3,a,b")
    inventory.add_host(name, "all")
    inventory.subset(f"@{tmp_path / 'retest.txt'}")
    assert [host.name for host in inventory.get_hosts()] == [name]


def test_one_files_failure_stops_no_other(tmp_path, run):
    (tmp_path / "report.html").mkdir()
    (complaint,) = write_files(tmp_path, Report(run), [])
    assert str(complaint) == f"{tmp_path}/report.html could not be written: Is a directory."
    assert {path.name for path in tmp_path.iterdir()} == {*STANDARD_FILES, "tickets", ".written.json"}
