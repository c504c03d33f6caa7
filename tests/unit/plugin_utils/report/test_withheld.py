"""What a vendor is not shown, in a ticket or in the archive's report."""

import json

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.evidence.case import cases_of
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.report import Report
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.tickets.withheld import for_a_vendor
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._saved.run import Run
from tests.support.host import make_a_server
from tests.support.node import Node
from tests.support.probes import run_module
from tests.support.simulated import as_run, host_events

CHECKS = [
    {"name": "nfs", "command": "false quoted"},
    {"name": "nfs-login", "command": "true nfs hunter1"},
    {"name": "registry", "command": "false https://ops:hunter2@registry/v2"},
]


def test_only_a_failed_site_check_without_a_secret_is_quoted(tmp_path):
    facts = run_module("host", make_a_server(Node(tmp_path / "n", 1, "direct")), site_checks=CHECKS)["ansible_facts"]
    events = host_events("n", facts, probes={"host": {"site_checks": CHECKS}})
    report = Report(Run().apply([{"event": "run", "run": as_run({}).header}, *events]))
    ((_, case),) = cases_of(report, tmp_path, ["n"])
    for text in (case["ticket"], case["report"]):
        assert ("false quoted" in text, "hunter" in text) == (True, False)
    assert "Left out, as it may hold a secret: site.registry." in case["ticket"]
    assert "hunter1" in json.dumps(report.hosts["n"])


@pytest.mark.parametrize(
    ("name", "value"),
    [("SITE_LOGIN", "a"), ("NCCL_PLUGIN_TOKEN", "a"), ("NCCL_PROFILER_URL", "https://ops:a@collector/")],
)
def test_only_the_libraries_own_settings_are_quoted(name, value):
    settings = {"NCCL_IB_PKEY": "1", "FI_PROVIDER": "efa"}
    assert for_a_vendor({"nccl_environment": settings | {name: value}}, ()) == ({"nccl_environment": settings}, [name])
