"""Findings that reach the state late, twice, or from a node that was set up differently."""

import copy
import json
from unittest import mock

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner import journal_entries
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.job import control
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.job.packing import unpack
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.journal import Journal, read_entries
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.decision import decide_after_a_stop
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.merge import load_merged
from tests.support.node import Node
from tests.support.probes import checks, record
from tests.support.simulated import without_order
from tests.support.simulated_cluster import Cluster, Trial
from tests.unit.module_utils.rules.test_log_findings import stamped, xid

pytestmark = pytest.mark.slow

HEALTH, STRESS = Trial("health"), Trial("stress")
QUICK = [HEALTH, Trial("memtest")]


@pytest.fixture
def cluster(tmp_path, measured):
    return Cluster(tmp_path, copy.deepcopy(measured), without_a_journal=["n2"])


def probe(cluster, recording, validations, name, trials):
    events = cluster.probe(cluster.nodes[name], trials, validations[name], recording.folder.path.name)
    cluster.collect(recording, name, events)


def onboard(cluster, trials, name="n0", thresholds=None):
    recording, validations = cluster.start_a_run({name: trials})
    recording.run.hosts[name].plan["thresholds"] = thresholds or {}
    probe(cluster, recording, validations, name, trials)
    verdict = cluster.conclude(recording, gates=True)[name]
    assert bool(cluster.nodes[name].reason) == (verdict["status"] in ("fail", "error"))
    return verdict["status"]


def test_a_pass_on_the_node_without_the_inventorys_thresholds_clears_nothing(cluster):
    strict = {"min_h2d_gbs": 9999.0}
    cluster.records["pcie", True, "n0"] = judge_record(PROBES["pcie"], cluster.records["pcie", False, "n0"], strict, {})
    assert onboard(cluster, [HEALTH, Trial("pcie", fails=True)], thresholds=strict) == "fail"
    cluster.probe(cluster.nodes["n0"], [Trial("pcie")], "by hand", "node-command")
    assert onboard(cluster, QUICK, thresholds=strict) == "fail"
    (cluster.folder / "history.sqlite").unlink()
    cluster.folder, cluster.nodes["n0"].reason = cluster.folder.with_name("another controller"), None
    assert onboard(cluster, QUICK, thresholds=strict) == "fail"


@pytest.mark.parametrize(
    "second_call", ["other GPU", "other GPU, with the threshold", "other probe, with the threshold"]
)
def test_a_second_module_call_does_not_lend_the_first_its_threshold(cluster, second_call):
    strict, node = {"min_h2d_gbs": 9999.0}, cluster.nodes["n2"]
    sound = cluster.records["pcie", False, "n2"]
    cluster.records["pcie", True, "n2"] = judge_record(PROBES["pcie"], sound | {"gpus": sound["gpus"][:1]}, strict, {})
    assert onboard(cluster, [HEALTH, Trial("pcie", fails=True)], "n2", strict) == "fail"

    recording, _validations = cluster.start_a_run({})
    second_trial = HEALTH if "probe" in second_call else Trial("pcie")
    *events, second = cluster.probe(node, [Trial("pcie"), second_trial], "by hand", "module-task")
    if "GPU" in second_call:
        second["record"]["gpus"] = second["record"]["gpus"][1:]
    if "threshold" in second_call:
        second["record"]["thresholds"] = strict
    cluster.collect(recording, "n2", [*events, second])
    cluster.conclude(recording, gates=False)

    node.reason = None
    assert onboard(cluster, QUICK, "n2", strict) == "fail"


def test_only_a_playbook_can_drop_a_threshold(cluster):
    strict = {"min_h2d_gbs": 9999.0}
    cluster.records["pcie", True, "n0"] = judge_record(PROBES["pcie"], cluster.records["pcie", False, "n0"], strict, {})
    onboard(cluster, [HEALTH, Trial("pcie", fails=True)], thresholds=strict)
    for _ in range(2):
        cluster.probe(cluster.nodes["n0"], [Trial("pcie")], "by hand", "module-task")
    assert [entry["failed"] for entry in read_entries(str(cluster.nodes["n0"].root))][1:] == [True, False]
    assert onboard(cluster, QUICK) == "fail"
    assert onboard(cluster, [HEALTH, Trial("pcie")]) == "pass"


@pytest.mark.parametrize(("on_failure", "without_it"), [("warn", "pass"), ("fail", "fail")])
def test_a_removed_site_check_leaves_its_failure_but_not_its_warning(cluster, tmp_path, on_failure, without_it):
    check = {"name": "mounts", "command": ["false"], "on_failure": on_failure}
    found = record("host", Node(tmp_path / "site" / "node", 2, "switches"), site_checks=[check], fail_on="never")
    cluster.records["host", True, "n0"] = without_order(found)
    assert onboard(cluster, [*QUICK, Trial("host", fails=True)]) == on_failure
    assert onboard(cluster, QUICK) == on_failure
    assert onboard(cluster, [*QUICK, Trial("host")]) == without_it


def test_a_killed_runs_failure_is_not_cleared_by_a_pass_between_its_start_and_its_test(cluster):
    onboard(cluster, [HEALTH])
    killed, validations = cluster.start_a_run({"n0": [STRESS]})
    onboard(cluster, [HEALTH], "n1")
    assert onboard(cluster, [HEALTH, STRESS]) == "pass"
    probe(cluster, killed, validations, "n0", [Trial("stress", fails=True)])
    assert onboard(cluster, QUICK) == "fail"
    assert judge_fleet(load_merged(cluster.folders())).verdicts["n0"]["status"] == "fail"
    (cluster.folder / "history.sqlite").unlink()
    assert onboard(cluster, QUICK) == "fail"


def test_a_load_that_passes_while_a_gpu_is_off_the_bus_does_not_clear_a_death(cluster):
    onboard(cluster, [HEALTH])
    cluster.probe(cluster.nodes["n0"], [STRESS], "died", "node-command", dies_in_the_last=True)
    with_both = copy.deepcopy((cluster.info, cluster.records))
    cluster.info["gpus"].pop()
    cluster.info["pci_count"] = 1
    cluster.records["stress", False, "n0"]["gpus"].pop()
    assert onboard(cluster, [STRESS]) == "fail"
    cluster.info, cluster.records = with_both
    assert onboard(cluster, QUICK) == "error"
    assert onboard(cluster, [HEALTH, STRESS]) == "pass"


def test_after_a_reboot_a_journal_without_a_start_does_not_vouch_for_the_load(cluster, tmp_path):
    node = cluster.nodes["n0"]
    recording, validations = cluster.start_a_run({"n0": [HEALTH, STRESS]})
    cluster.probe(node, [HEALTH], validations["n0"], "run")
    source = {"validation": validations["n0"], "run": "run", "level": "standard"}
    full_disk = mock.patch.object(Journal, "_write", side_effect=OSError(28, "No space left on device"))
    with full_disk, journal_entries.JournaledRun(PROBES["stress"], {}, str(node.root), source) as load:
        load.note_the_start(cluster.info["gpus"], cluster.info)
    answer = control.collect(str(tmp_path / "gone"), 0, str(node.root), validations["n0"])
    events = unpack(answer["events"], 1 << 20)
    (why,) = (event["problem"] for event in events if event["event"] == "problem")
    assert "loads" not in why
    parameters = cluster.records["stress", False, "n0"]["parameters"]
    # In a real run, the play adds the planned loads to the problem.
    why["loads"] = [{"probe": "stress", "parameters": parameters, "gpus": [], "order": None}]
    cluster.collect(recording, "n0", events)
    cluster.conclude(recording, gates=True)
    assert onboard(cluster, QUICK) == "error"


@pytest.mark.parametrize(("events", "loads"), [([], []), ([{"event": "info", "info": {}}], None)])
def test_a_killed_job_is_known_to_have_loaded_nothing_only_before_its_survey(cluster, events, loads):
    node = cluster.nodes["n0"]
    cluster.probe(node, [HEALTH], "an earlier one", "run")
    told = control._with_recovered_results(events, "Killed.", False, str(node.root), "killed")
    assert [event["problem"].get("loads") for event in told if event["event"] == "problem"] == [loads]


def test_a_record_that_arrives_after_another_run_has_read_its_validation_counts(cluster):
    recording, validations = cluster.start_a_run({"n2": [HEALTH]})
    probe(cluster, recording, validations, "n2", [HEALTH])
    recording.add([{"event": "verdict", "host": "n2", "verdict": judge_fleet(recording.run).verdicts["n2"]}])
    onboard(cluster, [HEALTH], "n1")
    probe(cluster, recording, validations, "n2", [Trial("stress", fails=True)])
    recording.finish(partial=False)
    assert onboard(cluster, QUICK, "n2") == "fail"


def test_the_journal_does_not_bring_back_an_xid_from_which_the_gpu_was_seen_to_recover(cluster, tmp_path):
    node = Node(tmp_path / "xid" / "node", 2, "switches")
    node.log += stamped(xid(119))
    cluster.records["health", True, "n0"] = json.loads(json.dumps(without_order(record("health", node))))
    assert checks(cluster.records["health", True, "n0"]) == [("xid.fatal", "fail")]
    assert onboard(cluster, [Trial("health", fails=True), Trial("memtest"), STRESS]) == "warn"
    assert onboard(cluster, [STRESS]) == "warn"


def test_a_stopped_run_holds_a_node_for_a_failure_that_only_its_journal_told_of(cluster):
    cluster.probe(cluster.nodes["n0"], [Trial("memtest", fails=True)], "prolog", "node-command")
    recording, validations = cluster.start_a_run({"n0": [HEALTH, STRESS], "n1": [HEALTH, STRESS]})
    for name in validations:
        probe(cluster, recording, validations, name, [HEALTH])
    holds = {name: decide_after_a_stop(each).hold for name, each in recording.give_verdicts().verdicts.items()}
    assert (holds["n0"].status, holds["n1"]) == ("fail", None)
