"""Secrets stay out of what a vendor gets: the ticket, the evidence archive's report and the acceptance record."""

import json

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.host.site_checks import parse_site_checks
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.acceptance.render import render_acceptance
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.evidence_archive import saved_evidence_of
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.report import Report
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.tickets.redaction import for_a_vendor
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.folder import load_run
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.run import Run
from tests.support.history import Diary
from tests.support.host import make_a_server
from tests.support.node import Node
from tests.support.probes import run_module
from tests.support.simulated import as_run, host_events

CHECKS = [
    {"name": "nfs", "command": "false quoted"},
    {"name": "nfs-login", "command": "true nfs hunter1"},
    {"name": "registry", "command": "false https://ops:hunter2@registry/v2"},
]


def test_no_command_is_quoted_and_the_ticket_names_the_checks_to_add(tmp_path):
    facts = run_module("host", make_a_server(Node(tmp_path / "n", 1, "direct")), site_checks=CHECKS)["ansible_facts"]
    events = host_events("n", facts, probes={"host": {"site_checks": CHECKS}})
    report = Report(Run().apply([{"event": "run", "run": as_run({}).header}, *events]))
    ((_, case),) = saved_evidence_of(report, tmp_path, ["n"])
    for text in (case["ticket"], case["report"], json.dumps(report.hosts["n"])):
        assert ("false quoted" in text, "hunter" in text) == (False, False)
    assert "a site check's command is never saved: site.nfs, site.registry." in case["ticket"]


@pytest.mark.parametrize(
    ("name", "value"),
    [("SITE_LOGIN", "a"), ("NCCL_PLUGIN_TOKEN", "a"), ("NCCL_PROFILER_URL", "https://ops:a@collector/")],
)
def test_only_the_libraries_own_settings_are_quoted(name, value):
    settings = {"NCCL_IB_PKEY": "1", "FI_PROVIDER": "efa"}
    assert for_a_vendor({"nccl_environment": settings | {name: value}}) == ({"nccl_environment": settings}, [name])


@pytest.fixture(scope="module")
def printing(tmp_path_factory):
    """A node whose site checks print a secret, and the same node without site checks."""
    folder = tmp_path_factory.mktemp("printing")
    (folder / "conf").write_text("hunter1\n" + "filler\n" * 100 + "hunter2\n")
    command = f"cd {folder}; tail -n $LINES_SHOWN conf; false"
    checks = [
        {"name": "long", "command": command.replace("$LINES_SHOWN", "200")},
        {"name": "short", "command": command.replace("$LINES_SHOWN", "1")},
        {"name": "mild", "command": command.replace("$LINES_SHOWN", "1"), "on_failure": "warn"},
    ]
    node = make_a_server(Node(folder / "n", 1, "direct"))
    return [run_module("host", node, site_checks=own)["ansible_facts"] for own in (checks, [])]


def after(runs, folder):
    diary = Diary(folder)
    for facts in runs:
        diary.host(facts)
    return Report(load_run(str(folder)))


def test_no_output_of_a_site_check_is_in_the_ticket_or_the_archive(printing, tmp_path):
    report = after(printing[:1], tmp_path)
    report.hosts["n"]["gate"] = {"reason": f"fail: {report.hosts['n']['msg']}"}
    ((_, case),) = saved_evidence_of(report, tmp_path / "latest", ["n"])
    for text in (case["ticket"], case["report"]):
        assert ("hunter" in text, "status 1. Its output is in report.html." in text) == (False, True)
    assert "hunter2" in (tmp_path / "latest/report.html").read_text()
    assert "hunter2" in json.dumps(report.hosts["n"])


@pytest.mark.parametrize("runs", [1, 2])
def test_no_output_of_a_site_check_is_in_the_acceptance_record(printing, tmp_path, runs):
    text = "".join(render_acceptance(after(printing[:runs], tmp_path)))
    assert ("hunter" in text, "Its output is in report.html." in text) == (False, True)


@pytest.mark.parametrize(
    "check",
    [
        "login hunter1",
        {"name": "a", "command": "curl -d a", "pw=hunter1&b": "c"},
        {"name": "a", "command": {"curl -H X-Key": "hunter1"}},
    ],
)
def test_a_refusal_quotes_no_command(check):
    with pytest.raises(BadInput, match="In site check 1") as refusal:
        parse_site_checks([check])
    assert "hunter" not in str(refusal.value)
