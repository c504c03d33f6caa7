"""The retest command in a ticket, for faults that show only with peers or partner nodes."""

import copy
import json
import shlex
from types import SimpleNamespace

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.internode.checks import WRONG
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.merge import load_baseline
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.steps.plan import invocation_of
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.report import Report
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.tickets.commands import command_lines
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.tickets.ticket import ticket_lines
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.folder import load_run
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.plan import make_plan
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables
from tests.support.history import Diary, found
from tests.support.node import Node
from tests.support.racks import racked_run, warmed
from tests.support.rdma import fit_nics
from tests.support.reports import altered
from tests.support.simulated import as_run, measure, twin

BASELINE, ADDRESS, PORTS = (f"gpu_validate_{name}" for name in ("baseline", "internode_address", "internode_ports"))
STRICT = {"fail_on_outliers": True}


@pytest.fixture
def sound(report_facts):
    return report_facts[0]


def variables_in(lines):
    return json.loads(shlex.split(next(line for line in lines if "ansible-playbook" in line))[-1])


def fleet_with(odd, sound):
    return {f"n{number}": twin(sound if number else odd, f"n{number}") for number in range(9)}


def slower(sound):
    return altered(sound, "pcie", h2d_gbs=sound["gpu_pcie"]["gpus"][0]["h2d_gbs"] * 0.88)


def repeated(folder, hosts, *, history=False, **plan):
    """Return n0's ticket, its findings within the fleet, and its findings when retested alone as the ticket says."""
    before = Diary(folder, gpu_history=history).run(hosts, **plan)["hosts"]["n0"]
    saved = (folder / "latest").resolve()
    lines = ticket_lines(Report(load_run(str(saved)), folder=saved), "n0")
    assert before["status"] == "warn" or (saved / "tickets/n0.txt").read_text().splitlines() == lines
    alone = as_run({"n0": hosts["n0"]})
    alone.hosts["n0"].plan["thresholds"] = variables_in(lines).get("gpu_validate_thresholds", {})
    alone.baseline = load_baseline(variables_in(lines)[BASELINE])
    assert found(Report(alone).hosts["n0"]) == found(before)
    return lines, [check for check, _subject in found(before)]


def test_an_outlier_has_its_peers_with_the_history_off(sound, tmp_path):
    assert repeated(tmp_path, fleet_with(slower(sound), sound), thresholds=STRICT)[1] == ["fleet.outlier"]


def test_drift_has_its_peers_with_the_history_on(sound, tmp_path):
    driver = sound["gpu_info"]["driver_version"]
    odd = json.loads(json.dumps(sound).replace(driver, driver + "1"))
    assert repeated(tmp_path, fleet_with(odd, sound), history=True)[1] == ["fleet.drift"]


def test_a_port_that_only_warns_alone_has_its_twins_and_no_command_for_the_node(tmp_path):
    node = Node(tmp_path / "n", 2, "switches")
    nics = fit_nics(node)
    sound = measure(node, ["health", "network"])
    nics[1].down("2: Polling")
    lines, checks = repeated(tmp_path / "runs", fleet_with(measure(node, ["health", "network"]), sound))
    assert (checks, "fleetcheck-gpu check" in "".join(lines)) == (["port.down"], False)


def test_no_baseline_is_added_where_none_is_needed(report_facts, tmp_path):
    sound, faulty = report_facts[:2]
    Diary(tmp_path).run(fleet_with(slower(sound), sound), thresholds=STRICT)
    assert BASELINE not in variables_in((tmp_path / "latest/tickets/n0.txt").read_text().splitlines())
    assert BASELINE not in variables_in(ticket_lines(Report(as_run({"n": faulty})), "n"))


def test_the_runs_own_baseline_stays_the_one_that_it_was(sound, tmp_path):
    first = tmp_path / Diary(tmp_path, gpu_history=False).run({"n0": twin(sound, "n0")})["run"]["id"]
    given = {BASELINE: str(tmp_path / "latest"), "gpu_runtime_token": "the site's own"}
    action = SimpleNamespace(task_vars={}, extra_names=list(given), variables=Variables(given, lambda each: each))
    later = as_run({"n0": twin(slower(sound), "n0")})
    later.baseline, later.hosts["n0"].plan["invocation"] = load_baseline([str(first)]), invocation_of(action)
    lines = ticket_lines(Report(later), "n0")
    assert "fleet.regression" in "".join(lines)
    assert (variables_in(lines)[BASELINE], "gpu_runtime_token" in variables_in(lines)) == ([str(first)], False)


def test_a_hot_racks_ticket_says_that_one_node_cannot_show_it(sound):
    run = racked_run(sound, {f"b{number}": warmed(sound, 12) for number in (1, 2, 3)})
    assert ticket_lines(Report(run), "b1")[-1].startswith("fleet.hot_rack shows only if")


def between_nodes(sound, names, partners, **of_a):
    """The commands for a fault of host a. Each host's address came from a template."""
    report = Report(as_run({name: copy.deepcopy(sound) for name in names}))
    for name, host in report.run.hosts.items():
        invocation = {"inventory": ["hosts"], "login": [], "variables": {ADDRESS: f"{name}-data", PORTS: "4000-4015"}}
        host.plan |= {"invocation": invocation, "probes": {"internode": {"nccl_environment": {"NCCL_IB_HCA": "ib0"}}}}
    (host := report.run.hosts["a"]).plan |= of_a
    host.records["health"]["pairs"] = [{"partner": name, "status": "fail"} for name in partners]
    return command_lines(report, host, [WRONG.fail("Wrong.") | {"probe": "internode"}])


@pytest.mark.parametrize("partners", ["b", ""])
def test_the_partners_do_not_get_this_hosts_address(sound, partners):
    lines = between_nodes(sound, "ab", partners)
    assert {ADDRESS, PORTS, "gpu_validate_options"} - variables_in(lines).keys() == {ADDRESS}
    assert lines[-1].startswith(f"Left out, as it differs among the hosts: {ADDRESS}.")


@pytest.mark.parametrize("partners", ["b", ""])
def test_nor_do_partners_that_the_run_does_not_hold(sound, partners):
    assert ADDRESS not in variables_in(between_nodes(sound, "a", partners))


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("gpu_validate_thresholds", {"thresholds": {"expected_gpu_count": 4}}),
        ("gpu_validate_options", {"probes": {"internode": {"nccl_environment": {"NCCL_IB_HCA": "ib1"}}}}),
        ("gpu_validate_options", {"probes": {"internode": {"python": "/opt/python"}}}),
    ],
)
def test_nor_its_own_thresholds_and_options(sound, name, own):
    lines = between_nodes(sound, "ab", "b", **own)
    assert (name in variables_in(lines), name in lines[-1]) == (False, True)


def test_the_command_is_not_refused_for_an_option_that_only_one_probe_had(sound):
    report = Report(as_run({"a": copy.deepcopy(sound)}))
    host = report.run.hosts["a"]
    host.plan["probes"] = {"health": {"xid_lookback": "7d"}, "host": {}, "pcie": {"gpus": [1]}, "uvm": {}}
    findings = [WRONG.fail("Wrong.") | {"probe": name} for name in host.plan["probes"]]
    variables = Variables(variables_in(command_lines(report, host, findings)), lambda value: value)
    probes = make_plan(variables, "validate", 0, False, pytest.fail)["probes"]
    assert (probes["pcie"]["gpus"], probes["uvm"]["gpus"], probes["host"]["xid_lookback"]) == ([1], "all", "7d")
