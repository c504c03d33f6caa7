"""The replay's comparison of like GPUs across nodes, and which retest clears its failures."""

import copy
import json

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.decision import Decision
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.reason import Reason
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.unmet_demands import apply_demands
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.merge import load_merged
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.observations import observations_of
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.pasts import faults_of
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.evidence_archive import saved_evidence_of
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.report import Report
from tests.support.changed_facts import FIRST, SECOND
from tests.support.history import finding, found
from tests.support.node import Node
from tests.support.probes import run_module
from tests.support.simulated import as_run, measure, twin

COMMAND = "true hunter1; echo versions: 1; echo digest: 1"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Return a function that makes nodes' facts. Each letter is one GPU's result, and "a" is the right one."""
    node = Node(tmp_path_factory.mktemp("nodes") / "node", 2, "direct")
    sound = measure(node, ("health",)) | run_module("replay", node, command=COMMAND)["ansible_facts"]

    def facts_of(name, results, in_command, changes):
        facts = copy.deepcopy(twin(sound, name))
        record = facts["gpu_replay"]
        for gpu, letter in zip(record["gpus"], results):
            (gpu["command"] if in_command else gpu)["step_digests"] = letter * (8 if in_command else 16)
            gpu |= changes
        if not in_command:
            record["parameters"]["command"] = None
            record["gpus"] = [gpu | {"command": None} for gpu in record["gpus"]]
        return facts | {"gpu_replay": judge_record(PROBES["replay"], record, {}, {})}

    def make(in_command=False, changes=(), **results):
        return {name: facts_of(name, own, in_command, dict(changes)) for name, own in results.items()}

    return make


def faults(hosts):
    return {name: found(host) for name, host in hosts.items() if found(host)}


def reason_after(hosts, reason=None):
    """Return the gate's new reason for the node n, if the old one is all that the gate knows of its past."""
    run = as_run(hosts)
    observation = next(each for each in observations_of(run, judge_fleet(run)) if each.host.name == "n")
    status = observation.verdict["status"]
    decision = Decision(status, None if status == "pass" else Reason("", status))
    hold = apply_demands("n", decision, reason and Reason.parse(reason), lambda _host: observation).hold
    return hold and str(hold)


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ({"n": "aa", "o": "aa"}, {}),
        ({"n": "ab", "o": "aa"}, {"n": [("replay.unlike_twins", SECOND)]}),
        ({"n": "bb", "o": "aa", "p": "aa"}, {"n": [("replay.unlike_twins", None)]}),
        ({"n": "bb", "o": "aa"}, {name: [("replay.undecided", None)] for name in "no"}),
        ({"n": "ab"}, {"n": [("replay.undecided", FIRST), ("replay.undecided", SECOND)]}),
    ],
)
def test_the_minority_of_the_run_is_at_fault(fleet, results, expected):
    assert faults(judge_fleet(as_run(fleet(**results))).verdicts) == expected


@pytest.mark.parametrize(
    "key", ["name", "sm_count", "cublas_version", "nvrtc_version", "model_digest", "seed", "steps", "driver_version"]
)
def test_other_libraries_or_work_raise_no_alarm(fleet, key):
    hosts = fleet(n="bb", o="aa", p="aa")
    record = hosts["n"]["gpu_replay"]
    for entry in [record["node"]] if key == "driver_version" else record["gpus"]:
        entry[key] *= 2
    assert faults(judge_fleet(as_run(hosts)).verdicts) == {}


def test_a_node_alone_is_cleared_only_by_the_result_that_outvoted_it(fleet, diary):
    stands = {"n": [("history.standing", None)]}
    diary.run(fleet(n="bb", o="aa", p="aa", q="aa", r="aa"))
    for retest in (
        fleet(n="bb"),
        fleet(n="cc"),
        fleet(n="aa", changes={"cublas_version": "99"}),
        fleet(n="bb", s="bb"),
    ):
        hosts = diary.run(retest)["hosts"]
        assert faults(hosts) == stands
        assert "Retest it in one run with like nodes" in finding(hosts["n"], "history.standing")["action"]
    first_and_retest = [str(diary.folder / name) for name in diary.folders()[:2]]
    assert judge_fleet(load_merged(first_and_retest)).verdicts["n"]["status"] == "fail"
    assert faults(diary.run(fleet(n="aa"))["hosts"]) == {}
    assert diary.as_it_stands()["n"]["status"] == "pass"


@pytest.mark.parametrize(("others", "their_status"), [("o", "error"), ("op", "pass")])
def test_gpus_that_all_give_a_doubtful_result_have_not_passed(fleet, others, their_status):
    verdicts = judge_fleet(as_run(fleet(n="bb", **dict.fromkeys(others, "aa")))).verdicts
    assert [[gpu["status"] for gpu in verdicts[name]["gpus"]] for name in "no"] == [["error"] * 2, [their_status] * 2]


def test_after_an_upgrade_like_nodes_clear_it(fleet, diary):
    diary.run(fleet(n="bb", o="aa", p="aa"))
    upgraded = {"cublas_version": "99"}
    assert diary.run(fleet(n="cc", o="cc", changes=upgraded))["hosts"]["n"]["status"] == "fail"  # Both may be wrong.
    assert faults(diary.run(fleet(n="cc", o="cc", p="cc", changes=upgraded))["hosts"]) == {}


def test_a_node_does_not_outvote_another_by_having_more_gpus(fleet):
    hosts = fleet(n="bb", o="aa")
    gpus = hosts["n"]["gpu_replay"]["gpus"]
    gpus.append(gpus[0] | {"uuid": "GPU-third", "index": 2, "pci_address": "0000:ff:00.0"})
    assert faults(judge_fleet(as_run(hosts)).verdicts) == {name: [("replay.undecided", None)] for name in "no"}


def test_a_gpu_that_only_its_own_node_suspected_keeps_no_fault(fleet, diary):
    diary.run(fleet(n="ab", o="aa"))
    assert found(diary.host({"gpu_info": fleet(n="aa")["n"]["gpu_info"]}), "fail") == [("history.standing", SECOND)]
    with diary.history.state() as state:
        assert {fault["finding"]["check"] for fault in faults_of(state, "n", state.host("n")["machine"])} == {
            "replay.unlike_twins"
        }


def test_a_node_without_a_majority_is_cleared_once_its_gpus_agree(fleet, diary):
    diary.run(fleet(n="ab"))
    assert faults(diary.run(fleet(n="aa"))["hosts"]) == {}


def test_the_gate_alone_needs_other_nodes_to_clear_a_whole_node(fleet):
    held = reason_after(fleet(n="bb", o="aa", p="aa"))
    assert "must pass: replay(steps=2) for replay.unlike_twins; 2 GPUs" in held
    assert reason_after(fleet(n="bb"), held)
    assert reason_after(fleet(n="bb", o="aa"), held)
    assert reason_after(fleet(n="aa", o="aa"), held) is None
    one_gpu = reason_after(fleet(n="ab", o="aa"))
    assert reason_after(fleet(n="ab"), one_gpu)
    assert reason_after(fleet(n="aa"), one_gpu) is None


def test_a_failure_of_the_sites_command_needs_a_retest_with_one(fleet, diary):
    failing = fleet(n="ab", o="aa", in_command=True)
    assert faults(diary.run(failing)["hosts"]) == {"n": [("replay.command_unlike_twins", SECOND)]}
    held = reason_after(failing)
    assert "must pass: replay(steps=2) for replay.command_unlike_twins@" in held
    without, with_it = fleet(n="aa", o="aa"), fleet(n="aa", in_command=True)
    action = finding(diary.run(without)["hosts"]["n"], "history.standing")["action"]
    assert "with gpu_validate_replay_command set" in action
    assert reason_after(without, held)
    assert (faults(diary.run(with_it)["hosts"]), reason_after(with_it, held)) == ({}, None)


def test_a_ticket_asks_for_like_nodes_and_quotes_no_command(fleet, tmp_path):
    hosts = fleet(n="bb", o="aa", p="aa", in_command=True)
    hosts["n"]["gpu_replay"]["gpus"][0]["command"]["trouble"] = "ended with status 1. Its output ends: hunter2"
    ((_, case),) = saved_evidence_of(Report(as_run(hosts)), tmp_path, ["n"])
    assert "Add two like nodes to --limit" in case["ticket"]
    assert "never saved: gpu_validate_replay_command" in case["ticket"]
    assert "hunter" not in json.dumps([case["ticket"], case["report"]])
    assert "command" not in case["ticket"].partition("ansible-playbook")[2].splitlines()[0]
