"""Links and ports in the files that programs read."""

import csv
import io
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.csv_files import render_parts
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.junit import render_junit
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.prometheus import render_metrics
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.report import Report
from tests.support.joined import SOCKETS, register, with_links, with_ports
from tests.support.simulated import as_run


@pytest.fixture
def report(monkeypatch, sound):
    register(monkeypatch.setitem)
    slow = with_links(sound, lambda source, _target: {} if source else {"push_gbs": 150.0})
    hosts = {"a": with_ports(slow, (45.0, None), firmware="=1+1"), "b": with_links(sound)}
    return Report(as_run(hosts))


def rows(kind, report):
    return list(csv.DictReader(io.StringIO("".join(render_parts(kind, report)))))


def test_a_links_row_ends_with_its_two_gpus(report, sound):
    first, second = (gpu["pci_address"] for gpu in sound["gpu_info"]["gpus"])
    row = rows("link", report)[0]
    assert list(row.items())[-2:] == [("source", first), ("target", second)]
    assert (row["status"], row["push_gbs"]) == ("fail", "150.0")


def test_a_link_for_which_another_finding_stands_does_not_read_as_passed(report):
    report.hosts["b"]["probes"]["wires"]["links"][0]["status"] = "skip"
    assert [row["status"] for row in rows("link", report) if row["host"] == "b"] == ["skip", "pass"]


def test_a_ports_row_has_both_probes_figures_and_then_its_text(report):
    up, down = rows("port", report)
    assert list(up.items())[-2:] == [("plug_state", "ACTIVE"), ("plug_firmware", "'=1+1")]
    assert [(row["plug_gbit"], row["echo_gbs"]) for row in (up, down)] == [("400", "45.0"), ("", "")]


def test_a_column_must_be_a_key_of_its_entry():
    with pytest.raises(KeyError, match="colour"):
        replace(SOCKETS.judging.scopes[0], columns=("colour",))


def test_junit_has_one_case_for_all_links(report, sound):
    slow, fit = (
        [case for case in suite.iter("testcase") if case.get("name").startswith("link")]
        for suite in ElementTree.fromstring("".join(render_junit(report)))
    )
    assert [(case.get("name"), len(case)) for case in slow + fit] == [("links", 1), ("links", 0)]
    assert f"on link {sound['gpu_info']['gpus'][0]['pci_address']}>" in slow[0].find("failure").get("message")


def test_prometheus_has_a_sample_for_each_link_and_port(report):
    text = "".join(render_metrics(report))
    assert text.count("\nfleetcheck_link_push_bytes_per_second{") == 4
    assert '\nfleetcheck_port_plug_bytes_per_second{host="a",port="nic0/1"} 5e+10\n' in text
