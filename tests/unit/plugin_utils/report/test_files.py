import csv
import io
import json
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.files import STANDARD_FILES, write_files
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._saved.recording import Recording
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables
from tests.support.reports import HOSTILE, SPELLED_OUT, unreachable, write_report
from tests.support.simulated import as_run, host_events, twin

SCHEMA = json.loads((Path(__file__).parents[4] / "docs/report.schema.json").read_text())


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
    record = recording.run.hosts["a"].records["pcie"]
    assert json.loads(recording.folder.saved_text(record)) == record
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


def test_metrics_are_in_base_units_and_leave_out_the_unknown(read):
    samples = dict(line.rsplit(" ", 1) for line in read("metrics.prom").splitlines() if not line.startswith("#"))
    assert samples['fleetcheck_node_status{host="node3",status="fail"}'] == "1"
    assert samples['fleetcheck_node_status{host="node3",status="pass"}'] == "0"
    copy = 'fleetcheck_gpu_copy_bytes_per_second{host="node3",gpu="0000:1d:00.0",direction="h2d"}'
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


def test_one_files_failure_stops_no_other(tmp_path, document):
    (tmp_path / "report.html").mkdir()
    (complaint,) = write_files(tmp_path, document, [])
    assert complaint == f"{tmp_path}/report.html could not be written: Is a directory."
    assert {path.name for path in tmp_path.iterdir()} == set(STANDARD_FILES)
